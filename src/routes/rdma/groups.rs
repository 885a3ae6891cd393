//! An endpoint's multicast groups. Their messages come in by a poll, like any other.

use tagwire_rendezvous::Source;
use tagwire_transports::Header;
use tagwire_transports::rdma::{Rdma, multicast};

use crate::activity::Activity;
use crate::routes::Routes;
use crate::routes::pace::{Pace, PollTimer};
use crate::{Error, GroupCounts, Result};

/// An endpoint's groups, for one or more calls.
pub struct Groups<'a> {
    rdma: &'a mut Rdma,
    timer: &'a mut PollTimer,
    activity: &'a mut Activity,
    has_joined: &'a mut bool,
}

impl Routes {
    pub(crate) fn has_joined_groups(&self) -> bool {
        self.has_joined_groups
    }

    pub(crate) fn groups<'a>(&'a mut self, activity: &'a mut Activity) -> Result<Groups<'a>> {
        let (paced, has_joined) = (&mut self.networks.0, &mut self.has_joined_groups);
        match &mut paced.network {
            Ok(rdma) => Ok(Groups { rdma, timer: &mut paced.timer, activity, has_joined }),
            Err(it) => Err(Error::Multicast(format!("it needs an RDMA port: {}", it.reason()))),
        }
    }
}

impl Groups<'_> {
    /// Makes a call that a sleeper has to hear of, since it may set a timer.
    fn change<R>(
        &mut self,
        group: u16,
        call: impl FnOnce(&mut multicast::Groups) -> Result<R, multicast::Error>,
    ) -> Result<R> {
        self.activity.advance();
        call(&mut self.rdma.groups()).map_err(|error| match error {
            multicast::Error::Unfilled => Error::Callback,
            error => Error::Multicast(format!("group {group}: {error}")),
        })
    }

    /// Joins a group, and waits for the network to agree. Pairs with `leave`.
    pub fn join(&mut self, group: u16) -> Result<()> {
        self.change(group, |groups| groups.join(group))?;
        self.timer.quicken(Pace::Used);
        *self.has_joined = true;
        Ok(())
    }

    /// Takes no more of a group's messages.
    pub fn leave(&mut self, group: u16) -> Result<()> {
        self.change(group, |groups| groups.leave(group))
    }

    /// Sends a message with no completion, or returns false if a poll has to make room first.
    pub fn send(&mut self, group: u16, bits: u64, word: u32, data: Source) -> Result<bool> {
        let (header, before) = (Header { kind: 0, word, bits }, *self.activity);
        let sent = self
            .change(group, |it| it.send(group, header, data.size(), |room| data.read(0, room)))?;
        if !sent {
            // Nothing has happened, so the caller may sleep.
            *self.activity = before;
        }
        Ok(sent)
    }

    /// The longest message.
    pub fn max_len(&mut self) -> usize {
        self.rdma.groups().max_len()
    }

    /// A group's counts so far.
    pub fn counts(&mut self, group: u16) -> GroupCounts {
        let multicast::GroupCounts { sent, received, missed, overflowed, strangers } =
            self.rdma.groups().counts(group);
        GroupCounts { sent, received, missed, overflowed, strangers }
    }
}
