//! Best-effort messages to groups, by UD multicast on one port.
//!
//! Nothing exists before the first join. A group that is left keeps its `tracker`, so that joining
//! again repeats nothing, and stays joined on the device until its last sends have gone.
//! `docs/embedding.md` has the guarantees.

mod queue;
mod tracker;

use std::collections::BTreeMap;

use hashbrown::HashMap;
use zerocopy::{FromBytes, IntoBytes};

use self::queue::Queue;
pub use self::tracker::GroupCounts;
use self::tracker::{DatagramHeader, SeqTracker};
use crate::rdma::device::{self, Ah};
use crate::rdma::port::nic::{Nic, note};
use crate::rdma::port::{Config, wire};
use crate::reliable::{NEVER, Nanos};
use crate::{Header, Sink};

/// After its last message, a sender gives its count at these intervals.
const TALLIES: [Nanos; 3] = [10_000_000, 100_000_000, 1_000_000_000];
/// How long a close waits for the port to send what it has.
const CLOSE_WAIT: Nanos = 2_000_000_000;

/// Why a call on a group failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The endpoint has joined it before.
    #[error("this endpoint is a member already")]
    Member,
    /// The endpoint has not joined it.
    #[error("this endpoint is not a member; join it first")]
    NoMember,
    /// The message does not fit a packet.
    #[error("a message of {len} bytes does not fit one datagram, which holds {most}; split it")]
    TooLong {
        /// Its length.
        len: usize,
        /// The limit.
        most: usize,
    },
    /// The caller did not fill the message.
    #[error("the message could not be packed")]
    Unfilled,
    /// The port refused.
    #[error("{0} cannot join it: {1}")]
    Join(String, device::Error),
    /// The groups' queue pair has failed.
    #[error("multicast on {0} has failed ({1}); check the kernel log")]
    Failed(String, String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Member,
    /// It has been left, and its last count is still to be sent.
    Leaving,
    /// Until this many sends have completed.
    Draining(u64),
}

struct Membership {
    ah: Ah,
    phase: Phase,
    /// When its count is next given, and how often that was done since its last message.
    tally_at: Nanos,
    tallies: usize,
}

/// An endpoint's groups. [`Groups`] works on them.
pub(crate) struct Multicast {
    id: u64,
    tag: u64,
    /// With the process that opened it, since a forked child must leave it alone.
    queue: Option<(Queue, u32)>,
    joined: BTreeMap<u16, Membership>,
    trackers: HashMap<u16, SeqTracker>,
    /// No membership has anything to do before this.
    due: Nanos,
    close_by: Nanos,
}

impl Multicast {
    pub fn new(config: &Config) -> Self {
        let (id, tag, (joined, trackers)) =
            (config.id, wire::tag(config.job_key, 0), Default::default());
        Self { id, tag, queue: None, joined, trackers, due: NEVER, close_by: NEVER }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.queue.is_some()
    }

    /// When a poll has work even if nothing completes.
    pub fn deadline(&self) -> Nanos {
        let has_room = self.queue.as_ref().is_some_and(|it| it.0.has_room());
        let close_by = if self.joined.is_empty() { NEVER } else { self.close_by };
        close_by.min(if has_room { self.due } else { NEVER })
    }

    /// Leaves everything to the device's own end.
    pub fn forget(&mut self) {
        self.queue = None;
    }

    /// `nic` is always the same.
    pub fn on<'a>(&'a mut self, nic: &'a mut Nic) -> Groups<'a> {
        Groups { all: self, nic }
    }

    fn head(&self, group: u16, message: Option<Header>) -> DatagramHeader {
        let Header { word, bits, .. } = message.unwrap_or_default();
        DatagramHeader {
            tag: self.tag.into(),
            from: self.id.into(),
            number: self.trackers.get(&group).map_or(0, |it| it.counts.sent).into(),
            bits: bits.into(),
            word: word.into(),
            group: group.into(),
            is_message: u16::from(message.is_some()).into(),
        }
    }
}

/// An endpoint's groups, with their port.
pub struct Groups<'a> {
    all: &'a mut Multicast,
    nic: &'a mut Nic,
}

