//! The contract between the protocols and whatever carries their frames.
//!
//! A transport delivers each peer's frames exactly once and in order, or reports that peer lost.
//! It never blocks and never queues a frame for lack of credit: it refuses, and the caller tries
//! again after a poll. A receiver always drains, so a refusal lasts only until the peer polls.

use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::bytes::Store;
use crate::{Link, LinkId};

/// A payload of this many bytes fits one frame on every transport.
pub const MIN_FRAME: usize = 128;
/// From this size, a message above the eager limit waits for its receive, and its transport is not
/// asked whether it [prefers frames](Transport::prefers_frames).
pub const LARGE: usize = 256 << 10;
/// A shorter buffer is never [lent](Transport::lend).
pub const LEAST_LENT: usize = 4 << 10;
/// The longest endpoint address that a transport passes on in an introduction.
pub const MAX_ADDRESS: usize = 240;

/// An endpoint's own number for a peer. Numbers are dense and never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId(pub u32);

/// What a frame carries besides its payload. Transports pass it on without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The record type, below [`Header::RESERVED`].
    pub kind: u8,
    /// The runtime's word in a message; an argument in any other record.
    pub word: u32,
    /// The match bits in a message; an argument in any other record.
    pub bits: u64,
}

impl Header {
    /// Kinds from this one up are a transport's own, and never reach a [`Sink`].
    pub const RESERVED: u8 = 0x80;
    /// The one such kind that an RDMA port carries as a frame: those of
    /// [`rails`](crate::rdma::rails).
    pub(crate) const RAILS: u8 = 0xc0;

    /// All but its bits.
    #[inline(always)]
    pub fn label(self) -> Label {
        Label(u64::from(self.kind) << 32 | u64::from(self.word))
    }
}

/// A header's kind and word in one register, so that a send's arguments need no memory.
#[derive(Clone, Copy)]
pub struct Label(u64);

impl Label {
    /// The header that has these bits.
    #[inline(always)]
    pub fn with(self, bits: u64) -> Header {
        Header { kind: (self.0 >> 32) as u8, word: self.0 as u32, bits }
    }
}

/// Which room a frame may take. Both lanes share one order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Messages and their data. Each frame takes one credit.
    Data,
    /// Credits and acknowledgements, which may also take a little room that data may not.
    Control,
}

/// The frames in which a [lent](Transport::lend) buffer goes.
#[derive(Clone, Copy)]
pub struct Framing<'a> {
    /// The header of the only one, if the buffer fits.
    pub whole: Header,
    /// Otherwise this frame, of at most [`MIN_FRAME`] bytes, comes first.
    pub opening: (Header, &'a [u8]),
    /// The header of each piece after it.
    pub piece: Header,
}

/// Names an exposed buffer to the peer. Only the transport that made it reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub [u8; 16]);

/// Why a peer can no longer be reached.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The peer closed its endpoint, or removed this one from its peers.
    #[error("it has closed its endpoint")]
    Closed,
    /// This endpoint has removed the peer, which sees [`Fault::Closed`].
    #[error("it was removed from this endpoint")]
    Removed,
    /// The peer's process is gone.
    #[error("its process ended without closing its endpoint; look for a crash or a kill there")]
    Died,
    /// The peer was gone before the first contact, so how it ended is unknown.
    #[error("it had closed its endpoint, or its process had ended, before the first contact")]
    Gone,
    /// The peer sent something that no tagwire endpoint sends.
    #[error("it sent {0}; look for a stray write in either process")]
    Corrupt(&'static str),
    /// The peer does not answer, which one that ended before the first contact cannot.
    #[error("{0}")]
    Unanswered(String),
    /// Anything else, as a sentence that gives the cause and what to check.
    #[error("{0}")]
    Other(String),
}

/// A peer that has not answered for long, and is still waited for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Silence {
    /// A sentence that gives its address and the likely cause.
    pub description: String,
    /// Whether it lacks something that was sent to it.
    pub is_owed: bool,
}

/// One peer's next frames, for as long as they are at hand and [brief](crate::bytes::BRIEF).
pub trait Burst<'a>: Iterator<Item = (Header, &'a [u8])> + Clone {}

