//! Making, connecting and destroying queues. A call that fails changes nothing.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::qp::{Kind, Link, Phase, QpAt, QpState, Receiver};
use super::queues::{CompletionQueue, Frees, ReceiveQueue, Sender, SharedQueue};
use super::reliable::PSN_MASK;
use super::world::{Rank, World};
use super::{NodeConfig, RankId};
use crate::rdma::device::{
    Capacity, Connection, Cq, Error, Event, Limits, QKey, Qp, QpSpec, QueuePair, RecvQueue, Result,
    SendQueue, Srq, SrqNum, XrcDomain,
};

fn require(holds: bool, complaint: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(complaint)) }
}

fn check_size(depth: u32, max_depth: u32, sges: u32, max_sges: u32) -> Result<()> {
    require((1..=max_depth).contains(&depth), "a queue's depth is zero or past the limit")?;
    require(sges <= max_sges, "a queue's number of pieces is past the limit")
}

fn config(world: &World, rank: RankId) -> &NodeConfig {
    &world.nodes[world.ranks[rank].node].config
}

fn limits(world: &World, rank: RankId) -> &Limits {
    &config(world, rank).limits
}

fn domain(world: &World, rank: RankId) -> Result<XrcDomain> {
    limits(world, rank).xrc.clone().map_err(Error::Unsupported)?;
    world.ranks[rank].domain.ok_or(Error::Invalid("the device has joined no XRC domain"))
}

pub(super) fn create_cq(world: &mut World, rank: RankId, depth: u32) -> Result<(Cq, u32)> {
    check_size(depth, limits(world, rank).max_cq_depth, 0, 0)?;
    let (entries, depth) = (VecDeque::new(), depth.min(config(world, rank).grants.cq_depth));
    let queue = CompletionQueue { entries, depth, users: 0, overrun: false, armed: false };
    Ok((Cq(world.ranks[rank].cqs.insert(queue)?), depth))
}

pub(super) fn destroy_cq(rank: &mut Rank, cq: Cq) -> Result<()> {
    require(rank.cq(cq)?.users == 0, "the completion queue is still in use")?;
    rank.cqs.remove(cq.0);
    rank.notices.retain(|&from| from != cq);
    rank.events.retain(|&event| event != Event::CqFatal(cq));
    Ok(())
}

pub(super) fn create_srq(
    world: &mut World,
    rank: RankId,
    depth: u32,
    sges: u32,
) -> Result<(Srq, Capacity)> {
    let NodeConfig { limits, grants, .. } = config(world, rank);
    check_size(depth, limits.max_srq_depth, sges, limits.max_srq_sges)?;
    let (depth, sges) = (depth.min(grants.srq_depth), sges.min(grants.sges));
    let shared = SharedQueue { queue: ReceiveQueue::new(depth, sges), users: 0, xrc: None };
    Ok((Srq(world.ranks[rank].srqs.insert(shared)?), Capacity { depth, sges }))
}

pub(super) fn join_xrc_domain(world: &mut World, rank: RankId, job: u64) -> Result<XrcDomain> {
    limits(world, rank).xrc.clone().map_err(Error::Unsupported)?;
    let rank = &mut world.ranks[rank];
    require(rank.domain.is_none(), "the device has already joined an XRC domain")?;
    let container = u64::from(rank.config.container).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Ok(*rank.domain.insert(XrcDomain(!job ^ container)))
}

pub(super) fn create_xrc_srq(
    world: &mut World,
    rank: RankId,
    cq: Cq,
    depth: u32,
    sges: u32,
) -> Result<(Srq, SrqNum, Capacity)> {
    domain(world, rank)?;
    world.ranks[rank].cq(cq)?;
    let (srq, granted) = create_srq(world, rank, depth, sges)?;
    let rank = &mut world.ranks[rank];
    let node = &mut world.nodes[rank.node];
    let number = node.next_srq_number();
    node.add_xrc_srq(rank.id, srq);
    rank.srq(srq)?.xrc = Some((cq, number));
    rank.cq(cq)?.users += 1;
    Ok((srq, number, granted))
}

pub(super) fn destroy_srq(world: &mut World, rank: RankId, srq: Srq) -> Result<()> {
    let rank = &mut world.ranks[rank];
    require(rank.srq(srq)?.users == 0, "the shared receive queue is still in use")?;
    if let Some((cq, number)) = rank.srqs.remove(srq.0).and_then(|shared| shared.xrc) {
        world.nodes[rank.node].remove_xrc_srq(number);
        rank.cq(cq)?.users -= 1;
    }
    Ok(())
}

