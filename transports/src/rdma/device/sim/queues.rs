//! Completion, receive and send queues.
//!
//! As on an adapter, a request holds its slot until a completion for it has been polled.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::memory::{Denied, Memory, Pages};
use super::network::Network;
use super::{Misuse, NodeId};
use crate::rdma::device::{
    Access, Completion, Cq, Op, QpNum, RecvRequest, SendQueue, Sge, Srq, SrqNum, Status, Target,
};

/// The slots that polling a completion frees.
#[derive(Clone, Copy)]
pub(super) enum Frees {
    Nothing,
    /// This many of its queue pair's send queue.
    Sends(u32),
    /// One of its queue pair's own receive queue.
    OwnReceive,
    SharedReceive(Srq),
}

pub(super) struct CompletionQueue {
    pub entries: VecDeque<(Completion, Frees)>,
    pub depth: u32,
    /// The queues that complete on it.
    pub users: u32,
    pub overrun: bool,
    /// Whether the next completion gives a notice.
    pub armed: bool,
}

pub(super) fn completion(id: u64, qp: QpNum, outcome: Result<(), Status>) -> Completion {
    let Err(status) = outcome else { return Completion { id, qp, ..Completion::default() } };
    let known = Status::CODES.iter().find(|known| known.0 == status);
    let status = known.expect("the fabric fails requests only with named statuses").1;
    // The other fields of a failure are undefined, so they are made useless.
    Completion { id, qp, status, byte_len: u32::MAX, ..Completion::default() }
}

pub(super) struct Buffer {
    pub id: u64,
    pub sges: SmallVec<[Sge; 1]>,
}

pub(super) struct ReceiveQueue {
    pub posted: VecDeque<Buffer>,
    pub free: u32,
    pub depth: u32,
    pub sges: u32,
}

impl ReceiveQueue {
    pub fn new(depth: u32, sges: u32) -> Self {
        Self { posted: VecDeque::new(), free: depth, depth, sges }
    }

    pub fn post(&mut self, request: &RecvRequest<'_>) -> Result<(), Misuse> {
        check_pieces(request.sges, self.sges)?;
        self.free = self.free.checked_sub(1).ok_or(Misuse::RecvQueueOverrun)?;
        self.posted.push_back(Buffer { id: request.id, sges: request.sges.into() });
        Ok(())
    }

    pub fn reset(&mut self) {
        self.posted.clear();
        self.free = self.depth;
    }
}

pub(super) fn check_pieces(sges: &[Sge], most: u32) -> Result<(), Misuse> {
    if sges.len() > most as usize {
        Err(Misuse::Invalid("a request has more pieces than its queue allows"))
    } else if sges.iter().any(|sge| sge.len == 0) {
        Err(Misuse::Invalid("a request has an empty piece"))
    } else {
        Ok(())
    }
}

pub(super) struct SharedQueue {
    pub queue: ReceiveQueue,
    /// The RC and UD queue pairs that take from it.
    pub users: u32,
    pub xrc: Option<(Cq, SrqNum)>,
}

pub(super) enum Payload {
    Inline(Vec<u8>),
    Pieces(SmallVec<[Sge; 2]>),
}

impl Payload {
    /// Reads the data now, into a buffer of the network's.
    pub fn read(&self, memory: &Memory, net: &mut Network) -> Result<(Vec<u8>, Pages), Denied> {
        let mut data = net.buffer();
        let pages = match self {
            Self::Inline(bytes) => {
                data.extend_from_slice(bytes);
                Pages::Current
            }
            Self::Pieces(sges) => memory.gather(sges, Access::NONE, &mut data)?,
        };
        Ok((data, pages))
    }
}

/// How far a reliable request has got.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// This many of its packets have reached the peer.
    Sending(u32),
    /// The peer has acted on it, though the answer may yet be lost.
    Done(Result<(), Status>),
}

pub(super) struct Work {
    pub id: u64,
    pub op: Op,
    pub target: Target,
    pub payload: Payload,
    pub len: u64,
    pub signalled: bool,
    /// When it has left the port.
    pub departure: u64,
    pub stage: Stage,
}

impl Work {
    pub fn immediate(&self) -> Option<u32> {
        if let Op::SendWithImmediate(word) = self.op { Some(word) } else { None }
    }
}

pub(super) struct Sender {
    pub spec: SendQueue,
    pub work: VecDeque<Work>,
    pub free: u32,
    /// Requests that ended without a completion, whose slots the next one frees.
    pub unsignalled: u32,
}

impl Sender {
    pub fn new(spec: SendQueue) -> Self {
        Self { spec, work: VecDeque::new(), free: spec.depth, unsignalled: 0 }
    }
}

/// Where an address handle leads; `None` if no port has that address.
pub(super) type Route = Option<NodeId>;
