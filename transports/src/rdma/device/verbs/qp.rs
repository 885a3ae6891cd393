//! Queue pairs: what each kind is made from, and its way through the states.
//!
//! The kernel refuses a transition that lacks an attribute it needs or has one it does not take,
//! and the sets differ between RC, XRC's two ends, and UD.

use super::context::Context;
use super::extended::ThreadDomain;
use super::object::{Owned, RESOLVE_TRIES, check, queue_bytes, refusal, resolving};
use super::port::Port;
use super::sizes;
use super::sys::*;
use crate::rdma::device::{Access, Capacity, Connection, Error, QKey, QpNum, Result};

const PSN_MASK: u32 = 0xff_ffff;

/// One queue pair, with the port that it is on.
pub(super) struct Transitions<'a> {
    pub context: &'a Context,
    pub port: &'a Port,
    pub qp: &'a Owned<ibv_qp>,
}

pub(super) fn number(qp: &Owned<ibv_qp>) -> QpNum {
    // SAFETY: the queue pair is live.
    QpNum(unsafe { (*qp.as_ptr()).qp_num })
}

/// Whether it was ever ready to send. Not every driver refuses a request that comes before.
#[inline]
pub(super) fn is_started(qp: &Owned<ibv_qp>) -> bool {
    // SAFETY: the queue pair is live.
    unsafe { (*qp.as_ptr()).state >= IBV_QPS_RTS }
}

/// What a new queue pair may be used for.
#[derive(Default)]
pub(super) struct Granted {
    pub send: Capacity,
    pub recv: Capacity,
    pub inline: u32,
}

/// Makes an RC, UD or XRC send queue pair, as near to the size in `attributes` as the driver
/// allows.
///
/// # Safety
/// The domain and queues are live, of this context, and outlive the result.
pub(super) unsafe fn create(
    (context, threads): (&Context, Option<&ThreadDomain>),
    pd: &Owned<ibv_pd>,
    attributes: ibv_qp_init_attr,
) -> Result<(Owned<ibv_qp>, Granted)> {
    let verbs = context.verbs;
    sizes::first_accepted(sizes::queue_pairs(attributes.cap), |cap| {
        let mut attributes = ibv_qp_init_attr { cap, ..attributes };
        // SAFETY: the caller guarantees the objects.
        let qp = unsafe {
            let extended = threads.and_then(|it| it.create_qp(context, &mut attributes));
            extended.map(Ok).unwrap_or_else(|| {
                Owned::new(verbs.ibv_create_qp(pd.as_ptr(), &mut attributes), verbs.ibv_destroy_qp)
            })
        }
        .map_err(|errno| {
            let send = queue_bytes(cap.max_send_wr, cap.max_inline_data.saturating_add(128));
            let need = send.saturating_add(queue_bytes(cap.max_recv_wr, 32));
            refusal("ibv_create_qp", "queue pair", need, errno)
        })?;
        let send = |cap: ibv_qp_cap| [cap.max_send_wr, cap.max_send_sge];
        let recv = |cap: ibv_qp_cap| [cap.max_recv_wr, cap.max_recv_sge];
        let granted = Granted {
            send: sizes::capacity(send(cap), send(attributes.cap))?,
            recv: sizes::capacity(recv(cap), recv(attributes.cap))?,
            inline: cap.max_inline_data.min(attributes.cap.max_inline_data),
        };
        Ok((qp, granted))
    })
}

/// # Safety
/// The domain is of this context, and outlives the result.
pub(super) unsafe fn create_xrc_recv(
    context: &Context,
    domain: &Owned<ibv_xrcd>,
) -> Result<Owned<ibv_qp>> {
    let mut attributes = ibv_qp_init_attr_ex {
        qp_type: IBV_QPT_XRC_RECV,
        comp_mask: IBV_QP_INIT_ATTR_XRCD,
        xrcd: domain.as_ptr(),
        ..Default::default()
    };
    let create = context.create_qp_ex()?;
    // SAFETY: the caller guarantees the domain.
    unsafe { Owned::new(create(context.as_ptr(), &mut attributes), context.verbs.ibv_destroy_qp) }
        .map_err(|errno| refusal("ibv_create_qp_ex", "queue pair", 0, errno))
}

impl Transitions<'_> {
    fn kind(&self) -> ibv_qp_type {
        // SAFETY: the queue pair is live.
        unsafe { (*self.qp.as_ptr()).qp_type }
    }

    fn enter(&self, state: ibv_qp_state, mut attributes: ibv_qp_attr, mask: u32) -> Result<()> {
        attributes.qp_state = state;
        let mask = (mask | IBV_QP_STATE) as i32;
        let (verbs, qp) = (self.context.verbs, self.qp.as_ptr());
        resolving(RESOLVE_TRIES, || {
            // SAFETY: the queue pair and the attributes are live.
            check("ibv_modify_qp", unsafe { verbs.ibv_modify_qp(qp, &mut attributes, mask) })
        })
    }

    /// From reset to where a reliable queue pair waits for `connect`.
    pub fn prepare(&self, access: Access) -> Result<()> {
        let attributes = ibv_qp_attr {
            port_num: self.port.info.number,
            pkey_index: self.port.pkey_index,
            qp_access_flags: u32::from(access.0)
                & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE),
            ..Default::default()
        };
        self.enter(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
    }

    /// From reset to ready.
    pub fn start_ud(&self, qkey: QKey) -> Result<()> {
        let (port_num, pkey_index) = (self.port.info.number, self.port.pkey_index);
        let attributes =
            ibv_qp_attr { port_num, pkey_index, qkey: qkey.get(), ..Default::default() };
        self.enter(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)?;
        self.enter(IBV_QPS_RTR, Default::default(), 0)?;
        self.enter(IBV_QPS_RTS, Default::default(), IBV_QP_SQ_PSN)
    }

    pub fn reset_ud(&self) -> Result<()> {
        if self.kind() != IBV_QPT_UD {
            return Err(Error::Invalid("only a UD queue pair can be reset"));
        }
        self.enter(IBV_QPS_RESET, Default::default(), 0)
    }

    pub fn connect(&self, to: &Connection) -> Result<()> {
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        let start = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT;
        let requester = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        let (to_receive, to_send) = match self.kind() {
            IBV_QPT_RC => (path | responder, start | requester),
            IBV_QPT_XRC_SEND => (path, start | requester),
            IBV_QPT_XRC_RECV => (path | responder, start),
            _ => return Err(Error::Invalid("a UD queue pair cannot be connected")),
        };
        let attributes = || {
            Ok::<_, Error>(ibv_qp_attr {
                ah_attr: self.port.path(&to.port)?,
                path_mtu: to.mtu.code().into(),
                dest_qp_num: to.qp.0,
                rq_psn: to.recv_psn & PSN_MASK,
                max_dest_rd_atomic: to.reads,
                min_rnr_timer: to.retry.rnr_timer,
                sq_psn: to.send_psn & PSN_MASK,
                timeout: to.retry.timeout,
                retry_cnt: to.retry.retries,
                rnr_retry: to.retry.rnr_retries,
                max_rd_atomic: to.reads,
                ..Default::default()
            })
        };
        self.enter(IBV_QPS_RTR, attributes()?, to_receive)?;
        self.enter(IBV_QPS_RTS, attributes()?, to_send)
    }

    pub fn fail(&self) -> Result<()> {
        self.enter(IBV_QPS_ERR, Default::default(), 0)
    }
}
