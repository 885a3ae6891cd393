//! Stands between either transport and the endpoint's sink. Frames pass, less those that come a
//! second time after a fall; what concerns the choice of a transport is held back.

use std::ops::ControlFlow;

use super::peers::{Peers, Way};
use super::search::FALL;
use crate::ip::tcp::wire::Record;
use crate::ip::udp::Udp;
use crate::{Fault, Header, PeerId, Silence, Sink};

/// What is seen to after the poll, in order.
pub enum Event {
    Note(u32, Vec<u8>),
    Learned(Vec<u8>),
    /// `Way` says which transport has found that.
    Silent(Way, Silence),
    Lost(Way, Fault),
}

pub struct Tap<'a, S> {
    pub sink: &'a mut S,
    pub events: &'a mut Vec<(PeerId, Event)>,
    /// What a fall acts on, if it is tcp that is polled.
    pub beside_tcp: Option<(&'a mut Peers, Option<&'a mut Udp>)>,
}

impl<S> Tap<'_, S> {
    fn way(&self) -> Way {
        if self.beside_tcp.is_some() { Way::Tcp } else { Way::Udp }
    }
}

/// Says whether a frame on tcp is one that udp has delivered.
#[cold]
fn is_repeat(peers: &mut Peers, from: PeerId) -> bool {
    let Some(left) = peers.repeats.get_mut(&from) else { return false };
    *left -= 1;
    if *left == 0 {
        peers.repeats.remove(&from);
    }
    true
}

#[cold]
fn fall(peers: &mut Peers, udp: &mut Udp, from: PeerId) {
    if let Some(slot) = peers.find(from).filter(|&slot| peers[slot].way == Way::Trial) {
        peers.set_way(slot, Way::Tcp);
        peers.any_has_fallen = true;
        let delivered = udp.abandon(peers[slot].udp);
        peers.repeats.extend((delivered > 0).then_some((from, delivered)));
    }
}

impl<S: Sink> Sink for Tap<'_, S> {
    fn introduce(&mut self, address: &[u8]) -> Option<PeerId> {
        self.sink.introduce(address)
    }

    #[inline(always)]
    fn frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        if let Some((peers, udp)) = &mut self.beside_tcp {
            if header.kind == Record::NOTE {
                if let (FALL, Some(udp)) = (header.word, udp) {
                    fall(peers, udp, from);
                }
                self.events.push((from, Event::Note(header.word, payload.into())));
                return ControlFlow::Continue(());
            }
            if !peers.repeats.is_empty() && is_repeat(peers, from) {
                return ControlFlow::Continue(());
            }
        }
        self.sink.frame(from, header, payload)
    }

    fn fetched(&mut self, token: u32, complete: bool) {
        self.sink.fetched(token, complete);
    }

    fn lost(&mut self, peer: PeerId, fault: Fault) {
        self.events.push((peer, Event::Lost(self.way(), fault)));
    }

    fn silent(&mut self, peer: PeerId, silence: Silence) -> bool {
        let is_owed = silence.is_owed;
        self.events.push((peer, Event::Silent(self.way(), silence)));
        is_owed
    }

    fn identify(&mut self, id: u64) -> Option<PeerId> {
        self.sink.identify(id)
    }

    fn datagram(&mut self, from: PeerId, header: Header, payload: &[u8]) -> bool {
        self.sink.datagram(from, header, payload)
    }
}