impl<'a, T: Iterator<Item = (Header, &'a [u8])> + Clone> Burst<'a> for T {}

/// Takes what a [`Transport::poll`] finds.
pub trait Sink {
    /// Names the peer whose whole endpoint address this is, which may be a new one. A transport
    /// asks before the first frame of a peer that it cannot name itself. `None` refuses the peer.
    fn introduce(&mut self, address: &[u8]) -> Option<PeerId>;

    /// Takes what a peer that was known only by its name gives as its whole address.
    fn learned(&mut self, _peer: PeerId, _address: &[u8]) {}

    /// Takes the next frame of a peer. `Break` says that the caller has what it waited for: the
    /// transport may leave further frames to a later poll.
    fn frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()>;

    /// Takes as many of a peer's next frames as suits it, and says how many; the rest come by
    /// `frame`. `Break` means the same as there.
    fn burst<'a>(&mut self, _from: PeerId, _frames: impl Burst<'a>) -> (usize, ControlFlow<()>) {
        (0, ControlFlow::Continue(()))
    }

    /// Ends a [`Transport::fetch`]; the transport no longer touches its buffer. If it is not
    /// `complete`, the contents are undefined and the data has to come in frames.
    fn fetched(&mut self, token: u32, complete: bool);

    /// Ends a [`Transport::lend`]. A sink needs this only if its owner lends.
    fn returned(&mut self, _token: u32) {}

    /// Says, once, that a peer is gone. Its frames that had arrived were delivered before, its
    /// fetches have ended, and no more come.
    fn lost(&mut self, peer: PeerId, fault: Fault);

    /// Hears of a silent peer, every few seconds for as long as that lasts. Says whether anything
    /// waits for it.
    fn silent(&mut self, _peer: PeerId, silence: Silence) -> bool {
        silence.is_owed
    }

    /// Whether a quiet peer has ended, by evidence that the transport cannot get. A `stranger` has
    /// been called for long and has never answered; it is asked about every few seconds.
    fn has_ended(&mut self, _peer: PeerId, _stranger: bool) -> bool {
        false
    }

    /// The known peer that has this identity, for a multicast datagram that names its sender so.
    /// A sink needs this and `datagram` only if its owner joins groups.
    fn identify(&mut self, _id: u64) -> Option<PeerId> {
        None
    }

    /// Takes a message that a peer sent to a group, or returns false for lack of room.
    fn datagram(&mut self, _from: PeerId, _header: Header, _payload: &[u8]) -> bool {
        false
    }
}

/// One way of carrying frames. See the module's description for what each must guarantee.
pub trait Transport {
    /// Tells the transport the whole address of its endpoint, at most [`MAX_ADDRESS`] bytes, with
    /// which it introduces itself to peers. Called once, before any `connect` or `poll`.
    fn set_introduction(&mut self, address: &[u8]);

    /// Opens the link to a peer, given this transport's part of its address. Called at most once
    /// per peer, before or after that peer's first frame. From here on the peer is watched; one
    /// that turns out to be gone, now or later, is reported by [`Sink::lost`].
    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link;

    /// Sends one frame that `fill` writes in place, or returns false, without calling it, for lack
    /// of room or credit. `fill` gets at most `want` bytes and at least the lesser of `want` and
    /// [`MIN_FRAME`]; it returns the header and how many it used.
    fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool
    where
        Self: Sized;

    /// The same for a data frame that `fill` copies from memory, in the way that it is told.
    #[inline(always)]
    fn send_copy(
        &mut self,
        link: LinkId,
        want: usize,
        fill: impl FnOnce(&mut [u8], Store) -> (Header, usize),
    ) -> bool
    where
        Self: Sized,
    {
        self.send_with(link, Lane::Data, want, |room| fill(room, Store::Plain))
    }

    /// Sends `payload` whole in one data frame, or returns false if it cannot do so now. This is
    /// the path of a small message: no allocation, system call, lock or atomic read-modify-write.
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool;

    /// Sends `len` bytes in a row of data frames, or returns false, having done nothing, if it cannot
    /// send them all now. `fill` writes the whole of each frame's room, and gives its header. Each
    /// but the last has at least [`MIN_FRAME`] bytes.
    fn send_pieces(
        &mut self,
        _link: LinkId,
        _len: usize,
        _fill: impl FnMut(&mut [u8]) -> Header,
    ) -> bool
    where
        Self: Sized,
    {
        false
    }

