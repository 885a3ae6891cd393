//! Large messages: the receiver pulls an exposed buffer, and the sender pushes it in chunks.
//!
//! Chunks are records of the peer's one stream, so they come once and in order. The sender keeps no
//! copy for resending, and needs no call from the protocols for each.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::hub::Hub;
use super::peer::{NextToSend, Slot};
use super::wire::BodyHeader;
use crate::{Header, Lane, Sink};

/// The most chunks for one peer in one poll.
const BURST: usize = 2;

struct Fetch {
    from: Slot,
    token: u32,
    into: *mut u8,
    len: usize,
    filled: usize,
}

// SAFETY: the buffer is lent to whichever thread has the transport.
unsafe impl Send for Fetch {}

/// The fetches that this side has begun.
#[derive(Default)]
pub struct Fetches {
    table: HashMap<u32, Fetch>,
    next: u32,
    /// How many each peer has.
    senders: HashMap<Slot, u32>,
}

impl Fetches {
    /// # Safety
    /// The buffer stays writable and otherwise unused until `fetched`, or until this is dropped.
    pub unsafe fn start(
        &mut self,
        hub: &mut Hub,
        (from, exposure): (Slot, u64),
        into: *mut u8,
        len: usize,
        token: u32,
    ) {
        while self.table.contains_key(&self.next) {
            self.next = self.next.wrapping_add(1);
        }
        self.table.insert(self.next, Fetch { from, token, into, len, filled: 0 });
        *self.senders.entry(from).or_default() += 1;
        let pull = Header { kind: BodyHeader::PULL, word: self.next, bits: len as u64 };
        hub.tell(from, pull, &exposure.to_le_bytes());
        self.next = self.next.wrapping_add(1);
    }

    /// How many peers are sending chunks.
    pub fn senders(&self) -> usize {
        self.senders.len()
    }

    /// Takes a chunk, given in parts.
    pub fn on_chunk<'a>(
        &mut self,
        from: Slot,
        body_header: Header,
        parts: impl Iterator<Item = &'a [u8]>,
        sink: &mut impl Sink,
    ) -> Result<(), &'static str> {
        // Chunks may follow the one that said that their exposure had ended.
        let Some(fetch) = self.table.get_mut(&body_header.word).filter(|it| it.from == from) else {
            return Ok(());
        };
        if body_header.bits != fetch.filled as u64 {
            return Err("a chunk out of order");
        }
        // SAFETY: the promise of `start` holds for as long as the entry is here.
        let buffer = unsafe { std::slice::from_raw_parts_mut(fetch.into, fetch.len) };
        for part in parts {
            let room = buffer[fetch.filled..].get_mut(..part.len());
            room.ok_or("more data than was asked for")?.copy_from_slice(part);
            fetch.filled += part.len();
        }
        if fetch.filled == fetch.len || fetch.filled as u64 == body_header.bits {
            sink.fetched(fetch.token, fetch.filled == fetch.len);
            self.table.remove(&body_header.word);
            self.senders
                .entry(from)
                .and_replace_entry_with(|_, count| (count > 1).then(|| count - 1));
        }
        Ok(())
    }

    /// Fails those from a peer that is lost.
    pub fn abandon(&mut self, from: Slot, sink: &mut impl Sink) {
        if self.senders.remove(&from).is_some() {
            let ended = self.table.extract_if(|_, it| it.from == from);
            ended.for_each(|(_, fetch)| sink.fetched(fetch.token, false));
        }
    }
}

struct Pull {
    fetch: u32,
    exposure: u64,
    sent: usize,
    len: usize,
}

/// The fetches that peers have begun. Peers are served round-robin, and each one's fetches in
/// order.
#[derive(Default)]
pub struct Pulls {
    by_peer: HashMap<Slot, VecDeque<Pull>>,
    round_robin: VecDeque<Slot>,
}

impl Pulls {
    pub fn add(
        &mut self,
        slot: Slot,
        body_header: Header,
        payload: &[u8],
    ) -> Result<(), &'static str> {
        let exposure = u64::from_le_bytes(payload.try_into().map_err(|_| "a damaged request")?);
        let pulls = self.by_peer.entry(slot).or_default();
        self.round_robin.extend(pulls.is_empty().then_some(slot));
        pulls.push_back(Pull {
            fetch: body_header.word,
            exposure,
            sent: 0,
            len: body_header.bits as usize,
        });
        Ok(())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.round_robin.is_empty()
    }

    /// Sends a few chunks to each peer that has room, and says whether any had.
    pub fn serve(&mut self, hub: &mut Hub) -> bool {
        let mut worked = false;
        for _ in 0..self.round_robin.len() {
            // Those that a full socket leaves out are first the next time.
            let Some(slot) = self.round_robin.pop_front_if(|_| hub.send_queue.is_empty()) else {
                break;
            };
            let pulls = self.by_peer.entry(slot).or_default();
            worked |= serve_peer(hub, slot, pulls);
            if pulls.is_empty() || !hub.peers.is_live(slot) {
                self.by_peer.remove(&slot);
            } else {
                self.round_robin.push_back(slot);
            }
        }
        worked
    }
}

fn serve_peer(hub: &mut Hub, slot: Slot, pulls: &mut VecDeque<Pull>) -> bool {
    for nth in 0..BURST {
        let Some(pull) = pulls.front_mut() else { break };
        let is_exposed =
            hub.exposures.get(slot, pull.exposure).is_some_and(|it| pull.len <= it.len());
        let left = if is_exposed { pull.len - pull.sent } else { 0 };
        let Some(len) = hub.room(slot, Lane::Data, left) else { return nth > 0 };
        let next = &mut hub.peers[slot].next_to_send;
        if std::mem::replace(next, NextToSend::Any) == NextToSend::Frames {
            *next = NextToSend::Chunks;
            break;
        }
        let header = Header { kind: BodyHeader::CHUNK, word: pull.fetch, bits: pull.sent as u64 };
        hub.launch(slot, |records, pool| records.push_chunk(pool, header, pull.exposure, len));
        pull.sent += len;
        if len == left {
            pulls.pop_front();
        }
    }
    true
}
