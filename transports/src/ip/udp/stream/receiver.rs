//! The receiving half of a stream: puts bytes in order, and decides when to acknowledge them.
//!
//! Bytes that have been acknowledged are never dropped again. Bytes that would need one span more than
//! an acknowledgement has are dropped as if lost, so every acknowledgement tells all.

use std::collections::VecDeque;

use crate::ip::udp::wire::{
    Datagram, DatagramHeader, FIRST_OFFSET, MAX_AHEAD, MAX_SPANS, Sequel, Span, widen,
};
use crate::reliable::{ACK_DELAY, HORIZON, NEVER, Nanos, Seq, Serials};

/// A datagram that so many have overtaken is dropped, since the offsets may have wrapped meanwhile.
const STALE: i32 = 1 << 14;

/// Bytes that have come early.
struct Run {
    start: u64,
    bytes: Vec<u8>,
}

impl Run {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Adds whatever is new of bytes that start within it, or at its end.
    fn extend(&mut self, start: u64, bytes: &[u8]) {
        let known = (self.end() - start) as usize;
        self.bytes.extend_from_slice(bytes.get(known..).unwrap_or_default());
    }
}

pub struct Receiver {
    expected: u64,
    /// In order, with gaps between them.
    held: VecDeque<Run>,
    serials: Serials,
    saw_needless_resend: bool,
    padding: u8,
    pub ack_at: Nanos,
    pub drops: u64,
    pub duplicates: u64,
}

impl Default for Receiver {
    fn default() -> Self {
        Self {
            expected: FIRST_OFFSET,
            held: VecDeque::new(),
            serials: Serials::default(),
            saw_needless_resend: false,
            padding: 0,
            ack_at: NEVER,
            drops: 0,
            duplicates: 0,
        }
    }
}

impl Receiver {
    /// How far a datagram is past the newest so far.
    #[inline]
    pub fn lead(&self, head: &DatagramHeader) -> i32 {
        Seq(head.serial.get()).since(self.serials.newest)
    }

    #[inline]
    pub fn is_stale(&self, head: &DatagramHeader) -> bool {
        (-HORIZON..-STALE).contains(&self.lead(head))
    }

    /// Whether a sender that keeps to the rules could have sent this lately.
    #[inline]
    pub fn admits(&self, Datagram { head, data }: Datagram) -> bool {
        (-STALE..HORIZON).contains(&self.lead(head))
            && (head.kind != DatagramHeader::DATA
                || widen(head.offset, self.expected) + data.len() as u64
                    <= self.expected + MAX_AHEAD)
    }

    /// Gives those of its bytes that are next in the stream. `release` may have more then.
    #[inline]
    pub fn receive<'a>(&mut self, Datagram { head, data }: Datagram<'a>, now: Nanos) -> &'a [u8] {
        let is_repeat = self.serials.note(Seq(head.serial.get()), false, &mut self.drops);
        if head.flags & DatagramHeader::ACK_NOW != 0 {
            self.ack_at = 0;
        }
        if head.kind != DatagramHeader::DATA {
            if head.kind == DatagramHeader::PADDING {
                self.padding = head.offset.get() as u8;
            }
            self.duplicates += u64::from(is_repeat);
            return &[];
        }
        let start = widen(head.offset, self.expected);
        let end = start + data.len() as u64;
        if (start..end).contains(&self.expected) {
            let fills_gap = !self.held.is_empty();
            self.ack_at = self.ack_at.min(if fills_gap { 0 } else { now + ACK_DELAY });
            return &data[(std::mem::replace(&mut self.expected, end) - start) as usize..];
        }
        self.ack_at = 0;
        if end <= self.expected || !self.hold(start, data) {
            self.duplicates += 1;
            self.saw_needless_resend |= !is_repeat;
        }
        &[]
    }

    /// Whether this datagram is the newest, and the stream ends with it.
    #[inline]
    pub fn ends_with(&self, Datagram { head, data }: Datagram) -> bool {
        let end = head.offset.get().wrapping_add(data.len() as u32);
        self.held.is_empty() && self.lead(head) == 0 && end == self.expected as u32
    }

    /// Takes the sequel of the datagram that it `ends_with`, all of which is next in the stream.
    pub fn follow(&mut self, sequel: Sequel, now: Nanos) {
        self.serials.follow(sequel.pieces().len() as u32);
        self.expected += sequel.data_len() as u64;
        let waits = sequel.flags & DatagramHeader::ACK_NOW != 0;
        self.ack_at = self.ack_at.min(if waits { 0 } else { now + ACK_DELAY });
    }

    /// False if it had all of them.
    #[inline(never)]
    fn hold(&mut self, start: u64, bytes: &[u8]) -> bool {
        let end = start + bytes.len() as u64;
        let at = self.held.partition_point(|it| it.end() < start);
        let is_full = self.held.len() == MAX_SPANS;
        match self.held.get_mut(at) {
            Some(run) if run.start <= start && end <= run.end() => return false,
            Some(run) if run.start <= start => run.extend(start, bytes),
            next if is_full && next.as_ref().is_none_or(|it| end < it.start) => return true,
            _ => self.held.insert(at, Run { start, bytes: bytes.into() }),
        }
        while self.held.get(at + 1).is_some_and(|next| next.start <= self.held[at].end()) {
            let next = self.held.remove(at + 1).expect("it has just been looked at");
            self.held[at].extend(next.start, &next.bytes);
        }
        true
    }

    /// Bytes that came early, and from which of them on they are next in the stream now.
    #[inline]
    pub fn release(&mut self) -> Option<(Vec<u8>, usize)> {
        let run = self.held.pop_front_if(|it| it.start <= self.expected)?;
        let known = (self.expected.min(run.end()) - run.start) as usize;
        self.expected = self.expected.max(run.end());
        Some((run.bytes, known))
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        let span = |it: &Run| [it.start, it.end()].map(|offset| (offset as u32).into());
        self.held.iter().map(span).map(|[start, end]| Span { start, end })
    }

    /// Completes an outgoing header with what has arrived. That pays any acknowledgement owed,
    /// unless there are spans which its kind cannot list.
    #[inline]
    pub fn stamp(&mut self, head: &mut DatagramHeader) {
        if std::mem::take(&mut self.saw_needless_resend) {
            head.flags |= DatagramHeader::NEEDLESS;
        }
        match self.held.is_empty() || head.kind == DatagramHeader::ACK {
            true => self.ack_at = NEVER,
            false => head.flags |= DatagramHeader::UNLISTED,
        }
        (head.echo, head.ack) = (self.serials.newest.0.into(), (self.expected as u32).into());
        head.padding = self.padding;
    }

    pub fn clear(&mut self) {
        (self.held, self.ack_at) = (VecDeque::new(), NEVER);
    }
}
