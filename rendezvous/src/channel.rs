//! All protocol state for one peer, and the table of them.
//!
//! A peer has no channel until it is first used, and then keeps it. A flush visits the channels
//! that something has happened to, and a bounded number of those that the transport refused, so the
//! cost of a message grows neither with the peer count nor with how many peers are held up.

use std::collections::VecDeque;
use std::mem::replace;

use crate::credit::Share;
use tagwire_transports::PeerId;

use crate::outbox::{Next, Outbox, Queues};
use crate::pooled::{BlockPool, Pooled};
use crate::reception::Reception;
use crate::wire::{Control, Violation};

/// How many refused channels a flush tries, unless it is to try all.
const RETRIES: usize = 4;

/// Which of the frames that were refused by their own link a flush tries again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// Those of the few peers that have waited longest.
    Few,
    /// All, as a caller must before it concludes that there is nothing to do.
    All,
}

/// The traffic with one peer.
// Counts that change together lie apart, or they are added as a vector at three times the cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Messages sent to it.
    pub sent: u64,
    /// Messages that came from it.
    pub received: u64,
    /// The bytes of those sent.
    pub sent_bytes: u64,
    /// The bytes of those received.
    pub received_bytes: u64,
    /// The data frames that carried those sent.
    pub frames: u64,
    /// How many of those sent shared a frame.
    pub coalesced: u64,
    /// How many of those received came as offers.
    pub offered: u64,
    /// How many offers the transport fetched straight from the sender's buffer.
    pub fetched: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Open,
    /// It broke the protocol. Its frames are ignored until the transport reports it lost.
    Condemned,
    /// The user has removed it, and sends that had completed have yet to leave. Only the answers
    /// to those are taken.
    Removing,
    /// The user has [removed](crate::removals) it. No frame is taken or written.
    Removed,
    Lost,
}

pub(crate) struct Channel {
    pub status: Status,
    pub outbox: Outbox,
    reception: Pooled<Reception>,
    pub share: Share,
    pub counts: Counts,
    /// The peer has no room for the data of the offers that it has accepted.
    pub is_paused: bool,
    /// It is in `Channels::due`.
    due: bool,
    /// It is in `Channels::refused`, and in `Channels::congested`.
    refused: bool,
    congested: bool,
}

impl Status {
    #[inline(always)]
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Removing | Self::Removed | Self::Lost)
    }
}

impl Channel {
    #[inline(always)]
    pub fn count_sent(&mut self, len: usize) {
        self.counts.sent += 1;
        self.counts.sent_bytes = self.counts.sent_bytes.wrapping_add(len as u64);
    }

    #[inline(always)]
    pub fn count_received(&mut self, messages: u64, bytes: u64) {
        self.counts.received += messages;
        self.counts.received_bytes = self.counts.received_bytes.wrapping_add(bytes);
    }

    #[inline(always)]
    pub fn expects_message(&self) -> bool {
        self.status == Status::Open && !self.reception.get().is_some_and(Reception::is_assembling)
    }

    /// Whether every send has completed, and no receive is being filled.
    pub fn is_quiet(&self) -> bool {
        self.outbox.is_quiet() && !self.is_receiving()
    }

    pub fn is_receiving(&self) -> bool {
        !self.reception.get().is_none_or(Reception::is_quiet)
    }

    /// Whether anything is arriving in pieces, for a receive or not.
    pub fn is_in_pieces(&self) -> bool {
        self.reception.get().is_some_and(|reception| !reception.is_empty())
    }

    /// Whether a new message may come now.
    #[inline(always)]
    pub fn check_order(&self) -> Result<(), Violation> {
        self.expects_message().then_some(()).ok_or("a message within another")
    }
}

#[derive(Default)]
pub(crate) struct Channels {
    by_peer: Vec<Option<Box<Channel>>>,
    /// Whether any of the three lists has an entry, in one word for every poll to read.
    any_listed: bool,
    due: Vec<PeerId>,
    /// Channels that wait for room on their own link, each in its own time.
    refused: VecDeque<PeerId>,
    /// Channels that wait for room that they share. If one finds none, the next would not.
    congested: VecDeque<PeerId>,
    queue_pool: BlockPool<Queues>,
    reception_pool: BlockPool<Reception>,
}

