//! One RDMA port, as the RC, XRC and UD transports see it.
//!
//! [`Device`] is the part of the verbs interface that they use. Its contract is that of the
//! strictest adapter: code that keeps to it runs on all of them. [`verbs`] drives real adapters,
//! and [`sim`] is a simulated fabric that enforces the contract. [`Sender`], [`Poller`] and
//! [`Receiver`] are the cheapest way to do what is done for each message.

mod address;
mod completion;
mod error;
mod fast;
#[doc(hidden)]
pub mod mlx5;
mod request;
mod resource;
pub mod sim;
pub mod verbs;

use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use address::*;
pub use completion::*;
pub use error::*;
pub use fast::*;
pub use request::*;
pub use resource::*;

/// One opened port with its protection domain.
///
/// A handle is valid on the device that made it until it is destroyed; after that its value, and
/// a queue pair's number, may be given out again. Dropping the device frees all that is left, and
/// from then on no buffer is touched: drop it before the memory that it has registered.
///
/// A call that makes a queue may ask for any size within the [`Limits`], and returns the size that
/// was granted. That may be less, and differ from one queue to the next: only it may be used.
pub trait Device: Send {
    /// The device and port, for messages: `mlx5_0:1`.
    fn name(&self) -> &str;

    /// What the device can do.
    fn limits(&self) -> &Limits;

    /// How peers reach this port. Ranks that open the same port have the same address.
    fn address(&self) -> PortAddress;

    /// Monotonic time since some fixed moment; virtual on the simulated fabric.
    fn now(&self) -> Duration;

    /// How often the port has sent RC or XRC packets again after a loss, since this device was
    /// opened and for any of its users; `None` if it does not tell. It may take system calls.
    fn retries(&self) -> Option<u64> {
        None
    }

    /// Pins `len` bytes (at least one). The keys reach the pages that are mapped now, whatever is
    /// mapped there later. Every registration counts its whole pages against the memlock limit,
    /// even where registrations overlap; past it the error is [`Error::Memlock`].
    ///
    /// The adapter may access the range in any order: only a completion says that data is there.
    ///
    /// # Safety
    /// The range is mapped. While it is registered, a peer that has the key may read or write it
    /// at any time, as far as `access` allows.
    unsafe fn register(&mut self, data: *const u8, len: usize, access: Access) -> Result<Region>;

    /// Ends a registration. A request that still uses it, here or at a peer, fails.
    fn deregister(&mut self, mr: Mr) -> Result<()>;

    /// Makes a completion queue, and gives its depth. Letting more completions wait in it is fatal,
    /// and every request completes when its queue pair fails, signalled or not: size it for that.
    fn create_cq(&mut self, depth: u32) -> Result<(Cq, u32)>;

    /// Destroys a completion queue that no queue pair or XRC receive queue uses.
    fn destroy_cq(&mut self, cq: Cq) -> Result<()>;

    /// Makes a shared receive queue for RC and UD: `depth` requests of up to `sges` pieces.
    fn create_srq(&mut self, depth: u32, sges: u32) -> Result<(Srq, Capacity)>;

    /// Joins the XRC domain that this user's ranks of `job` share on this adapter, making it if
    /// there is none. It lasts until its last member is dropped or killed, and leaves no file.
    /// Comes before every other XRC call; a device joins one domain, once.
    ///
    /// Ranks that cannot see each other, as in separate containers, get separate domains: two
    /// ranks share one exactly if both the result and their [`address`](Self::address) are equal.
    fn join_xrc_domain(&mut self, job: u64) -> Result<XrcDomain>;

    /// Makes a shared receive queue in the XRC domain. Any receive queue pair of the domain
    /// delivers to it, and completes on `cq`, the sends that name its number.
    fn create_xrc_srq(&mut self, cq: Cq, depth: u32, sges: u32) -> Result<(Srq, SrqNum, Capacity)>;

    /// Destroys a shared receive queue that no RC or UD queue pair uses. Its requests never
    /// complete. A later XRC request that names it fails, and so do both its queue pairs.
    fn destroy_srq(&mut self, srq: Srq) -> Result<()>;

    /// Makes a queue pair. One for UD is ready at once. The others take receives, but carry
    /// nothing before [`connect`](Self::connect). A device may refuse with [`Error::Exhausted`]
    /// well below [`Limits::max_qps`].
    fn create_qp(&mut self, spec: &QpSpec) -> Result<QueuePair>;

    /// Points a new RC or XRC queue pair at its peer and makes it ready, once. Nothing is sent.
    /// What arrives before this call is dropped, and uses up the sender's retries.
    fn connect(&mut self, qp: Qp, to: &Connection) -> Result<()>;

