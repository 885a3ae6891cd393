//! Shares `TAGWIRE_DEVICES` out between RDMA and IP.
//!
//! A list that names nothing of one kind leaves that kind out.

#[cfg(test)]
mod tests;

use tagwire_transports::ip::{self, Interface};
use tagwire_transports::rdma::device::verbs;

use super::opening::Missing;
use super::rdma;
use crate::settings::{DeviceName, TransportName};
use crate::{Error, Result, Settings};

/// The host's network interfaces and adapters, and what the settings say of them.
pub(super) struct Devices<'a> {
    pub settings: &'a Settings,
    pub interfaces: Result<Vec<Interface>, String>,
    /// The names of the RDMA devices, if any device is named.
    adapters: Vec<String>,
}

/// Whether devices are named, and a network may use them.
fn is_shared_out(settings: &Settings) -> bool {
    !settings.devices.is_empty()
        && (rdma::is_allowed(settings) || settings.transports.allows(TransportName::Udp))
}

impl<'a> Devices<'a> {
    /// Looks at the host only if the settings leave a use for that.
    pub fn find(settings: &'a Settings) -> Self {
        let matter = settings.transports.allows(TransportName::Udp) || !settings.devices.is_empty();
        let all = if matter { ip::interfaces() } else { Ok(Vec::new()) };
        let explain = |error| format!("the network interfaces cannot be listed: {error}");
        let adapters = is_shared_out(settings).then(verbs::list).into_iter().flatten().flatten();
        Self {
            settings,
            interfaces: all.map_err(explain),
            adapters: adapters.map(|it| it.name).collect(),
        }
    }

    pub fn named(&self, name: &DeviceName) -> Option<&Interface> {
        // An alias such as eth0:1 reads as a device and a port.
        self.interfaces.iter().flatten().find(|it| it.name.eq_ignore_ascii_case(&name.to_string()))
    }

    /// Has `open` open RDMA with the names that are not interfaces'. Fails if one is nothing's.
    pub fn open_rdma<T>(
        &self,
        open: impl FnOnce(&Settings) -> Result<Result<T, Missing>>,
    ) -> Result<Result<T, Missing>> {
        if !is_shared_out(self.settings) {
            return open(self.settings);
        }
        let devices = &self.settings.devices;
        let is_adapter = |name: &DeviceName| self.adapters.iter().any(|it| name.covers(it, None));
        let others = devices.iter().filter(|name| is_adapter(name) || self.named(name).is_none());
        let settings = Settings { devices: others.cloned().collect(), ..self.settings.clone() };
        let opened = match settings.devices.iter().find(|name| !is_adapter(name)) {
            Some(name) if !rdma::is_allowed(self.settings) => {
                Err(Error::Open(format!("TAGWIRE_DEVICES names {name}, which this host lacks")))
            }
            _ if settings.devices.is_empty() => {
                Ok(Err(Missing::Absent("TAGWIRE_DEVICES names no RDMA device".into())))
            }
            _ => open(&settings),
        };
        let names: Vec<_> = self.interfaces.iter().flatten().map(|it| it.name.as_str()).collect();
        opened.map_err(|error| match error {
            Error::Open(why) => {
                Error::Open(format!("{why}; its network interfaces are: {}", names.join(", ")))
            }
            error => error,
        })
    }
}
