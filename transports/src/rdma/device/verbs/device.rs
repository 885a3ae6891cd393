//! A port of a real adapter as a [`Device`].
//!
//! Every object here is made from this device's context and from others here. The library refuses
//! to destroy one that is in use, and the fields are in the order in which they may be dropped.

mod direct;

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::ptr::without_provenance_mut;
use std::time::Duration;

pub use self::direct::NotDirect;
use super::channel::Channel;
use super::context::Context;
use super::extended::{self, ThreadDomain};
use super::groups::{Manager, Membership};
use super::object::{Objects, Owned, RESOLVE_TRIES, page_bytes, refusal, resolving};
use super::port::Port;
use super::post::FastPath;
use super::qp::{self, Granted, Transitions};
use super::retries::Retries;
use super::{PortOptions, cq, domain, sizes, srq, sys::*};
use crate::rdma::device::mlx5::Direct;
use crate::rdma::device::*;

/// The vendor that the kernel gives for Soft-RoCE.
const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;

/// A port opened by [`open`](super::open).
pub struct VerbsDevice {
    groups: Vec<(Ah, Qp, Membership)>,
    manager: Option<Manager>,
    resolve_tries: u32,
    qps: Objects<ibv_qp>,
    ahs: Objects<ibv_ah>,
    srqs: Objects<ibv_srq>,
    cqs: Objects<ibv_cq>,
    channel: Channel,
    mrs: Objects<ibv_mr>,
    xrc: Option<(Owned<ibv_xrcd>, File)>,
    threads: Option<ThreadDomain>,
    pd: Owned<ibv_pd>,
    context: Context,
    fast: FastPath,
    /// If there is one, it does all that `fast` would.
    direct: Option<Direct>,
    port: Port,
    limits: Limits,
    name: String,
    retries: Retries,
    is_soft_roce: bool,
}

impl VerbsDevice {
    pub(super) fn open(
        context: Context,
        adapter: &str,
        port: u8,
        options: PortOptions,
    ) -> Result<Self> {
        let (verbs, device) = (context.verbs, context.query_device()?);
        let retries = Retries::start(adapter, port);
        let name = format!("{adapter}:{port}");
        let unusable = |reason: &str| Error::Unsupported(format!("{name} is unusable: {reason}"));
        if !(1..=device.phys_port_cnt).contains(&port) {
            return Err(unusable(&format!("the ports run from 1 to {}", device.phys_port_cnt)));
        }
        let port = Port::query(&context, &device, (adapter, port), options)?;
        port.info.usable.as_ref().map_err(|reason| unusable(reason))?;
        let fast =
            FastPath::new(&context).ok_or_else(|| unusable("its driver cannot post or poll"))?;
        // SAFETY: the context is live, and outlives the domain.
        let pd = unsafe { Owned::new(verbs.ibv_alloc_pd(context.as_ptr()), verbs.ibv_dealloc_pd) }
            .map_err(|errno| refusal("ibv_alloc_pd", "protection domain", 0, errno))?;
        let mut device = Self {
            groups: Vec::new(),
            manager: None,
            resolve_tries: RESOLVE_TRIES,
            qps: Objects::new(),
            ahs: Objects::new(),
            srqs: Objects::new(),
            cqs: Objects::new(),
            // SAFETY: see the module's description.
            channel: unsafe { Channel::new(&context) }?,
            mrs: Objects::new(),
            xrc: None,
            // SAFETY: see the module's description.
            threads: unsafe { ThreadDomain::new(&context, &pd) },
            pd,
            context,
            fast,
            direct: None,
            limits: port.limits(&device),
            port,
            name,
            retries,
            is_soft_roce: device.vendor_id == SOFT_ROCE_VENDOR,
        };
        device.limits.max_inline = device.probe_inline()?;
        Ok(device)
    }

    /// Joins groups through this library in place of the system's.
    #[doc(hidden)]
    pub fn set_manager(&mut self, manager: Manager) {
        self.manager = Some(manager);
    }

    fn create_ah_along(&mut self, mut path: ibv_ah_attr) -> Result<Ah> {
        let verbs = self.context.verbs;
        let ah = resolving(self.resolve_tries, || {
            // SAFETY: see the module's description.
            unsafe {
                Owned::new(verbs.ibv_create_ah(self.pd.as_ptr(), &mut path), verbs.ibv_destroy_ah)
            }
            .map_err(|errno| refusal("ibv_create_ah", "address handle", 0, errno))
        })?;
        self.list_ah(ah)
    }