    /// Moves a queue pair to the error state, as a failed request does. Its outstanding and later
    /// requests complete with [`Status::Flushed`]. Those on a shared receive queue stay there, and
    /// an RC or UD queue pair that uses one raises [`Event::LastWqe`]. The peer is not told.
    fn set_error(&mut self, qp: Qp) -> Result<()>;

    /// Empties a UD queue pair in any state and makes it ready again, under the same number, for
    /// datagrams with `qkey`. Requests are dropped as by [`destroy_qp`](Self::destroy_qp).
    fn reset_ud(&mut self, qp: Qp, qkey: QKey) -> Result<()>;

    /// Destroys a queue pair. Its outstanding requests never complete and their buffers are not
    /// touched again. Completions that were not yet polled may or may not appear: to get every
    /// shared receive buffer back, first call `set_error`, wait for [`Event::LastWqe`], and poll
    /// the queue empty.
    fn destroy_qp(&mut self, qp: Qp) -> Result<()>;

    /// Makes an address handle for datagrams to a port. This may take a system call, and on RoCE
    /// a neighbour look-up: keep one per port, not per peer.
    fn create_ah(&mut self, to: &PortAddress) -> Result<Ah>;

    /// Has `create_ah` wait at most so many seconds for a neighbour, or with `None` its own time.
    fn limit_lookups(&mut self, _seconds: Option<u32>) {}

    /// Destroys an address handle, once the sends that use it are known to have completed.
    fn destroy_ah(&mut self, ah: Ah) -> Result<()>;

    /// Has a UD queue pair with [`GROUP_QKEY`] receive a multicast group's datagrams, maybe its own
    /// among them. It waits for the network's answer. Sends to the group take the result, with
    /// [`GROUP_QP`]. Pairs with `leave_group`, which comes before the queue pair is destroyed.
    fn join_group(&mut self, qp: Qp, group: u16) -> Result<Ah>;

    /// Leaves a group and destroys its address handle, once the sends to it have completed or
    /// their queue pair has failed.
    fn leave_group(&mut self, group: Ah) -> Result<()>;

    /// Posts requests in order, without allocating. Each holds a slot of the send queue until its
    /// own completion, or that of a later request of the queue pair, has been *polled*. The caller
    /// counts slots and keeps within the limits; not every device reports a breach.
    ///
    /// # Safety
    /// The pieces of an inline request are readable during the call. Those of any other stay
    /// valid, and unchanged (for a read: unused), until its slot is free or the queue pair is
    /// reset or destroyed.
    unsafe fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError>;

    /// Posts one send, by a shorter way if the device has one. It is for a [`Sender`].
    ///
    /// # Safety
    /// As for [`post_send`](Self::post_send). The queue pair is ready, the target suits it, and an
    /// inline send has one piece.
    unsafe fn send(
        &mut self,
        qp: Qp,
        post: &Post,
        pieces: &[Sge],
        inline: bool,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.post_send(qp, &[post.request(pieces, inline)]) }
    }

    /// Posts buffers to a queue pair's own receive queue, without allocating. They are filled in
    /// order, one per message. With none posted a datagram is dropped, and a reliable sender
    /// retries as [`Retry`] says.
    ///
    /// # Safety
    /// The pieces stay valid and unused until the request's completion is polled, or its queue is
    /// reset or destroyed.
    unsafe fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError>;

    /// Posts buffers to a shared receive queue, without allocating. They may complete in any order.
    ///
    /// # Safety
    /// As for [`post_recv`](Self::post_recv).
    unsafe fn post_srq_recv(
        &mut self,
        srq: Srq,
        requests: &[RecvRequest<'_>],
    ) -> Result<(), PostError>;

    /// Moves the oldest completions to the front of `into` and counts them, without allocating or
    /// waiting. A queue pair's receives complete in order, and so do its sends, unless
    /// [`Limits::ordered_sends`] is false.
    fn poll(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize>;

    /// The same for a [`Poller`]: only the id, status, length and queue pair need be set.
    fn poll_briefly(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize> {
        self.poll(cq, into)
    }

    /// The adapter's own queues, if this device reads and writes them without its driver.
    fn direct(&self) -> Option<&mlx5::Direct> {
        None
    }

    /// Takes the next asynchronous event without waiting. It costs a system call, so ask now and
    /// then, not on every poll. A queue pair's events end when it is destroyed.
    fn next_event(&mut self) -> Option<Event>;

    /// What a sleeper waits on. One of them is readable while there is an event to take or a notice
    /// from [`arm`](Self::arm). They stay the same for the device's life, and are closed on exec.
    /// The simulated fabric has [`is_readable`](sim::Fabric::is_readable) in their place.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Drops the notices of every queue, and asks for one when a completion is next added to this
    /// one. Completions that are there already give none, so poll after this and before sleeping.
    fn arm(&mut self, cq: Cq) -> Result<()>;
}
