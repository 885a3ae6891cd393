//! A queue pair's state, and what all kinds do alike: end a send, take a receive, fail and flush.

use super::memory::total_len;
use super::network::{Task, nanos};
use super::queues::{Buffer, Frees, Payload, ReceiveQueue, Route, Sender, completion};
use super::world::World;
use super::{Counters, Misuse, NodeId, RankId, Traffic};
use crate::rdma::device::{
    Access, Completion, Connection, Cq, Event, QKey, QpNum, Srq, Status, XrcDomain,
};

/// Lower numbers belong to the subnet's management.
const FIRST_NUMBER: u32 = 0x20;

/// Where a queue pair is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QpAt {
    pub node: NodeId,
    pub index: u32,
}

impl QpAt {
    pub fn of(node: NodeId, number: QpNum) -> Self {
        Self { node, index: number.0.wrapping_sub(FIRST_NUMBER) }
    }

    pub fn number(self) -> QpNum {
        QpNum(FIRST_NUMBER + self.index)
    }
}

/// A stretch of a queue pair's life, which ends when it fails or is reset or destroyed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Epoch(pub u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Ud(QKey),
    Rc(Access),
    XrcSend,
    XrcRecv(Access, XrcDomain),
}

impl Kind {
    pub fn is_reliable(self) -> bool {
        !matches!(self, Self::Ud(_))
    }

