//! What the transport is told when it opens, and why it may refuse to.

use std::fmt;
use std::time::Duration;

use super::wire::CLASS_BYTES;
use crate::rdma::device::{self, Limits};

/// A kind of queue pair that can carry frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QpType {
    /// A connection for each peer.
    Rc,
    /// One send queue pair for each remote node.
    Xrc,
    /// One queue pair for all peers, made reliable in software.
    Ud,
}

impl QpType {
    /// Every QP type, the best first.
    pub const ALL: [Self; 3] = [Self::Rc, Self::Xrc, Self::Ud];
}

impl fmt::Display for QpType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Xrc => "xrc",
            Self::Rc => "rc",
            Self::Ud => "ud",
        })
    }
}

/// A set of QP types. Collect one from any iterator of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpTypes(pub(crate) u8);

impl QpTypes {
    /// All three.
    pub const ALL: Self = Self(0b111);

    /// Whether `qp_type` is in the set.
    pub fn contains(self, qp_type: QpType) -> bool {
        self.0 >> qp_type as u8 & 1 != 0
    }

    /// The members, the best first.
    pub fn iter(self) -> impl Iterator<Item = QpType> {
        QpType::ALL.into_iter().filter(move |&qp_type| self.contains(qp_type))
    }
}

impl FromIterator<QpType> for QpTypes {
    fn from_iter<I: IntoIterator<Item = QpType>>(qp_types: I) -> Self {
        Self(qp_types.into_iter().fold(0, |bits, qp_type| bits | 1 << qp_type as u8))
    }
}

impl From<QpType> for QpTypes {
    fn from(qp_type: QpType) -> Self {
        Self::from_iter([qp_type])
    }
}

impl fmt::Display for QpTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter().map(|qp_type| qp_type.to_string()).collect();
        f.pad(&if names.is_empty() { "none".into() } else { names.join(",") })
    }
}

/// How many buffers and requests the transport keeps. None of it grows with the number of peers.
/// Each count is raised to a working minimum and lowered to what the device allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pools {
    /// UD receive buffers, of one MTU each.
    pub datagram_receives: u32,
    /// UD send buffers, of one MTU each.
    pub datagram_sends: u32,
    /// Shared receive buffers of 256 bytes, 1 KiB and 8 KiB. RC and XRC each have their own. On RC
    /// the first kind holds 1 KiB, and serves as the second too.
    pub shared_receives: [u32; 3],
    /// Send buffers of those three sizes, for RC and XRC together.
    pub connected_sends: [u32; 3],
    /// Requests outstanding on all RC and XRC queue pairs together.
    pub requests: u32,
    /// UD queue pairs for zero-copy receives. Zero turns those off.
    pub zero_copy_queues: u32,
    /// Packets that one of them takes between two messages to the sender.
    pub zero_copy_packets: u32,
}

impl Pools {
    /// Little more than the minimum, for simulations of many ranks.
    pub const SMALL: Self = Self {
        datagram_receives: 16,
        datagram_sends: 8,
        shared_receives: [16, 4, 4],
        connected_sends: [16, 4, 4],
        requests: 64,
        zero_copy_queues: 1,
        zero_copy_packets: 16,
    };

    /// The default, with up to eight times the receive buffers if a port may pin `memlock` bytes.
    /// Then a sender at the end of its credits has taken at most half of any shared queue.
    pub fn for_memlock(memlock: u64) -> Self {
        let (factor, least) = ((memlock / (16 << 20)).clamp(1, 8) as u32, Self::default());
        Self {
            datagram_receives: least.datagram_receives * factor.min(4),
            datagram_sends: least.datagram_sends * factor.min(2),
            shared_receives: least.shared_receives.map(|count| count * factor),
            connected_sends: least.connected_sends.map(|count| count * factor.min(2)),
            ..least
        }
    }

    /// The count and the size of the buffers in each shared receive queue of a QP type.
    pub(super) fn shared_queues(self, qp_type: QpType) -> Vec<(u32, usize)> {
        let [small, middle, large] = self.shared_receives;
        match qp_type {
            QpType::Rc => vec![(small.max(middle), CLASS_BYTES[1]), (large, CLASS_BYTES[2])],
            QpType::Xrc => self.shared_receives.into_iter().zip(CLASS_BYTES).collect(),
            QpType::Ud => Vec::new(),
        }
    }

