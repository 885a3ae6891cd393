//! The short cuts of a steady channel: one with no loss, disorder or backlog in either direction.
//!
//! They read no clock. A timer that they start is [`UNSET`], and the channel is due, so the next
//! poll gives the timer its time. One packet in many goes the general way, to be timed.

use super::channel::Channel;
use super::store::Store;
use super::{ACK_DELAY, ChannelId, NEVER, Nanos, PacketHeader, Reliable, Timers};

/// The time of a timer that has been started, until its channel is next visited.
pub(super) const UNSET: Nanos = NEVER - 1;

impl Reliable {
    /// As [`send`](Self::send), for a body of just `len` bytes; or it does nothing.
    #[inline(always)]
    pub fn send_steadily(
        &mut self,
        id: ChannelId,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<(PacketHeader, &[u8])> {
        let channel = self.channels.steady(id).filter(|it| it.sender.may_send_steadily())?;
        channel.make_due(id, &mut self.timers);
        let (flags, serial, seq) = channel.sender.count_steady_send();
        let body = self.store.append(&mut channel.sender.flight, (seq, serial), len);
        fill(body);
        Some((channel.receiver.steady_header(flags, serial, seq), body))
    }

    /// As [`receive`](Self::receive), for a packet whose body is next and asks for nothing. If it
    /// returns false, the packet has to be given to `receive`.
    #[inline(always)]
    pub fn receive_steadily(&mut self, id: ChannelId, header: &PacketHeader) -> bool {
        let Some(channel) = self.channels.steady(id) else { return false };
        if header.flags != 0 || header.sack.get() != 0 || !channel.receiver.expects(header) {
            return false;
        }
        channel.make_due(id, &mut self.timers);
        if !channel.sender.acknowledge_steadily(&mut self.store, header) {
            return false;
        }
        channel.was_heard = true;
        channel.receiver.receive_steadily();
        true
    }
}

impl Channel {
    /// Follows any change but those of the short cuts.
    #[inline(always)]
    pub(super) fn judge_steadiness(&mut self, store: &Store) {
        self.is_steady = self.sender.is_steady(store) && self.receiver.is_steady();
    }

    #[inline(always)]
    fn make_due(&mut self, id: ChannelId, timers: &mut Timers) {
        #[cold]
        #[inline(never)]
        fn first(id: ChannelId, wake_at: &mut Nanos, timers: &mut Timers) {
            timers.set(id, wake_at, 0);
        }
        if self.wake_at != 0 {
            first(id, &mut self.wake_at, timers);
        }
    }

    /// Gives a time to what the short cuts have done since the last visit.
    #[inline(always)]
    pub(super) fn stamp(&mut self, now: Nanos) {
        if std::mem::take(&mut self.was_heard) {
            self.sender.prober.last_heard = now;
        }
        if self.sender.prober.due == UNSET {
            self.sender.restart_timeout(now);
        }
        if self.receiver.ack_at == UNSET {
            self.receiver.ack_at = now + ACK_DELAY;
        }
    }
}
