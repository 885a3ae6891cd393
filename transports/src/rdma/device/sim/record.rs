//! What the fabric notes for a test to look at: traffic, resources and misuse.

use std::time::Duration;

use super::RankId;
use crate::rdma::device::Access;

const MAX_VIOLATIONS: usize = 1000;

/// The packets of one kind of queue pair, without acknowledgements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Packets put on the wire, resent ones included.
    pub sent: u64,
    /// Those that the network lost.
    pub lost: u64,
    /// Extra copies that arrived: made by the network on UD, after a lost acknowledgement
    /// otherwise.
    pub duplicated: u64,
    /// Datagrams that were held back.
    pub reordered: u64,
    /// Packets that found no queue pair ready for them, or had the wrong key, size or number.
    pub refused: u64,
    /// Messages that found no receive buffer: dropped on UD, receiver-not-ready otherwise.
    pub no_buffer: u64,
    /// Messages that were put in a receive buffer.
    pub received: u64,
    /// The payload bytes of those messages.
    pub received_bytes: u64,
    /// RDMA reads that were served.
    pub reads: u64,
    /// RDMA writes that were served.
    pub writes: u64,
    /// The bytes of those reads and writes.
    pub rdma_bytes: u64,
}

/// The traffic of a fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// On UD queue pairs.
    pub ud: Traffic,
    /// On RC queue pairs.
    pub rc: Traffic,
    /// On XRC queue pairs.
    pub xrc: Traffic,
}

/// An amount that goes up and down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gauge {
    /// What it is now.
    pub live: u64,
    /// The most that it has been.
    pub peak: u64,
}

impl Gauge {
    pub(super) fn set(&mut self, live: u64) {
        *self = Self { live, peak: self.peak.max(live) };
    }
}

/// What one rank holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Queue pairs of all kinds.
    pub qps: Gauge,
    /// Those of them that are for RC or XRC.
    pub reliable_qps: Gauge,
    /// Registrations.
    pub mrs: Gauge,
    /// Their whole pages, in bytes.
    pub pinned_bytes: Gauge,
    /// Completion queues.
    pub cqs: Gauge,
    /// Shared receive queues.
    pub srqs: Gauge,
    /// Address handles.
    pub ahs: Gauge,
    /// Shared receive buffers that were lost for good, because their queue pair was destroyed or
    /// reset before their completions were polled.
    pub lost_buffers: u64,
}

/// A live registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registration {
    /// Its first byte.
    pub addr: u64,
    /// Its length.
    pub len: u64,
    /// Its rights.
    pub access: Access,
}

/// Something that an adapter would punish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misuse {
    /// A send was posted with no free slot.
    #[error("posted to a full send queue")]
    SendQueueOverrun,
    /// A receive was posted with no free slot.
    #[error("posted to a full receive queue")]
    RecvQueueOverrun,
    /// A completion found its queue full.
    #[error("let a completion queue overrun")]
    CqOverrun,
    /// A piece had a wrong or dead key, was out of bounds, or lacked the right.
    #[error("used local memory that was not registered for it")]
    LocalProtection,
    /// An RDMA request had a wrong or dead key, was out of bounds, or lacked the right.
    #[error("used remote memory that was not open to it")]
    RemoteAccess,
    /// A key was used on pages that had been remapped since it was made.
    #[error("a registration was used after its pages were remapped")]
    StaleRegistration,
    /// A request exceeded the MTU on UD, or the largest message otherwise.
    #[error("sent more than one request can carry")]
    TooLong,
    /// A message did not fit the receive buffer.
    #[error("posted a receive buffer too short for its message")]
    ReceiveTooShort,
    /// Any other breach of the contract.
    #[error("{0}")]
    Invalid(&'static str),
}

/// One misuse, by whom and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rank {} at {at:?}: {misuse}", rank.0)]
pub struct Violation {
    /// Whose request, queue or stale registration it was.
    pub rank: RankId,
    /// The virtual time.
    pub at: Duration,
    /// What happened.
    pub misuse: Misuse,
}

#[derive(Default)]
pub(super) struct Record {
    pub counters: Counters,
    pub violations: Vec<Violation>,
    woken: Vec<RankId>,
    is_woken: Vec<bool>,
}

impl Record {
    pub fn violation(&mut self, rank: RankId, now: u64, misuse: Misuse) {
        if self.violations.len() < MAX_VIOLATIONS {
            self.violations.push(Violation { rank, at: Duration::from_nanos(now), misuse });
        }
    }

    pub fn wake(&mut self, rank: RankId) {
        let index = rank.0 as usize;
        if self.is_woken.len() <= index {
            self.is_woken.resize(index + 1, false);
        }
        if !std::mem::replace(&mut self.is_woken[index], true) {
            self.woken.push(rank);
        }
    }

    pub fn take_woken(&mut self) -> Vec<RankId> {
        for rank in &self.woken {
            self.is_woken[rank.0 as usize] = false;
        }
        std::mem::take(&mut self.woken)
    }
}
