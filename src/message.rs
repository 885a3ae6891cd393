//! A message that a matched probe has taken out of matching, until it is received.

use tagwire_rendezvous::{Receive, Target};

use crate::engine::{Claim, Found};
use crate::request::{self, Progress};
use crate::{Context, OneThread, RecvBuffer, Request, Result, Status};

/// A message that a matched probe has taken. Dropping it discards the message; its send completes.
///
/// ```
/// # let endpoint = tagwire::Endpoint::open()?;
/// # let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address())?);
/// # world.send(me, 3, b"of some length")?;
/// let message = world.mprobe(tagwire::ANY_SOURCE, 3)?;
/// let mut bytes = vec![0u8; message.status().len];
/// message.recv(&mut bytes)?;
/// # assert_eq!(bytes, b"of some length");
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a message discards it"]
pub struct Message<'e, 'b, T = OneThread> {
    context: Context<'e, 'b, T>,
    status: Status,
    claim: Option<Claim>,
}

impl<'e, 'b, T> Message<'e, 'b, T> {
    pub(crate) fn new(context: Context<'e, 'b, T>, (found, claim): (Found, Claim)) -> Self {
        Self { context, status: Status::found(found), claim: Some(claim) }
    }

    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it.
    ///
    /// # Errors
    /// As for [`Context::recv`].
    pub fn recv(mut self, mut room: impl RecvBuffer) -> Result<Status> {
        // SAFETY: `room` is left alone until the wait returns, at which point the engine has let go.
        let (mut progress, capacity) = self.start(unsafe { room.target() })?;
        request::wait(self.context.endpoint, &mut progress, capacity)
    }

    /// Starts receiving it.
    ///
    /// # Errors
    /// Only [`Error::Closed`](crate::Error::Closed). Any other failure is the request's result.
    pub fn irecv<B: RecvBuffer + 'b>(mut self, room: B) -> Result<Request<'e, B, T>> {
        // SAFETY: `B` outlives the context's scope, and the request keeps it untouched.
        unsafe { Request::start(self.context.endpoint, room, |it| self.start(it.target())) }
    }

    fn start(&mut self, target: Target) -> Result<(Progress, usize)> {
        let claim = self.claim.take().expect("a message is received once");
        self.context.endpoint.with(|operations| {
            let (capacity, token) = (target.capacity(), operations.next_token());
            operations.engine.recv_claimed(claim, Receive { target, token });
            Ok((Progress::Running(operations.started(None, self.context.scope)), capacity))
        })
    }
}

impl<T> Drop for Message<'_, '_, T> {
    fn drop(&mut self) {
        // A receive with no room ends at once. In a forked child, the message is the parent's.
        if self.claim.is_some()
            && !self.context.endpoint.is_inherited()
            && let Ok((mut progress, _)) = self.start(Target::empty())
        {
            let _ = request::wait(self.context.endpoint, &mut progress, 0);
        }
    }
}
