//! The sender's side of a direct copy: the buffers on offer, and the help that was asked for.
//!
//! A request is honoured only for a buffer that is exposed to the peer that sent it, and only
//! within that buffer.

use std::collections::VecDeque;

use slab::Slab;
use zerocopy::FromBytes;

use super::claim::Plan;
use super::{Exposure, Request, cross_copy, is_lasting};
use crate::shm::layout::TRANSFERS;
use crate::shm::links::Links;
use crate::{Handle, LinkId, PeerId};

struct Exposed {
    link: LinkId,
    peer: PeerId,
    data: usize,
    len: usize,
}

struct Job {
    key: usize,
    plan: Plan,
    slot: usize,
    into: u64,
}

#[derive(Default)]
pub struct Assistant {
    exposed: Slab<Exposed>,
    jobs: VecDeque<Job>,
}

impl Assistant {
    /// Pairs with `retract`.
    ///
    /// # Safety
    /// The buffer stays readable until then, or until its link is no longer open.
    pub unsafe fn expose(
        &mut self,
        link: LinkId,
        peer: PeerId,
        data: *const u8,
        len: usize,
    ) -> Handle {
        let data = data.expose_provenance();
        let key = self.exposed.insert(Exposed { link, peer, data, len });
        Handle(zerocopy::transmute!(Exposure::new(data as u64, key as u32)))
    }

    pub fn retract(&mut self, handle: Handle) {
        let exposure: Exposure = zerocopy::transmute!(handle.0);
        self.exposed.try_remove(exposure.key as usize);
        self.jobs.retain(|job| job.key != exposure.key as usize);
    }

    /// Takes the payload of an `ASSIST` frame; false if it is not a sound one.
    pub fn accept(&mut self, from: PeerId, payload: &[u8]) -> bool {
        let Ok(request) = Request::read_from_bytes(payload) else { return false };
        let (key, len, slot) = (request.key as usize, request.len as usize, request.slot as usize);
        let offered = self.exposed.get(key).is_some_and(|it| it.peer == from && len <= it.len);
        let sound = offered
            && slot < TRANSFERS
            && request.into.checked_add(request.len).is_some()
            && request.checksum == request.right_checksum();
        if sound {
            let plan = Plan::new(request.generation, len);
            self.jobs.push_back(Job { key, plan, slot, into: request.into });
        }
        sound
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Writes one chunk, if any is left to claim.
    pub fn work(&mut self, links: &mut Links) -> bool {
        while let Some(job) = self.jobs.front() {
            let exposed = &self.exposed[job.key];
            let remote = &mut links[exposed.link];
            if let Some(outbound) = remote.outbound().filter(|_| remote.may_write)
                && let shared = &outbound.lobby().transfers[job.slot].0
                && let Some(claim) = job.plan.claim_back(shared)
            {
                let bytes = job.plan.bytes(&claim);
                let (from, into) = (exposed.data + bytes.start, job.into + bytes.start as u64);
                // SAFETY: the buffer is exposed on an open link, and `accept` bounded the plan.
                let result = unsafe {
                    cross_copy(libc::process_vm_writev, remote.pid(), from, into, bytes.len())
                };
                let Err(error) = result else {
                    job.plan.finish_back(shared, &claim);
                    return true;
                };
                job.plan.return_back(shared, &claim);
                log::debug!("process_vm_writev to process {} failed: {error}", remote.pid());
                remote.may_write = !is_lasting(&error);
            }
            self.jobs.pop_front();
        }
        false
    }
}