    pub fn traffic(self, counters: &mut Counters) -> &mut Traffic {
        match self {
            Self::Ud(_) => &mut counters.ud,
            Self::Rc(_) => &mut counters.rc,
            Self::XrcSend | Self::XrcRecv(..) => &mut counters.xrc,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Unconnected,
    Ready,
    /// In the error state, and not yet flushed.
    Failing,
    Failed,
}

pub(super) enum Receiver {
    None,
    Shared(Cq, Srq),
    Own(Cq, ReceiveQueue),
}

/// A reliable queue pair's connection. The sequence numbers in `to` advance with the traffic.
pub(super) struct Link {
    pub to: Connection,
    pub route: Route,
    /// The requests at the front of the send queue whose answers are on their way back.
    pub answered: usize,
    /// The reads among them.
    pub reads: u8,
    /// The far queue pair that serves them. A later one may have its number.
    pub far_epoch: Option<Epoch>,
    /// When the last of those answers arrives.
    pub last_answer: u64,
    /// Whether an attempt is scheduled, or none will ever be.
    pub busy: bool,
    /// Since the last progress.
    pub timeouts: u8,
    pub not_ready: u8,
}

pub(super) struct QpState {
    pub kind: Kind,
    pub phase: Phase,
    pub epoch: Epoch,
    pub owner: RankId,
    pub sender: Option<Sender>,
    pub receiver: Receiver,
    pub link: Option<Link>,
}

impl QpState {
    pub fn sender(&mut self) -> &mut Sender {
        self.sender.as_mut().expect("only a queue pair with a send queue has work")
    }

    pub fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("only a connected queue pair has reliable traffic")
    }
}

/// Ends the oldest request of a send queue. A failure fails the queue pair.
pub(super) fn finish_send(world: &mut World, at: QpAt, outcome: Result<(), Status>) {
    let qp = &mut world.nodes[at];
    let (owner, sender) = (qp.owner, qp.sender());
    let work = sender.work.pop_front().expect("a request ends once");
    sender.unsignalled += 1;
    if work.signalled || outcome.is_err() {
        let (cq, frees) = (sender.spec.cq, Frees::Sends(std::mem::take(&mut sender.unsignalled)));
        world.complete(owner, cq, completion(work.id, at.number(), outcome), frees);
    }
    if let Payload::Inline(data) = work.payload {
        world.net.recycle(data);
    }
    if outcome.is_err() {
        fail(world, at);
    }
}

/// A receive buffer that was taken for a message, and where it completes.
pub(super) struct Taken {
    rank: RankId,
    cq: Cq,
    frees: Frees,
    buffer: Buffer,
}

pub(super) fn take_shared(world: &mut World, rank: RankId, cq: Cq, srq: Srq) -> Option<Taken> {
    let buffer = world.ranks[rank].srqs.get_mut(srq.0)?.queue.posted.pop_front()?;
    Some(Taken { rank, cq, frees: Frees::SharedReceive(srq), buffer })
}

pub(super) fn take_buffer(world: &mut World, at: QpAt) -> Option<Taken> {
    let qp = &mut world.nodes[at];
    let rank = qp.owner;
    match qp.receiver {
        Receiver::None => None,
        Receiver::Shared(cq, srq) => take_shared(world, rank, cq, srq),
        Receiver::Own(cq, ref mut queue) => {
            Some(Taken { rank, cq, frees: Frees::OwnReceive, buffer: queue.posted.pop_front()? })
        }
    }
}

/// Puts a message in its buffer and completes that. `details` has a datagram's source. A failure
/// fails the queue pair.
pub(super) fn receive(
    world: &mut World,
    at: QpAt,
    Taken { rank, cq, frees, buffer }: Taken,
    data: &[u8],
    immediate: Option<u32>,
    details: Completion,
) -> Result<(), Status> {
    let written = if data.len() as u64 > total_len(&buffer.sges) {
        Err((Misuse::ReceiveTooShort, Status::LocalLength))
    } else {
        let written = world.ranks[rank].memory.scatter(&buffer.sges, Access::LOCAL_WRITE, data);
        written.map_err(|_| (Misuse::LocalProtection, Status::LocalProtection))
    };
    match written {
        Ok(pages) => {
            world.note_pages(rank, pages);
            let done = Completion {
                id: buffer.id,
                qp: at.number(),
                opcode: Completion::RECEIVE,
                byte_len: data.len() as u32,
                immediate: immediate.unwrap_or(0).to_be(),
                flags: details.flags | immediate.map_or(0, |_| Completion::HAS_IMMEDIATE),
                ..details
            };
            world.complete(rank, cq, done, frees);
            Ok(())
        }
        Err((misuse, status)) => {
            world.violation(rank, misuse);
            world.complete(rank, cq, completion(buffer.id, at.number(), Err(status)), frees);
            fail(world, at);
            Err(status)
        }
    }
}

/// Enters the error state. The flush comes a little later, as it does on an adapter.
pub(super) fn fail(world: &mut World, at: QpAt) {
    let qp = &mut world.nodes[at];
    if matches!(qp.phase, Phase::Unconnected | Phase::Ready) {
        (qp.phase, qp.epoch) = (Phase::Failing, world.net.new_epoch());
        schedule_flush(world, at);
    }
}

pub(super) fn fail_with_event(world: &mut World, at: QpAt) {
    world.ranks[world.nodes[at].owner].raise(Event::QpFatal(at.number()), &mut world.record);
    fail(world, at);
}

pub(super) fn schedule_flush(world: &mut World, at: QpAt) {
    let due = world.net.now() + nanos(world.net.faults.delay);
    world.net.schedule(due, Task::Flush(at, world.nodes[at].epoch));
}

pub(super) fn flush(world: &mut World, at: QpAt) {
    while world.nodes[at].sender.as_ref().is_some_and(|sender| !sender.work.is_empty()) {
        finish_send(world, at, Err(Status::Flushed));
    }
    let qp = &mut world.nodes[at];
    let first = std::mem::replace(&mut qp.phase, Phase::Failed) == Phase::Failing;
    match qp.receiver {
        Receiver::Shared(..) if first => {
            world.ranks[qp.owner].raise(Event::LastWqe(at.number()), &mut world.record);
        }
        Receiver::Own(..) => {
            while let Some(Taken { rank, cq, frees, buffer }) = take_buffer(world, at) {
                let flushed = completion(buffer.id, at.number(), Err(Status::Flushed));
                world.complete(rank, cq, flushed, frees);
            }
        }
        _ => {}
    }
}
