//! RC and XRC traffic.
//!
//! A queue pair's requests reach the peer one after another, and their answers come back in the
//! same order, so many can be under way. Data is read as late as an adapter could: a send's when it
//! lands, and a read's when its answer does. Like an adapter, the peer checks a packet's source
//! port and sequence number, but not its source queue pair.

use super::memory::remote_piece;
use super::network::{Task, nanos};
use super::qp::{self, Kind, Phase, QpAt};
use super::queues::{Payload, Stage, Work};
use super::world::World;
use super::{Misuse, RankId, Traffic};
use crate::rdma::device::{Access, Completion, Cq, Mtu, Op, Remote, Retry, Srq, Status, Target};

pub(super) const PSN_MASK: u32 = 0xff_ffff;

/// Why an attempt has to be repeated.
enum RetryCause {
    /// No answer comes.
    Silence,
    /// The peer saw a gap, and says so.
    Gap,
    /// The peer has no buffer, and asks for this long a wait.
    NotReady(u64),
}

/// Whose memory a request reaches, and on XRC through which queue.
struct Destination {
    rank: RankId,
    xrc: Option<(Cq, Srq)>,
}

pub(super) fn packets(len: u64, mtu: Mtu) -> u32 {
    len.div_ceil(mtu.bytes() as u64).max(1) as u32
}

/// Schedules the next unanswered request, unless one is scheduled or it has to wait for a read.
pub(super) fn resume(world: &mut World, at: QpAt) {
    let qp = &mut world.nodes[at];
    let (Some(sender), Some(link)) = (&qp.sender, &mut qp.link) else { return };
    let Some(work) = sender.work.get(link.answered) else { return };
    if link.busy || (matches!(work.op, Op::Read(_)) && link.reads >= link.to.reads) {
        return;
    }
    link.busy = true;
    let delay = world.net.path(at.node, link.route.unwrap_or(at.node)).delay;
    world.net.schedule(work.departure + nanos(delay), Task::Attempt(at, qp.epoch));
}

pub(super) fn attempt(world: &mut World, at: QpAt) {
    let epoch = world.nodes[at].epoch;
    let result = exchange(world, at);
    // A queue pair that is connected to itself may just have failed as the receiver.
    if !world.is_current(at, epoch) {
        return;
    }
    if matches!(result, Err(RetryCause::Gap | RetryCause::Silence)) {
        for &rank in &world.nodes[at.node].ranks {
            world.ranks[rank].retries += 1;
        }
    }
    let link = world.nodes[at].link();
    let (peer, retry) = (link.route.unwrap_or(at.node), link.to.retry);
    let back = nanos(world.net.path(peer, at.node).delay);
    let round_trip = back + nanos(world.net.path(at.node, peer).delay);
    let (wait, giving_up) = match result {
        Ok(outcome) => return conclude(world, at, outcome, back),
        Err(RetryCause::Gap) => (round_trip, None),
        Err(RetryCause::Silence) => {
            let Some(timeout) = retry.ack_timeout() else { return };
            link.timeouts += 1;
            (nanos(timeout), (link.timeouts > retry.retries).then_some(Status::RetriesExceeded))
        }
        Err(RetryCause::NotReady(wait)) => {
            link.timeouts = 0;
            // The count stops at the value that means "for ever", and so never exceeds it.
            link.not_ready = (link.not_ready + 1).min(Retry::FOR_EVER);
            let spent = link.not_ready > retry.rnr_retries;
            (round_trip + wait, spent.then_some(Status::ReceiverNotReady))
        }
    };
    match giving_up {
        Some(status) => conclude(world, at, Err(status), wait),
        None => world.net.schedule(world.net.now() + wait, Task::Attempt(at, epoch)),
    }
}

