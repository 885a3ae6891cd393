//! What a test can choose: the adapters, each rank's limits, and the faults of the network.

use std::time::Duration;

use crate::rdma::device::{Limits, LinkLayer, Mtu, PKey};

/// An adapter of a fabric. They are numbered from zero in the order of `add_node`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

/// An opened device of a fabric. They are numbered from zero in the order of `open`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RankId(pub u32);

/// One adapter. The default is 100 Gb/s InfiniBand with XRC.
#[derive(Clone, Debug)]
pub struct NodeConfig {
    /// How it is addressed. `Ethernet` is RoCE v2 over IPv4.
    pub link: LinkLayer,
    /// The key in its address.
    pub pkey: PKey,
    /// What it advertises and enforces. `megabits` is its bandwidth, or if zero, unlimited.
    pub limits: Limits,
    /// How many queue pairs it really grants to its ranks together, if fewer than it advertises.
    pub granted_qps: u32,
    /// The most that it really grants a queue.
    pub grants: Grants,
}

/// The sizes to which an adapter cuts what is asked for. The default cuts nothing.
#[derive(Clone, Copy, Debug)]
pub struct Grants {
    /// The bytes in an inline request.
    pub inline: u32,
    /// The depth of a send queue.
    pub send_depth: u32,
    /// The depth of a queue pair's own receive queue.
    pub recv_depth: u32,
    /// The depth of a shared receive queue.
    pub srq_depth: u32,
    /// The depth of a completion queue.
    pub cq_depth: u32,
    /// The pieces in any request.
    pub sges: u32,
}

impl Default for Grants {
    fn default() -> Self {
        let all = u32::MAX;
        Self {
            inline: all,
            send_depth: all,
            recv_depth: all,
            srq_depth: all,
            cq_depth: all,
            sges: all,
        }
    }
}

impl NodeConfig {
    /// The same adapter, but lacking XRC.
    pub fn without_xrc(mut self) -> Self {
        self.limits.xrc = Err("the simulated adapter has no XRC".into());
        self
    }

    /// An adapter with the rules of Amazon's EFA: only UD, in any order, and 32 inline bytes.
    pub fn efa() -> Self {
        let mut node = Self { link: LinkLayer::Efa, ..Self::default().without_xrc() };
        let limits = &mut node.limits;
        (limits.max_srq_depth, limits.max_srq_sges, limits.max_reads) = (0, 0, 0);
        (limits.max_sges, limits.max_inline) = (2, 32);
        (limits.ordered_sends, limits.clean_resets) = (false, false);
        node
    }
}

impl Default for NodeConfig {
    fn default() -> Self {
        let limits = Limits {
            max_qps: 1 << 18,
            max_qp_depth: 1 << 15,
            max_srq_depth: (1 << 15) - 1,
            max_cq_depth: (1 << 22) - 1,
            max_sges: 4,
            max_read_sges: 2,
            max_srq_sges: 2,
            max_inline: 188,
            mtu: Mtu::B4096,
            max_message: 1 << 30,
            max_reads: 16,
            megabits: 100_000,
            ordered_sends: true,
            clean_resets: true,
            xrc: Ok(()),
        };
        Self {
            link: LinkLayer::InfiniBand,
            pkey: PKey::DEFAULT,
            limits,
            granted_qps: u32::MAX,
            grants: Grants::default(),
        }
    }
}

/// What one rank is allowed. The default refuses nothing.
#[derive(Clone, Copy, Debug)]
pub struct RankConfig {
    /// How many queue pairs it may hold.
    pub granted_qps: u32,
    /// The chance that a queue pair is refused even so.
    pub qp_refusal: f64,
    /// How many bytes it may pin, in pages of 4,096.
    pub memlock: u64,
    /// The chance that a registration fails for another reason than memlock.
    pub registration_failure: f64,
    /// Ranks in different containers get different XRC domains.
    pub container: u32,
    /// Whether its look-ups of addresses go unanswered, as on RoCE while a cable is out.
    pub lookups_fail: bool,
}

impl Default for RankConfig {
    fn default() -> Self {
        Self {
            granted_qps: u32::MAX,
            qp_refusal: 0.0,
            memlock: u64::MAX,
            registration_failure: 0.0,
            container: 0,
            lookups_fail: false,
        }
    }
}

/// What a path does to packets. Chances run from 0 to 1. The default only takes a microsecond.
#[derive(Clone, Copy, Debug)]
pub struct Faults {
    /// The time from one port to the other.
    pub delay: Duration,
    /// The chance that a datagram is lost.
    pub loss: f64,
    /// The chance that a datagram arrives twice; the copy is held back.
    pub duplication: f64,
    /// The chance that a datagram is held back, so that later ones pass it.
    pub reordering: f64,
    /// The longest that a datagram is held back.
    pub hold_back: Duration,
    /// The chance that an RC or XRC packet, or its acknowledgement, is lost. That shows as delay,
    /// until the retries run out: with 7 of them and 0.1 here, twice in a million messages.
    pub reliable_loss: f64,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            delay: Duration::from_micros(1),
            loss: 0.0,
            duplication: 0.0,
            reordering: 0.0,
            hold_back: Duration::from_micros(10),
            reliable_loss: 0.0,
        }
    }
}
