//! A network that an endpoint lacks, and whether that deserves a warning or an error.

use std::io::Write;
use std::sync::Once;

use crate::settings::TransportName;
use crate::{Error, Result, Settings};

/// Why an endpoint lacks a network.
pub(super) enum Missing {
    /// There is none to be had, or none is allowed.
    Absent(String),
    /// There should have been.
    Failed(String),
}

impl Missing {
    pub fn reason(&self) -> &str {
        let (Self::Absent(reason) | Self::Failed(reason)) = self;
        reason
    }
}

/// Warns, once, of a network that should have opened and did not; or fails if nothing is left.
pub(super) fn complain(
    settings: &Settings,
    has_shm: bool,
    rdma: Option<&Missing>,
    udp: Option<&Missing>,
) -> Result<()> {
    static WARN: Once = Once::new();
    if let Some(missing) = udp.filter(|_| settings.transports.is_only(TransportName::Udp)) {
        return Err(Error::Open(format!(
            "TAGWIRE_TRANSPORTS allows only udp, but {}",
            missing.reason()
        )));
    }
    let failed = rdma.into_iter().chain(udp).filter(|it| matches!(it, Missing::Failed(_)));
    let why = failed.map(Missing::reason).collect::<Vec<_>>().join("; ");
    let result = match (rdma, udp) {
        _ if why.is_empty() => return Ok(()),
        (None, _) => "udp is not used",
        (_, None) => "RDMA is not used, which leaves udp",
        _ if has_shm => "only peers on this host can be reached",
        _ => return Err(Error::Open(why)),
    };
    WARN.call_once(|| {
        let line = format!("tagwire: warning: {result}: {why}\n");
        let _ = std::io::stderr().write_all(line.as_bytes());
    });
    Ok(())
}
