//! Sends: at once or through a peer's queue, and what can be done with those that wait there.

use tagwire_transports::{Header, LARGE, LinkId, PeerId};

use super::Protocol;
use crate::channel::Status;
use crate::{Completion, Send, wire};

/// A shorter message is not worth a poll before it.
const LONG: usize = 32 << 10;

/// Why a message cannot go at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The transport has no room for it in one frame. Room comes whenever the peer polls.
    NoRoom,
    /// Earlier records have yet to leave.
    Behind {
        /// How many data frames have gone to the peer.
        frames: u64,
    },
    /// It lacks a link or credit, or is too long. Only a send that is queued gets further.
    NotEager,
}

impl Protocol {
    /// Sends a small message to an open peer at once, or returns false having done nothing.
    /// `write` is a [`Transport::send`](tagwire_transports::Transport::send).
    #[inline(always)]
    pub fn send_now(
        &mut self,
        write: impl FnOnce(LinkId, Header, &[u8]) -> bool,
        peer: PeerId,
        bits: u64,
        word: u32,
        data: &[u8],
    ) -> bool {
        let Some(channel) = self.channels.get_mut(peer) else { return false };
        let Some(link) = channel.outbox.link_for_now(data.len()) else { return false };
        let sent = write(link, Header { kind: wire::WHOLE, word, bits }, data);
        if sent {
            channel.outbox.pay(data.len());
            channel.count_sent(data.len());
            channel.counts.frames += 1;
        }
        sent
    }

    /// Why [`send_now`](Self::send_now) has refused a message of this length.
    pub fn refusal(&self, peer: PeerId, len: usize) -> Refusal {
        match self.channels.get(peer).map(|it| (&it.outbox, it.counts.frames)) {
            Some((outbox, _)) if outbox.link_for_now(len).is_some() => Refusal::NoRoom,
            Some((outbox, frames)) if !outbox.is_clear() => Refusal::Behind { frames },
            _ => Refusal::NotEager,
        }
    }

    /// Whether a message would be offered for want of credit, where it might otherwise go at once.
    #[inline(always)]
    pub fn is_offered_for_credit(&self, send: &Send) -> bool {
        let len = send.source.len();
        (LONG..LARGE).contains(&len)
            && !send.awaited
            && self.channels.get(send.peer).is_some_and(|it| it.outbox.lacks_credit(len))
    }

    /// Queues a message for the next flush.
    #[inline]
    pub fn send(&mut self, send: Send) {
        let channel = self.channels.wake(send.peer);
        channel.count_sent(send.source.len());
        channel.outbox.push(send);
    }

    /// Cancels the send to this peer that alone has this token, or has the next flush ask the peer
    /// to; its completion says which way it went. False if it has ended, or its data is on its way
    /// with no answer to wait for.
    pub fn cancel_send(&mut self, peer: PeerId, token: u64) -> bool {
        self.channels
            .get(peer)
            .is_some_and(|it| !matches!(it.status, Status::Removing | Status::Removed))
            && self.channels.wake(peer).outbox.cancel(token, &mut self.done)
    }

    /// Cancels the last send that is queued for a peer, if it has this token and none of it has left.
    pub fn unsend(&mut self, peer: PeerId, token: u64) -> bool {
        let last = self.channels.of(peer).outbox.queued().last().filter(|it| it.token == token);
        let Some(len) = last.map(|it| it.source.len()) else { return false };
        self.cancel_send(peer, token) && {
            let counts = &mut self.channels.of(peer).counts;
            counts.sent -= 1;
            counts.sent_bytes = counts.sent_bytes.wrapping_sub(len as u64);
            true
        }
    }

    /// Whether anything for this peer waits for room or credit.
    #[inline]
    pub fn is_held_up(&self, peer: PeerId) -> bool {
        self.channels.get(peer).is_some_and(|channel| channel.outbox.has_work())
    }

    /// If it is held up, and has a link, how many data frames have gone to it.
    pub fn frames_if_held_up(&self, peer: PeerId) -> Option<u64> {
        self.channels
            .get(peer)
            .filter(|it| it.outbox.has_work() && it.outbox.link().is_some())
            .map(|it| it.counts.frames)
    }

    /// Shows `replace` the first sends that are queued for a peer. It may give one another source
    /// of the same bytes and another token, and then returns the completion for the old ones.
    /// Says whether it did.
    pub fn replace_queued(
        &mut self,
        peer: PeerId,
        most: usize,
        replace: impl FnMut(&mut Send) -> Option<Completion>,
    ) -> bool {
        let (queued, mut any) = (self.channels.of(peer).outbox.queued().take(most), false);
        // What is behind a callback may not leave before the program's next call.
        let queued = queued.take_while(|send| send.source.bytes().is_some());
        self.done.extend(queued.filter_map(replace).inspect(|_| any = true));
        any
    }
}
