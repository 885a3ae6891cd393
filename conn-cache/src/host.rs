//! What the cache and its owner say to each other, and what two caches do.

/// What one end of a connection is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Either end of an RC connection.
    Rc,
    /// The end of an XRC connection that sends and reads.
    XrcSend,
    /// The end that is sent to and read from.
    XrcReceive,
}

impl Kind {
    /// Every kind, in the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Rc, Self::XrcSend, Self::XrcReceive];

    /// What the other end is.
    pub fn opposite(self) -> Self {
        match self {
            Self::Rc => Self::Rc,
            Self::XrcSend => Self::XrcReceive,
            Self::XrcReceive => Self::XrcSend,
        }
    }
}

/// A way to or from a peer, which one connection after another may serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    /// A number given to [`Cache::add_peer`](crate::Cache::add_peer).
    pub peer: u32,
    /// What this end is.
    pub kind: Kind,
}

/// This end of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Conn {
    /// What it serves.
    pub link: Link,
    /// How many connections the link has had before, wrapping. Both ends have the same number.
    pub generation: u16,
}

/// What never changes between this process and a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PeerInfo {
    /// A number for the peer's node.
    pub node: u32,
    /// Whether this process comes before the peer, in an order that all processes agree on.
    pub leads: bool,
    /// Whether messages have no other way. If so a connection is never turned down, only delayed.
    pub needed: bool,
}

/// Queue pair numbers and the like, which the cache passes on without reading them.
pub type Details = [u32; 5];

/// Why a connection is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// Its slot, or that of a connection whose queue pair it uses, is wanted for another. Only this
    /// kind of close waits for transfers.
    Evicted,
    /// There is no slot, and it has too little recent traffic to take one.
    Full,
    /// An adapter refused a queue pair.
    Refused,
    /// A queue pair that it shares has failed or been replaced, or the peer is gone.
    Broken,
}

impl Reason {
    /// Every reason, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Evicted, Self::Full, Self::Refused, Self::Broken];
}

/// A step of a handshake. The host resends a lost one, so that each first arrives in the order of
/// sending. Any may arrive again, at any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signal {
    /// Asks the leader to start.
    Request,
    /// The sender has a slot, and this is what [`Host::create`] made.
    Offer(Details),
    /// The sender takes packets, and this is what [`Host::connect`] gave.
    Ready(Details),
    /// Asks the receiver to stop posting.
    Close(Reason),
    /// All that the sender posted has completed. With it comes the number from [`Host::drain`].
    Drained(u32),
}

/// Does what the cache decides. For one connection the calls come in the order below. A handshake
/// that is cut short skips to `stop`, and a lost peer skips `drain`, `ended` and `has_arrived`.
pub trait Host {
    /// Sends a signal, for the peer's [`Cache::receive`](crate::Cache::receive).
    fn signal(&mut self, conn: Conn, signal: Signal);

    /// Makes this end's queue pairs. Pairs with `destroy`.
    fn create(&mut self, conn: Conn) -> Result<Details, Reason>;

    /// Connects them to what the peer has offered.
    fn connect(&mut self, conn: Conn, offer: Details) -> Result<Details, Reason>;

    /// Starts using the connection. If it is `in_grace_period`, it was waited for, and no eviction
    /// stops it before [`Cache::end_grace_period`](crate::Cache::end_grace_period): otherwise it
    /// might never carry anything.
    fn open(&mut self, conn: Conn, ready: Details, in_grace_period: bool) -> Result<(), Reason>;

    /// Posts no more frames or reads.
    fn stop(&mut self, conn: Conn, reason: Reason);

    /// Called until all that was posted has completed. Then gives the final sequence number.
    fn drain(&mut self, conn: Conn) -> Option<u32>;

    /// The link may be wanted again. If this side wanted the connection and an adapter refused it,
    /// `refusals` is the number of attempts in a row that have failed; otherwise it is zero.
    fn ended(&mut self, link: Link, refusals: u8);

    /// Called until the peer's frames up to its final sequence number have been taken.
    fn has_arrived(&mut self, conn: Conn, last: u32) -> bool;

    /// Called until the queue pairs, if any were made, are destroyed and their buffers are back.
    fn destroy(&mut self, conn: Conn) -> bool;
}