    /// No query tells the inline size. Knowing it saves later queue pairs from being refused.
    fn probe_inline(&mut self) -> Result<u32> {
        let (cq, _) = self.create_cq(2)?;
        let (sges, inline) = (self.limits.max_sges.min(2), sizes::INLINE_SIZES[0]);
        let send = SendQueue { cq, depth: 1, sges, inline };
        let recv = RecvQueue::Own { cq, depth: 1, sges: 1 };
        // Without shared receive queues RC is of no use, and the adapter may lack it.
        let rc = QpSpec::Rc { send, recv, access: Access::NONE };
        let (rc, mut least) = ((self.limits.max_srq_depth > 0).then_some(rc), inline);
        for spec in rc.into_iter().chain([QpSpec::Ud { send, recv, qkey: QKey::new(0) }]) {
            let made = self.create_qp(&spec)?;
            least = least.min(made.max_inline);
            self.destroy_qp(made.qp)?;
        }
        self.destroy_cq(cq).map(|()| least)
    }

    fn xrc_domain(&self) -> Result<&Owned<ibv_xrcd>> {
        self.limits.xrc.clone().map_err(Error::Unsupported)?;
        let joined = self.xrc.as_ref().map(|(domain, _)| domain);
        joined.ok_or(Error::Invalid("the device has joined no XRC domain"))
    }

    fn srq_spec(&self, depth: u32, sges: u32) -> srq::Spec<'_> {
        let tag = user_context(self.srqs.next_handle());
        let pd = self.threads.as_ref().map_or(&self.pd, |it| &it.pd);
        srq::Spec { context: &self.context, pd, tag, size: Capacity { depth, sges } }
    }

    fn transitions<'a>(&'a self, qp: &'a Owned<ibv_qp>) -> Transitions<'a> {
        Transitions { context: &self.context, port: &self.port, qp }
    }

    /// Makes a queue pair that has a send queue.
    fn create_sender(
        &self,
        qp_type: ibv_qp_type,
        send: SendQueue,
        recv: Option<RecvQueue>,
    ) -> Result<(Owned<ibv_qp>, Granted)> {
        let send_cq = self.cqs.get(send.cq.0)?.as_ptr();
        let mut attributes = ibv_qp_init_attr { qp_type, send_cq, ..Default::default() };
        let cap = &mut attributes.cap;
        (cap.max_send_wr, cap.max_send_sge) = (send.depth, send.sges);
        cap.max_inline_data = send.inline;
        match recv {
            Some(RecvQueue::Shared { cq, srq }) => {
                attributes.recv_cq = self.cqs.get(cq.0)?.as_ptr();
                attributes.srq = self.srqs.get(srq.0)?.as_ptr();
            }
            Some(RecvQueue::Own { cq, depth, sges }) => {
                attributes.recv_cq = self.cqs.get(cq.0)?.as_ptr();
                (cap.max_recv_wr, cap.max_recv_sge) = (depth, sges);
            }
            None => {}
        }
        // SAFETY: see the module's description.
        unsafe { qp::create((&self.context, self.threads.as_ref()), &self.pd, attributes) }
    }
}

/// What an event's object carries, so that the event can name it.
fn user_context(handle: u32) -> *mut std::ffi::c_void {
    without_provenance_mut(handle as usize)
}