    /// Whether `lend` is likely to take a buffer.
    fn may_lend(&self, _link: LinkId, _data: &[u8]) -> bool {
        false
    }

    /// Sends a buffer in data frames without copying it, and says in how many; or does nothing.
    /// Pairs with [`Sink::returned`], which follows within a bounded time whatever the peer does.
    ///
    /// # Safety
    /// The buffer stays readable and unchanged until `returned`, or `shut_down`.
    unsafe fn lend(
        &mut self,
        _link: LinkId,
        _framing: Framing,
        _data: &[u8],
        _token: u32,
    ) -> Option<usize> {
        None
    }

    /// Says that several frames may follow on a link, of which all but the first may wait for each
    /// other. Pairs with `end_burst`, which comes before any poll, or frame on another link.
    fn begin_burst(&mut self, _link: LinkId) {}

    /// Lets go what waits.
    fn end_burst(&mut self, _link: LinkId) {}

    /// Whether a contiguous message above the link's eager limit is better sent in frames even so.
    /// It is asked once for each, and its answer may change. Unless the message is `awaited`, its
    /// sender may make no further call for long.
    fn prefers_frames(
        &mut self,
        _link: LinkId,
        _data: *const u8,
        _len: usize,
        _awaited: bool,
    ) -> bool {
        false
    }

    /// Whether a link is out of room that it shares with other links, and that comes back with no
    /// help from any peer. While one such link is, the others need not be tried.
    fn is_congested(&mut self, _link: LinkId) -> bool {
        false
    }

    /// Lets the peer fetch from a buffer; `None` if frames would be better. Pairs with `retract`.
    ///
    /// # Safety
    /// The buffer stays readable and unchanged until `retract`, `disconnect` or `shut_down`.
    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle>;

    /// Ends an `expose`, once the peer has finished with the buffer, will not fetch it, or is lost.
    fn retract(&mut self, link: LinkId, handle: Handle);

    /// Starts moving the first `len` bytes (at least one) of a buffer that the peer exposed. Pairs
    /// with [`Sink::fetched`]. Returns false, having done nothing, if it cannot.
    ///
    /// # Safety
    /// The buffer stays writable and otherwise unused until `fetched`, or `shut_down`.
    unsafe fn fetch(
        &mut self,
        link: LinkId,
        from: Handle,
        into: *mut u8,
        len: usize,
        token: u32,
    ) -> bool;

    /// Whether a link's fetches copy within this process, where valgrind follows the bytes.
    fn fetches_in_process(&mut self, _link: LinkId) -> bool {
        false
    }

    /// Does a bounded amount of the work that is due, and says whether there was any.
    fn poll(&mut self, sink: &mut impl Sink) -> bool
    where
        Self: Sized;

    /// What a sleeper waits on. They stay the same for the transport's life.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Prepares for sleep. If the poll that follows finds nothing, and refused frames are refused
    /// again, then nothing is due until a descriptor is readable or the time returned has passed.
    /// That holds through further polls that find nothing; no call is needed to undo it.
    fn arm(&mut self) -> Duration;

    /// `None` if every frame sent on the link would reach its peer even after a `disconnect`.
    /// Otherwise the time by the transport's clock, for a caller that waits only so long.
    fn undelivered_at(&mut self, _link: LinkId) -> Option<Duration> {
        None
    }

    /// Gives up on a peer. A later poll reports it lost with this fault.
    fn disconnect(&mut self, link: LinkId, fault: Fault);

    /// Says that the endpoint is closing, before and perhaps long before `finish`. From then on no
    /// silent peer on a network is waited for without end.
    fn limit_patience(&mut self) {}

    /// Starts or continues an orderly close, between polls. True once every frame sent will reach
    /// its peer, if that lives, without any further call.
    fn finish(&mut self) -> bool;

    /// Ends everything at once; peers see [`Fault::Closed`]. On return neither side touches a
    /// buffer given to `fetch`, and no peer completes a fetch from an exposed one. Only `drop`
    /// and another `shut_down` may follow.
    fn shut_down(&mut self);
}
