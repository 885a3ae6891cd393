//! Sending, receiving and probing, in MPI's words.

use std::marker::PhantomData;

use tagwire_matching::Pattern;
use tagwire_rendezvous::{Completion, Outcome, Send, Source, Target};

use crate::engine::Awaited;
use crate::operations::{Operations, Scope};
use crate::request::{self, Progress};
use crate::{
    Endpoint, Group, Masked, Matching, Message, OneThread, Peer, RecvBuffer, Request, Result,
    SendBuffer, Status, Tags,
};

/// In place of a peer: a message from anyone matches.
pub const ANY_SOURCE: Option<Peer> = None;
/// In place of a tag: a message with any tag from 0 to `i32::MAX` matches.
pub const ANY_TAG: Option<i32> = None;

/// See the fields of [`Send`].
struct SendMode {
    synchronous: bool,
    awaited: bool,
}

/// A space of messages on an endpoint, as an MPI communicator has.
///
/// A message goes to the oldest receive that matches it, and a receive gets the oldest such
/// message; two from one peer never overtake each other. Negative tags are for a runtime's own
/// use: only a receive that names one gets it.
///
/// A `Context` is a cheap handle: copies, and others with the same number, are the same space.
/// The buffers of its requests outlive `'b`, which is `'static` outside a [`scope`](Self::scope).
/// `K` says what its calls take for a tag: see [`Endpoint::match_bits`].
#[derive(Debug)]
pub struct Context<'e, 'b, T = OneThread, K = Tags> {
    pub(crate) endpoint: &'e Endpoint<T>,
    id: u32,
    word: u32,
    pub(crate) scope: Scope,
    /// Invariant, or a shorter `'b` could be had for the asking.
    buffers: PhantomData<fn(&'b ()) -> &'b ()>,
    matching: PhantomData<K>,
}

impl<T, K> Clone for Context<'_, '_, T, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, K> Copy for Context<'_, '_, T, K> {}

impl<'e, T, K> Context<'e, 'static, T, K> {
    pub(crate) fn new(endpoint: &'e Endpoint<T>, id: u32) -> Self {
        let (buffers, matching) = Default::default();
        Self { endpoint, id, word: 0, scope: Scope::STATIC, buffers, matching }
    }
}

impl<'e, T> Context<'e, '_, T> {
    /// Joins the multicast [`Group`] with this number, to send to it in this context. It waits for
    /// the network to agree.
    ///
    /// # Errors
    /// [`Error::Multicast`](crate::Error::Multicast) if the endpoint has no RDMA port, is a member
    /// already, or is refused.
    pub fn join(self, group: u16) -> Result<Group<'e, T>> {
        Group::join(self.endpoint, group, self.bits(0), self.word)
    }
}

impl<'e, 'b, T, K: Matching> Context<'e, 'b, T, K> {
    /// The same context, sending this word with each message: a runtime's place for the sender's
    /// rank in its communicator. It takes no part in matching.
    pub fn with_word(self, word: u32) -> Self {
        Self { word, ..self }
    }

