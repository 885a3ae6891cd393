//! The driver's extended calls, `ibv_wr_*` and `ibv_start_poll`, on queues that take no lock.
//!
//! A device is used by one thread at a time, which a thread domain tells the driver. Drivers that
//! have none keep to the classic calls. Among them is rxe, whose `ibv_next_poll` loses an entry,
//! and whose inline sends by `ibv_wr_*` were empty in some releases.

use std::ffi::c_void;

use super::context::Context;
use super::object::{Objects, Owned, errno};
use super::post::invalid;
use super::sys::*;
use crate::rdma::device::{Completion, Error, Post, PostError, Result, Sge, Target};

/// A protection domain whose queues are one thread's at a time.
pub(super) struct ThreadDomain {
    pub pd: Owned<ibv_pd>,
    _td: Owned<ibv_td>,
}

impl ThreadDomain {
    /// `None` if the driver has none to give.
    ///
    /// # Safety
    /// The domain is of this context, and outlives the result.
    pub unsafe fn new(context: &Context, pd: &Owned<ibv_pd>) -> Option<Self> {
        let (alloc_td, dealloc_td) = (context.alloc_td().ok()?, context.dealloc_td().ok()?);
        let (alloc_parent, raw) = (context.alloc_parent_domain().ok()?, context.as_ptr());
        // SAFETY: the caller guarantees the domain, and the fields are dropped in order.
        unsafe {
            let td = Owned::new(alloc_td(raw, &mut Default::default()), dealloc_td).ok()?;
            let (pd, _td) = (pd.as_ptr(), td);
            let mut parent =
                ibv_parent_domain_init_attr { pd, td: _td.as_ptr(), ..Default::default() };
            let pd = Owned::new(alloc_parent(raw, &mut parent), context.verbs.ibv_dealloc_pd);
            Some(Self { pd: pd.ok()?, _td })
        }
    }

    /// Makes a completion queue for [`poll`]; `None` if the driver will not.
    ///
    /// # Safety
    /// The channel is of this context, and outlives the result.
    pub unsafe fn create_cq(
        &self,
        context: &Context,
        cqe: u32,
        cq_context: *mut c_void,
        channel: *mut ibv_comp_channel,
    ) -> Option<Owned<ibv_cq>> {
        let create = context.create_cq_ex().ok()?;
        let mut attributes = ibv_cq_init_attr_ex {
            cqe,
            cq_context,
            channel,
            wc_flags: (IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM).into(),
            comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS,
            flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
            ..Default::default()
        };
        // SAFETY: the caller guarantees the channel. The extended structure starts with the plain.
        unsafe {
            let cq = create(context.as_ptr(), &mut attributes);
            Some(Owned::new(cq.cast(), context.verbs.ibv_destroy_cq).ok()?.extended())
        }
    }

    /// Makes a queue pair for [`send`], and leaves in `plain` what it was granted; `None` if the
    /// driver will not.
    ///
    /// # Safety
    /// The queues are of this context, and they and this outlive the result.
    pub unsafe fn create_qp(
        &self,
        context: &Context,
        plain: &mut ibv_qp_init_attr,
    ) -> Option<Owned<ibv_qp>> {
        let (create, verbs) = (context.create_qp_ex().ok()?, context.verbs);
        let &mut ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, .. } = plain;
        let rdma = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE;
        let operations = IBV_QP_EX_WITH_SEND
            | IBV_QP_EX_WITH_SEND_WITH_IMM
            | if qp_type == IBV_QPT_UD { 0 } else { rdma };
        let mut attributes = ibv_qp_init_attr_ex {
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            comp_mask: IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            pd: self.pd.as_ptr(),
            send_ops_flags: operations.into(),
            ..Default::default()
        };
        // SAFETY: the caller guarantees the objects.
        unsafe {
            let qp = Owned::new(create(context.as_ptr(), &mut attributes), verbs.ibv_destroy_qp);
            let qp = qp.ok()?;
            plain.cap = attributes.cap;
            let is_extended = verbs.ibv_qp_to_qp_ex(qp.as_ptr()) == qp.as_ptr().cast();
            Some(if is_extended { qp.extended() } else { qp })
        }
    }
}

/// Calls one of the functions that a queue was made with.
macro_rules! call {
    ($queue:ident.$function:ident($($argument:expr),*)) => {
        ((*$queue).$function.unwrap_unchecked())($queue $(, $argument)*)
    };
}

/// # Safety
/// As for `Device::send`. The queue pair is extended, and the objects are of one context.
#[inline(always)]
pub(super) unsafe fn send(
    qp: &Owned<ibv_qp>,
    ahs: &Objects<ibv_ah>,
    post: &Post,
    pieces: &[Sge],
    inline: bool,
) -> Result<(), PostError> {
    let qp = qp.as_ptr().cast::<ibv_qp_ex>();
    // SAFETY: the caller guarantees the request, and that its target suits the queue pair.
    let code = unsafe {
        call!(qp.wr_start());
        (*qp).wr_id = post.id;
        (*qp).wr_flags = u32::from(post.signalled) * IBV_SEND_SIGNALED;
        call!(qp.wr_send());
        match post.target {
            Target::Connected => {}
            Target::Xrc(srq) => call!(qp.wr_set_xrc_srqn(srq.0)),
            Target::Datagram { ah, qp: to, qkey } => match ahs.find(ah.0) {
                Some(ah) => call!(qp.wr_set_ud_addr(ah.as_ptr(), to.0, qkey.get())),
                None => {
                    call!(qp.wr_abort());
                    return Err(invalid(0));
                }
            },
        }
        match *pieces {
            [Sge { addr, len, .. }] if inline => {
                let bytes = std::ptr::with_exposed_provenance_mut(addr as usize);
                call!(qp.wr_set_inline_data(bytes, len as usize));
            }
            [Sge { addr, len, lkey }] => call!(qp.wr_set_sge(lkey.0, addr, len)),
            _ => call!(qp.wr_set_sge_list(pieces.len(), pieces.as_ptr().cast())),
        }
        call!(qp.wr_complete())
    };
    match code {
        0 => Ok(()),
        _ => Err(PostError { posted: 0, errno: if code > 0 { code } else { errno() } }),
    }
}

/// As `Device::poll_briefly`.
///
/// # Safety
/// The queue is extended.
#[inline(always)]
pub(super) unsafe fn poll(cq: &Owned<ibv_cq>, into: &mut [Completion]) -> Result<usize> {
    let cq = cq.as_ptr().cast::<ibv_cq_ex>();
    if into.is_empty() {
        return Ok(0);
    }
    // SAFETY: the caller guarantees the queue, and a poll that has started is ended.
    unsafe {
        match call!(cq.start_poll(&mut ibv_poll_cq_attr::default())) {
            0 => {}
            libc::ENOENT => return Ok(0),
            _ => return Err(Error::Os { call: "ibv_start_poll", errno: libc::EIO }),
        }
        let mut count = 0;
        let code = loop {
            let done = &mut into[count];
            (done.id, done.status) = ((*cq).wr_id, (*cq).status);
            done.byte_len = if done.status == 0 { call!(cq.read_byte_len()) } else { 0 };
            done.qp.0 = call!(cq.read_qp_num());
            count += 1;
            match if count < into.len() { call!(cq.next_poll()) } else { libc::ENOENT } {
                0 => {}
                code => break code,
            }
        };
        call!(cq.end_poll());
        match code {
            libc::ENOENT => Ok(count),
            _ => Err(Error::Os { call: "ibv_next_poll", errno: libc::EIO }),
        }
    }
}
