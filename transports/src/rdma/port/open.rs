//! Finds out which QP types the device has, and makes their fixed queues and buffers.

use tagwire_conn_cache::Cache;

use super::address::Address;
use super::connections::Connections;
use super::hub::Hub;
use super::inbox::{Inbox, Queue};
use super::nic::{Block, Nic};
use super::outbox::{MAX_INLINE, Outbox, Owner};
use super::rc::Rc;
use super::slow_path::SlowPath;
use super::ud::Ud;
use super::wire::{self, CLASS_BYTES, QKEY};
use super::xrc::Xrc;
use super::zero_copy::{HEAD_LEN, ZeroCopyQp, ZeroCopyReceiver};
use super::{Config, OpenError, Pools, QpType};
use crate::rdma::device::{self, Device, GRH_LEN, Limits, QpSpec, RecvQueue, SendQueue, XrcDomain};
use crate::rdma::pace::Pace;
use crate::rdma::pins::PinCache;

/// Why a device with these limits cannot use a QP type, if it cannot.
pub fn lacks(limits: &Limits, qp_type: QpType) -> Option<String> {
    match qp_type {
        QpType::Ud => None,
        _ if limits.max_srq_depth == 0 => Some("the device has no shared receive queues".into()),
        _ if limits.max_reads == 0 => Some("the device has no RDMA reads".into()),
        QpType::Rc => None,
        QpType::Xrc => limits.xrc.clone().err(),
    }
}

pub struct Opened {
    pub hub: Hub,
    pub inbox: Inbox,
    pub slow_path: SlowPath,
    pub unusable: Vec<(QpType, String)>,
}

pub fn open(
    mut device: Box<dyn Device>,
    pins: Box<dyn PinCache>,
    mut config: Config,
) -> Result<Opened, OpenError> {
    if !(1..=Config::MAX_CREDITS).contains(&config.credits) {
        return Err(OpenError::Setting("the number of credits must be from 1 to 65536"));
    }
    if config.max_connections == 0 {
        return Err(OpenError::Setting(
            "the most connections must be at least 1; for none, allow only ud",
        ));
    }
    if config.peer_timeout.as_millis() == 0 {
        return Err(OpenError::Setting("the peer timeout must be at least a millisecond"));
    }
    let (name, limits) = (device.name().to_owned(), device.limits().clone());
    let (mut unusable, mut domain) = (Vec::new(), XrcDomain(0));
    for qp_type in QpType::ALL {
        let mut why = lacks(&limits, qp_type);
        if !config.qp_types.contains(qp_type) {
            why.get_or_insert("it is not allowed".into());
        } else if qp_type == QpType::Xrc && why.is_none() {
            let joined = device.join_xrc_domain(wire::mix(!config.job_key));
            why = joined.map(|joined| domain = joined).err().map(|error| error.to_string());
        }
        unusable.extend(why.map(|why| (qp_type, why)));
    }
    let usable = |qp_type: &QpType| unusable.iter().all(|(other, _)| other != qp_type);
    config.qp_types = QpType::ALL.into_iter().filter(usable).collect();
    if config.qp_types.iter().next().is_none() {
        let reasons: Vec<_> = unusable.iter().map(|(name, why)| format!("{name}: {why}")).collect();
        return Err(OpenError::NoQpType { device: name, reasons: reasons.join("; ") });
    }
    // A zero-copy receive takes its buffer back by a reset.
    config.single_copy &= limits.clean_resets;
    config.pools = needed(&config, &limits);
    let need = pinned_bytes(&config, &limits) as u64;
    match build(device, pins, config, domain) {
        Ok((hub, inbox, slow_path)) => Ok(Opened { hub, inbox, slow_path, unusable }),
        Err(device::Error::Memlock { limit, .. }) => {
            Err(OpenError::Memlock { device: name, limit, need })
        }
        Err(cause) => Err(OpenError::Device { device: name, cause }),
    }
}

/// The count and the size of the buffers in every shared receive queue.
fn shared_queues(config: &Config) -> impl Iterator<Item = (u32, usize)> {
    config.qp_types.iter().flat_map(|qp_type| config.pools.shared_queues(qp_type))
}

/// The pools, less those that only unused QP types need.
fn needed(config: &Config, limits: &Limits) -> Pools {
    let mut pools = config.pools.within(limits);
    if config.qp_types == QpType::Ud.into() {
        (pools.connected_sends, pools.requests) = ([0; 3], 0);
    }
    if !config.single_copy || !config.qp_types.contains(QpType::Ud) {
        pools.zero_copy_queues = 0;
    }
    pools
}

fn pinned_bytes(config: &Config, limits: &Limits) -> usize {
    let (pools, mtu) = (config.pools, limits.mtu.bytes());
    let connected = shared_queues(config).chain(pools.connected_sends.into_iter().zip(CLASS_BYTES));
    Block::bytes(pools.datagram_receives, GRH_LEN + mtu)
        + Block::bytes(pools.datagram_sends, mtu)
        + Block::bytes(pools.zero_copy_packets, HEAD_LEN) * pools.zero_copy_queues as usize
        + connected.map(|(count, len)| Block::bytes(count, len)).sum::<usize>()
}