    /// Runs `body` with this context made able to borrow buffers for its requests. At the end,
    /// receives that have not matched are cancelled and all else is waited for. If `body` panics
    /// with a transfer under way, the endpoint is shut down instead.
    ///
    /// ```
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// # let peer = endpoint.add_peer(endpoint.address())?;
    /// let (out, mut back) = ([1.5f64; 4], [0.0f64; 4]);
    /// endpoint.context(0).scope(|world| {
    ///     let mut receive = world.irecv(peer, 3, &mut back)?;
    ///     world.isend(peer, 3, &out)?.wait()?;
    ///     receive.wait()
    /// })?;
    /// assert_eq!(back, out);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    ///
    /// A buffer cannot be freed under a transfer, even if the request is forgotten:
    ///
    /// ```compile_fail,E0597
    /// # let endpoint = tagwire::Endpoint::open().unwrap();
    /// endpoint.context(0).scope(|world| {
    ///     let mut short_lived = [0u8; 8];
    ///     std::mem::forget(world.irecv(tagwire::ANY_SOURCE, 3, &mut short_lived));
    /// });
    /// ```
    pub fn scope<'env, R>(self, body: impl for<'s> FnOnce(Context<'s, 'env, T, K>) -> R) -> R {
        let (Self { endpoint, id, word, matching, .. }, buffers) = (self, PhantomData);
        endpoint.scope(|scope| body(Context { endpoint, id, word, scope, buffers, matching }))
    }

    /// Sends a message, and returns when its buffer is free. A large one waits for its receive.
    ///
    /// # Errors
    /// [`Error::PeerLost`](crate::Error::PeerLost) if the peer is gone,
    /// [`Error::NoSuchPeer`](crate::Error::NoSuchPeer) if it is not this endpoint's, and
    /// [`Error::Callback`](crate::Error::Callback) if packing fails.
    #[inline]
    pub fn send(self, to: Peer, tag: K::Tag, data: impl SendBuffer) -> Result<()> {
        self.send_and_wait(to, tag, data, false)
    }

    /// Sends a message, and returns only when a receive has matched it.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    pub fn ssend(self, to: Peer, tag: K::Tag, data: impl SendBuffer) -> Result<()> {
        self.send_and_wait(to, tag, data, true)
    }

    /// Starts a [`send`](Self::send).
    ///
    /// # Errors
    /// [`Error::NoSuchPeer`](crate::Error::NoSuchPeer). Any other failure is the request's result.
    #[inline]
    pub fn isend<B: SendBuffer + 'b>(
        self,
        to: Peer,
        tag: K::Tag,
        data: B,
    ) -> Result<Request<'e, B, T>> {
        self.request_send(to, tag, data, false)
    }

    /// Starts an [`ssend`](Self::ssend).
    ///
    /// # Errors
    /// [`Error::NoSuchPeer`](crate::Error::NoSuchPeer). Any other failure is the request's result.
    pub fn issend<B: SendBuffer + 'b>(
        self,
        to: Peer,
        tag: K::Tag,
        data: B,
    ) -> Result<Request<'e, B, T>> {
        self.request_send(to, tag, data, true)
    }

    /// Receives a message from a peer or [`ANY_SOURCE`], with a tag or [`ANY_TAG`].
    ///
    /// # Errors
    /// [`Error::Truncated`](crate::Error::Truncated) if the message is longer than `room`,
    /// [`Error::Callback`](crate::Error::Callback) or
    /// [`Error::SenderFailed`](crate::Error::SenderFailed) if unpacking or packing fails, and those
    /// of [`probe`](Self::probe).
    #[inline]
    pub fn recv(
        self,
        from: impl Into<Option<Peer>>,
        tag: impl Into<K::Selector>,
        mut room: impl RecvBuffer,
    ) -> Result<Status> {
        let pattern = self.pattern(from, tag);
        // SAFETY: `room` is left alone until the wait returns, at which point the engine has let go.
        let mut target = unsafe { room.target() };
        if let Some(found) = self.endpoint.recv_now(pattern, &mut target) {
            return Ok(Status::found(found));
        }
        let (mut progress, capacity) = self.start_recv(pattern, target)?;
        request::wait(self.endpoint, &mut progress, capacity)
    }

    /// Starts a [`recv`](Self::recv).
    ///
    /// # Errors
    /// As for [`probe`](Self::probe). Any later failure is the request's result.
    #[inline]
    pub fn irecv<B: RecvBuffer + 'b>(
        self,
        from: impl Into<Option<Peer>>,
        tag: impl Into<K::Selector>,
        room: B,
    ) -> Result<Request<'e, B, T>> {
        let pattern = self.pattern(from, tag);
        // SAFETY: `B` outlives this context's scope, and the request keeps it untouched.
        unsafe { Request::start(self.endpoint, room, |it| self.start_recv(pattern, it.target())) }
    }

    /// Waits for a message that a [`recv`](Self::recv) would get, and leaves it to be received.
    ///
    /// # Errors
    /// [`Error::PeerLost`](crate::Error::PeerLost) if the peer that is named is gone and has left
    /// no such message, and [`Error::NoSuchPeer`](crate::Error::NoSuchPeer) if it is not this
    /// endpoint's.
    pub fn probe(
        self,
        from: impl Into<Option<Peer>>,
        tag: impl Into<K::Selector>,
    ) -> Result<Status> {
        let pattern = self.pattern(from, tag);
        self.endpoint
            .wait_for(|| Awaited::message(pattern), |it| it.engine.probe(pattern))
            .map(Status::found)
    }

    /// A [`probe`](Self::probe) that makes progress once and does not wait.
    ///
    /// # Errors
    /// As for [`probe`](Self::probe).
    pub fn iprobe(
        self,
        from: impl Into<Option<Peer>>,
        tag: impl Into<K::Selector>,
    ) -> Result<Option<Status>> {
        let pattern = self.pattern(from, tag);
        Ok(self.after_progress(|it| it.engine.probe(pattern))?.map(Status::found))
    }

    /// Waits for a message and takes it out of matching, so that no other receive can get it.
    ///
    /// # Errors
    /// As for [`probe`](Self::probe).
    pub fn mprobe(
        self,
        from: impl Into<Option<Peer>>,
        tag: impl Into<K::Selector>,
    ) -> Result<Message<'e, 'b, T>> {
        let pattern = self.pattern(from, tag);
        self.endpoint
            .wait_for(|| Awaited::message(pattern), |it| it.engine.claim(pattern))
            .map(|it| Message::new(self.with_tags(), it))
    }

    /// An [`mprobe`](Self::mprobe) that makes progress once and does not wait.
    ///
    /// # Errors
    /// As for [`probe`](Self::probe).
    pub fn improbe(
        self,
        from: impl Into<Option<Peer>>,
        tag: impl Into<K::Selector>,
    ) -> Result<Option<Message<'e, 'b, T>>> {
        let pattern = self.pattern(from, tag);
        Ok(self
            .after_progress(|it| it.engine.claim(pattern))?
            .map(|it| Message::new(self.with_tags(), it)))
    }

    fn after_progress<R>(self, look: impl FnOnce(&mut Operations) -> Result<R>) -> Result<R> {
        self.endpoint.progress();
        self.endpoint.with(look)
    }

    /// For a message that has matched, to which the way of matching is nothing.
    pub(crate) fn with_tags(self) -> Context<'e, 'b, T> {
        let Self { endpoint, id, word, scope, buffers, .. } = self;
        Context { endpoint, id, word, scope, buffers, matching: PhantomData }
    }

    #[inline(always)]
    fn bits(self, tag: K::Tag) -> u64 {
        K::bits(self.id, tag)
    }

    #[inline(always)]
    pub(crate) fn pattern(
        self,
        from: impl Into<Option<Peer>>,
        tag: impl Into<K::Selector>,
    ) -> Pattern {
        let Masked { bits, ignore } = K::masked(self.id, tag.into());
        Pattern { source: from.into().map(|peer| peer.0.0), bits, ignore }
    }

    #[inline(always)]
    fn send_and_wait(
        self,
        to: Peer,
        tag: K::Tag,
        mut data: impl SendBuffer,
        synchronous: bool,
    ) -> Result<()> {
        // SAFETY: `data` is left alone until the wait returns, at which point the engine has let go.
        let source = unsafe { data.source() };
        if let Some(bytes) = source.bytes().filter(|_| !synchronous)
            && self.endpoint.send_short(to, self.bits(tag), self.word, bytes)
        {
            return Ok(());
        }
        match self.start_send(to, tag, source, SendMode { synchronous, awaited: true })? {
            (Progress::Done(Completion { outcome: Outcome::Done, .. }), _) => Ok(()),
            (mut progress, len) => request::wait(self.endpoint, &mut progress, len).map(drop),
        }
    }

    #[inline(always)]
    fn request_send<B: SendBuffer + 'b>(
        self,
        to: Peer,
        tag: K::Tag,
        data: B,
        synchronous: bool,
    ) -> Result<Request<'e, B, T>> {
        let mode = SendMode { synchronous, awaited: false };
        // SAFETY: `B` outlives this context's scope, and the request keeps it untouched.
        unsafe {
            Request::start(self.endpoint, data, |it| self.start_send(to, tag, it.source(), mode))
        }
    }

    #[inline(always)]
    fn start_send(
        self,
        to: Peer,
        tag: K::Tag,
        source: Source,
        SendMode { synchronous, awaited }: SendMode,
    ) -> Result<(Progress, usize)> {
        let (peer, bits, word) = (to.0, self.bits(tag), self.word);
        self.endpoint.with(|operations| {
            let token = operations.next_token();
            let send = Send { source, bits, token, peer, word, synchronous, awaited };
            Ok((operations.send(&send, self.scope)?, usize::MAX))
        })
    }

    #[inline(always)]
    fn start_recv(self, pattern: Pattern, target: Target) -> Result<(Progress, usize)> {
        let capacity = target.capacity();
        self.endpoint
            .with(|it| Ok((Progress::Running(it.recv(pattern, target, self.scope)?), capacity)))
    }
}
