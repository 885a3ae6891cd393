//! Multicast: one datagram to every member of a group.

use std::fmt;

use crate::{Endpoint, GroupCounts, OneThread, Result, SendBuffer};

/// An endpoint's membership of a multicast group, from [`Context::join`](crate::Context::join).
/// Dropping it leaves the group.
///
/// A message to the group is one UD datagram. Each other member that has the sender as a peer gets
/// it by an ordinary receive or probe, in the sender's context, with the sender as its source.
///
/// Delivery is best-effort. A message may be lost, and [`counts`](Self::counts) says how many
/// were; none comes twice, or after a later one of its sender to that group. There is no order
/// between these and point-to-point messages.
///
/// ```no_run
/// let job = tagwire::Job::join()?;
/// let world = job.endpoint().context(0);
/// job.peers()?; // Messages are taken only from known peers.
/// let group = world.join(5)?;
/// // A barrier belongs here: what is sent before a rank has joined does not reach it.
/// group.send(7, &[job.rank() as u64])?;
///
/// while let Some(message) = world.improbe(tagwire::ANY_SOURCE, 7)? {
///     let mut rank = [0u64];
///     message.recv(&mut rank)?;
///     println!("rank {} is there", rank[0]);
/// }
/// println!("{} missed so far", group.counts()?.missed);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[must_use = "dropping a group leaves it"]
pub struct Group<'e, T = OneThread> {
    endpoint: &'e Endpoint<T>,
    number: u16,
    /// The match bits of its context, and that context's word.
    context: u64,
    word: u32,
    max_len: usize,
}

impl<'e, T> Group<'e, T> {
    pub(crate) fn join(
        endpoint: &'e Endpoint<T>,
        number: u16,
        context: u64,
        word: u32,
    ) -> Result<Self> {
        let max_len = endpoint.with(|it| {
            let mut groups = it.engine.groups()?;
            groups.join(number).map(|()| groups.max_len())
        })?;
        Ok(Self { endpoint, number, context, word, max_len })
    }

    /// The number that it was joined by.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// The longest message in bytes: the port's MTU less 40.
    pub fn max_len(&self) -> usize {
        self.max_len
    }

    /// Sends a message to every other member, and returns when its buffer is free. It waits for no
    /// member.
    ///
    /// # Errors
    /// [`Error::Multicast`](crate::Error::Multicast) if it is longer than
    /// [`max_len`](Self::max_len), or the adapter has failed.
    pub fn send(&self, tag: i32, mut data: impl SendBuffer) -> Result<()> {
        // SAFETY: `data` is left alone until the wait returns, and the engine keeps nothing of it.
        let (source, bits) = (unsafe { data.source() }, self.context | u64::from(tag as u32));
        self.endpoint.wait_for(crate::engine::Awaited::default, |it| {
            Ok(it.engine.groups()?.send(self.number, bits, self.word, source)?.then_some(()))
        })
    }

    /// What this endpoint has sent to the group, received from it, and missed.
    ///
    /// # Errors
    /// Only [`Error::Closed`](crate::Error::Closed).
    pub fn counts(&self) -> Result<GroupCounts> {
        self.endpoint.with(|it| Ok(it.engine.groups()?.counts(self.number)))
    }

    /// Leaves the group. Messages that have arrived can still be received, and those that were
    /// sent still go.
    pub fn leave(self) {}
}

impl<T> Drop for Group<'_, T> {
    fn drop(&mut self) {
        // It fails only on an endpoint that is shut down, which is in no group.
        if !self.endpoint.is_inherited() {
            let _ = self.endpoint.with(|it| it.engine.groups()?.leave(self.number));
        }
    }
}

impl<T> fmt::Debug for Group<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("number", &self.number).finish_non_exhaustive()
    }
}