/// Puts the current request's answer on its way, and goes on to the next unless it failed.
fn conclude(world: &mut World, at: QpAt, outcome: Result<(), Status>, delay: u64) {
    let work = current(world, at);
    work.stage = Stage::Done(outcome);
    let (is_read, len) = (matches!(work.op, Op::Read(_)) && outcome.is_ok(), work.len);
    let qp = &mut world.nodes[at];
    let (epoch, link) = (qp.epoch, qp.link());
    let departure = match link.route {
        Some(peer) if is_read => world.net.book(peer, len, packets(len, link.to.mtu)),
        _ => world.net.now(),
    };
    link.last_answer = link.last_answer.max(departure + delay);
    link.answered += 1;
    link.reads += u8::from(is_read);
    (link.busy, link.timeouts, link.not_ready) = (outcome.is_err(), 0, 0);
    world.net.schedule(link.last_answer, Task::Answer(at, epoch));
    resume(world, at);
}

pub(super) fn answer(world: &mut World, at: QpAt) {
    let qp = &mut world.nodes[at];
    let (epoch, work) = (qp.epoch, &qp.sender().work[0]);
    let Stage::Done(mut outcome) = work.stage else { unreachable!("answers follow `conclude`") };
    if let (Op::Read(remote), Ok(())) = (work.op, outcome) {
        qp.link().reads -= 1;
        outcome = finish_read(world, at, remote);
    }
    if world.is_current(at, epoch) {
        world.nodes[at].link().answered -= 1;
        qp::finish_send(world, at, outcome);
        if outcome.is_ok() {
            resume(world, at);
        }
    }
}

fn current(world: &mut World, at: QpAt) -> &mut Work {
    let qp = &mut world.nodes[at];
    let position = qp.link().answered;
    &mut qp.sender().work[position]
}

fn traffic(world: &mut World, at: QpAt) -> &mut Traffic {
    world.nodes[at].kind.traffic(&mut world.record.counters)
}

/// Sends the current request once, and returns the answer if one gets back.
fn exchange(world: &mut World, at: QpAt) -> Result<Result<(), Status>, RetryCause> {
    let &mut Work { len, stage, .. } = current(world, at);
    if len > world.nodes[at.node].config.limits.max_message.into() {
        world.violation(world.nodes[at].owner, Misuse::TooLong);
        return Ok(Err(Status::LocalLength));
    }
    let count = packets(len, world.nodes[at].link().to.mtu);
    let (far, outcome) = match stage {
        Stage::Sending(arrived) => {
            let far = cross(world, at, count - arrived)?;
            if world.nodes[far].link().to.recv_psn != world.nodes[at].link().to.send_psn {
                traffic(world, at).refused += 1;
                return Err(RetryCause::Silence);
            }
            let outcome = serve(world, at, far)?;
            let next = (world.nodes[at].link().to.send_psn + count) & PSN_MASK;
            world.nodes[at].link().to.send_psn = next;
            world.nodes[far].link().to.recv_psn = next;
            world.nodes[at].link().far_epoch = Some(world.nodes[far].epoch);
            current(world, at).stage = Stage::Done(outcome);
            (far, outcome)
        }
        Stage::Done(outcome) => {
            let far = cross(world, at, 1)?;
            traffic(world, at).duplicated += 1;
            (far, outcome)
        }
    };
    let lost = world.net.chance(world.net.path(far.node, at.node).reliable_loss);
    let misdirected = world.nodes[far].link().to.qp != at.number();
    let is_local = outcome == Err(Status::LocalProtection);
    if (lost || misdirected) && !is_local { Err(RetryCause::Silence) } else { Ok(outcome) }
}

/// The far queue pair, if it can be reached and takes packets from this one's port.
fn far_end(world: &World, at: QpAt) -> Option<QpAt> {
    let near = &world.nodes[at];
    let link = near.link.as_ref()?;
    let node = link.route.filter(|&node| world.net.connects(at.node, node))?;
    let found = world.nodes[node].find(link.to.qp)?;
    let far = &world.nodes[found];
    let paired = matches!(
        (near.kind, far.kind),
        (Kind::Rc(_), Kind::Rc(_)) | (Kind::XrcSend, Kind::XrcRecv(..))
    );
    (paired && far.phase == Phase::Ready && far.link.as_ref()?.route == Some(at.node))
        .then_some(found)
}

