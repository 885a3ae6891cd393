//! Shared receive queues, plain and XRC.

use std::ffi::c_void;

use super::context::Context;
use super::object::{Owned, check, queue_bytes, refusal};
use super::sys::*;
use crate::device::{Result, SrqNum};

/// What either kind is made from.
pub(super) struct Spec<'a> {
    pub context: &'a Context,
    pub pd: &'a Owned<ibv_pd>,
    /// What its events carry.
    pub tag: *mut c_void,
    pub depth: u32,
    pub sges: u32,
}

impl Spec<'_> {
    fn size(&self) -> ibv_srq_attr {
        ibv_srq_attr { max_wr: self.depth, max_sge: self.sges, srq_limit: 0 }
    }

    /// # Safety
    /// The domain is of this context, and outlives the result.
    pub unsafe fn create(&self) -> Result<Owned<ibv_srq>> {
        let verbs = self.context.verbs;
        // The library copies the shorter structure over this one, and so reads its padding as flags.
        let mut attributes =
            ibv_srq_init_attr_ex { srq_context: self.tag, attr: self.size(), ..Default::default() };
        // SAFETY: the caller vouches for the domain, and the shorter structure is this one's start.
        let srq = unsafe {
            Owned::new(
                verbs.ibv_create_srq(self.pd.as_ptr(), (&raw mut attributes).cast()),
                verbs.ibv_destroy_srq,
            )
        };
        srq.map_err(|errno| {
            refusal("ibv_create_srq", "receive queue", queue_bytes(self.depth, 64), errno)
        })
    }

    /// # Safety
    /// Both domains and the completion queue are of this context, and outlive the result.
    pub unsafe fn create_xrc(
        &self,
        xrcd: &Owned<ibv_xrcd>,
        cq: &Owned<ibv_cq>,
    ) -> Result<(Owned<ibv_srq>, SrqNum)> {
        let mut attributes = ibv_srq_init_attr_ex {
            srq_context: self.tag,
            attr: self.size(),
            comp_mask: IBV_SRQ_INIT_ATTR_TYPE
                | IBV_SRQ_INIT_ATTR_PD
                | IBV_SRQ_INIT_ATTR_XRCD
                | IBV_SRQ_INIT_ATTR_CQ,
            srq_type: IBV_SRQT_XRC,
            pd: self.pd.as_ptr(),
            xrcd: xrcd.as_ptr(),
            cq: cq.as_ptr(),
            ..Default::default()
        };
        let context = self.context;
        let (create, get_number) = (context.create_srq_ex()?, context.get_srq_num()?);
        // SAFETY: the caller vouches for the objects.
        let srq = unsafe {
            Owned::new(create(context.as_ptr(), &mut attributes), context.verbs.ibv_destroy_srq)
        }
        .map_err(|errno| {
            refusal("ibv_create_srq_ex", "receive queue", queue_bytes(self.depth, 64), errno)
        })?;
        let mut number = 0;
        // SAFETY: the queue and the integer are live.
        check("ibv_get_srq_num", unsafe { get_number(srq.as_ptr(), &mut number) })?;
        Ok((srq, SrqNum(number)))
    }
}
