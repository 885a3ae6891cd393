//! The direct path: WQEs are written and CQEs read in an mlx5 adapter's own queues.
//!
//! libmlx5 still makes, connects and destroys every object, and says where its memory is. From
//! then on it is never asked to post, poll or arm, since its own indices stand still.
//!
//! Nothing here takes a lock. The queues and registers are one device's, and are used only by the
//! thread that has that device.

mod completion;
pub mod dv;
pub mod layout;
mod mmio;
mod receipt;
mod receive;
mod self_test;
mod send;

use std::env;
use std::sync::Arc;

pub(super) use completion::CompletionRing;
use hashbrown::HashMap;
pub use receipt::{Receipt, ShortReceipt};
pub(super) use receive::ReceiveRing;
pub(super) use self_test::self_test;
pub(super) use send::SendRing;

use self::completion::Source;
use self::dv::{Functions, Indexed};
use self::mmio::Doorbell;
use self::send::{Addresses, Kind};
use super::verbs::sys::{ibv_ah, ibv_context, ibv_cq, ibv_qp, ibv_srq};
use super::*;

/// The queues of a device on the direct path, by their handles.
///
/// Each `add_*` takes an object that libmlx5 has just made in this context, and pairs with a
/// `remove_*` just after it is destroyed. So a listed queue exists.
pub struct Direct {
    functions: Functions,
    has_blueflame: bool,
    /// By the register's address. libmlx5 keeps each mapped as long as the context.
    doorbells: HashMap<usize, Arc<Doorbell>>,
    addresses: Arc<Addresses>,
    cqs: HashMap<Cq, Arc<CompletionRing>>,
    srqs: HashMap<Srq, Arc<ReceiveRing>>,
    qps: HashMap<Qp, Listing>,
    xrc_srqs: HashMap<Srq, Listing>,
}

/// The queues that CQEs name by one user index, each with the queue that it completes on.
struct Listing {
    index: u32,
    send: Option<(Arc<SendRing>, Arc<CompletionRing>)>,
    receive: Option<(Arc<ReceiveRing>, Arc<CompletionRing>)>,
}

impl Listing {
    fn cqs(&self) -> impl Iterator<Item = &Arc<CompletionRing>> {
        self.send.iter().map(|it| &it.1).chain(self.receive.iter().map(|it| &it.1))
    }

    unsafe fn enter(self) -> Self {
        // SAFETY: the caller has the device.
        unsafe {
            if let Some((ring, cq)) = &self.send {
                cq.change_source(self.index, |source| source.send = Some(ring.clone()));
            }
            if let Some((ring, cq)) = &self.receive {
                cq.change_source(self.index, |source| source.receive = Some(ring.clone()));
            }
        }
        self
    }

    unsafe fn leave(self) {
        // SAFETY: the caller has the device, and a completion queue outlives its users.
        self.cqs().for_each(|cq| unsafe {
            cq.discard(self.index);
            cq.change_source(self.index, |source| *source = Source::default());
        });
    }
}

const UNKNOWN: Error = Error::Invalid("the handle's object has been destroyed");

impl Direct {
    /// Fails with the reason why this context stays with verbs.
    ///
    /// # Safety
    /// The context is live, and outlives every use of the result.
    pub(super) unsafe fn new(context: *mut ibv_context) -> Result<Self, String> {
        // SAFETY: the caller guarantees the context.
        let functions = unsafe { Functions::of(context) }.ok_or("it is not an mlx5 adapter")?;
        if !mmio::IS_KNOWN || cfg!(target_endian = "big") {
            return Err("the direct path is for x86-64 and AArch64".into());
        }
        // SAFETY: the context is libmlx5's.
        if !unsafe { functions.has_user_indices(context) } {
            return Err("its CQEs are of version 0".into());
        }
        // With any value, these have the adapter check a sum in each WQE.
        let signatures = ["MLX5_QP_SIGNATURE", "MLX5_SRQ_SIGNATURE"];
        if let Some(name) = signatures.into_iter().find(|name| env::var_os(name).is_some()) {
            return Err(format!("{name} is set"));
        }
        let has_blueflame = env::var_os("MLX5_SHUT_UP_BF").is_none_or(|value| value == "0");
        let (doorbells, addresses, cqs, srqs, qps, xrc_srqs) = Default::default();
        Ok(Self { functions, has_blueflame, doorbells, addresses, cqs, srqs, qps, xrc_srqs })
    }

    pub(super) fn completion_ring(&self, cq: Cq) -> Option<&Arc<CompletionRing>> {
        self.cqs.get(&cq)
    }

    pub(super) fn send_ring(&self, qp: Qp) -> Option<&Arc<SendRing>> {
        Some(&self.qps.get(&qp)?.send.as_ref()?.0)
    }

    pub(super) fn receive_ring(&self, queue: ReceiveQueue) -> Option<&Arc<ReceiveRing>> {
        match queue {
            ReceiveQueue::Shared(srq) => self.srqs.get(&srq),
            ReceiveQueue::Own(qp) => {
                Some(&self.qps.get(&qp)?.receive.as_ref()?.0).filter(|ring| !ring.is_shared())
            }
        }
    }

    fn cq(&self, cq: Cq) -> Result<Arc<CompletionRing>> {
        self.completion_ring(cq).cloned().ok_or(UNKNOWN)
    }

