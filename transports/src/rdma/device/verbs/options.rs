//! What a site may choose of a port, and what the port is set up for where it does not.

use std::fs;

use super::context::Context;
use crate::rdma::device::PKey;

/// How to use a port. `None` leaves a choice to the port's own configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortOptions {
    /// The place in its GID table.
    pub gid_index: Option<u8>,
    /// The InfiniBand partition, with either kind of membership.
    pub pkey: Option<PKey>,
    /// The service level, which on RoCE is the Ethernet priority.
    pub service_level: Option<u8>,
    /// The traffic class of routing headers, which on RoCE v2 is IP's DSCP and ECN.
    pub traffic_class: Option<u8>,
}

/// The first full member in a port's table, or else the first limited one, with its index. Only the
/// `wanted` partition counts, if there is one.
pub(super) fn choose_pkey(
    context: &Context,
    (port, table_len): (u8, u16),
    wanted: Option<PKey>,
) -> Result<(u16, PKey), String> {
    let table = || {
        let entries = (0..table_len).filter_map(|index| Some((index, context.pkey(port, index)?)));
        entries.filter(|(_, key)| key.is_valid())
    };
    let fitting =
        || table().filter(|(_, key)| wanted.is_none_or(|it| it.to_full() == key.to_full()));
    match (fitting().find(|(_, key)| key.is_full()).or_else(|| fitting().next()), wanted) {
        (Some(found), _) => Ok(found),
        // Not every driver without partitions has a table.
        (None, None) => Ok((0, PKey::DEFAULT)),
        (None, Some(wanted)) => {
            let keys: Vec<_> = table().map(|(_, key)| key.to_string()).collect();
            Err(format!("TAGWIRE_PKEY is {wanted}, but its P_Keys are: {}", keys.join(", ")))
        }
    }
}

/// The class that the administrator has given a RoCE port's traffic. The kernel applies neither
/// place to address handles: the first is NVIDIA's, for connections, and the second is rdma_cm's.
pub(super) fn configured_traffic_class(device: &str, port: u8) -> Option<u8> {
    let read = |path: String, prefix: &str| {
        let text = fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix(prefix)?.trim().parse().ok())
    };
    read(format!("/sys/class/infiniband/{device}/tc/{port}/traffic_class"), "Global tclass=")
        .or_else(|| {
            read(format!("/sys/kernel/config/rdma_cm/{device}/ports/{port}/default_roce_tos"), "")
        })
}
