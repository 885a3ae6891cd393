//! Where a device chooses between its driver and the direct path, and keeps the latter's lists.

use super::VerbsDevice;
use crate::rdma::device::mlx5::{Direct, self_test};
use crate::rdma::device::verbs::object::Owned;
use crate::rdma::device::verbs::post::invalid;
use crate::rdma::device::verbs::qp::{self, Granted};
use crate::rdma::device::verbs::sys::{ibv_ah, ibv_cq, ibv_qp, ibv_srq};
use crate::rdma::device::*;

/// Why a device stays with verbs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotDirect {
    /// The direct path is not for this adapter or host, which is no fault.
    #[error("{0}")]
    Unsuited(String),
    /// It should have worked.
    #[error("a message to itself by the direct mlx5 path failed: {0}")]
    Failed(String),
}

impl VerbsDevice {
    /// Has an mlx5 adapter's queues read and written without its driver, if a message that it then
    /// sends itself arrives. Otherwise the device is as it was. It comes before any queue is made.
    pub fn use_direct_path(&mut self) -> Result<(), NotDirect> {
        if !(self.cqs.is_empty() && self.srqs.is_empty() && self.ahs.is_empty()) {
            return Err(NotDirect::Unsuited("it is in use already".into()));
        }
        if !self.address().pkey.is_full() {
            let why = "as a limited member of its partition, it cannot send itself the test";
            return Err(NotDirect::Unsuited(why.into()));
        }
        // SAFETY: the context is live as long as the device.
        let direct = unsafe { Direct::new(self.context.as_ptr()) };
        self.direct = Some(direct.map_err(NotDirect::Unsuited)?);
        self_test(self).inspect_err(|_| self.direct = None).map_err(NotDirect::Failed)
    }

    pub(super) fn tell(&mut self, change: impl FnOnce(&mut Direct)) {
        self.direct.as_mut().map(change);
    }

    fn try_tell(&mut self, change: impl FnOnce(&mut Direct) -> Result<()>) -> Result<()> {
        self.direct.as_mut().map_or(Ok(()), change)
    }

    pub(super) fn list_ah(&mut self, object: Owned<ibv_ah>) -> Result<Ah> {
        let ah = Ah(self.ahs.next_handle());
        // SAFETY: the object is new, and of this context.
        self.try_tell(|direct| unsafe { direct.add_ah(ah, object.as_ptr()) })?;
        Ok(Ah(self.ahs.insert(object)))
    }

    pub(super) fn list_cq(&mut self, object: Owned<ibv_cq>) -> Result<Cq> {
        let cq = Cq(self.cqs.next_handle());
        // SAFETY: the object is new, and of this context.
        self.try_tell(|direct| unsafe { direct.add_cq(cq, object.as_ptr()) })?;
        Ok(Cq(self.cqs.insert(object)))
    }

    pub(super) fn list_srq(&mut self, object: Owned<ibv_srq>, xrc_cq: Option<Cq>) -> Result<Srq> {
        let srq = Srq(self.srqs.next_handle());
        // SAFETY: the object is new, and of this context.
        self.try_tell(|direct| unsafe { direct.add_srq(srq, object.as_ptr(), xrc_cq) })?;
        Ok(Srq(self.srqs.insert(object)))
    }

    pub(super) fn list_qp(
        &mut self,
        object: Owned<ibv_qp>,
        Granted { send, recv, inline: max_inline }: Granted,
        spec: &QpSpec,
    ) -> Result<QueuePair> {
        let (qp, number) = (Qp(self.qps.next_handle()), qp::number(&object));
        let pair = QueuePair { qp, number, send, recv, max_inline };
        // SAFETY: the object is new, and of this context.
        self.try_tell(|direct| unsafe { direct.add_qp(pair, object.as_ptr(), spec) })?;
        self.qps.insert(object);
        Ok(pair)
    }

    /// As [`Device::post_send`].
    #[inline]
    pub(super) unsafe fn post_sends(
        &mut self,
        qp: Qp,
        requests: &[SendRequest<'_>],
    ) -> Result<(), PostError> {
        let object =
            self.qps.find(qp.0).filter(|it| qp::is_started(it)).ok_or_else(|| invalid(0))?;
        // SAFETY: the caller guarantees the requests, and a listed queue exists.
        unsafe {
            match &self.direct {
                Some(direct) => direct.send_ring(qp).ok_or_else(|| invalid(0))?.post(requests),
                None => self.fast.send(object, &self.ahs, requests),
            }
        }
    }

    /// As [`Device::post_recv`].
    #[inline(always)]
    pub(super) unsafe fn post_receives(
        &mut self,
        queue: ReceiveQueue,
        requests: &[RecvRequest<'_>],
    ) -> Result<(), PostError> {
        // SAFETY: the caller guarantees the requests, and a listed queue exists.
        let posted = unsafe {
            match (&self.direct, queue) {
                (Some(direct), _) => direct.receive_ring(queue).map(|ring| ring.post(requests)),
                (None, ReceiveQueue::Own(qp)) => {
                    self.qps.find(qp.0).map(|qp| self.fast.recv(qp, requests))
                }
                (None, ReceiveQueue::Shared(srq)) => {
                    self.srqs.find(srq.0).map(|srq| self.fast.srq_recv(srq, requests))
                }
            }
        };
        posted.unwrap_or_else(|| Err(invalid(0)))
    }
}
