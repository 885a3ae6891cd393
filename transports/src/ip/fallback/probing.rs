//! Finds which of a peer's addresses datagrams reach, when the first guess brings no answer.
//!
//! ```text
//! PING  which address it was sent to | where the answers have arrived | the sender's address
//! PONG  which address the PING came to | which address this is sent to
//! ```
//! A `PING` is answered at each of its sender's addresses, and the next one says at which the
//! answers arrived. So one side's search finds the way for both, and the other keeps no state.

use super::peers::Way;
use super::{Ip, search};
use crate::ip::address::Address;
use crate::ip::findings::Finding;
use crate::ip::udp::Sign;

const PING: u8 = 1;
const PONG: u8 = 2;
/// Those of a [`lookup`](super::lookup), with the address of udp and with the endpoint's.
pub const ASK: u8 = 3;
pub const TELL: u8 = 4;
/// The label of a signal whose failure says nothing.
pub const UNLABELLED: u32 = u32::MAX;

impl Ip {
    /// Asks at each address, down to the best that has answered.
    pub(super) fn ping(&mut self, slot: u32) {
        let (Some(udp), Some(search)) = (&mut self.udp, &self.peers[slot].search) else { return };
        for candidate in &search.candidates {
            let body = [&[PING, candidate.index, search.heard_at], udp.address()].concat();
            let (id, to) = (search.theirs.udp.id, candidate.destination.to);
            udp.signal(id, to, candidate.index.into(), &body);
            if candidate.finding == Finding::Accepted {
                break;
            }
        }
    }

    #[cold]
    pub(super) fn on_sign(&mut self, sign: Sign) {
        match sign {
            Sign::Signal { from, body } => match body[..] {
                [PING, index, heard_at, ref address @ ..] => {
                    _ = self.on_ping(from, index, heard_at, address)
                }
                [PONG, index, ours] if ours < 8 => {
                    _ = self.on_finding(from, index.into(), Finding::Accepted, 1 << ours)
                }
                [ASK, ref address @ ..] => _ = self.on_ask(from, address),
                [TELL, ref address @ ..] => self.on_tell(from, address),
                _ => {}
            },
            Sign::Failed { to, label, code } => match Finding::of_error(code) {
                // A full queue, or a datagram that is too long, says nothing of the way.
                Finding::Untried(_) => {}
                finding => {
                    self.lookups.on_failure(to, label, finding);
                    self.on_finding(to, label, finding, 0);
                }
            },
            Sign::Refused(name) => _ = self.peers.find(name).and_then(|slot| self.on_refusal(slot)),
        }
    }

    fn on_ping(&mut self, from: u64, index: u8, heard_at: u8, address: &[u8]) -> Option<()> {
        let theirs = Address::parse(address).filter(|it| it.id == from)?;
        let (udp, candidates) = (self.udp.as_mut()?, self.local.udp.candidates(&theirs).ok()?);
        let best = candidates.iter().position(|&(theirs, _)| heard_at >> theirs & 1 != 0);
        for &(theirs, destination) in &candidates[..best.map_or(candidates.len(), |it| it + 1)] {
            udp.signal(from, destination.to, UNLABELLED, &[PONG, index, theirs]);
        }
        udp.redirect(udp.peer_with(from)?.1, candidates[best?].1);
        Some(())
    }

    fn on_finding(&mut self, id: u64, index: u32, finding: Finding, heard_at: u8) -> Option<()> {
        let slot = self.peers.find(self.udp.as_ref()?.peer_with(id)?.0)?;
        let search = self.peers[slot].search.as_mut()?;
        if search.heard_at == 0 && heard_at != 0 {
            search.second_chances = search::SECOND_CHANCES;
        }
        search.heard_at |= heard_at;
        let candidate = search.candidates.iter_mut().find(|it| u32::from(it.index) == index)?;
        if std::mem::replace(&mut candidate.finding, finding) != finding {
            self.review_within(slot, search::SOON);
        }
        Some(())
    }

    fn on_refusal(&mut self, slot: u32) -> Option<()> {
        let (udp, peer) = (self.udp.as_mut()?, &mut self.peers[slot]);
        let search = peer.search.as_mut().filter(|_| peer.way != Way::Tcp)?;
        let to = udp.destination(peer.udp);
        let candidate = search.candidates.iter_mut().find(|it| it.destination.to == to)?;
        if udp.has_round_trip(peer.udp) && search.second_chances == 0 {
            udp.believe_refusal(peer.udp);
        } else if std::mem::replace(&mut candidate.finding, Finding::Refused) != Finding::Refused {
            self.review_within(slot, 0);
        }
        Some(())
    }
}
