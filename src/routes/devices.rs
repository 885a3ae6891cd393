//! Shares `TAGWIRE_DEVICES` out between RDMA and IP.
//!
//! A list that names nothing of one kind leaves that kind out. A word that means nothing on this
//! host is passed over, so that one list serves unlike hosts; but one of them has to mean something.

mod interfaces;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv6Addr};

use tagwire_transports::ip::{self, Interface};
use tagwire_transports::rdma::device::LinkLayer;
use tagwire_transports::rdma::device::verbs::{self, DeviceInfo};

use super::opening::Missing;
use super::rdma;
use crate::settings::{Author, DeviceList, DeviceName};
use crate::{Error, Result, Settings};

/// The host's network interfaces and adapters, and what the settings say of them.
pub(super) struct Devices<'a> {
    pub settings: &'a Settings,
    pub interfaces: Result<Vec<Interface>, String>,
    /// The RDMA ports, if the user has listed devices.
    ports: Vec<Port>,
}

struct Port {
    device: String,
    /// `None` for a device that cannot be opened.
    number: Option<u8>,
    /// Its address, on RoCE.
    ip: Option<IpAddr>,
}

impl Port {
    fn all_of(DeviceInfo { name, ports, .. }: DeviceInfo) -> Vec<Self> {
        let Ok(ports) = ports else { return vec![Self { device: name, number: None, ip: None }] };
        let port = |port: verbs::PortInfo| {
            let gid = port.gid.filter(|_| port.link == LinkLayer::Ethernet);
            let ip = gid.map(|it| Ipv6Addr::from(it.gid.0).to_canonical());
            Self { device: name.clone(), number: Some(port.number), ip }
        };
        ports.into_iter().map(port).collect()
    }

    fn is(&self, name: &DeviceName) -> bool {
        name.covers(&self.device, self.number) || self.ip.is_some_and(|ip| name.covers_address(ip))
    }
}

fn is_interface(name: &DeviceName, interface: &Interface) -> bool {
    name.covers_interface(&interface.name)
        || interface.if_addr.is_ok_and(|it| name.covers_address(it.ip))
}

/// Whether the user has listed devices, and a network may use them.
fn is_shared_out(settings: &Settings) -> bool {
    let DeviceList { wanted, unwanted, author, .. } = &settings.devices;
    *author == Author::User
        && !(wanted.is_empty() && unwanted.is_empty())
        && (rdma::is_allowed(settings) || super::ip::is_allowed(settings))
}

impl<'a> Devices<'a> {
    /// Looks at the host only if the settings leave a use for that.
    pub fn find(settings: &'a Settings) -> Self {
        let matter = super::ip::is_allowed(settings) || !settings.devices.is_empty();
        let all = if matter { ip::interfaces() } else { Ok(Vec::new()) };
        let explain = |error| format!("the network interfaces cannot be listed: {error}");
        let adapters = is_shared_out(settings).then(verbs::list).into_iter().flatten().flatten();
        Self {
            settings,
            interfaces: all.map_err(explain),
            ports: adapters.flat_map(Port::all_of).collect(),
        }
    }

    /// The words of the list that mean nothing on this host.
    pub fn unknown(&self) -> impl Iterator<Item = &DeviceName> {
        let words = self.settings.devices.iter().filter(|_| is_shared_out(self.settings));
        words.filter(|name| {
            !self.ports.iter().any(|port| port.is(name))
                && !self.interfaces.iter().flatten().any(|it| is_interface(name, it))
        })
    }

    /// The list as RDMA takes it: its ports by name, or else those to leave out. `None` if no port
    /// is left.
    fn for_rdma(&self) -> Option<DeviceList> {
        let list = &self.settings.devices;
        let is_used = |port: &Port| {
            (list.is_empty() || list.iter().any(|name| port.is(name)))
                && !list.unwanted.iter().any(|name| port.is(name))
        };
        let (used, unused): (Vec<_>, Vec<_>) = self.ports.iter().partition(|port| is_used(port));
        let mut wanted = list.wanted.clone();
        wanted.retain(|name| used.iter().any(|port| port.is(name)));
        // Among the ports of a glob or a subnet, the choice is made as if there were no list.
        if !wanted.iter().all(DeviceName::is_exact) {
            wanted.clear();
        }
        let unwanted = unused.iter().map(|it| DeviceName::new(&it.device, it.number)).collect();
        let has_no_adapter = self.ports.is_empty() && list.is_empty();
        (!used.is_empty() || has_no_adapter).then_some(DeviceList { wanted, unwanted, ..*list })
    }

    /// Has `open` open RDMA with its share of the list. Fails if that names nothing on this host.
    pub fn open_rdma<T>(
        &self,
        open: impl FnOnce(&Settings) -> Result<Result<T, Missing>>,
    ) -> Result<Result<T, Missing>> {
        let open = |devices| open(&Settings { devices, ..self.settings.clone() });
        if !is_shared_out(self.settings) {
            return open(DeviceList::default());
        }
        let list = &self.settings.devices;
        let opened = match (self.for_rdma(), list.first()) {
            (Some(share), _) => open(share),
            (None, Some(first)) if self.unknown().count() == list.len() => {
                let why = format!("TAGWIRE_DEVICES names {first}, which this host lacks");
                // RDMA refuses it with the names of its ports.
                let refusal = rdma::is_allowed(self.settings).then(|| open(list.clone()).err());
                Err(refusal.flatten().unwrap_or(Error::Open(why)))
            }
            _ => Ok(Err(Missing::Absent("TAGWIRE_DEVICES names no RDMA device".into()))),
        };
        opened.map_err(|error| match error {
            Error::Open(why) => Error::Open(format!("{why}; {}", self.list_interfaces())),
            error => error,
        })
    }

    fn list_interfaces(&self) -> String {
        let mut names: Vec<_> = self.interfaces.iter().flatten().map(|it| &it.name[..]).collect();
        names.dedup();
        format!("its network interfaces are: {}", names.join(", "))
    }
}
