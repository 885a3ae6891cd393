//! One rank's [`Device`]. Each call takes the fabric's lock, and notes any misuse that it reports.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::world::World;
use super::{Fabric, Misuse, NodeId, RankId, control, groups, post, qp};
use crate::rdma::device::*;

/// A port of a [`Fabric`], opened by one rank.
pub struct SimDevice {
    fabric: Fabric,
    rank: RankId,
    name: String,
    limits: Limits,
    address: PortAddress,
}

impl SimDevice {
    pub(super) fn open(fabric: &Fabric, node: NodeId) -> Self {
        let world = &mut *fabric.world();
        Self {
            fabric: fabric.clone(),
            rank: world.add_rank(node),
            name: format!("sim{}:1", node.0),
            limits: world.nodes[node].config.limits.clone(),
            address: world.nodes[node].address,
        }
    }

    /// Names this device to its fabric.
    pub fn rank(&self) -> RankId {
        self.rank
    }

    fn call<T>(&self, call: impl FnOnce(&mut World, RankId) -> Result<T>) -> Result<T> {
        let world = &mut *self.fabric.world();
        if !world.ranks[self.rank].alive {
            return Err(Error::Os { call: "a call by a killed rank", errno: libc::ENODEV });
        }
        call(world, self.rank).inspect_err(|error| {
            if let Error::Invalid(complaint) = error {
                world.violation(self.rank, Misuse::Invalid(complaint));
            }
        })
    }

    fn post<R>(
        &self,
        requests: &[R],
        post: impl Fn(&mut World, RankId, &R) -> Result<(), Misuse>,
    ) -> Result<(), PostError> {
        let world = &mut *self.fabric.world();
        if !world.ranks[self.rank].alive {
            return Err(PostError { posted: 0, errno: libc::ENODEV });
        }
        requests.iter().enumerate().try_for_each(|(posted, request)| {
            post(world, self.rank, request).map_err(|misuse| {
                world.violation(self.rank, misuse);
                let full = matches!(misuse, Misuse::SendQueueOverrun | Misuse::RecvQueueOverrun);
                PostError { posted, errno: if full { libc::ENOMEM } else { libc::EINVAL } }
            })
        })
    }
}

impl Device for SimDevice {
    fn name(&self) -> &str {
        &self.name
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn address(&self) -> PortAddress {
        self.address
    }

    fn now(&self) -> Duration {
        self.fabric.now()
    }

    fn retries(&self) -> Option<u64> {
        Some(self.fabric.world().ranks[self.rank].retries)
    }

    unsafe fn register(&mut self, data: *const u8, len: usize, access: Access) -> Result<Region> {
        self.call(|world, rank| {
            let rank = &mut world.ranks[rank];
            if world.net.chance(rank.config.registration_failure) {
                return Err(Error::Os { call: "registration", errno: libc::EFAULT });
            }
            // SAFETY: the callers of this function and of the posting ones vouch for the range.
            unsafe { rank.memory.register(data, len, access, rank.config.memlock) }
        })
    }

    fn deregister(&mut self, mr: Mr) -> Result<()> {
        self.call(|world, rank| world.ranks[rank].memory.deregister(mr))
    }

    fn create_cq(&mut self, depth: u32) -> Result<(Cq, u32)> {
        self.call(|world, rank| control::create_cq(world, rank, depth))
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result<()> {
        self.call(|world, rank| control::destroy_cq(&mut world.ranks[rank], cq))
    }

    fn create_srq(&mut self, depth: u32, sges: u32) -> Result<(Srq, Capacity)> {
        self.call(|world, rank| control::create_srq(world, rank, depth, sges))
    }

    fn join_xrc_domain(&mut self, job: u64) -> Result<XrcDomain> {
        self.call(|world, rank| control::join_xrc_domain(world, rank, job))
    }

    fn create_xrc_srq(&mut self, cq: Cq, depth: u32, sges: u32) -> Result<(Srq, SrqNum, Capacity)> {
        self.call(|world, rank| control::create_xrc_srq(world, rank, cq, depth, sges))
    }

    fn destroy_srq(&mut self, srq: Srq) -> Result<()> {
        self.call(|world, rank| control::destroy_srq(world, rank, srq))
    }

    fn create_qp(&mut self, spec: &QpSpec) -> Result<QueuePair> {
        self.call(|world, rank| control::create_qp(world, rank, spec))
    }

    fn connect(&mut self, qp: Qp, to: &Connection) -> Result<()> {
        self.call(|world, rank| control::connect(world, rank, qp, to))
    }

    fn set_error(&mut self, qp: Qp) -> Result<()> {
        self.call(|world, rank| world.ranks[rank].qp(qp).map(|at| qp::fail(world, at)))
    }

    fn reset_ud(&mut self, qp: Qp, qkey: QKey) -> Result<()> {
        self.call(|world, rank| control::reset_ud(world, rank, qp, qkey))
    }

    fn destroy_qp(&mut self, qp: Qp) -> Result<()> {
        self.call(|world, rank| control::destroy_qp(world, rank, qp))
    }

    fn create_ah(&mut self, to: &PortAddress) -> Result<Ah> {
        self.call(|world, rank| {
            if world.ranks[rank].config.lookups_fail {
                return Err(Error::Unresolved { seconds: 0 });
            }
            let route = world.route(world.ranks[rank].node, to)?;
            world.ranks[rank].ahs.insert(route).map(Ah)
        })
    }

    fn destroy_ah(&mut self, ah: Ah) -> Result<()> {
        self.call(|world, rank| {
            let route = world.ranks[rank].ahs.remove(ah.0);
            route.map(drop).ok_or(Error::Invalid("no such address handle"))
        })
    }

    fn join_group(&mut self, qp: Qp, group: u16) -> Result<Ah> {
        self.call(|world, rank| groups::join(world, rank, qp, group))
    }

    fn leave_group(&mut self, group: Ah) -> Result<()> {
        self.call(|world, rank| groups::leave(world, rank, group))
    }

    unsafe fn post_send(&mut self, qp: Qp, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        // SAFETY: the caller guarantees the pieces.
        self.post(requests, |world, rank, request| unsafe { post::send(world, rank, qp, request) })
    }

    unsafe fn post_recv(&mut self, qp: Qp, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        self.post(requests, |world, rank, request| post::recv(world, rank, qp, request))
    }

    unsafe fn post_srq_recv(
        &mut self,
        srq: Srq,
        requests: &[RecvRequest<'_>],
    ) -> Result<(), PostError> {
        self.post(requests, |world, rank, request| post::srq_recv(world, rank, srq, request))
    }

    fn poll(&mut self, cq: Cq, into: &mut [Completion]) -> Result<usize> {
        self.call(|world, rank| post::poll(world, rank, cq, into))
    }

    fn next_event(&mut self) -> Option<Event> {
        self.fabric.world().ranks[self.rank].events.pop_front()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn arm(&mut self, cq: Cq) -> Result<()> {
        self.call(|world, rank| {
            world.ranks[rank].notices.clear();
            world.ranks[rank].cq(cq).map(|queue| queue.armed = true)
        })
    }
}

impl Drop for SimDevice {
    fn drop(&mut self) {
        self.fabric.kill(self.rank);
    }
}
