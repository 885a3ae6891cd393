//! The sender's side of a direct copy: the buffers on offer, and the help that was asked for.
//!
//! A request is honoured only for a buffer that is exposed to the peer that sent it, and only
//! within that buffer.

use std::collections::VecDeque;

use slab::Slab;
use zerocopy::FromBytes;

use super::claim::Plan;
use super::{BufferLocation, Exposure, Request, cross_copy, is_lasting};
use crate::shm::frame::PIECE;
use crate::shm::heap::windows::{Direction, Windows};
use crate::shm::layout::{TRANSFERS, Transfer};
use crate::shm::links::{Links, Remote};
use crate::shm::outbound::Relayed;
use crate::{Fault, Handle, Header, LinkId, PeerId};

/// How many claims are relayed between two polls.
const CLAIMS_PER_POLL: usize = 2;
/// A claim waits for all earlier stores, so one takes so many bytes if the ring has room for them.
const STRETCH: usize = 128 << 10;

pub struct Exposed {
    link: LinkId,
    peer: PeerId,
    pub data: usize,
    pub len: usize,
    pub in_heap: bool,
    /// Whether it was to be relayed, and none of it has been.
    pub awaits_relay: bool,
}

struct Job {
    key: usize,
    plan: Plan,
    slot: usize,
    into: BufferLocation,
    /// If it relays, the units before its last piece.
    unrelayed: Option<u16>,
}

#[derive(Default)]
pub struct CopyHelper {
    exposed: Slab<Exposed>,
    jobs: VecDeque<Job>,
    /// Whether the last `relay` found a ring full, and no other with room.
    lacked_room: bool,
}

impl CopyHelper {
    /// Pairs with `retract`.
    ///
    /// # Safety
    /// The buffer stays readable until then, or until its link is no longer open.
    pub unsafe fn expose(
        &mut self,
        link: LinkId,
        peer: PeerId,
        data: *const u8,
        len: usize,
        location: BufferLocation,
        relays: bool,
    ) -> Handle {
        let data = data.expose_provenance();
        let (in_heap, flag) = (location.is_in_heap(), if relays { Exposure::RELAYS } else { 0 });
        let key =
            self.exposed.insert(Exposed { link, peer, data, len, in_heap, awaits_relay: relays });
        Handle(zerocopy::transmute!(Exposure::new(location.pack(), key as u32 | flag)))
    }

    pub fn retract(&mut self, handle: Handle) -> Option<Exposed> {
        let exposure: Exposure = zerocopy::transmute!(handle.0);
        let key = (exposure.key & !Exposure::RELAYS) as usize;
        self.jobs.retain(|job| job.key != key);
        self.exposed.try_remove(key)
    }

    pub fn has_offers(&self) -> bool {
        !self.exposed.is_empty()
    }