    /// Half of each count that takes room in the completion queue.
    pub(super) fn halved(self) -> Self {
        Self {
            datagram_receives: self.datagram_receives / 2,
            datagram_sends: self.datagram_sends / 2,
            shared_receives: self.shared_receives.map(|count| count / 2),
            requests: self.requests / 2,
            zero_copy_queues: self.zero_copy_queues.div_ceil(2),
            zero_copy_packets: self.zero_copy_packets / 2,
            ..self
        }
    }

    pub(super) fn within(self, limits: &Limits) -> Self {
        let queue = |count: u32, least| count.max(least).min(limits.max_qp_depth);
        Self {
            datagram_receives: queue(self.datagram_receives, 4),
            datagram_sends: queue(self.datagram_sends, 4),
            shared_receives: self.shared_receives.map(|n| n.max(1).min(limits.max_srq_depth)),
            connected_sends: self.connected_sends.map(|n| n.clamp(1, 1 << 20)),
            requests: self.requests.clamp(4, 1 << 20),
            zero_copy_queues: if limits.max_sges < 2 { 0 } else { self.zero_copy_queues.min(255) },
            zero_copy_packets: queue(self.zero_copy_packets.min(4096), 1),
        }
    }
}

impl Default for Pools {
    /// Under 3 MiB with every QP type, so that two ranks fit an ordinary user's memlock limit of 8 MiB.
    fn default() -> Self {
        Self {
            datagram_receives: 160,
            datagram_sends: 64,
            shared_receives: [384, 64, 64],
            connected_sends: [256, 64, 48],
            requests: 1024,
            zero_copy_queues: 4,
            zero_copy_packets: 128,
        }
    }
}

/// The transport's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// The endpoint's random identity. A later owner of its queue pair's number has another.
    pub id: u64,
    /// The same in all endpoints of a job. Packets made with another key are dropped.
    pub job_key: u64,
    /// What may carry messages. Connections are set up over UD whatever this says.
    pub qp_types: QpTypes,
    /// The most data frames in flight to one peer, from 1 to [`Config::MAX_CREDITS`].
    pub credits: u32,
    /// Whether large messages may move by RDMA read or zero-copy receive.
    pub single_copy: bool,
    /// A dead peer is reported within this time. Over an open RC or XRC connection the peer's
    /// adapter answers for it; any other peer that does not poll for this long counts as dead.
    /// [`Duration::MAX`] is no limit.
    pub peer_timeout: Duration,
    /// The most RC and XRC connections at once, at least one, with those that are opening or
    /// closing. One is two RC queue pairs to a peer, or all of XRC to and from a node.
    pub max_connections: u32,
    /// How many frames, sent or received, move a peer from UD to a connection. Zero asks for one at
    /// the first frame.
    pub promote_after: u16,
    /// Whether polls may come seconds apart, with no thread to arm the port between them.
    pub polls_may_be_rare: bool,
    /// Buffer counts.
    pub pools: Pools,
}

impl Config {
    /// The largest number of credits.
    pub const MAX_CREDITS: u32 = 1 << 16;

    /// The defaults: every QP type, 256 credits, single copy, ten minutes for a silent peer, and 64
    /// connections, each opened after 16 recent frames.
    pub fn new(id: u64, job_key: u64) -> Self {
        Self {
            id,
            job_key,
            qp_types: QpTypes::ALL,
            credits: 256,
            single_copy: true,
            peer_timeout: Duration::from_secs(600),
            max_connections: 64,
            promote_after: 16,
            polls_may_be_rare: false,
            pools: Pools::default(),
        }
    }
}

/// Why the transport did not open.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    /// The fixed buffers cannot be pinned.
    #[error(
        "{device} needs {need} bytes of pinned memory to start, but the memlock limit is {limit} \
         bytes, which this user's processes may share; raise it with `ulimit -l` or in \
         /etc/security/limits.conf"
    )]
    Memlock {
        /// The device and port.
        device: String,
        /// The process's limit.
        limit: u64,
        /// The size of all the transport's buffers.
        need: u64,
    },
    /// No QP type is both allowed and usable.
    #[error("{device} can carry no messages ({reasons}); allow another transport")]
    NoQpType {
        /// The device and port.
        device: String,
        /// What rules out each QP type.
        reasons: String,
    },
    /// A setting is out of range.
    #[error("{0}")]
    Setting(&'static str),
    /// The device refused something else.
    #[error("{device} could not be set up: {cause}")]
    Device {
        /// The device and port.
        device: String,
        /// Its answer.
        cause: device::Error,
    },
}
