//! What to ask a driver for, and what to make of its answer.
//!
//! The limits that an adapter advertises do not all hold at once: mlx5 refuses a send queue by the
//! product of its depth and its inline size, and each kind of queue pair has its own inline limit.
//! Other drivers, such as hfi1 and qib, succeed and report less than was asked.

use std::iter::successors;

use super::sys::ibv_qp_cap;
use crate::rdma::device::{Capacity, Error, Result};

/// The inline sizes that are tried, the first when the device is opened.
pub(super) const INLINE_SIZES: [u32; 8] = [512, 256, 192, 128, 96, 64, 32, 0];

/// A size, its half, and so on down to one.
pub(super) fn halves(size: u32) -> impl Iterator<Item = u32> + Clone {
    successors(Some(size), |&size| (size > 1).then_some(size / 2))
}

/// A shared receive queue's size and smaller ones. Pieces are given up last.
pub(super) fn shared_queues(asked: Capacity) -> impl Iterator<Item = Capacity> {
    halves(asked.sges)
        .flat_map(move |sges| halves(asked.depth).map(move |depth| Capacity { depth, sges }))
}

/// A queue pair's size and smaller ones. Inline bytes are given up first.
pub(super) fn queue_pairs(asked: ibv_qp_cap) -> impl Iterator<Item = ibv_qp_cap> {
    let depth = asked.max_send_wr.max(asked.max_recv_wr);
    let sges = asked.max_send_sge.max(asked.max_recv_sge);
    shared_queues(Capacity { depth, sges }).flat_map(move |most| {
        let less = INLINE_SIZES.into_iter().filter(move |&size| size < asked.max_inline_data);
        [asked.max_inline_data].into_iter().chain(less).map(move |max_inline_data| ibv_qp_cap {
            max_send_wr: asked.max_send_wr.min(most.depth),
            max_recv_wr: asked.max_recv_wr.min(most.depth),
            max_send_sge: asked.max_send_sge.min(most.sges),
            max_recv_sge: asked.max_recv_sge.min(most.sges),
            max_inline_data,
        })
    })
}

/// Makes a queue of the first size that is not refused. If all are, gives the first one's error.
pub(super) fn first_accepted<Size, T>(
    sizes: impl Iterator<Item = Size>,
    mut create: impl FnMut(Size) -> Result<T>,
) -> Result<T> {
    let mut refusal = None;
    for size in sizes {
        match create(size) {
            Err(error @ (Error::Os { errno: libc::EINVAL, .. } | Error::Exhausted(_))) => {
                refusal.get_or_insert(error);
            }
            result => return result,
        }
    }
    Err(refusal.expect("the size that was asked for has been tried"))
}

/// How much of what was `asked` may be used, given what the driver `reported`.
pub(super) fn granted(asked: u32, reported: u32) -> Result<u32> {
    if asked > 0 && reported == 0 {
        return Err(Error::Unsupported("the driver made a queue that holds no request".into()));
    }
    Ok(asked.min(reported))
}

/// The same for a depth and a number of pieces.
pub(super) fn capacity(asked: [u32; 2], reported: [u32; 2]) -> Result<Capacity> {
    Ok(Capacity { depth: granted(asked[0], reported[0])?, sges: granted(asked[1], reported[1])? })
}
