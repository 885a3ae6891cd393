//! The two streams of records between this endpoint and one peer, whatever connection carries them.
//!
//! It has no socket and no clock. Each record acknowledges bytes of the other stream, which returns
//! credits, and lets go of what is kept for a new connection.

use std::collections::VecDeque;

use zerocopy::IntoBytes;

use super::outgoing::Outgoing;
use super::transfers::{Chunk, Transfers};
use super::wire::{Item, MAX_FRAME, Parser, Record};
use crate::{Fault, Header, Lane, PeerId, Sink};

/// The most bytes of frames that are kept for one peer, and what control frames may add.
const WINDOW: usize = 1 << 20;
const RESERVE: usize = 64 << 10;
/// The most bytes, with those of chunks, that may be unacknowledged when another chunk is added.
const CHUNK_WINDOW: u64 = 256 << 20;

/// Why a stream ends.
pub enum Ending {
    /// The peer said so, with this reason.
    Farewell(u8),
    Fault(Fault),
}

impl From<&'static str> for Ending {
    fn from(what: &'static str) -> Self {
        Self::Fault(Fault::Corrupt(what))
    }
}

/// When the peer needs an acknowledgement, if no other record carries one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum AckDue {
    #[default]
    Never,
    Soon,
    Now,
}

/// Positions in the outgoing stream, each the end of the last record of some kind.
#[derive(Default)]
struct Marks {
    /// One that the peer's user is owed.
    owed: u64,
    /// One that the peer acknowledges, which is any but a bare acknowledgement.
    awaited: u64,
    asking: u64,
    chunk: u64,
}

#[derive(Default)]
pub struct Stream {
    pub outgoing: Outgoing,
    pub transfers: Transfers,
    parser: Parser,
    /// How much of the peer's stream has been taken.
    pub received: u64,
    pub ack_due: AckDue,
    /// Whether the peer has said that it is closing.
    pub is_leaving: bool,
    /// The ends of the data frames that are in flight.
    in_flight: VecDeque<u64>,
    marks: Marks,
}

impl Stream {
    #[inline]
    pub fn has_room(&self, lane: Lane, credits: u32) -> bool {
        match lane {
            Lane::Data => self.in_flight.len() < credits as usize && self.outgoing.held() < WINDOW,
            Lane::Control => self.outgoing.held() < WINDOW + MAX_FRAME + RESERVE,
        }
    }

    /// Adds a frame whatever the room. It takes one of these `credits`, if any are given.
    #[inline]
    pub fn add_frame(
        &mut self,
        credits: Option<u32>,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) {
        let in_flight = self.in_flight.len() as u32 + 1;
        let asks = credits.is_some_and(|all| in_flight == all.div_ceil(2) || in_flight >= all)
            || self.outgoing.end() - self.marks.asking >= WINDOW as u64 / 4;
        self.add(want.min(MAX_FRAME), asks, fill);
        (self.marks.owed, self.marks.awaited) = (self.outgoing.end(), self.outgoing.end());
        self.in_flight.extend(credits.map(|_| self.outgoing.end()));
    }

    /// Adds one of the transport's own records.
    pub fn tell(&mut self, header: Header, payload: &[u8], asks: bool) {
        self.add(payload.len(), asks, |room| {
            room.copy_from_slice(payload);
            (header, payload.len())
        });
        if asks || header.kind != Record::ACK {
            self.marks.awaited = self.outgoing.end();
        }
    }

    /// Adds a bare acknowledgement, which may ask for another.
    pub fn acknowledge(&mut self, asks: bool) {
        self.tell(Header { kind: Record::ACK, ..Header::default() }, &[], asks);
    }

    #[inline]
    fn add(&mut self, room: usize, asks: bool, fill: impl FnOnce(&mut [u8]) -> (Header, usize)) {
        let (head, payload) = self.outgoing.room(Record::LEN + room).split_at_mut(Record::LEN);
        let (header, used) = fill(payload);
        head.copy_from_slice(Record::new(header, used, asks, self.received).as_bytes());
        self.outgoing.commit(Record::LEN + used);
        self.ack_due = AckDue::Never;
        if asks {
            self.marks.asking = self.outgoing.end();
        }
    }

    /// Whether a chunk waits to be added.
    #[inline]
    pub fn has_chunk(&self) -> bool {
        self.transfers.is_pulled() && self.outgoing.end() - self.outgoing.acked() < CHUNK_WINDOW
    }