    /// Takes the payload of an `ASSIST` frame; false if it is not a sound one.
    pub fn accept(&mut self, from: PeerId, payload: &[u8]) -> bool {
        let Ok(request) = Request::read_from_bytes(payload) else { return false };
        let key = (request.key & !Exposure::RELAYS) as usize;
        let (len, slot) = (request.len as usize, request.slot as usize);
        let offered = self.exposed.get(key).is_some_and(|it| it.peer == from && len <= it.len);
        let sound = offered
            && slot < TRANSFERS
            && request.into.checked_add(request.len).is_some()
            && request.checksum == request.right_checksum();
        if sound {
            let plan = Plan::new(request.generation, len);
            let (into, relays) =
                (BufferLocation::unpack(request.into), request.key & Exposure::RELAYS != 0);
            self.exposed[key].awaits_relay &= relays;
            self.jobs.push_back(Job {
                key,
                plan,
                slot,
                into,
                unrelayed: relays.then_some(plan.units),
            });
        }
        sound
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Whether its oldest job is a relay that has room.
    pub fn is_relaying(&self) -> bool {
        self.jobs.front().is_some_and(|job| job.unrelayed.is_some()) && !self.lacked_room
    }

    /// Relays a few pieces, and says whether it has.
    pub fn relay(&mut self, links: &mut Links) -> bool {
        let (mut claims, mut index, mut full) = (0, 0, None);
        while claims < CLAIMS_PER_POLL
            && let Some(job) = self.jobs.get_mut(index)
        {
            let exposed = &mut self.exposed[job.key];
            if job.unrelayed.is_none() || full == Some(exposed.link) {
                index += 1;
                continue;
            }
            match job.relay_claim(exposed, links) {
                Relayed::Piece => (claims, exposed.awaits_relay) = (claims + 1, false),
                Relayed::RingIsFull => full = Some(exposed.link),
                Relayed::NoMore => drop(self.jobs.remove(index)),
            }
        }
        self.lacked_room = full.is_some() && claims == 0;
        claims > 0
    }

    /// Writes one chunk, if any is left to claim.
    pub fn work(&mut self, links: &mut Links, windows: &mut Windows) -> bool {
        loop {
            let is_due = |job: &Job| {
                let exposed = &self.exposed[job.key];
                let has_back = |shared| job.plan.halves_left(shared).1;
                !(exposed.in_heap && job.into.is_in_heap())
                    || job.shared(&links[exposed.link]).is_some_and(has_back)
            };
            let mut direct =
                self.jobs.iter().enumerate().filter(|(_, job)| job.unrelayed.is_none());
            let next = direct.clone().find(|(_, job)| is_due(job)).or_else(|| direct.next());
            let Some((index, job)) = next else { return false };
            if job.write_chunk(&self.exposed[job.key], links, windows) {
                return true;
            }
            self.jobs.remove(index);
        }
    }
}

impl Job {
    /// The word that divides the copy, while the link is open.
    fn shared<'a>(&self, remote: &'a Remote) -> Option<&'a Transfer> {
        Some(&remote.outbound()?.header().transfers[self.slot].0)
    }

    /// Claims only what goes at once, so that the receiver never depends on another poll.
    fn relay_claim(&mut self, exposed: &Exposed, links: &mut Links) -> Relayed {
        let (Some(outbound), Some(left)) = (links.outbound(exposed.link), &mut self.unrelayed)
        else {
            return Relayed::NoMore;
        };
        let (plan, slot) = (self.plan, self.slot);
        let stretch = (STRETCH / plan.unit).min((*left).into());
        let stretch = if outbound.has_room(stretch * plan.unit) { stretch } else { 0 };
        let mut claimed_from = None;
        loop {
            let claimed = claimed_from.map_or(usize::MAX, |from: u16| (*left - from).into());
            let relayed =
                outbound.relay(((*left).into(), plan.unit), claimed, |segment_header, most| {
                    let shared = &segment_header.transfers[slot].0;
                    if claimed_from.is_none() {
                        let claim = plan.claim_piece(shared, most.max(stretch) as u16);
                        claimed_from = claim.filter(|it| it.end == *left).map(|it| it.start);
                    }
                    let piece = left.saturating_sub(most as u16).max(claimed_from?)..*left;
                    *left = piece.start;
                    let bytes = plan.bytes(&piece);
                    let start = std::ptr::with_exposed_provenance(exposed.data + bytes.start);
                    // SAFETY: the buffer is exposed on an open link, and `accept` bounded the plan.
                    let payload = unsafe { std::slice::from_raw_parts(start, bytes.len()) };
                    Some((
                        Header { kind: PIECE, word: plan.generation, bits: piece.start.into() },
                        payload,
                    ))
                });
            match relayed {
                Relayed::Piece if claimed_from != Some(*left) => {}
                Relayed::RingIsFull | Relayed::NoMore if claimed_from.is_some() => {
                    links.fail(exposed.link, Fault::Corrupt("a ring position that has gone back"));
                    return Relayed::NoMore;
                }
                _ => return relayed,
            }
        }
    }

    fn write_chunk(&self, exposed: &Exposed, links: &mut Links, windows: &mut Windows) -> bool {
        let (link, remote) = (exposed.link, &mut links[exposed.link]);
        let shared = self.shared(remote).filter(|_| remote.may_write || self.into.is_in_heap());
        let Some(claim) = shared.and_then(|it| self.plan.claim_back(it)) else { return false };
        let bytes = self.plan.bytes(&claim);
        let (from, skip, len) = (exposed.data + bytes.start, bytes.start as u64, bytes.len());
        let written = match self.into {
            // SAFETY: the buffer is exposed on an open link, and `accept` bounded the plan.
            BufferLocation::Heap(at) => unsafe {
                windows.copy((links, link), Direction::ToPeer, from..from + len, at + skip)
            },
            BufferLocation::Private(at) => {
                let pid = remote.pid();
                // SAFETY: as above.
                let result =
                    unsafe { cross_copy(libc::process_vm_writev, pid, from, at + skip, len) };
                if let Err(error) = &result {
                    log::debug!("process_vm_writev to process {pid} failed: {error}");
                    remote.may_write = !is_lasting(error);
                }
                result.is_ok()
            }
        };
        links[link].chunks_written = links[link].chunks_written.wrapping_add(1);
        // A link that the copy has failed is hung up, which ends the receiver's wait as well.
        match self.shared(&links[link]) {
            Some(shared) if written => self.plan.finish_back(shared, &claim),
            Some(shared) => self.plan.return_back(shared, &claim),
            None => {}
        }
        written
    }
}