impl Channels {
    #[inline(always)]
    pub fn get(&self, peer: PeerId) -> Option<&Channel> {
        self.by_peer.get(peer.0 as usize)?.as_deref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut Channel> {
        self.by_peer.get_mut(peer.0 as usize)?.as_deref_mut()
    }

    /// A peer's channel, made if it has none.
    #[inline(always)]
    pub fn of(&mut self, peer: PeerId) -> &mut Channel {
        if self.get(peer).is_none() {
            self.create(peer);
        }
        self.get_mut(peer).expect("the channel was just made")
    }

    #[cold]
    fn create(&mut self, peer: PeerId) {
        let index = peer.0 as usize;
        if index >= self.by_peer.capacity() {
            // Every peer below this one pays for the slack, used or not.
            self.by_peer.reserve_exact(index + 1 + index / 32 - self.by_peer.len());
        }
        self.by_peer.resize_with(self.by_peer.len().max(index + 1), || None);
        self.by_peer[index] = Some(Box::new(Channel {
            status: Status::Open,
            outbox: Outbox::new(),
            reception: Pooled::default(),
            share: Share::default(),
            counts: Counts::default(),
            is_paused: false,
            due: false,
            refused: false,
            congested: false,
        }));
        self.wake(peer);
    }

    /// A peer's channel, which the next flush will visit.
    #[inline]
    pub fn wake(&mut self, peer: PeerId) -> &mut Channel {
        self.of(peer);
        let channel = self.by_peer[peer.0 as usize].as_deref_mut().expect("`of` made it");
        if !replace(&mut channel.due, true) {
            self.due.push(peer);
            self.any_listed = true;
            channel.outbox.wake(&mut self.queue_pool);
        }
        channel
    }

    /// Acts on what is arriving from a peer in pieces.
    #[inline]
    pub fn receive<T>(&mut self, peer: PeerId, act: impl FnOnce(&mut Reception) -> T) -> T {
        self.of(peer);
        let channel = self.by_peer[peer.0 as usize].as_deref_mut().expect("`of` made it");
        let result = act(channel.reception.borrow(&mut self.reception_pool));
        channel.reception.give_back_if(&mut self.reception_pool, Reception::is_empty);
        result
    }

    /// Queues a control record, unless the peer is lost.
    pub fn tell(&mut self, peer: PeerId, control: Control) {
        if self.of(peer).status != Status::Lost {
            self.wake(peer).outbox.tell(control);
        }
    }

    #[inline(always)]
    pub fn any_listed(&self) -> bool {
        self.any_listed
    }

    /// The same, whatever `ask_for_flush` has said.
    pub fn any_to_write(&self) -> bool {
        !(self.due.is_empty() && self.refused.is_empty() && self.congested.is_empty())
    }

    /// Makes `any_listed` true until the next visit.
    pub fn ask_for_flush(&mut self) {
        self.any_listed = true;
    }

    /// Lets channels write: first those that have had to wait, then those that were woken.
    #[inline]
    pub fn visit(&mut self, retry: Retry, mut write: impl FnMut(PeerId, &mut Channel) -> Next) {
        while let Some(peer) = self.congested.pop_front() {
            self.of(peer).congested = false;
            if self.take_turn(peer, &mut write) == Next::SharedRoom {
                break;
            }
        }
        let most = if retry == Retry::All { usize::MAX } else { RETRIES };
        for _ in 0..self.refused.len().min(most) {
            let Some(peer) = self.refused.pop_front() else { break };
            let channel = self.of(peer);
            channel.refused = false;
            if !channel.due {
                self.take_turn(peer, &mut write);
            }
        }
        for nth in 0..self.due.len() {
            self.of(self.due[nth]).due = false;
            self.take_turn(self.due[nth], &mut write);
        }
        self.due.clear();
        self.any_listed = !(self.refused.is_empty() && self.congested.is_empty());
    }

    /// Lets one channel write, and lists it for what it then waits for.
    #[inline]
    fn take_turn(
        &mut self,
        peer: PeerId,
        write: &mut impl FnMut(PeerId, &mut Channel) -> Next,
    ) -> Next {
        let channel = self.by_peer[peer.0 as usize].as_deref_mut().expect("it was listed");
        // It may have come to rest since it was listed.
        channel.outbox.wake(&mut self.queue_pool);
        let next = write(peer, channel);
        match next {
            Next::News if !channel.due => channel.outbox.rest(&mut self.queue_pool),
            Next::Room if !replace(&mut channel.refused, true) => self.refused.push_back(peer),
            Next::SharedRoom if !replace(&mut channel.congested, true) => {
                self.congested.push_back(peer);
            }
            _ => {}
        }
        next
    }

    /// Whether every channel is. A close asks at each poll, so the usual answer needs no search.
    pub fn are_quiet(&self) -> bool {
        self.hold_nothing() || self.iter().all(|(_, channel)| channel.is_quiet())
    }

    #[inline(always)]
    pub fn hold_nothing(&self) -> bool {
        self.queue_pool.none_in_use() && self.reception_pool.none_in_use()
    }

    pub fn any_receiving(&self) -> bool {
        !self.reception_pool.none_in_use()
    }

    pub fn iter(&self) -> impl Iterator<Item = (PeerId, &Channel)> {
        (0..).map(PeerId).zip(&self.by_peer).filter_map(|(peer, it)| Some((peer, it.as_deref()?)))
    }
}

// With the directory's share and the transport's, an active peer stays within 512 bytes.
const _: () = assert!(size_of::<Channel>() <= 176);