    /// Adds the next chunk, if the kernel has the last.
    #[inline]
    pub fn add_chunk(&mut self, written: u64) {
        if self.has_chunk()
            && self.marks.chunk <= written
            && let Some(Chunk { token, exposure, data }) = self.transfers.next_chunk()
        {
            let header = Header { kind: Record::CHUNK, word: token, bits: 0 };
            let asks = self.outgoing.end() - self.marks.asking >= CHUNK_WINDOW / 16;
            let record = Record::new(header, data.len(), asks, self.received);
            self.outgoing.room(Record::LEN).copy_from_slice(record.as_bytes());
            self.outgoing.commit(Record::LEN);
            if !data.is_empty() {
                // SAFETY: it is valid until `retract`, which has it given back.
                unsafe { self.outgoing.lend(exposure, data) };
            }
            let end = self.outgoing.end();
            (self.marks.chunk, self.marks.awaited, self.ack_due) = (end, end, AckDue::Never);
            self.marks.asking = if asks { end } else { self.marks.asking };
        }
    }

    pub fn retract(&mut self, exposure: u64) {
        self.transfers.retract(exposure);
        self.outgoing.give_back(exposure);
    }

    /// Whether the peer may lack a frame.
    pub fn is_owed(&self) -> bool {
        self.marks.owed > self.outgoing.acked()
    }

    /// Whether an acknowledgement has yet to come.
    pub fn is_awaiting(&self) -> bool {
        self.marks.awaited > self.outgoing.acked()
    }

    /// Takes an acknowledgement from a hello.
    pub fn on_ack(&mut self, position: u64) -> Result<(), &'static str> {
        on_ack(&mut self.outgoing, &mut self.in_flight, position)
    }

    /// Where the next bytes of the peer's stream belong, if they are a chunk's. Pairs with
    /// `took_in_place`.
    #[inline]
    pub fn place_of_next(&mut self) -> &mut [u8] {
        match self.parser.chunk_left {
            0 => &mut [],
            left => &mut self.transfers.room()[..left],
        }
    }

    pub fn took_in_place(&mut self, len: usize, sink: &mut impl Sink) {
        self.received += len as u64;
        self.parser.chunk_left -= len;
        self.ack_due = self.ack_due.max(AckDue::Soon);
        self.transfers.filled(len, sink);
    }

    /// Takes the next bytes of the peer's stream, and says whether any were for its user.
    #[inline]
    pub fn take(
        &mut self,
        bytes: &[u8],
        from: PeerId,
        sink: &mut impl Sink,
    ) -> Result<bool, Ending> {
        self.received += bytes.len() as u64;
        let Self { outgoing, transfers, parser, ack_due, is_leaving, in_flight, .. } = self;
        let mut was_used = false;
        parser.feed(bytes, |item| {
            let (record, payload) = match item {
                Item::Record(record, payload) => (record, payload),
                Item::Data(data) => {
                    transfers.room()[..data.len()].copy_from_slice(data);
                    transfers.filled(data.len(), sink);
                    (*ack_due, was_used) = (AckDue::Soon.max(*ack_due), true);
                    return Ok(());
                }
            };
            on_ack(outgoing, in_flight, record.ack.get())?;
            let header = record.header();
            *ack_due = (*ack_due).max(match header.kind {
                _ if record.asks() => AckDue::Now,
                Record::ACK => AckDue::Never,
                _ => AckDue::Soon,
            });
            was_used |= header.kind != Record::ACK;
            match header.kind {
                // What has left the socket has nowhere to wait, so a `Break` changes nothing.
                ..Header::RESERVED | Record::NOTE => _ = sink.frame(from, header, payload),
                Record::ACK => {}
                Record::LEAVING => *is_leaving = true,
                Record::FAREWELL => return Err(Ending::Farewell(header.word as u8)),
                Record::PULL => transfers.on_pull(header.word, header.bits, payload)?,
                Record::CHUNK => transfers.on_chunk(header.word, record.len(), sink)?,
                _ => return Err("a record of no known kind".into()),
            }
            Ok(())
        })?;
        Ok(was_used)
    }

    /// Frees the room that it does not use.
    pub fn trim(&mut self) {
        self.outgoing.trim();
        self.parser.trim();
        self.in_flight.shrink_to_fit();
    }
}

#[inline]
fn on_ack(
    outgoing: &mut Outgoing,
    in_flight: &mut VecDeque<u64>,
    position: u64,
) -> Result<(), &'static str> {
    outgoing.acknowledge(position)?;
    while in_flight.pop_front_if(|end| *end <= position).is_some() {}
    Ok(())
}