/// Carries `count` packets of the current request to the far queue pair, up to the first loss.
fn cross(world: &mut World, at: QpAt, count: u32) -> Result<QpAt, RetryCause> {
    let Some(far) = far_end(world, at) else {
        let route = world.nodes[at].link().route;
        let connected = route.is_some_and(|node| world.net.connects(at.node, node));
        let traffic = traffic(world, at);
        traffic.sent += 1;
        *(if connected { &mut traffic.refused } else { &mut traffic.lost }) += 1;
        return Err(RetryCause::Silence);
    };
    let loss = world.net.path(at.node, far.node).reliable_loss;
    let first_lost = if loss > 0.0 { (0..count).find(|_| world.net.chance(loss)) } else { None };
    traffic(world, at).sent += u64::from(first_lost.map_or(count, |passed| passed + 1));
    let Some(passed) = first_lost else { return Ok(far) };
    traffic(world, at).lost += 1;
    if let (Stage::Sending(arrived), 1..) = (&mut current(world, at).stage, passed) {
        *arrived += passed;
        world.nodes[at].link().timeouts = 0;
    }
    let next_arrives = passed + 1 < count && !world.net.chance(loss);
    Err(if next_arrives { RetryCause::Gap } else { RetryCause::Silence })
}

fn destination(world: &World, far: QpAt, target: Target) -> Option<Destination> {
    match (world.nodes[far].kind, target) {
        (Kind::XrcRecv(_, domain), Target::Xrc(number)) => {
            let (rank, srq) = world.nodes[far.node].xrc_srq(number)?;
            let owner = &world.ranks[rank];
            let (cq, _) = owner.srqs.get(srq.0)?.xrc?;
            (owner.domain == Some(domain)).then_some(Destination { rank, xrc: Some((cq, srq)) })
        }
        _ => Some(Destination { rank: world.nodes[far].owner, xrc: None }),
    }
}

/// The far end refuses a request, which fails it too.
fn refuse(world: &mut World, at: QpAt, far: QpAt, misuse: Option<Misuse>) -> Status {
    if let Some(misuse) = misuse {
        world.violation(world.nodes[at].owner, misuse);
    }
    qp::fail_with_event(world, far);
    match misuse {
        Some(Misuse::RemoteAccess) => Status::RemoteAccess,
        _ => Status::RemoteInvalidRequest,
    }
}

/// Checks that the two ends agree, and that the far one allows this kind of request.
fn objection(world: &mut World, at: QpAt, far: QpAt) -> Option<Misuse> {
    let (op, ours, theirs) =
        (current(world, at).op, world.nodes[at].link().to, world.nodes[far].link().to);
    let (Kind::Rc(allowed) | Kind::XrcRecv(allowed, _)) = world.nodes[far].kind else {
        unreachable!("`far_end` checks the kind")
    };
    let need = match op {
        Op::Read(_) => Access::REMOTE_READ,
        Op::Write(_) => Access::REMOTE_WRITE,
        Op::Send | Op::SendWithImmediate(_) => Access::NONE,
    };
    if ours.mtu != theirs.mtu {
        Some(Misuse::Invalid("the two ends of a connection have different MTUs"))
    } else if need == Access::REMOTE_READ && ours.reads > theirs.reads {
        Some(Misuse::Invalid("the reader allows itself more reads than its target takes"))
    } else if !allowed.contains(need) {
        Some(Misuse::Invalid("the peer's queue pair does not allow this kind of RDMA"))
    } else {
        None
    }
}