fn sender(rank: &mut Rank, config: &NodeConfig, spec: SendQueue) -> Result<Sender> {
    let NodeConfig { limits, grants, .. } = config;
    rank.cq(spec.cq)?;
    check_size(spec.depth, limits.max_qp_depth, spec.sges, limits.max_sges)?;
    require(spec.inline <= limits.max_inline, "the inline size is past the limit")?;
    Ok(Sender::new(SendQueue {
        depth: spec.depth.min(grants.send_depth),
        sges: spec.sges.min(grants.sges),
        inline: spec.inline.min(grants.inline),
        ..spec
    }))
}

fn receiver(rank: &mut Rank, config: &NodeConfig, spec: RecvQueue) -> Result<Receiver> {
    let NodeConfig { limits, grants, .. } = config;
    match spec {
        RecvQueue::Shared { cq, srq } => {
            rank.cq(cq)?;
            require(rank.srq(srq)?.xrc.is_none(), "RC and UD cannot use an XRC receive queue")?;
            Ok(Receiver::Shared(cq, srq))
        }
        RecvQueue::Own { cq, depth, sges } => {
            rank.cq(cq)?;
            check_size(depth, limits.max_qp_depth, sges, limits.max_sges)?;
            Ok(Receiver::Own(
                cq,
                ReceiveQueue::new(depth.min(grants.recv_depth), sges.min(grants.sges)),
            ))
        }
    }
}

fn cqs_of(qp: &QpState) -> SmallVec<[Cq; 2]> {
    let receives = match qp.receiver {
        Receiver::None => None,
        Receiver::Shared(cq, _) | Receiver::Own(cq, _) => Some(cq),
    };
    qp.sender.iter().map(|sender| sender.spec.cq).chain(receives).collect()
}

/// Counts a queue pair in or out of all that it uses.
fn count_use(rank: &mut Rank, qp: &QpState, change: i32) -> Result<()> {
    for cq in cqs_of(qp) {
        let users = &mut rank.cq(cq)?.users;
        *users = users.wrapping_add_signed(change);
    }
    if let Receiver::Shared(_, srq) = qp.receiver {
        let users = &mut rank.srq(srq)?.users;
        *users = users.wrapping_add_signed(change);
    }
    if qp.kind.is_reliable() {
        rank.reliable_qps.set(rank.reliable_qps.live.wrapping_add_signed(change.into()));
    }
    Ok(())
}

pub(super) fn create_qp(world: &mut World, rank: RankId, spec: &QpSpec) -> Result<QueuePair> {
    let (kind, send, recv) = match *spec {
        QpSpec::Rc { send, recv, access } => (Kind::Rc(access), Some(send), Some(recv)),
        QpSpec::Ud { send, recv, qkey } => (Kind::Ud(qkey), Some(send), Some(recv)),
        QpSpec::XrcSend { send } => {
            domain(world, rank).map(|_| (Kind::XrcSend, Some(send), None))?
        }
        QpSpec::XrcRecv { access } => (Kind::XrcRecv(access, domain(world, rank)?), None, None),
    };
    let rank = &mut world.ranks[rank];
    let node = &mut world.nodes[rank.node];
    let limits = &node.config.limits;
    require(limits.ordered_sends || !kind.is_reliable(), "the adapter has only UD")?;
    let state = QpState {
        kind,
        phase: if kind.is_reliable() { Phase::Unconnected } else { Phase::Ready },
        epoch: world.net.new_epoch(),
        owner: rank.id,
        sender: send.map(|spec| sender(rank, &node.config, spec)).transpose()?,
        receiver: recv.map_or(Ok(Receiver::None), |spec| receiver(rank, &node.config, spec))?,
        link: None,
    };
    if node.qps.len() >= limits.max_qps.min(node.config.granted_qps) as usize
        || rank.qps.gauge().live >= rank.config.granted_qps.into()
        || world.net.chance(rank.config.qp_refusal)
    {
        return Err(Error::Exhausted("queue pair"));
    }
    let at = QpAt { node: node.id, index: node.qps.vacant_key() as u32 };
    let qp = Qp(rank.qps.insert(at)?);
    count_use(rank, &state, 1)?;
    let (send, max_inline) = state.sender.as_ref().map_or_else(Default::default, |sender| {
        (Capacity { depth: sender.spec.depth, sges: sender.spec.sges }, sender.spec.inline)
    });
    let recv = match &state.receiver {
        Receiver::Own(_, queue) => Capacity { depth: queue.depth, sges: queue.sges },
        Receiver::None | Receiver::Shared(..) => Capacity::default(),
    };
    node.qps.insert(state);
    Ok(QueuePair { qp, number: at.number(), send, recv, max_inline })
}

