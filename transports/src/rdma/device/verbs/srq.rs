//! Shared receive queues, plain and XRC.

use std::ffi::c_void;

use super::context::Context;
use super::object::{Owned, check, queue_bytes, refusal};
use super::sizes;
use super::sys::*;
use crate::rdma::device::{Capacity, Result, SrqNum};

/// What either kind is made from.
pub(super) struct Spec<'a> {
    pub context: &'a Context,
    pub pd: &'a Owned<ibv_pd>,
    /// What its events carry.
    pub tag: *mut c_void,
    pub size: Capacity,
}

impl Spec<'_> {
    /// Has `create` make a queue of the size that it is given, and leave there what was granted.
    fn sized(
        &self,
        call: &'static str,
        create: impl Fn(&mut ibv_srq_attr) -> Result<Owned<ibv_srq>, i32>,
    ) -> Result<(Owned<ibv_srq>, Capacity)> {
        sizes::first_accepted(sizes::shared_queues(self.size), |Capacity { depth, sges }| {
            let mut size = ibv_srq_attr { max_wr: depth, max_sge: sges, srq_limit: 0 };
            let srq = create(&mut size)
                .map_err(|errno| refusal(call, "receive queue", queue_bytes(depth, 64), errno))?;
            Ok((srq, sizes::capacity([depth, sges], [size.max_wr, size.max_sge])?))
        })
    }

    /// # Safety
    /// The domain is of this context, and outlives the result.
    pub unsafe fn create(&self) -> Result<(Owned<ibv_srq>, Capacity)> {
        let verbs = self.context.verbs;
        self.sized("ibv_create_srq", |size| {
            // The library copies the shorter structure over this one, and so reads its padding as
            // flags.
            let mut attributes =
                ibv_srq_init_attr_ex { srq_context: self.tag, attr: *size, ..Default::default() };
            // SAFETY: the caller guarantees the domain, and the shorter structure is this one's
            // start.
            let srq = unsafe {
                let srq = verbs.ibv_create_srq(self.pd.as_ptr(), (&raw mut attributes).cast());
                Owned::new(srq, verbs.ibv_destroy_srq)
            };
            *size = attributes.attr;
            srq
        })
    }

    /// # Safety
    /// Both domains and the completion queue are of this context, and outlive the result.
    pub unsafe fn create_xrc(
        &self,
        xrcd: &Owned<ibv_xrcd>,
        cq: &Owned<ibv_cq>,
    ) -> Result<(Owned<ibv_srq>, SrqNum, Capacity)> {
        let context = self.context;
        let (create, get_number) = (context.create_srq_ex()?, context.get_srq_num()?);
        let (srq, granted) = self.sized("ibv_create_srq_ex", |size| {
            let mut attributes = ibv_srq_init_attr_ex {
                srq_context: self.tag,
                attr: *size,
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
            // SAFETY: the caller guarantees the objects.
            let srq = unsafe {
                Owned::new(create(context.as_ptr(), &mut attributes), context.verbs.ibv_destroy_srq)
            };
            *size = attributes.attr;
            srq
        })?;
        let mut number = 0;
        // SAFETY: the queue and the integer are live.
        check("ibv_get_srq_num", unsafe { get_number(srq.as_ptr(), &mut number) })?;
        Ok((srq, SrqNum(number), granted))
    }
}
