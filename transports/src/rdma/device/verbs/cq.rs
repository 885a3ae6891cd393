//! Makes completion queues.

use std::ffi::c_void;

use super::channel::Channel;
use super::context::Context;
use super::extended::ThreadDomain;
use super::object::{Owned, queue_bytes, refusal};
use super::sizes;
use super::sys::ibv_cq;
use crate::rdma::device::Result;

/// Makes a queue as near to `depth` as the driver allows, and gives its depth. Its events and
/// notices carry `tag`.
///
/// # Safety
/// The channel is of this context, and outlives the result.
pub(super) unsafe fn create(
    (context, threads): (&Context, Option<&ThreadDomain>),
    channel: &Channel,
    tag: *mut c_void,
    depth: u32,
) -> Result<(Owned<ibv_cq>, u32)> {
    let (verbs, channel) = (context.verbs, channel.as_ptr());
    sizes::first_accepted(sizes::halves(depth), |depth| {
        let entries = depth.try_into().unwrap_or(i32::MAX);
        // SAFETY: the caller guarantees the channel.
        let cq = unsafe {
            let extended = threads.and_then(|it| it.create_cq(context, depth, tag, channel));
            extended.map(Ok).unwrap_or_else(|| {
                let cq = verbs.ibv_create_cq(context.as_ptr(), entries, tag, channel, 0);
                Owned::new(cq, verbs.ibv_destroy_cq)
            })
        }
        .map_err(|errno| {
            refusal("ibv_create_cq", "completion queue", queue_bytes(depth, 64), errno)
        })?;
        // SAFETY: the queue is live.
        let reported = unsafe { (*cq.as_ptr()).cqe };
        Ok((cq, sizes::granted(depth, reported.try_into().unwrap_or(0))?))
    })
}
