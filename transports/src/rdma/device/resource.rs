//! The things that a device makes: their handles, what is asked for, and the limits.

use std::ops::BitOr;
use std::time::Duration;

use super::{Mtu, PortAddress};

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub(super) u32);
    )*};
}

handles! {
    /// A registration.
    Mr,
    /// A completion queue.
    Cq,
    /// A shared receive queue.
    Srq,
    /// A queue pair.
    Qp,
    /// An address handle: the way to a port, for datagrams.
    Ah,
}

impl Ah {
    /// Fills the place of one that is yet to be made. No device knows it.
    pub(crate) const UNMADE: Self = Self(u32::MAX);
}

/// A queue pair's 24-bit number on its adapter. Numbers are reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct QpNum(pub u32);

/// An XRC shared receive queue's 24-bit number on its adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SrqNum(pub u32);

/// Tells an XRC domain from the others on its adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct XrcDomain(pub u64);

/// A UD queue pair silently drops datagrams that lack its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QKey(pub(super) u32);

impl QKey {
    /// Keeps the low 31 bits: keys with the top bit set are privileged.
    pub const fn new(bits: u32) -> Self {
        Self(bits & 0x7fff_ffff)
    }

    /// The key's bits.
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// The queue pair that a datagram to a multicast group names.
pub const GROUP_QP: QpNum = QpNum(0xff_ffff);
/// The key of every group, which librdmacm chooses.
pub const GROUP_QKEY: QKey = QKey(0x0123_4567);

/// Names a registration in this device's own requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct LocalKey(pub u32);

/// Names a registration in a peer's RDMA requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteKey(pub u32);

/// A new registration. Requests address it by the process's own virtual addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Names it to `deregister`.
    pub mr: Mr,
    /// For this device's requests.
    pub lkey: LocalKey,
    /// For peers' requests.
    pub rkey: RemoteKey,
}

/// What may be done to registered memory besides sending from it. Combine with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access(pub(super) u8);

impl Access {
    /// Only the source of this device's sends and writes. The pages may be read-only.
    pub const NONE: Self = Self(0);
    /// The target of this device's receives and reads.
    pub const LOCAL_WRITE: Self = Self(1);
    /// The target of peers' writes. It includes `LOCAL_WRITE`, as verbs demands.
    pub const REMOTE_WRITE: Self = Self(2 | 1);
    /// The source of peers' reads. The pages may be read-only.
    pub const REMOTE_READ: Self = Self(4);

    /// Whether this allows all that `other` does.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a device can do, as read from it when it was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The advertised number of queue pairs, for all users of the adapter together.
    pub max_qps: u32,
    /// The depth of a send queue, or of a queue pair's own receive queue.
    pub max_qp_depth: u32,
    /// The depth of a shared receive queue; zero if the device has none.
    pub max_srq_depth: u32,
    /// The depth of a completion queue.
    pub max_cq_depth: u32,
    /// The pieces in a send, a write, or a receive on a queue pair's own queue.
    pub max_sges: u32,
    /// The pieces in an RDMA read.
    pub max_read_sges: u32,
    /// The pieces in a receive on a shared queue.
    pub max_srq_sges: u32,
    /// The inline size worth asking for, as trial queue pairs have shown; it may be zero.
    pub max_inline: u32,
    /// The port's active MTU, which bounds a datagram's payload.
    pub mtu: Mtu,
    /// The bytes in one RC or XRC request.
    pub max_message: u32,
    /// The RDMA reads that a queue pair can have on the wire, as reader and as target.
    pub max_reads: u8,
    /// The port's nominal speed in megabits a second; zero if it does not tell.
    pub megabits: u32,
    /// If not, as on EFA, every send is signalled, and its completion stands for no other.
    pub ordered_sends: bool,
    /// Whether a queue pair may be reset or destroyed while its completion queue stays in use.
    /// EFA's driver leaves its entries there, and then misreads them.
    pub clean_resets: bool,
    /// Whether the device has XRC, or why not.
    pub xrc: Result<(), String>,
}

/// The sending half of a new queue pair.
#[derive(Clone, Copy, Debug)]
pub struct SendQueue {
    /// Where its requests complete.
    pub cq: Cq,
    /// How many slots it has.
    pub depth: u32,
    /// The most pieces in a request.
    pub sges: u32,
    /// The most bytes in an inline request, up to [`Limits::max_inline`].
    pub inline: u32,
}

/// The receiving half of a new queue pair.
#[derive(Clone, Copy, Debug)]
pub enum RecvQueue {
    /// It takes buffers from a shared queue.
    Shared {
        /// Where its receives complete.
        cq: Cq,
        /// A queue from `create_srq`.
        srq: Srq,
    },
    /// It has a queue of its own.
    Own {
        /// Where its receives complete.
        cq: Cq,
        /// How many requests it holds.
        depth: u32,
        /// The most pieces in a request.
        sges: u32,
    },
}