pub(super) fn connect(world: &mut World, rank: RankId, qp: Qp, to: &Connection) -> Result<()> {
    let at = world.ranks[rank].qp(qp)?;
    let (limits, retry) = (limits(world, rank), to.retry);
    require(world.nodes[at].phase == Phase::Unconnected, "the queue pair is not a new one")?;
    require(to.mtu <= limits.mtu, "the MTU is past the port's")?;
    require(to.reads <= limits.max_reads, "the number of reads is past the limit")?;
    let valid = retry.timeout.max(retry.rnr_timer) < 32 && retry.retries.max(retry.rnr_retries) < 8;
    require(valid, "a retry setting is out of range")?;
    let route = world.route(at.node, &to.port)?;
    let state = &mut world.nodes[at];
    state.phase = Phase::Ready;
    state.link = Some(Link {
        to: Connection {
            send_psn: to.send_psn & PSN_MASK,
            recv_psn: to.recv_psn & PSN_MASK,
            ..*to
        },
        route,
        answered: 0,
        reads: 0,
        far_epoch: None,
        last_answer: 0,
        busy: false,
        timeouts: 0,
        not_ready: 0,
    });
    Ok(())
}

/// Cuts a queue pair's unpolled completions loose. Some drivers remove them and others leave
/// them, so the dice decide.
fn disown_completions(world: &mut World, rank: RankId, at: QpAt) {
    let remove = world.net.chance(0.5);
    let rank = &mut world.ranks[rank];
    for cq in cqs_of(&world.nodes[at]) {
        let Some(queue) = rank.cqs.get_mut(cq.0) else { continue };
        queue.entries.retain_mut(|(completion, frees)| {
            if completion.qp() != at.number() {
                return true;
            }
            match *frees {
                Frees::Nothing => return true,
                Frees::Sends(_) | Frees::OwnReceive => *frees = Frees::Nothing,
                Frees::SharedReceive(srq) => {
                    if let Some(shared) = rank.srqs.get_mut(srq.0).filter(|_| remove) {
                        shared.queue.free += 1;
                        rank.lost_buffers += 1;
                    }
                }
            }
            !remove
        });
    }
}

pub(super) fn reset_ud(world: &mut World, rank: RankId, qp: Qp, qkey: QKey) -> Result<()> {
    let at = world.ranks[rank].qp(qp)?;
    require(!world.nodes[at].kind.is_reliable(), "only a UD queue pair can be reset")?;
    require(limits(world, rank).clean_resets, "the adapter cannot reset a queue pair")?;
    disown_completions(world, rank, at);
    let state = &mut world.nodes[at];
    (state.kind, state.phase, state.epoch) = (Kind::Ud(qkey), Phase::Ready, world.net.new_epoch());
    *state.sender() = Sender::new(state.sender().spec);
    if let Receiver::Own(_, queue) = &mut state.receiver {
        queue.reset();
    }
    Ok(())
}

pub(super) fn destroy_qp(world: &mut World, rank: RankId, qp: Qp) -> Result<()> {
    let at = world.ranks[rank].qp(qp)?;
    let is_member = world.ranks[rank].groups.iter().any(|group| group.qp == at);
    require(!is_member, "the queue pair is still in a group")?;
    disown_completions(world, rank, at);
    let (rank, state) = (&mut world.ranks[rank], &mut world.nodes[at]);
    rank.qps.remove(qp.0);
    count_use(rank, state, -1)?;
    let own = [Event::LastWqe(at.number()), Event::QpFatal(at.number())];
    rank.events.retain(|event| !own.contains(event));
    world.nodes[at.node].qps.remove(at.index as usize);
    Ok(())
}

/// Frees all that a rank holds. It may be closed already.
pub(super) fn close(world: &mut World, id: RankId) {
    let rank = &mut world.ranks[id];
    let node = &mut world.nodes[rank.node];
    for (_, at) in rank.qps.iter() {
        node.qps.remove(at.index as usize);
    }
    for (_, number) in rank.srqs.iter().filter_map(|(_, shared)| shared.xrc) {
        node.remove_xrc_srq(number);
    }
    node.ranks.retain(|&member| member != id);
    rank.alive = false;
    rank.qps.clear();
    rank.srqs.clear();
    rank.cqs.clear();
    rank.ahs.clear();
    rank.groups.clear();
    rank.memory.clear();
    rank.events.clear();
    rank.notices.clear();
    rank.reliable_qps.set(0);
}
