//! Notes: what engines tell each other beside their messages, as for `tagwire why`.
//!
//! A note is not matched or counted, takes no eager credit, and stays out of the outbox, so no message
//! pays for it. It is dropped rather than hold much memory, or wait long for room.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tagwire_transports::{Header, Lane, LinkId, PeerId, Transport};

use super::Protocol;
use crate::channel::Status;
use crate::wire;

/// The most bytes that the notes in each direction hold, with `OVERHEAD` for each.
const MOST_HELD: usize = 32 << 20;
const OVERHEAD: usize = 128;
/// How long a note waits for room.
const LIFETIME: Duration = Duration::from_secs(10);

struct Leaving {
    bytes: Vec<u8>,
    sent: usize,
    until: Duration,
}

impl Leaving {
    /// True once all of it has gone.
    fn write(&mut self, via: &mut impl Transport, link: LinkId) -> bool {
        while self.sent < self.bytes.len() {
            let (rest, word, bits) = (&self.bytes[self.sent..], self.sent as u32, self.bytes.len());
            let fill = |room: &mut [u8]| {
                room.copy_from_slice(&rest[..room.len()]);
                self.sent += room.len();
                (Header { kind: wire::NOTE, word, bits: bits as u64 }, room.len())
            };
            if !via.send_with(link, Lane::Data, rest.len(), fill) {
                return false;
            }
        }
        true
    }
}

#[derive(Default)]
pub(super) struct Notes {
    arriving: BTreeMap<PeerId, Vec<u8>>,
    arrived: VecDeque<(PeerId, Vec<u8>)>,
    leaving: BTreeMap<PeerId, VecDeque<Leaving>>,
    /// What those that come in hold, and those that go out.
    held: (usize, usize),
}

impl Notes {
    pub fn any_leaving(&self) -> bool {
        !self.leaving.is_empty()
    }

    /// Takes a piece of a note of `len` bytes, and says whether that is whole.
    fn add(&mut self, peer: PeerId, offset: usize, len: u64, piece: &[u8]) -> bool {
        let begun = self.arriving.remove(&peer);
        self.held.0 -= begun.as_ref().map_or(0, |it| it.len() + OVERHEAD);
        let mut note = begun.filter(|_| offset > 0).unwrap_or_default();
        let size = note.len() + piece.len() + OVERHEAD;
        if note.len() != offset || self.held.0 + size > MOST_HELD {
            return false;
        }
        note.extend_from_slice(piece);
        self.held.0 += size;
        let is_whole = note.len() as u64 >= len;
        match is_whole {
            true => self.arrived.push_back((peer, note)),
            false => _ = self.arriving.insert(peer, note),
        }
        is_whole
    }
}

impl Protocol {
    #[cold]
    #[inline(never)]
    pub(super) fn on_note(&mut self, peer: PeerId, offset: u32, len: u64, piece: &[u8]) {
        if self.notes.add(peer, offset as usize, len, piece) {
            self.remind_of_notes();
        }
    }

    fn remind_of_notes(&mut self) {
        self.receiver.remind_of_notes();
        self.channels.ask_for_flush();
    }

    /// Whether `take_note` and `write_notes` are due. It follows a `wants_watching` that was true.
    pub fn has_notes(&mut self) -> bool {
        self.receiver.take_reminder_of_notes()
    }

    /// The oldest note that has come, with its sender.
    pub fn take_note(&mut self) -> Option<(PeerId, Vec<u8>)> {
        self.notes.arrived.pop_front().inspect(|it| self.notes.held.0 -= it.1.len() + OVERHEAD)
    }

    /// Queues a note for a peer that is in use.
    pub fn send_note(&mut self, peer: PeerId, bytes: Vec<u8>, now: Duration) {
        let held = self.notes.held.1 + bytes.len() + OVERHEAD;
        if self.is_open(peer) && held <= MOST_HELD {
            self.notes.held.1 = held;
            let note = Leaving { bytes, sent: 0, until: now + LIFETIME };
            self.notes.leaving.entry(peer).or_default().push_back(note);
            self.remind_of_notes();
        }
    }

    /// Writes as much of them as the transport takes, and gives the peers that had any to come.
    pub fn write_notes(&mut self, via: &mut impl Transport, now: Duration) -> Vec<PeerId> {
        let Notes { leaving, held, .. } = &mut *self.notes;
        let peers = leaving.keys().copied().collect();
        leaving.retain(|&peer, notes| {
            let channel = self.channels.get(peer).filter(|it| it.status == Status::Open);
            let link = channel.and_then(|it| it.outbox.link());
            let mut is_over = |note: &mut Leaving| {
                channel.is_none() || link.is_some_and(|it| note.write(via, it)) || now > note.until
            };
            while let Some(note) = notes.pop_front_if(&mut is_over) {
                held.1 -= note.bytes.len() + OVERHEAD;
            }
            !notes.is_empty()
        });
        if self.notes.any_leaving() {
            self.remind_of_notes();
        }
        peers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_that_was_given_up_or_has_no_end_holds_nothing() {
        let (mut notes, peer) = (Notes::default(), PeerId(3));
        assert!(!notes.add(peer, 0, 6, b"abc"));
        assert!(!notes.add(peer, 0, 4, b"de") && notes.add(peer, 2, 4, b"fg"));
        assert_eq!(notes.arrived, [(peer, b"defg".to_vec())]);
        let (held, piece) = (notes.held, vec![0; 1 << 20]);
        assert!((0..40).all(|nth| !notes.add(peer, nth << 20, u64::MAX, &piece)));
        assert!(notes.held == held && notes.arriving.is_empty());
    }
}
