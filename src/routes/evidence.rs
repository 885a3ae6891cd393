//! Evidence that a peer has ended, for a network that gives none.
//!
//! The kernel says so for certain of a peer on this host. Another host refuses datagrams to the
//! peer's udp port, but so may a firewall while the peer is merely stopped. So that counts only where
//! nothing else could end the wait: in a close, and for a peer that has never answered.

use std::collections::BTreeMap;

use tagwire_transports::PeerId;
use tagwire_transports::ip::{PortProbe, Presence};

use super::Routes;
use crate::address::{Address, Part};

/// The most sockets that ask other hosts at one time.
const MOST_PROBES: usize = 64;

#[derive(Default)]
pub(crate) struct Evidence {
    /// Our own IP part, once the endpoint is closing.
    closing: Option<Box<[u8]>>,
    probes: BTreeMap<PeerId, PortProbe>,
}

impl Evidence {
    pub fn begin_close(&mut self, routes: &Routes) {
        if self.closing.is_none() {
            self.closing = routes.ip().map(|ip| ip.address().into());
        }
    }

    /// See [`Sink::has_ended`](tagwire_transports::Sink::has_ended).
    pub fn has_ended(&mut self, peer: PeerId, address: &Address, stranger: bool) -> bool {
        let is_gone = |part| Presence::has_ended(address.id, part);
        address.part(Part::Presence).is_some_and(is_gone)
            || (stranger && self.is_refused(peer, address))
    }

    fn is_refused(&mut self, peer: PeerId, address: &Address) -> bool {
        let open = || PortProbe::open(self.closing.as_ref()?, address.part(Part::Ip)?);
        let Some(probe) = self.probes.remove(&peer).or_else(open) else { return false };
        let is_refused = probe.is_refused();
        if !is_refused && self.probes.len() < MOST_PROBES {
            self.probes.insert(peer, probe);
        }
        is_refused
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tagwire_transports::Transport;

    use super::*;
    use crate::Settings;
    use crate::routes::random_id;

    #[test]
    fn a_closed_udp_port_counts_only_against_a_stranger_and_only_in_a_close() {
        let settings = Settings::default().set("transports", "udp").unwrap();
        let settings = settings.set("devices", "lo").unwrap();
        let [ours, mut theirs] =
            [(); 2].map(|()| Routes::open(&settings, random_id().unwrap()).unwrap());
        let bytes = theirs.address().to_vec();
        let has_ended = |evidence: &mut Evidence, stranger, tries| {
            (0..tries).any(|_| {
                std::thread::sleep(Duration::from_millis(1));
                evidence.has_ended(PeerId(0), &Address::parse(&bytes).unwrap(), stranger)
            })
        };
        let (mut open, mut closing) = (Evidence::default(), Evidence::default());
        closing.begin_close(&ours);
        assert!(!has_ended(&mut closing, true, 10));
        theirs.shut_down();
        assert!(!has_ended(&mut open, true, 10) && !has_ended(&mut closing, false, 10));
        assert!(has_ended(&mut closing, true, 10_000));
    }
}