/// What kind of queue pair to make.
#[derive(Clone, Copy, Debug)]
pub enum QpSpec {
    /// Reliable and ordered, to and from one other RC queue pair.
    Rc {
        /// Its sending half.
        send: SendQueue,
        /// Its receiving half.
        recv: RecvQueue,
        /// The RDMA that the peer may do through it, where a registration also allows it.
        access: Access,
    },
    /// Datagrams of up to an MTU, to and from any UD queue pair. They may be lost, repeated or
    /// reordered, and a send's completion says only that its buffer is free.
    Ud {
        /// Its sending half.
        send: SendQueue,
        /// Its receiving half.
        recv: RecvQueue,
        /// The key of the datagrams that it takes.
        qkey: QKey,
    },
    /// Reliable and ordered, through one `XrcRecv` to every receive queue of that one's domain.
    /// One order means that a queue with no buffers, or one that is gone, stops all the others.
    XrcSend {
        /// Its only half.
        send: SendQueue,
    },
    /// The far end of one `XrcSend`. It has no queues, and serves the whole domain for as long as
    /// its maker keeps it. RDMA reaches the memory of the named receive queue's owner.
    ///
    /// No other member can take a reference to it, because libmlx5 (rdma-core 40 and later) crashes
    /// in `ibv_destroy_qp` on a handle from `ibv_open_qp`.
    XrcRecv {
        /// The RDMA that the peer may do through it, where a registration also allows it.
        access: Access,
    },
}

/// What a queue was granted: at least one of each, and no more than was asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    /// How many requests it holds.
    pub depth: u32,
    /// The most pieces in a request.
    pub sges: u32,
}

/// A new queue pair, and what it was granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuePair {
    /// Names it in calls.
    pub qp: Qp,
    /// Names it to peers, and in completions and events.
    pub number: QpNum,
    /// Its send queue; zeros if it has none.
    pub send: Capacity,
    /// Its own receive queue; zeros if it has none.
    pub recv: Capacity,
    /// The most bytes in an inline request: no more than was asked, and maybe none. A device may
    /// take a longer one without complaint, and read its buffer later.
    pub max_inline: u32,
}

/// The far end of a reliable queue pair, and how to talk to it.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    /// The peer's port.
    pub port: PortAddress,
    /// The peer's queue pair.
    pub qp: QpNum,
    /// The first packet sequence number sent, in the low 24 bits: the peer's `recv_psn`.
    pub send_psn: u32,
    /// The first packet sequence number expected: the peer's `send_psn`.
    pub recv_psn: u32,
    /// The same at both ends, and within both ports' limits.
    pub mtu: Mtu,
    /// RDMA reads on the wire at once; more are queued. The same at both ends, and within
    /// both devices' [`Limits::max_reads`].
    pub reads: u8,
    /// When to give up.
    pub retry: Retry,
}

/// How long a reliable queue pair keeps trying, in InfiniBand's encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Waits 4.096 us times two to this power (1 to 31) for an acknowledgement; 0 waits for ever.
    pub timeout: u8,
    /// Resends after a timeout (0 to 7), before
    /// [`RetriesExceeded`](super::Status::RetriesExceeded).
    pub retries: u8,
    /// Resends to a receiver with no buffer (0 to 6, or [`Retry::FOR_EVER`]), before
    /// [`ReceiverNotReady`](super::Status::ReceiverNotReady).
    pub rnr_retries: u8,
    /// How long this end asks a sender to wait when it has no buffer: from 1 (10 us) through 12
    /// (640 us) to 31 (492 ms), and 0 for 655 ms.
    pub rnr_timer: u8,
}

impl Retry {
    /// The `rnr_retries` that never gives up.
    pub const FOR_EVER: u8 = 7;

    /// The wait that `timeout` stands for. An adapter may wait up to four times as long.
    pub fn ack_timeout(&self) -> Option<Duration> {
        (self.timeout != 0).then(|| Duration::from_nanos(4096 << (self.timeout & 31)))
    }

    /// The wait that `rnr_timer` stands for.
    pub fn rnr_delay(&self) -> Duration {
        let tens = match self.rnr_timer & 31 {
            0 => 1 << 16,
            1 => 1,
            code => (2 + u64::from(code % 2)) << (code / 2 - 1),
        };
        Duration::from_micros(10 * tens)
    }
}

impl Default for Retry {
    /// Gives up on a silent peer after eight waits of 67 ms, and never on a slow one.
    fn default() -> Self {
        Self { timeout: 14, retries: 7, rnr_retries: Self::FOR_EVER, rnr_timer: 12 }
    }
}