impl Device for VerbsDevice {
    fn name(&self) -> &str {
        &self.name
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn address(&self) -> PortAddress {
        self.port.address()
    }

    fn now(&self) -> Duration {
        // `Instant` takes three times the instructions.
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only writes `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Duration::new(time.tv_sec as u64, (time.tv_nsec as u32).min(999_999_999))
    }

    fn retries(&self) -> Option<u64> {
        self.retries.since_start()
    }

    unsafe fn register(&mut self, data: *const u8, len: usize, access: Access) -> Result<Region> {
        if len == 0 {
            return Err(Error::Invalid("registered an empty range"));
        }
        let (verbs, start) = (self.context.verbs, data.cast_mut().cast());
        // Only completions say that data has arrived, and those still follow it. The flag is
        // optional: where the kernel or the adapter lacks it, it is dropped.
        let (pd, access) = (self.pd.as_ptr(), u32::from(access.0) | IBV_ACCESS_RELAXED_ORDERING);
        // SAFETY: the caller guarantees the range; see also the module's description.
        let mr = unsafe {
            let mr = verbs.ibv_reg_mr_iova2(pd, start, len, data.addr() as u64, access);
            Owned::new(mr, verbs.ibv_dereg_mr)
        }
        .map_err(|errno| {
            refusal("ibv_reg_mr", "registration", page_bytes(data.addr(), len), errno)
        })?;
        // SAFETY: the registration is live.
        let (lkey, rkey) = unsafe { ((*mr.as_ptr()).lkey, (*mr.as_ptr()).rkey) };
        Ok(Region { mr: Mr(self.mrs.insert(mr)), lkey: LocalKey(lkey), rkey: RemoteKey(rkey) })
    }

    fn deregister(&mut self, mr: Mr) -> Result<()> {
        self.mrs.destroy(mr.0, "ibv_dereg_mr")
    }

    fn create_cq(&mut self, depth: u32) -> Result<(Cq, u32)> {
        let (maker, tag) = ((&self.context, self.threads.as_ref()), self.cqs.next_handle());
        // SAFETY: see the module's description.
        let (cq, depth) = unsafe { cq::create(maker, &self.channel, user_context(tag), depth) }?;
        Ok((self.list_cq(cq)?, depth))
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result<()> {
        self.cqs.destroy(cq.0, "ibv_destroy_cq").map(|()| self.tell(|it| it.remove_cq(cq)))
    }

    fn create_srq(&mut self, depth: u32, sges: u32) -> Result<(Srq, Capacity)> {
        // SAFETY: see the module's description.
        let (srq, granted) = unsafe { self.srq_spec(depth, sges).create() }?;
        Ok((self.list_srq(srq, None)?, granted))
    }

    fn join_xrc_domain(&mut self, job: u64) -> Result<XrcDomain> {
        self.limits.xrc.clone().map_err(Error::Unsupported)?;
        if self.xrc.is_some() {
            return Err(Error::Invalid("the device has already joined an XRC domain"));
        }
        // SAFETY: see the module's description.
        let (domain, file, id) = unsafe { domain::open(&self.context, job) }?;
        self.xrc = Some((domain, file));
        Ok(id)
    }

    fn create_xrc_srq(&mut self, cq: Cq, depth: u32, sges: u32) -> Result<(Srq, SrqNum, Capacity)> {
        let (domain, raw) = (self.xrc_domain()?, self.cqs.get(cq.0)?);
        // SAFETY: see the module's description.
        let (srq, number, granted) = unsafe { self.srq_spec(depth, sges).create_xrc(domain, raw) }?;
        Ok((self.list_srq(srq, Some(cq))?, number, granted))
    }

    fn destroy_srq(&mut self, srq: Srq) -> Result<()> {
        self.srqs.destroy(srq.0, "ibv_destroy_srq").map(|()| self.tell(|it| it.remove_srq(srq)))
    }

    fn create_qp(&mut self, spec: &QpSpec) -> Result<QueuePair> {
        let (qp, granted) = match *spec {
            QpSpec::Rc { send, recv, .. } => self.create_sender(IBV_QPT_RC, send, Some(recv))?,
            QpSpec::Ud { send, recv, .. } => self.create_sender(IBV_QPT_UD, send, Some(recv))?,
            QpSpec::XrcSend { send } => {
                self.xrc_domain()?;
                self.create_sender(IBV_QPT_XRC_SEND, send, None)?
            }
            QpSpec::XrcRecv { .. } => {
                // SAFETY: see the module's description.
                let qp = unsafe { qp::create_xrc_recv(&self.context, self.xrc_domain()?) }?;
                (qp, Granted::default())
            }
        };
        let transitions = self.transitions(&qp);
        match *spec {
            QpSpec::Rc { access, .. } | QpSpec::XrcRecv { access } => transitions.prepare(access),
            QpSpec::XrcSend { .. } => transitions.prepare(Access::NONE),
            QpSpec::Ud { qkey, .. } => transitions.start_ud(qkey),
        }?;
        self.list_qp(qp, granted, spec)
    }

    fn connect(&mut self, qp: Qp, to: &Connection) -> Result<()> {
        let mut to = *to;
        // Soft-RoCE takes seven to mean for ever, and would never report a dead peer.
        to.retry.retries -= u8::from(self.is_soft_roce && to.retry.retries == 7);
        self.transitions(self.qps.get(qp.0)?).connect(&to)
    }

    fn set_error(&mut self, qp: Qp) -> Result<()> {
        self.transitions(self.qps.get(qp.0)?).fail()
    }

    fn reset_ud(&mut self, qp: Qp, qkey: QKey) -> Result<()> {
        self.transitions(self.qps.get(qp.0)?).reset_ud()?;
        self.tell(|direct| direct.reset_qp(qp));
        self.transitions(self.qps.get(qp.0)?).start_ud(qkey)
    }

    fn destroy_qp(&mut self, qp: Qp) -> Result<()> {
        if self.groups.iter().any(|group| group.1 == qp) {
            return Err(Error::Invalid("the queue pair is still in a group"));
        }
        self.qps.destroy(qp.0, "ibv_destroy_qp").map(|()| self.tell(|it| it.remove_qp(qp)))
    }

    fn create_ah(&mut self, to: &PortAddress) -> Result<Ah> {
        self.create_ah_along(self.port.path(to)?)
    }

    fn limit_lookups(&mut self, seconds: Option<u32>) {
        self.resolve_tries = seconds.unwrap_or(RESOLVE_TRIES);
    }

    fn join_group(&mut self, qp: Qp, group: u16) -> Result<Ah> {
        let (manager, pair) = (self.manager.map_or_else(Manager::system, Ok)?, self.qps.get(qp.0)?);
        // SAFETY: groups are dropped before queue pairs, and `destroy_qp` refuses a member.
        let joined = unsafe { Membership::join(manager, &self.port, pair, group) }?;
        let ah = self.create_ah_along(self.port.classify(joined.path))?;
        self.groups.push((ah, qp, joined));
        Ok(ah)
    }

    fn leave_group(&mut self, group: Ah) -> Result<()> {
        let place = self.groups.iter().position(|it| it.0 == group);
        self.groups.swap_remove(place.ok_or(Error::Invalid("no such group"))?);
        self.destroy_ah(group)
    }

    fn destroy_ah(&mut self, ah: Ah) -> Result<()> {
        self.ahs.destroy(ah.0, "ibv_destroy_ah").map(|()| self.tell(|it| it.remove_ah(ah)))
    }

    unsafe fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.post_sends(qp, requests) }
    }

    unsafe fn send(
        &mut self,
        qp: Qp,
        post: &Post,
        pieces: &[Sge],
        inline: bool,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match self.qps.find(qp.0).filter(|qp| qp.is_extended && self.direct.is_none()) {
                Some(qp) => extended::send(qp, &self.ahs, post, pieces, inline),
                None => self.post_send(qp, &[post.request(pieces, inline)]),
            }
        }
    }

    unsafe fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.post_receives(ReceiveQueue::Own(qp), requests) }
    }

    unsafe fn post_srq_recv(
        &mut self,
        srq: Srq,
        requests: &[RecvRequest<'_>],
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.post_receives(ReceiveQueue::Shared(srq), requests) }
    }

    fn poll(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize> {
        match &mut self.direct {
            Some(direct) => direct.poll(cq, into),
            // SAFETY: see the module's description.
            None => unsafe { self.fast.poll(self.cqs.get(cq.0)?, into) },
        }
    }

    fn poll_briefly(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize> {
        match self.cqs.find(cq.0).filter(|cq| cq.is_extended && self.direct.is_none()) {
            // SAFETY: it is extended.
            Some(cq) => unsafe { extended::poll(cq, into) },
            None => self.poll(cq, into),
        }
    }

    fn direct(&self) -> Option<&Direct> {
        self.direct.as_ref()
    }

    fn next_event(&mut self) -> Option<Event> {
        self.context.next_event(self.port.info.number)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.channel.descriptor(), self.context.descriptor()]
    }

    fn arm(&mut self, cq: Cq) -> Result<()> {
        let (raw, direct) = (self.cqs.get(cq.0)?, &mut self.direct);
        self.channel.drop_notices(|cq| direct.iter_mut().for_each(|it| it.count_notice(cq)))?;
        direct.as_mut().map_or_else(|| self.channel.arm(raw), |direct| direct.arm(cq))
    }
}
