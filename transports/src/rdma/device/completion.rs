//! What a device reports: completions of requests, and asynchronous events.

use super::{Cq, QpNum, Srq};

/// The end of one request. It is laid out as `ibv_wc`, so that a driver writes it in place.
///
/// After a failure only [`id`](Self::id), [`status`](Self::status) and [`qp`](Self::qp) mean
/// anything, so the id has to tell a send from a receive where they share a queue.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Completion {
    pub(super) id: u64,
    pub(super) status: u32,
    pub(super) opcode: u32,
    pub(super) vendor_error: u32,
    pub(super) byte_len: u32,
    /// In network byte order.
    pub(super) immediate: u32,
    pub(super) qp: QpNum,
    pub(super) source_qp: QpNum,
    pub(super) flags: u32,
    pub(super) pkey_index: u16,
    pub(super) source_lid: u16,
    pub(super) service_level: u8,
    pub(super) path_bits: u8,
}

impl Completion {
    pub(super) const RECEIVE: u32 = 1 << 7;
    pub(super) const HAS_GRH: u32 = 1;
    pub(super) const HAS_IMMEDIATE: u32 = 2;

    /// The request's id.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether the request succeeded. If not, its queue pair is in the error state, or on UD at
    /// least unable to send.
    #[inline]
    pub fn status(&self) -> Result<(), Status> {
        if self.status == 0 { Ok(()) } else { Err(Status::from_code(self.status)) }
    }

    /// The local queue pair; for a message by XRC, the receive queue pair that it came through.
    #[inline]
    pub fn qp(&self) -> QpNum {
        self.qp
    }

    /// Whether the request was a receive.
    #[inline]
    pub fn is_receive(&self) -> bool {
        self.opcode & Self::RECEIVE != 0
    }

    /// The bytes that a receive took, with a datagram's [`GRH_LEN`](super::GRH_LEN).
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.byte_len as usize
    }

    /// The word that came with a received message.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        (self.flags & Self::HAS_IMMEDIATE != 0).then_some(u32::from_be(self.immediate))
    }

    /// The queue pair that sent a received datagram.
    #[inline]
    pub fn source_qp(&self) -> QpNum {
        self.source_qp
    }
}

/// The end of one request, as a [`Poller`](super::Poller) gives it.
#[derive(Clone, Copy, Debug)]
pub struct Polled {
    pub(super) id: u64,
    pub(super) status: u32,
    pub(super) len: u32,
    pub(super) qp: QpNum,
    /// The message, if it came inside the completion queue's entry; otherwise null.
    pub(super) inside: *const u8,
}

impl Polled {
    /// The request's id.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// As [`Completion::status`].
    #[inline(always)]
    pub fn status(&self) -> Result<(), Status> {
        if self.status == 0 { Ok(()) } else { Err(Status::from_code(self.status)) }
    }

    /// The bytes that a receive took, with a datagram's [`GRH_LEN`](super::GRH_LEN).
    #[inline(always)]
    pub fn byte_len(&self) -> usize {
        self.len as usize
    }

    /// The local queue pair of a successful receive on RC.
    #[inline(always)]
    pub fn qp(&self) -> QpNum {
        self.qp
    }

    /// Where those bytes are, for a receive into `buffer`. An adapter may leave a short RC message
    /// in the completion queue instead, where it stays until the next completion is taken.
    #[inline(always)]
    pub fn data(&self, buffer: *const u8) -> *const u8 {
        if self.inside.is_null() { buffer } else { self.inside }
    }
}

impl From<&Completion> for Polled {
    #[inline(always)]
    fn from(done: &Completion) -> Self {
        Self {
            id: done.id,
            status: done.status,
            len: done.byte_len,
            qp: done.qp,
            inside: std::ptr::null(),
        }
    }
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Status {
    /// A message was too long for its receive buffer, the MTU or the device.
    #[error("a message was too long for its buffer or for the port")]
    LocalLength,
    /// The request did not suit its queue pair.
    #[error("the adapter refused a request as unfit for its queue pair")]
    LocalOperation,
    /// A piece was outside its registration, or lacked the right.
    #[error("a local buffer was not registered for this use")]
    LocalProtection,
    /// The queue pair was in the error state. An earlier completion or an event usually has the
    /// cause, but Soft-RoCE may report even the request that caused it this way.
    #[error("the request was cancelled because its queue pair had failed or was closing")]
    Flushed,
    /// The peer's buffer was too short, its XRC queue is gone, or its queue pair forbids this.
    #[error("the peer's adapter refused the request; its receive queue may be gone or too small")]
    RemoteInvalidRequest,
    /// The remote key, range or right was wrong.
    #[error("the peer's memory is not, or no longer, registered for this access")]
    RemoteAccess,
    /// The peer's receive buffer was bad.
    #[error("the peer's adapter could not complete the request; look for an error there")]
    RemoteOperation,
    /// The peer never acknowledged.
    #[error("the peer's adapter did not answer; check that its process lives, and the link")]
    RetriesExceeded,
    /// The peer had no receive buffer for as long as the sender would wait.
    #[error("the peer posted no receive buffer in time")]
    ReceiverNotReady,
    /// Any other `ibv_wc_status`.
    #[error("the adapter failed with completion status {0}; check the kernel log")]
    Other(u32),
}

impl Status {
    /// Each named status with its `ibv_wc_status`.
    pub(super) const CODES: [(Self, u32); 9] = [
        (Self::LocalLength, 1),
        (Self::LocalOperation, 2),
        (Self::LocalProtection, 4),
        (Self::Flushed, 5),
        (Self::RemoteInvalidRequest, 9),
        (Self::RemoteAccess, 10),
        (Self::RemoteOperation, 11),
        (Self::RetriesExceeded, 12),
        (Self::ReceiverNotReady, 13),
    ];

    #[cold]
    fn from_code(code: u32) -> Self {
        Self::CODES.iter().find(|known| known.1 == code).map_or(Self::Other(code), |known| known.0)
    }
}

/// Something that happened outside any request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A failed RC or UD queue pair will take nothing more from its shared receive queue: all that
    /// it took is in the completion queue.
    LastWqe(QpNum),
    /// A queue pair went to the error state with no request of its own to blame, as after a peer's
    /// bad RDMA. Every holder of an XRC receive queue pair is told.
    QpFatal(QpNum),
    /// A completion queue overran, and is of no further use.
    CqFatal(Cq),
    /// A shared receive queue is of no further use.
    SrqFatal(Srq),
    /// The port lost its link.
    PortDown,
    /// The port has its link again.
    PortUp,
    /// The adapter is of no further use.
    DeviceFatal,
}