    pub(super) unsafe fn add_cq(&mut self, cq: Cq, object: *mut ibv_cq) -> Result<()> {
        // SAFETY: the caller guarantees the object, which is new.
        let ring = unsafe { CompletionRing::new(&self.functions.cq(object)?) };
        self.cqs.insert(cq, Arc::new(ring));
        Ok(())
    }

    pub(super) fn remove_cq(&mut self, cq: Cq) {
        self.cqs.remove(&cq);
    }

    /// An XRC receive queue has a completion queue of its own.
    pub(super) unsafe fn add_srq(
        &mut self,
        srq: Srq,
        object: *mut ibv_srq,
        xrc_cq: Option<Cq>,
    ) -> Result<()> {
        // SAFETY: the caller guarantees the object, and has the device.
        unsafe {
            let ring = Arc::new(ReceiveRing::shared(&self.functions.srq(object)?));
            if let Some(cq) = xrc_cq {
                let index = dv::user_index(object, Indexed::XrcSrq)?;
                let receive = Some((ring.clone(), self.cq(cq)?));
                self.xrc_srqs.insert(srq, Listing { index, send: None, receive }.enter());
            }
            self.srqs.insert(srq, ring);
        }
        Ok(())
    }

    pub(super) fn remove_srq(&mut self, srq: Srq) {
        self.srqs.remove(&srq);
        if let Some(listing) = self.xrc_srqs.remove(&srq) {
            // SAFETY: the device is borrowed. The queue is struck off first, as its WQEs are gone.
            unsafe {
                listing
                    .cqs()
                    .for_each(|cq| cq.change_source(listing.index, |it| it.receive = None));
                listing.leave();
            }
        }
    }

    pub(super) unsafe fn add_qp(
        &mut self,
        pair: QueuePair,
        object: *mut ibv_qp,
        spec: &QpSpec,
    ) -> Result<()> {
        let (kind, send, receive) = match *spec {
            QpSpec::Rc { send, recv, .. } => (Kind::Rc, send, Some(recv)),
            QpSpec::Ud { send, recv, .. } => (Kind::Ud, send, Some(recv)),
            QpSpec::XrcSend { send } => (Kind::Xrc, send, None),
            QpSpec::XrcRecv { .. } => return Ok(()),
        };
        // SAFETY: the caller guarantees the object.
        let (qp, index) =
            unsafe { (self.functions.qp(object)?, dv::user_index(object, Indexed::Qp)?) };
        let receive = match receive {
            Some(RecvQueue::Shared { cq, srq }) => {
                Some((self.srqs.get(&srq).cloned().ok_or(UNKNOWN)?, self.cq(cq)?))
            }
            Some(RecvQueue::Own { cq, .. }) if qp.rq.wqe_cnt > 0 => {
                Some((Arc::new(ReceiveRing::own(&qp)), self.cq(cq)?))
            }
            _ => None,
        };
        let half = qp.bf.size as usize;
        let new_doorbell = || Arc::new(Doorbell::new(qp.bf.reg, half));
        let doorbell = self.doorbells.entry(qp.bf.reg.addr()).or_insert_with(new_doorbell).clone();
        let register = (doorbell, if self.has_blueflame { half } else { 0 });
        let ring = SendRing::new((&qp, pair, kind), register, self.addresses.clone());
        let send = Some((Arc::new(ring), self.cq(send.cq)?)).filter(|_| qp.sq.wqe_cnt > 0);
        // SAFETY: the device is borrowed.
        self.qps.insert(pair.qp, unsafe { Listing { index, send, receive }.enter() });
        Ok(())
    }

    /// Follows a queue pair's reset.
    pub(super) fn reset_qp(&mut self, qp: Qp) {
        let Some(listing) = self.qps.get(&qp) else { return };
        // SAFETY: the device is borrowed, and a completion queue outlives its users.
        listing.cqs().for_each(|cq| unsafe { cq.discard(listing.index) });
        listing.send.iter().for_each(|(ring, _)| ring.reset());
        listing.receive.iter().for_each(|(ring, _)| ring.reset());
    }

    pub(super) fn remove_qp(&mut self, qp: Qp) {
        if let Some(listing) = self.qps.remove(&qp) {
            // SAFETY: the device is borrowed, and a shared queue outlives its users.
            unsafe { listing.leave() };
        }
    }

    pub(super) unsafe fn add_ah(&mut self, ah: Ah, object: *mut ibv_ah) -> Result<()> {
        // SAFETY: the caller guarantees the object, and the device is borrowed.
        unsafe { self.addresses.set(ah, self.functions.ah(object)?.av) };
        Ok(())
    }

    pub(super) fn remove_ah(&mut self, ah: Ah) {
        // SAFETY: the device is borrowed.
        unsafe { self.addresses.set(ah, std::ptr::null()) };
    }

    /// As [`Device::poll`].
    pub(super) fn poll(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize> {
        // SAFETY: a listed queue exists, and the device is borrowed.
        Ok(unsafe { self.cqs.get(&cq).ok_or(UNKNOWN)?.poll(into) })
    }

    /// Takes the fact that a queue's notice was read from the completion channel.
    pub(super) fn count_notice(&mut self, cq: Cq) {
        self.cqs.get(&cq).inspect(|ring| ring.count_notice());
    }

    /// Asks for a notice, once the old ones are counted.
    pub(super) fn arm(&mut self, cq: Cq) -> Result<()> {
        // SAFETY: a listed queue exists, and the device is borrowed.
        unsafe { self.cqs.get(&cq).ok_or(UNKNOWN)?.arm() };
        Ok(())
    }
}
