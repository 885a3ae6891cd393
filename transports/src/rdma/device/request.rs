//! Work requests. They are read during the call that posts them, so they can live on the stack.

use super::{Ah, LocalKey, QKey, QpNum, RemoteKey, SrqNum};

/// One piece of a request's local memory. It is laid out as `ibv_sge`, and passed on as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    /// The address of its first byte.
    pub addr: u64,
    /// Its length. Never zero, which some adapters read as 2 GiB: leave an empty piece out.
    pub len: u32,
    /// A registration that covers it. An inline request ignores this.
    pub lkey: LocalKey,
}

impl Sge {
    /// The piece of `len` bytes at `data`.
    #[inline]
    pub fn new(data: *const u8, len: u32, lkey: LocalKey) -> Self {
        Self { addr: data.expose_provenance() as u64, len, lkey }
    }
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The address in the peer's process.
    pub addr: u64,
    /// The peer's registration.
    pub rkey: RemoteKey,
}

/// What a request on a send queue does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Fills the peer's next receive buffer.
    Send,
    /// The same, with a word for the peer's
    /// [`Completion::immediate`](super::Completion::immediate).
    SendWithImmediate(u32),
    /// Copies from the peer, which sees no completion. Not on UD, and never inline. A later
    /// request may reach the peer before this one has read its data.
    Read(Remote),
    /// Copies to the peer, which sees no completion. Not on UD.
    Write(Remote),
}

/// Where a request goes. It has to suit the kind of queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// On RC: the other end.
    Connected,
    /// On UD: any queue pair.
    Datagram {
        /// Its port.
        ah: Ah,
        /// Its number.
        qp: QpNum,
        /// Its key.
        qkey: QKey,
    },
    /// On XRC: a receive queue in the other end's domain, or for RDMA, that queue's owner.
    Xrc(SrqNum),
}

/// A request for a send queue.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// What to do.
    pub op: Op,
    /// Where to.
    pub target: Target,
    /// The local memory, in order; none for an empty message.
    pub sges: &'a [Sge],
    /// Whether success gives a completion. Failure always does.
    pub signalled: bool,
    /// Whether the data is copied during the call, and so needs no registration. It must fit
    /// [`QueuePair::max_inline`](super::QueuePair::max_inline).
    pub inline: bool,
}

/// A send by a [`Sender`](super::Sender), without its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Post {
    /// Comes back in the completion.
    pub id: u64,
    /// Where to.
    pub target: Target,
    /// Whether success gives a completion. Failure always does.
    pub signalled: bool,
    /// Whether it may wait for the next send or a flush, and share their doorbell.
    pub more: bool,
}

impl Post {
    /// The same send as a request.
    #[inline]
    pub fn request<'a>(&self, sges: &'a [Sge], inline: bool) -> SendRequest<'a> {
        let &Self { id, target, signalled, .. } = self;
        SendRequest { id, op: Op::Send, target, sges, signalled, inline }
    }
}

/// A buffer for one incoming message. A message that does not fit fails the queue pair, though on
/// UD some adapters only drop it.
#[derive(Clone, Copy, Debug)]
pub struct RecvRequest<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// The memory to fill, in order, registered with `LOCAL_WRITE`. A datagram's payload comes
    /// after [`GRH_LEN`](super::GRH_LEN) bytes.
    pub sges: &'a [Sge],
}
