//! The fast path: requests become linked work requests in arrays made once, and go straight to the
//! driver's function. Pieces and completions have the driver's layout, and are never copied.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::context::Context;
use super::object::{Objects, Owned};
use super::sys::*;
use crate::rdma::device::{
    Completion, Error, Op, PostError, RecvRequest, Remote, Result, SendRequest, Sge, Target,
};

/// Requests per call to the driver, and so per doorbell.
const BATCH: usize = 64;

type Post<Queue, Work> = unsafe extern "C" fn(*mut Queue, *mut Work, *mut *mut Work) -> c_int;

macro_rules! same_layout {
    ($ours:ty, $theirs:ty: $($field:ident = $their_field:ident),*) => {
        const _: () = {
            assert!(size_of::<$ours>() == size_of::<$theirs>());
            assert!(align_of::<$ours>() == align_of::<$theirs>());
            $(assert!(
                std::mem::offset_of!($ours, $field) == std::mem::offset_of!($theirs, $their_field)
            );)*
        };
    };
}

same_layout!(Sge, ibv_sge: addr = addr, len = length, lkey = lkey);
same_layout!(Completion, ibv_wc: id = wr_id, status = status, opcode = opcode, byte_len = byte_len,
    immediate = __bindgen_anon_1, qp = qp_num, source_qp = src_qp, flags = wc_flags,
    source_lid = slid);

pub(super) struct FastPath {
    post_send: Post<ibv_qp, ibv_send_wr>,
    post_recv: Post<ibv_qp, ibv_recv_wr>,
    post_srq_recv: Post<ibv_srq, ibv_recv_wr>,
    poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    sends: Box<[ibv_send_wr; BATCH]>,
    receives: Box<[ibv_recv_wr; BATCH]>,
}

// SAFETY: the pointers in the arrays mean nothing between calls.
unsafe impl Send for FastPath {}

impl FastPath {
    pub fn new(context: &Context) -> Option<Self> {
        let operations = context.operations();
        Some(Self {
            post_send: operations.post_send?,
            post_recv: operations.post_recv?,
            post_srq_recv: operations.post_srq_recv?,
            poll_cq: operations.poll_cq?,
            sends: Box::new(std::array::from_fn(|_| Default::default())),
            receives: Box::new(std::array::from_fn(|_| Default::default())),
        })
    }

