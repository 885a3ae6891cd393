//! Divides the socket's buffer among the peers that are sending much, so that they cannot overrun it
//! while this endpoint is not polling.

use super::Load;
use crate::ip::udp::wire::{MAX_AHEAD, ROOM_UNIT};
use crate::reliable::Nanos;

/// What a datagram counts for beyond its data. The kernel charges up to twice the sum.
pub const BOOKKEEPING: usize = 512;
/// What a peer that has not spoken yet is taken to allow.
pub const FIRST: usize = 64 << 10;
/// However many there are, each may send a few small messages in a row.
pub const LEAST: usize = 8 << 10;
/// A sender is forgotten after two periods, each of this long or of a buffer's worth of data.
const PERIOD: Nanos = 50_000_000;

/// In which period a peer was last counted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Period(u32);

pub struct Room {
    buffer: usize,
    period: Period,
    began: Nanos,
    bytes: usize,
    /// In this period and in the last.
    senders: [usize; 2],
}

impl Room {
    pub fn new(buffer: usize) -> Self {
        Self { buffer, period: Period(1), began: 0, bytes: 0, senders: [0; 2] }
    }

    /// Counts datagrams of a peer that may have more to send.
    #[inline]
    pub fn count(&mut self, counted: &mut Period, load: Load, now: Nanos) {
        self.bytes += load.in_socket();
        if self.bytes > self.buffer || now - self.began > PERIOD {
            self.period.0 = self.period.0.wrapping_add(1);
            (self.began, self.bytes, self.senders) = (now, 0, [0, self.senders[0]]);
        }
        self.senders[0] += usize::from(std::mem::replace(counted, self.period) != self.period);
    }

    /// Each sender's room, in units, and their number, if at least so many are `expected`.
    #[inline]
    pub fn offer(&self, expected: usize) -> (u16, u8) {
        let senders = self.senders[0].max(self.senders[1]).max(expected).max(1);
        let room = (self.buffer / 2 / senders).min(MAX_AHEAD as usize / 2);
        ((room / ROOM_UNIT) as u16, senders.try_into().unwrap_or(u8::MAX))
    }
}
