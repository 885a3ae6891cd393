//! Copies of small sends, made so that a wait for them ends although their receiver computes.
//!
//! A receiver that makes no call gives no credit and no room, and on a network it has given none
//! before the first contact. Once a wait has seen a peer take nothing for a while, the small sends
//! that are queued for it are copied, and complete. Each copy keeps its send's place in the queue.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use slab::Slab;
use tagwire_rendezvous::{Completion, Outcome, Send, Source};
use tagwire_transports::PeerId;

use super::Engine;

const LONGEST: usize = 1024;
const MOST_PER_PEER: usize = 128;
const MOST: usize = 4096;
/// A peer that is calling answers sooner, and a send that has left needs nobody to push it.
pub(super) const PATIENCE: Duration = Duration::from_millis(1);
const LONGEST_DELIVERY: Duration = Duration::from_secs(1);
/// A copy's token is this plus its key. Any token may be the user's, so the rest is compared too.
const FIRST_TOKEN: u64 = 0xc091_e5d3_7a4b_0000;

struct Copied {
    send: Send,
    bytes: Vec<u8>,
}

/// How many frames a peer had taken, and since when.
pub(super) type Standing = (u64, Instant);

#[derive(Default)]
pub(super) struct Copies {
    allowed: bool,
    /// The peers for which a small send has had to be queued.
    held_up: BTreeMap<PeerId, Option<Standing>>,
    all: Slab<Copied>,
    /// The length of them all.
    bytes: usize,
    /// The removed peers that have copies to take, and until when they may.
    removals: BTreeMap<PeerId, Instant>,
}

impl Copies {
    /// Notes a send that is left in its queue.
    pub fn note(&mut self, send: &Send) {
        if self.allowed && may_copy(send) {
            self.held_up.entry(send.peer).or_default();
        }
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        !self.all.is_empty()
    }

    fn has(&self, end: &Completion) -> Option<usize> {
        let key = end.token.wrapping_sub(FIRST_TOKEN) as usize;
        let Send { peer, bits, word, .. } = self.all.get(key)?.send;
        ((peer.0, bits, word) == (end.peer, end.bits, end.word)).then_some(key)
    }

    /// Turns a send into that of a copy, and gives the completion that the original is owed.
    fn replace(&mut self, send: &mut Send) -> Option<Completion> {
        let done = send.completion(Outcome::Done);
        if !may_copy(send) || self.all.len() >= MOST || self.has(&done).is_some() {
            return None;
        }
        *send = self.add(send.peer, send.bits, send.word, send.source.bytes()?);
        Some(done)
    }

    /// The send of a new copy, whose completion nobody sees. It has to be queued.
    pub fn add(&mut self, peer: PeerId, bits: u64, word: u32, data: &[u8]) -> Send {
        let (bytes, token) = (data.to_vec(), FIRST_TOKEN + self.all.vacant_key() as u64);
        // SAFETY: the bytes stay where they are, unchanged, until this send's completion.
        let source = unsafe { Source::new(bytes.as_ptr(), bytes.len(), None) };
        let send = Send { source, bits, token, peer, word, synchronous: false, awaited: false };
        self.bytes += bytes.len();
        self.all.insert(Copied { send, bytes });
        send
    }

    /// Whether something pushes them between the program's calls.
    pub fn are_allowed(&self) -> bool {
        self.allowed
    }

    /// About how much memory they take.
    pub fn size(&self) -> usize {
        self.bytes + self.all.len() * 2 * size_of::<Copied>()
    }
}

fn may_copy(send: &Send) -> bool {
    !send.synchronous && send.source.bytes().is_some_and(|it| it.len() <= LONGEST)
}

impl Engine {
    /// Whether small sends may complete as copies. Something must then make progress between calls.
    pub(crate) fn allow_copies(&mut self, allowed: bool) {
        self.copies.allowed = allowed;
        self.copies.held_up.clear();
    }

    /// Copies the sends that are due for it, on behalf of a wait. Says how soon to call again.
    pub(crate) fn copy_held_up(&mut self) -> Duration {
        if self.copies.held_up.is_empty() || !self.is_open() {
            return Duration::MAX;
        }
        let (now, mut next) = (Instant::now(), Duration::MAX);
        let (protocol, mut held_up) =
            (&mut self.arrivals.protocol, std::mem::take(&mut self.copies.held_up));
        held_up.retain(|&peer, standing| {
            let Some(frames) = protocol.frames_if_held_up(peer) else { return false };
            let unchanged = standing.filter(|it| it.0 == frames);
            let (_, since) = *standing.insert(unchanged.unwrap_or((frames, now)));
            if now - since < PATIENCE {
                next = PATIENCE;
            } else if protocol.replace_queued(peer, MOST_PER_PEER, |it| self.copies.replace(it)) {
                self.activity.advance();
            }
            true
        });
        self.copies.held_up = held_up;
        next
    }

    /// Stops all traffic with a peer, once it has taken its copies or has had a second to. The
    /// program has been told that those sends are done, so a removal must not simply drop them.
    pub(super) fn remove_after_copies(&mut self, peer: PeerId) {
        self.copies.held_up.remove(&peer);
        if self.copies.all.iter().any(|(_, it)| it.send.peer == peer) {
            self.copies.removals.entry(peer).or_insert_with(|| Instant::now() + LONGEST_DELIVERY);
            self.arrivals.protocol.begin_removal(peer);
        } else {
            self.arrivals.protocol.remove(peer);
        }
    }

    /// Frees the copies whose sends have ended. Those of a lost peer vanish, like frames to it.
    #[inline(never)]
    pub(super) fn free_copies(&mut self) {
        let copies = &mut self.copies;
        self.arrivals.protocol.remove_completions(|end| {
            copies.has(end).map(|key| copies.bytes -= copies.all.remove(key).bytes.len()).is_some()
        });
        copies.removals.retain(|&peer, until| {
            let has_copies = copies.all.iter().any(|(_, it)| it.send.peer == peer);
            let waits = has_copies && Instant::now() < *until;
            if !waits {
                self.arrivals.protocol.remove(peer);
            }
            waits
        });
    }
}