    /// # Safety
    /// As for `Device::post_send`; the objects are of this context.
    #[inline]
    pub unsafe fn send(
        &mut self,
        qp: &Owned<ibv_qp>,
        ahs: &Objects<ibv_ah>,
        requests: &[SendRequest<'_>],
    ) -> Result<(), PostError> {
        // SAFETY: the queue pair is live.
        let kind = unsafe { (*qp.as_ptr()).qp_type };
        let fill = |work: &mut _, request: &_, next| fill_send(work, request, next, kind, ahs);
        // SAFETY: the caller guarantees the requests.
        unsafe { post(self.post_send, qp.as_ptr(), &mut self.sends, requests, fill) }
    }

    /// # Safety
    /// As for `Device::post_recv`; the queue pair is of this context.
    #[inline]
    pub unsafe fn recv(
        &mut self,
        qp: &Owned<ibv_qp>,
        requests: &[RecvRequest<'_>],
    ) -> Result<(), PostError> {
        // SAFETY: the queue pair is live.
        let (kind, srq) = unsafe { ((*qp.as_ptr()).qp_type, (*qp.as_ptr()).srq) };
        if !matches!(kind, IBV_QPT_RC | IBV_QPT_UD) || !srq.is_null() {
            return Err(invalid(0));
        }
        // SAFETY: the caller guarantees the requests, and the queue pair has a receive queue.
        unsafe { post(self.post_recv, qp.as_ptr(), &mut self.receives, requests, fill_recv) }
    }

    /// # Safety
    /// As for `Device::post_srq_recv`; the queue is of this context.
    #[inline]
    pub unsafe fn srq_recv(
        &mut self,
        srq: &Owned<ibv_srq>,
        requests: &[RecvRequest<'_>],
    ) -> Result<(), PostError> {
        // SAFETY: the caller guarantees the requests.
        unsafe { post(self.post_srq_recv, srq.as_ptr(), &mut self.receives, requests, fill_recv) }
    }

    /// # Safety
    /// The queue is of this context.
    #[inline]
    pub unsafe fn poll(&self, cq: &Owned<ibv_cq>, into: &mut [Completion]) -> Result<usize> {
        let room = into.len().min(c_int::MAX as usize) as c_int;
        // SAFETY: the layouts are the same, and any bits are a valid `Completion`.
        match unsafe { (self.poll_cq)(cq.as_ptr(), room, into.as_mut_ptr().cast()) } {
            count @ 0.. => Ok(count as usize),
            _ => Err(Error::Os { call: "ibv_poll_cq", errno: libc::EIO }),
        }
    }
}

#[cold]
pub(super) fn invalid(posted: usize) -> PostError {
    PostError { posted, errno: libc::EINVAL }
}

/// Posts a batch at a time, up to the first request that `fill` or the driver refuses.
///
/// # Safety
/// `driver` may be called on `queue` with what `fill` writes.
#[inline]
unsafe fn post<Queue, Work: Linked, Request>(
    driver: Post<Queue, Work>,
    queue: *mut Queue,
    list: &mut [Work; BATCH],
    requests: &[Request],
    fill: impl Fn(&mut Work, &Request, *mut Work) -> bool,
) -> Result<(), PostError> {
    let first = list.as_mut_ptr();
    let mut posted = 0;
    for batch in requests.chunks(BATCH) {
        // SAFETY: no index is past the batch, which fits the array.
        let fill = |(i, request)| unsafe { fill(&mut *first.add(i), request, first.add(i + 1)) };
        let count = batch.iter().enumerate().take_while(|&entry| fill(entry)).count();
        if let Some(last) = count.checked_sub(1) {
            let mut refused: *mut Work = first;
            // SAFETY: the first `count` entries are filled, and the caller guarantees them.
            let code = unsafe {
                (*first.add(last)).end_list();
                driver(queue, first, &mut refused)
            };
            if code != 0 {
                let accepted = refused.addr().saturating_sub(first.addr()) / size_of::<Work>();
                let errno = if code > 0 { code } else { libc::EIO };
                return Err(PostError { posted: posted + accepted.min(last), errno });
            }
        }
        posted += count;
        if count < batch.len() {
            return Err(invalid(posted));
        }
    }
    Ok(())
}

trait Linked {
    fn end_list(&mut self);
}

impl Linked for ibv_send_wr {
    fn end_list(&mut self) {
        self.next = null_mut();
    }
}

impl Linked for ibv_recv_wr {
    fn end_list(&mut self) {
        self.next = null_mut();
    }
}

#[inline]
fn fill_recv(work: &mut ibv_recv_wr, request: &RecvRequest<'_>, next: *mut ibv_recv_wr) -> bool {
    let (sg_list, num_sge) = (request.sges.as_ptr().cast_mut().cast(), request.sges.len() as c_int);
    *work = ibv_recv_wr { wr_id: request.id, next, sg_list, num_sge };
    true
}

/// Writes only the fields that the driver reads for this request. A target of the wrong kind is
/// refused, because the driver would follow whatever pointer an earlier request left.
#[inline]
fn fill_send(
    work: &mut ibv_send_wr,
    request: &SendRequest<'_>,
    next: *mut ibv_send_wr,
    kind: ibv_qp_type,
    ahs: &Objects<ibv_ah>,
) -> bool {
    work.wr_id = request.id;
    work.next = next;
    work.sg_list = request.sges.as_ptr().cast_mut().cast();
    work.num_sge = request.sges.len() as c_int;
    work.send_flags = (u32::from(request.signalled) * IBV_SEND_SIGNALED)
        | (u32::from(request.inline) * IBV_SEND_INLINE);
    let mut rdma = |opcode, remote: Remote| {
        work.wr.rdma.remote_addr = remote.addr;
        work.wr.rdma.rkey = remote.rkey.0;
        opcode
    };
    work.opcode = match request.op {
        Op::Send => IBV_WR_SEND,
        Op::SendWithImmediate(word) => {
            work.__bindgen_anon_1.imm_data = word.to_be();
            IBV_WR_SEND_WITH_IMM
        }
        _ if kind == IBV_QPT_UD => return false,
        Op::Read(remote) => rdma(IBV_WR_RDMA_READ, remote),
        Op::Write(remote) => rdma(IBV_WR_RDMA_WRITE, remote),
    };
    match request.target {
        Target::Connected => kind == IBV_QPT_RC,
        Target::Datagram { ah, qp, qkey } => {
            let Some(ah) = ahs.find(ah.0) else { return false };
            work.wr.ud.ah = ah.as_ptr();
            work.wr.ud.remote_qpn = qp.0;
            work.wr.ud.remote_qkey = qkey.get();
            kind == IBV_QPT_UD
        }
        Target::Xrc(srq) => {
            work.qp_type.xrc.remote_srqn = srq.0;
            kind == IBV_QPT_XRC_SEND
        }
    }
}
