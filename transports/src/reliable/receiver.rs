//! The receiving half of a channel: puts packets in order and decides when to acknowledge them.
//!
//! A packet that has been acknowledged selectively is never dropped again.

use super::steady::UNSET;
use super::store::{List, PacketId, Store};
use super::{ACK_DELAY, Arrival, HORIZON, MAX_WINDOW, NEVER, Nanos, PacketHeader, Seq, Serials};

/// A bit for each packet of the largest window.
type Present = u128;

#[repr(Rust, packed(8))]
pub(super) struct Receiver {
    pub expected: Seq,
    /// Bit `n` says that `expected + n` is in `held`.
    present: Present,
    held: List,
    serials: Serials,
    saw_needless_resend: bool,
    pub ack_at: Nanos,
    pub drops: u64,
    pub duplicates: u64,
}

/// What a receiver that holds and owes nothing has to remember.
pub(super) struct Resting {
    expected: Seq,
    serials: Serials,
    drops: u32,
    duplicates: u32,
}

impl Default for Resting {
    fn default() -> Self {
        Self { expected: Seq::FIRST, serials: Serials::default(), drops: 0, duplicates: 0 }
    }
}

impl Resting {
    pub fn wake(&self) -> Receiver {
        Receiver {
            expected: self.expected,
            present: 0,
            held: List::default(),
            serials: self.serials,
            saw_needless_resend: false,
            ack_at: NEVER,
            drops: self.drops.into(),
            duplicates: self.duplicates.into(),
        }
    }
}

impl Receiver {
    pub fn rest(&self) -> Option<Resting> {
        self.held.is_empty().then(|| Resting {
            expected: self.expected,
            serials: self.serials,
            drops: self.drops.try_into().unwrap_or(u32::MAX),
            duplicates: self.duplicates.try_into().unwrap_or(u32::MAX),
        })
    }

    /// Whether a sender that keeps to the window could have sent this lately.
    #[inline(always)]
    pub fn admits(&self, header: &PacketHeader, body: &[u8]) -> bool {
        let ahead = Seq(header.seq.get()).since(self.expected);
        (-HORIZON..HORIZON).contains(&Seq(header.serial.get()).since(self.serials.newest))
            && (body.is_empty() || (-HORIZON..MAX_WINDOW.into()).contains(&ahead))
    }

    #[inline(always)]
    pub fn receive(
        &mut self,
        store: &mut Store,
        header: &PacketHeader,
        body: &[u8],
        now: Nanos,
    ) -> Arrival {
        let ahead = Seq(header.seq.get()).since(self.expected);
        let is_new = !body.is_empty() && ahead >= 0 && self.present >> ahead & 1 == 0;
        let repeated = self.serials.note(Seq(header.serial.get()), is_new, &mut self.drops);
        if header.flags & PacketHeader::ACK_NOW != 0 {
            self.ack_at = 0;
        }
        if body.is_empty() {
            self.duplicates += u64::from(repeated);
            return Arrival::Nothing;
        }
        if is_new && ahead == 0 {
            let filled_gap = self.present != 0;
            self.ack_at = self.ack_at.min(if filled_gap { 0 } else { now + ACK_DELAY });
            self.step();
            return Arrival::Next;
        }
        self.ack_at = 0;
        if is_new {
            self.present |= 1 << ahead;
            self.hold(store, Seq(header.seq.get()), body);
        } else {
            self.duplicates += 1;
            self.saw_needless_resend |= !repeated;
        }
        Arrival::Nothing
    }

    #[inline(never)]
    fn hold(&mut self, store: &mut Store, seq: Seq, body: &[u8]) {
        let id = store.make(body.len(), |room| {
            room.copy_from_slice(body);
            body.len()
        });
        store[id].seq = seq;
        let after = store.iter(self.held).take_while(|&held| store[held].seq.since(seq) < 0).last();
        store.insert(&mut self.held, after, id);
    }

    fn step(&mut self) {
        self.expected.advance();
        self.present >>= 1;
    }

    /// The held packet that is next in sequence, if any.
    #[inline]
    pub fn release(&mut self, store: &mut Store) -> Option<PacketId> {
        if self.present & 1 == 0 {
            return None;
        }
        self.step();
        store.pop(&mut self.held)
    }

    /// Completes an outgoing header with what has arrived, which pays any acknowledgement owed.
    #[inline]
    pub fn header(&mut self, flags: u8, serial: Seq, seq: Seq) -> PacketHeader {
        let needless = std::mem::take(&mut self.saw_needless_resend);
        let flags = flags | if needless { PacketHeader::NEEDLESS } else { 0 };
        PacketHeader {
            sack: (self.present as u64).into(),
            ..self.steady_header(flags, serial, seq)
        }
    }

    #[inline(always)]
    pub fn is_steady(&self) -> bool {
        self.present == 0 && !self.saw_needless_resend
    }

    /// Whether this is the peer's next transmission, and has the stream's next body.
    #[inline(always)]
    pub fn expects(&self, header: &PacketHeader) -> bool {
        header.seq() == self.expected && Seq(header.serial.get()).previous() == self.serials.newest
    }

    /// Takes a packet that it `expects`.
    #[inline(always)]
    pub fn receive_steadily(&mut self) {
        self.serials.note_next();
        self.expected.advance();
        if self.ack_at == NEVER {
            self.ack_at = UNSET;
        }
    }

    /// As `header`, while it `is_steady`.
    #[inline(always)]
    pub fn steady_header(&mut self, flags: u8, serial: Seq, seq: Seq) -> PacketHeader {
        self.ack_at = NEVER;
        PacketHeader {
            flags,
            serial: serial.0.into(),
            echo: self.serials.newest.0.into(),
            seq: seq.0.into(),
            ack: self.expected.0.into(),
            sack: 0.into(),
        }
    }

    pub fn clear(&mut self, store: &mut Store) {
        store.retain(&mut self.held, |_| false);
        (self.present, self.ack_at) = (0, NEVER);
    }
}
