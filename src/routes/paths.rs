//! What carries a peer now, and what was asked for and is missing: for the tools of a cluster.

use std::net::{SocketAddr, UdpSocket};

use tagwire_transports::{PeerId, ip};

use super::opening::Missing;
use super::table::Table;
use super::{Route, Routes};
use crate::Settings;
use crate::address::{Address, Part};

/// The way to one peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// Its name in `TAGWIRE_TRANSPORTS`, or `self`.
    pub transport: &'static str,
    /// The RDMA ports or the network interface at this end, if it uses any.
    pub device: Option<String>,
}

impl Routes {
    /// It takes system calls, and time in proportion to the peers in use.
    pub(crate) fn path(&self, peer: PeerId, address: &Address) -> Option<Path> {
        let route = self.route_in_use(peer, address)?;
        let device = match route {
            Route::Network { part: Part::Rdma, .. } => {
                self.rdma().map(|it| it.device_name().into())
            }
            Route::Network { part: Part::Ip, .. } => self.ip_address(peer).and_then(interface_to),
            _ => None,
        };
        Some(Path { transport: route.name(), device })
    }

    fn ip_address(&self, peer: PeerId) -> Option<SocketAddr> {
        match self.ip()? {
            ip if ip.is_on_tcp(peer) => ip.tcp()?.peer_stats().find(|it| it.peer == peer)?.to,
            ip => ip.udp()?.peer_stats().find(|it| it.peer == peer).map(|it| it.to),
        }
    }

    /// A sentence for each transport, or kind of device, that the settings name and that is unusable.
    pub(crate) fn unmet(&self, settings: &Settings) -> Vec<String> {
        let named = self.survey().filter(|&(name, _)| settings.transports.names(name));
        let mut unmet = Vec::from_iter(named.filter_map(|(name, state)| {
            Some(format!("TAGWIRE_TRANSPORTS asks for {name}, which is unusable: {}", state.err()?))
        }));
        if unmet.is_empty() && !settings.devices.is_empty() {
            unmet.extend(self.networks.iter().filter_map(|entry| match entry.network {
                Err(Missing::Failed(why)) => Some(format!(
                    "TAGWIRE_DEVICES asks for {}, which is unusable: {why}",
                    entry.kind.title
                )),
                _ => None,
            }));
        }
        if unmet.is_empty() && self.survey().all(|(_, state)| state.is_err()) {
            unmet.push("no transport is usable".into());
        }
        unmet
    }
}

/// The interface whose address the kernel gives to packets for there. Connecting sends nothing.
fn interface_to(to: SocketAddr) -> Option<String> {
    let to = SocketAddr::new(to.ip().to_canonical(), to.port());
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    let from = socket.connect(to).and_then(|()| socket.local_addr()).ok()?.ip();
    // What a host sends to an address of its own never leaves it.
    let is_used =
        |own: ip::IfAddr| if from == to.ip() { own.ip.is_loopback() } else { own.ip == from };
    let found = ip::interfaces().ok()?.into_iter().find(|it| it.if_addr.is_ok_and(is_used));
    found.map(|it| it.name)
}