/// Every request that can be outstanding at once, since a failure completes them all.
fn completions(config: &Config) -> u32 {
    let pools = config.pools;
    let shared = shared_queues(config).map(|(count, _)| count);
    let slices = pools.zero_copy_queues * pools.zero_copy_packets;
    let own = [pools.datagram_receives, pools.datagram_sends, pools.requests, slices];
    own.into_iter().chain(shared).fold(0, u32::saturating_add)
}

/// Shrinks the pools until a completion queue of this depth can take all their requests.
fn fit_pools(config: &mut Config, limits: &Limits, cq_depth: u32) -> device::Result<()> {
    while completions(config) > cq_depth {
        let before = config.pools;
        config.pools = before.halved();
        config.pools = needed(config, limits);
        if config.pools == before {
            return Err(device::Error::Unsupported(format!(
                "it grants a completion queue of {cq_depth} entries, and {} are needed",
                completions(config),
            )));
        }
    }
    Ok(())
}

fn build(
    device: Box<dyn Device>,
    pins: Box<dyn PinCache>,
    mut config: Config,
    domain: XrcDomain,
) -> device::Result<(Hub, Inbox, SlowPath)> {
    let limits = device.limits().clone();
    let mut nic = Nic::new(device, pins, completions(&config).min(limits.max_cq_depth))?;
    fit_pools(&mut config, &limits, nic.cq_depth)?;
    let pools = config.pools;
    let (cq, mtu) = (nic.cq, limits.mtu);
    let sends = [
        nic.block(pools.connected_sends[0], CLASS_BYTES[0])?,
        nic.block(pools.connected_sends[1], CLASS_BYTES[1])?,
        nic.block(pools.connected_sends[2], CLASS_BYTES[2])?,
        nic.block(pools.datagram_sends, mtu.bytes())?,
    ];
    let mut outbox = Outbox::new(sends, pools.requests);
    let (sges, inline) = (limits.max_sges.min(2), limits.max_inline.min(MAX_INLINE as u32));
    let send = SendQueue { cq, depth: pools.datagram_sends, sges, inline };
    let recv = RecvQueue::Own { cq, depth: pools.datagram_receives, sges: 1 };
    let queue = outbox.create(&mut nic, Owner::Ud, QpSpec::Ud { send, recv, qkey: QKEY })?;
    let pair = outbox.pair(queue);
    // Data leaves a slot for acknowledgements.
    if pair.send.depth < 2 {
        let why = "it grants a send queue of one entry, and two are needed";
        return Err(device::Error::Unsupported(why.into()));
    }

    let (mut inbox, mut slow_path) = (Inbox::default(), SlowPath::default());
    let datagrams = (pair.recv.depth, GRH_LEN + mtu.bytes());
    inbox.add(&mut nic, QpType::Ud, Queue::Own(pair.qp), datagrams)?;
    let (mut rc, mut xrc) = (None, None);
    if config.qp_types.contains(QpType::Rc) {
        let queues = pools.shared_queues(QpType::Rc);
        let mut make = |nth: usize| {
            let (srq, granted) = nic.device.create_srq(queues[nth].0, 1)?;
            let buffers = (granted.depth, queues[nth].1);
            inbox.add(&mut nic, QpType::Rc, Queue::Shared(srq), buffers).map(|()| srq)
        };
        rc = Some(Rc::new([make(0)?, make(1)?]));
    }
    if config.qp_types.contains(QpType::Xrc) {
        let mut make = |class: usize| {
            let (srq, number, granted) =
                nic.device.create_xrc_srq(cq, pools.shared_receives[class], 1)?;
            let buffers = (granted.depth, CLASS_BYTES[class]);
            inbox.add(&mut nic, QpType::Xrc, Queue::Shared(srq), buffers).map(|()| number)
        };
        xrc = Some(Xrc::new([make(0)?, make(1)?, make(2)?]));
    }
    slow_path.connections =
        Connections::new(Cache::new(config.max_connections, config.promote_after), rc, xrc);
    let zero_copy_qps = (0..pools.zero_copy_queues as u8)
        .map(|number| Ok(ZeroCopyQp::new(number, nic.block(pools.zero_copy_packets, HEAD_LEN)?)));
    slow_path.zero_copy_receiver =
        ZeroCopyReceiver::new(zero_copy_qps.collect::<device::Result<_>>()?);

    let local = Address {
        id: config.id,
        job: (wire::mix(config.job_key.rotate_left(32)) >> 32) as u32,
        port: nic.device.address(),
        qp: pair.number,
        mtu,
        reads: limits.max_reads.min(16),
        qp_types: config.qp_types,
        domain,
    };
    let (ud, now, (peers, nodes, early)) = (Ud::new(queue, &config), nic.now(), Default::default());
    Ok((
        Hub {
            pace: Pace::new(config.polls_may_be_rare),
            nic,
            outbox,
            ud,
            peers,
            nodes,
            early,
            config,
            local,
            now,
            has_news: true,
            is_timed: false,
        },
        inbox,
        slow_path,
    ))
}