impl Groups<'_> {
    /// The longest message.
    pub fn max_len(&self) -> usize {
        self.nic.device.limits().mtu.bytes() - size_of::<DatagramHeader>()
    }

    /// A group's counts so far.
    pub fn counts(&self, group: u16) -> GroupCounts {
        self.all.trackers.get(&group).map(|it| it.counts).unwrap_or_default()
    }

    /// Joins a group, and waits for the network to agree. Pairs with `leave`.
    pub fn join(&mut self, group: u16) -> Result<(), Error> {
        let Self { all, nic } = self;
        if let Some(known) = all.joined.get_mut(&group) {
            let was = std::mem::replace(&mut known.phase, Phase::Member);
            return if was == Phase::Member { Err(Error::Member) } else { Ok(()) };
        }
        let name = nic.device.name().to_owned();
        let refused = |cause| Error::Join(name.clone(), cause);
        let (queue, _) = match &mut all.queue {
            Some(open) => open,
            none => none.insert((Queue::open(nic).map_err(refused)?, std::process::id())),
        };
        if let Some(why) = &queue.failure {
            return Err(Error::Failed(name, why.clone()));
        }
        let ah = nic.device.join_group(queue.qp, group).map_err(refused)?;
        all.joined
            .insert(group, Membership { ah, phase: Phase::Member, tally_at: NEVER, tallies: 0 });
        all.trackers.entry(group).or_default();
        Ok(())
    }

    /// Takes no more of a group's messages. What was sent to it still goes.
    pub fn leave(&mut self, group: u16) -> Result<(), Error> {
        let member = self.all.joined.get_mut(&group).filter(|it| it.phase == Phase::Member);
        member.ok_or(Error::NoMember)?.phase = Phase::Leaving;
        self.attend();
        Ok(())
    }

    /// Sends the `len` bytes that `fill` writes, or returns false, without calling it, if a poll
    /// has to make room first. `fill` says whether it succeeded.
    pub fn send(
        &mut self,
        group: u16,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<bool, Error> {
        let (head, most) = (self.all.head(group, Some(header)), self.max_len());
        let Self { all, nic } = self;
        let member = all.joined.get_mut(&group).filter(|it| it.phase == Phase::Member);
        let (member, (queue, _)) = member.zip(all.queue.as_mut()).ok_or(Error::NoMember)?;
        if len > most {
            return Err(Error::TooLong { len, most });
        }
        let has_room = queue.has_room();
        let write = |room: &mut [u8]| {
            let (start, payload) = room.split_at_mut(size_of::<DatagramHeader>());
            start.copy_from_slice(head.as_bytes());
            fill(payload)
        };
        if has_room && !queue.send(nic, member.ah, size_of::<DatagramHeader>() + len, write) {
            return Err(Error::Unfilled);
        }
        if let Some(why) = &queue.failure {
            return Err(Error::Failed(nic.device.name().into(), why.clone()));
        }
        if has_room {
            all.trackers.entry(group).or_default().counts.sent += 1;
            (member.tally_at, member.tallies) = (nic.now() + TALLIES[0], 0);
            all.due = all.due.min(member.tally_at);
        }
        Ok(has_room)
    }

    /// Gives the counts that are due, and lets go of the groups that have drained; true if it did.
    fn attend(&mut self) -> bool {
        let Self { all, nic } = self;
        let (mut joined, now, mut worked) = (std::mem::take(&mut all.joined), nic.now(), false);
        all.due = NEVER;
        joined.retain(|&group, member| {
            let head = all.head(group, None);
            let Some((queue, _)) = &mut all.queue else { return false };
            let is_leaving = member.phase == Phase::Leaving;
            if is_leaving && member.tally_at != NEVER {
                member.tally_at = 0;
            }
            if member.tally_at <= now && queue.has_room() {
                worked |= queue.send(nic, member.ah, size_of::<DatagramHeader>(), |room| {
                    head.write_to(room).is_ok()
                });
                member.tallies += 1;
                let wait = TALLIES.get(member.tallies).filter(|_| !is_leaving);
                member.tally_at = wait.map_or(NEVER, |wait| now + wait);
            }
            if is_leaving && member.tally_at == NEVER {
                member.phase = Phase::Draining(queue.posted);
            }
            all.due = all.due.min(member.tally_at);
            let is_gone = match member.phase {
                Phase::Member => false,
                _ if queue.failure.is_some() => true,
                Phase::Leaving => false,
                Phase::Draining(sends) => queue.completed >= sends,
            };
            is_gone.then(|| note(nic.device.leave_group(member.ah)));
            worked |= is_gone;
            !is_gone
        });
        all.joined = joined;
        worked
    }

    pub(crate) fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let Multicast { id, tag, queue: Some((queue, _)), joined, trackers, due, .. } = self.all
        else {
            return false;
        };
        let before = queue.completed;
        let worked = queue.poll(self.nic, |bytes| {
            // An adapter hands a sender its own datagrams too.
            if let Ok((head, payload)) = DatagramHeader::ref_from_prefix(bytes)
                && (head.tag == *tag && head.from != *id)
                && joined.get(&head.group.get()).is_some_and(|it| it.phase == Phase::Member)
            {
                trackers.entry(head.group.get()).or_default().take(head, payload, sink);
            }
        });
        let has_freed = queue.completed != before || (worked && queue.failure.is_some());
        let is_due = *due != NEVER && queue.has_room() && *due <= self.nic.now();
        ((has_freed || is_due) && self.attend()) | worked
    }

    pub(crate) fn arm(&mut self) {
        self.all.queue.iter_mut().for_each(|it| it.0.arm(self.nic));
    }

    /// Leaves every group, and says whether their last sends have gone.
    pub(crate) fn finish(&mut self) -> bool {
        if self.all.joined.is_empty() {
            return true;
        }
        let now = self.nic.now();
        self.all.close_by = self.all.close_by.min(now + CLOSE_WAIT);
        let members = self.all.joined.values_mut().filter(|it| it.phase == Phase::Member);
        members.for_each(|member| member.phase = Phase::Leaving);
        self.attend();
        if now >= self.all.close_by {
            self.close();
        }
        self.all.joined.is_empty()
    }

    pub(crate) fn close(&mut self) {
        let joined = std::mem::take(&mut self.all.joined);
        if let Some((queue, _)) = self.all.queue.take().filter(|it| it.1 == std::process::id()) {
            queue.close(self.nic, joined.values().map(|it| it.ah));
        }
    }
}