/// Does at the far end what the current request asks.
fn serve(world: &mut World, at: QpAt, far: QpAt) -> Result<Result<(), Status>, RetryCause> {
    if let Some(misuse) = objection(world, at, far) {
        return Ok(Err(refuse(world, at, far, Some(misuse))));
    }
    let work = current(world, at);
    let (op, target, immediate) = (work.op, work.target, work.immediate());
    // A sender cannot know that a queue's owner has just died, so this is no misuse.
    let Some(to) = destination(world, far, target) else {
        return Ok(Err(refuse(world, at, far, None)));
    };
    if let Op::Read(_) = op {
        return Ok(Ok(()));
    }
    let qp = &mut world.nodes[at];
    let (owner, position) = (qp.owner, qp.link().answered);
    let payload = &qp.sender().work[position].payload;
    let Ok((data, pages)) = payload.read(&world.ranks[owner].memory, &mut world.net) else {
        world.violation(owner, Misuse::LocalProtection);
        return Ok(Err(Status::LocalProtection));
    };
    world.note_pages(owner, pages);
    let result = match op {
        Op::Write(remote) => Ok(write(world, at, far, to.rank, remote, &data)),
        _ => send(world, far, &to, &data, immediate),
    };
    world.net.recycle(data);
    result
}

fn send(
    world: &mut World,
    far: QpAt,
    to: &Destination,
    data: &[u8],
    immediate: Option<u32>,
) -> Result<Result<(), Status>, RetryCause> {
    let taken = match to.xrc {
        Some((cq, srq)) => qp::take_shared(world, to.rank, cq, srq),
        None => qp::take_buffer(world, far),
    };
    let Some(taken) = taken else {
        traffic(world, far).no_buffer += 1;
        return Err(RetryCause::NotReady(nanos(world.nodes[far].link().to.retry.rnr_delay())));
    };
    Ok(match qp::receive(world, far, taken, data, immediate, Completion::default()) {
        Ok(()) => {
            let traffic = traffic(world, far);
            traffic.received += 1;
            traffic.received_bytes += data.len() as u64;
            Ok(())
        }
        Err(Status::LocalLength) => Err(Status::RemoteInvalidRequest),
        Err(_) => Err(Status::RemoteOperation),
    })
}

fn write(
    world: &mut World,
    at: QpAt,
    far: QpAt,
    rank: RankId,
    remote: Remote,
    data: &[u8],
) -> Result<(), Status> {
    let piece = remote_piece(remote, data.len() as u32);
    let pages = (world.ranks[rank].memory.scatter(piece.as_slice(), Access::REMOTE_WRITE, data))
        .map_err(|_| refuse(world, at, far, Some(Misuse::RemoteAccess)))?;
    world.note_pages(rank, pages);
    let traffic = traffic(world, at);
    traffic.writes += 1;
    traffic.rdma_bytes += data.len() as u64;
    Ok(())
}

/// Moves the data of the oldest request, a read, if its source has lasted until now.
fn finish_read(world: &mut World, at: QpAt, remote: Remote) -> Result<(), Status> {
    let qp = &mut world.nodes[at];
    let (owner, work) = (qp.owner, &qp.sender().work[0]);
    let Payload::Pieces(sges) = &work.payload else { unreachable!("a read is never inline") };
    let (sges, target, piece) = (sges.clone(), work.target, remote_piece(remote, work.len as u32));
    let served_by = qp.link().far_epoch;
    let far = far_end(world, at).filter(|&far| Some(world.nodes[far].epoch) == served_by);
    let far = far.ok_or(Status::RetriesExceeded)?;
    let from = destination(world, far, target).ok_or_else(|| refuse(world, at, far, None))?.rank;
    let mut data = world.net.buffer();
    let pages = (world.ranks[from].memory.gather(piece.as_slice(), Access::REMOTE_READ, &mut data))
        .map_err(|_| refuse(world, at, far, Some(Misuse::RemoteAccess)))?;
    world.note_pages(from, pages);
    let Ok(pages) = world.ranks[owner].memory.scatter(&sges, Access::LOCAL_WRITE, &data) else {
        world.violation(owner, Misuse::LocalProtection);
        return Err(Status::LocalProtection);
    };
    world.note_pages(owner, pages);
    let traffic = traffic(world, at);
    traffic.reads += 1;
    traffic.rdma_bytes += data.len() as u64;
    world.net.recycle(data);
    Ok(())
}
