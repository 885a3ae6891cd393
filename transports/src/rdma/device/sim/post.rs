//! Posting requests and polling completions. A request is checked here for its form; its keys are
//! checked when the data moves.

use super::memory::{append, total_len};
use super::network::Task;
use super::qp::{self, Kind, Phase, QpAt, Receiver};
use super::queues::{Frees, Payload, Stage, Work, check_pieces};
use super::world::World;
use super::{Misuse, RankId, reliable};
use crate::rdma::device::{
    Completion, Cq, Error, Op, Qp, RecvRequest, Result, SendRequest, Srq, Target,
};

const NO_QP: Misuse = Misuse::Invalid("no such queue pair");

fn check_send(world: &World, at: QpAt, request: &SendRequest<'_>) -> Result<(), Misuse> {
    let qp = &world.nodes[at];
    let sender = qp.sender.as_ref().ok_or(Misuse::Invalid("the queue pair has no send queue"))?;
    let is_read = matches!(request.op, Op::Read(_));
    let complaint = match (qp.kind, request.target) {
        _ if qp.phase == Phase::Unconnected => "posted a send before connecting",
        (Kind::Ud(_), _) if is_read || matches!(request.op, Op::Write(_)) => "UD has no RDMA",
        _ if !request.signalled && !world.nodes[at.node].config.limits.ordered_sends => {
            "the adapter takes only signalled sends"
        }
        _ if is_read && request.inline => "a read cannot be inline",
        _ if is_read && qp.link.as_ref().is_some_and(|link| link.to.reads == 0) => {
            "the connection allows no reads"
        }
        _ if request.inline && total_len(request.sges) > sender.spec.inline.into() => {
            "an inline request is longer than was granted"
        }
        (Kind::Ud(_), Target::Datagram { ah, .. })
            if world.ranks[qp.owner].ahs.get(ah.0).is_none() =>
        {
            "no such address handle"
        }
        (Kind::Ud(_), Target::Datagram { .. })
        | (Kind::Rc(_), Target::Connected)
        | (Kind::XrcSend, Target::Xrc(_)) => {
            let read_sges = world.nodes[at.node].config.limits.max_read_sges;
            let most = if is_read { read_sges.min(sender.spec.sges) } else { sender.spec.sges };
            return check_pieces(request.sges, most);
        }
        _ => "the target does not suit the kind of queue pair",
    };
    Err(Misuse::Invalid(complaint))
}

/// # Safety
/// The pieces of an inline request are readable.
pub(super) unsafe fn send(
    world: &mut World,
    rank: RankId,
    qp: Qp,
    request: &SendRequest<'_>,
) -> Result<(), Misuse> {
    let at = world.ranks[rank].qp(qp).map_err(|_| NO_QP)?;
    check_send(world, at, request)?;
    let qp = &mut world.nodes[at];
    let free = &mut qp.sender().free;
    *free = free.checked_sub(1).ok_or(Misuse::SendQueueOverrun)?;
    let &SendRequest { id, op, target, sges, signalled, inline } = request;
    let payload = if inline {
        let mut data = world.net.buffer();
        // SAFETY: the caller guarantees the pieces.
        sges.iter().for_each(|sge| unsafe { append(sge, &mut data) });
        Payload::Inline(data)
    } else {
        Payload::Pieces(sges.into())
    };
    let len = total_len(sges);
    let outbound = if let Op::Read(_) = op { 0 } else { len };
    let packets = qp.link.as_ref().map_or(1, |link| reliable::packets(outbound, link.to.mtu));
    let departure =
        if qp.phase == Phase::Ready { world.net.book(at.node, outbound, packets) } else { 0 };
    let stage = Stage::Sending(0);
    qp.sender().work.push_back(Work { id, op, target, payload, len, signalled, departure, stage });
    match qp.phase {
        Phase::Ready if qp.kind.is_reliable() => reliable::resume(world, at),
        Phase::Ready => world.net.schedule(departure, Task::Transmit(at, qp.epoch)),
        _ => qp::schedule_flush(world, at),
    }
    Ok(())
}

pub(super) fn recv(
    world: &mut World,
    rank: RankId,
    qp: Qp,
    request: &RecvRequest<'_>,
) -> Result<(), Misuse> {
    let at = world.ranks[rank].qp(qp).map_err(|_| NO_QP)?;
    let qp = &mut world.nodes[at];
    let Receiver::Own(_, queue) = &mut qp.receiver else {
        return Err(Misuse::Invalid("the queue pair has no receive queue of its own"));
    };
    queue.post(request)?;
    if qp.phase == Phase::Failed {
        qp::schedule_flush(world, at);
    }
    Ok(())
}

pub(super) fn srq_recv(
    world: &mut World,
    rank: RankId,
    srq: Srq,
    request: &RecvRequest<'_>,
) -> Result<(), Misuse> {
    let shared = world.ranks[rank].srqs.get_mut(srq.0);
    shared.ok_or(Misuse::Invalid("no such shared receive queue"))?.queue.post(request)
}

pub(super) fn poll(
    world: &mut World,
    rank: RankId,
    cq: Cq,
    into: &mut [Completion],
) -> Result<usize> {
    let rank = &mut world.ranks[rank];
    let queue = rank.cqs.get_mut(cq.0).ok_or(Error::Invalid("no such completion queue"))?;
    if queue.overrun {
        return Err(Error::Os { call: "polling a completion queue", errno: libc::EOVERFLOW });
    }
    let count = into.len().min(queue.entries.len());
    for (slot, (completion, frees)) in into.iter_mut().zip(queue.entries.drain(..count)) {
        *slot = completion;
        let at = QpAt::of(rank.node, completion.qp());
        match frees {
            Frees::Nothing => {}
            Frees::Sends(slots) => world.nodes[at].sender().free += slots,
            Frees::OwnReceive => {
                if let Receiver::Own(_, queue) = &mut world.nodes[at].receiver {
                    queue.free += 1;
                }
            }
            Frees::SharedReceive(srq) => {
                if let Some(shared) = rank.srqs.get_mut(srq.0) {
                    shared.queue.free += 1;
                }
            }
        }
    }
    Ok(count)
}
