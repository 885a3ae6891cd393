//! A round's window and its epochs. A window is an array of 64-bit integers.
//!
//! Within an epoch each access has slots of its own, but for additions to slot 0. So what each
//! fetches, and what the window holds afterwards, do not depend on timing.

use fastrand::Rng;

use super::{Features, pick};

/// How an epoch is opened and closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Synchronization {
    /// `MPI_Win_fence`.
    Fence,
    /// Post, start, complete and wait.
    Pscw,
    /// `MPI_Win_lock` around each access.
    Lock,
    /// `MPI_Win_lock_all`, with flushes.
    LockAll,
}

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// `MPI_Put`.
    Put,
    /// `MPI_Get`.
    Get,
    /// `MPI_Accumulate` with `MPI_SUM`.
    Accumulate,
    /// `MPI_Get_accumulate` with `MPI_SUM`.
    GetAccumulate,
    /// `MPI_Fetch_and_op` with `MPI_SUM`.
    FetchAndOp,
    /// `MPI_Compare_and_swap`, with the value that is there or with another.
    CompareAndSwap(bool),
}

/// One call on a window.
#[derive(Clone, Debug)]
pub struct Access {
    /// The caller.
    pub origin: usize,
    /// Whose memory.
    pub target: usize,
    /// What it does.
    pub operation: Operation,
    /// The first slot. What is fetched from slot 0 depends on timing.
    pub first: usize,
    /// How many slots.
    pub count: usize,
    /// From one to the next.
    pub stride: usize,
    /// Whether it is the call that gives a request, such as `MPI_Rput`.
    pub by_request: bool,
    /// Seeds the values, and chooses among locks and among flushes.
    pub content: u64,
}

/// The accesses between two synchronizations.
#[derive(Clone, Debug)]
pub struct Epoch {
    /// Its kind.
    pub synchronization: Synchronization,
    /// In the order that each rank makes its own.
    pub accesses: Vec<Access>,
}

/// A window that lasts for a round.
#[derive(Clone, Debug)]
pub struct Window {
    /// Whether `MPI_Win_allocate` makes it, and not `MPI_Win_create`.
    pub allocated: bool,
    /// Its length on each rank.
    pub slots: usize,
    /// One after the other.
    pub epochs: Vec<Epoch>,
}

pub(super) fn window(rng: &mut Rng, ranks: usize, features: Features) -> Window {
    let allocated = rng.u8(..3) == 0;
    // On any layer, Open MPI's default windows crash in a swap on memory that the caller has mapped.
    let may_swap = |origin, target| features.has(Features::PT2PT) || !allocated && origin != target;
    let epochs: Vec<_> = (0..rng.usize(1..=3)).map(|_| epoch(rng, ranks, may_swap)).collect();
    let accesses = epochs.iter().flat_map(|epoch| &epoch.accesses);
    let slots = accesses.map(|it| it.first + it.count * it.stride).fold(1, usize::max);
    Window { allocated, slots, epochs }
}

fn epoch(rng: &mut Rng, ranks: usize, may_swap: impl Fn(usize, usize) -> bool) -> Epoch {
    use {Operation::*, Synchronization::*};
    let synchronization = pick(rng, &[Fence, Pscw, Lock, LockAll]);
    let mut unused = vec![1; ranks];
    // Many swaps at once make their target answer one while others arrive.
    let is_burst = rng.u8(..16) == 0;
    let length = if is_burst { 100 } else { rng.usize(1..=12) };
    let access = |_| {
        let (origin, target, equal) = (rng.usize(..ranks), rng.usize(..ranks), rng.bool());
        let operation =
            pick(rng, &[Put, Get, Accumulate, GetAccumulate, FetchAndOp, CompareAndSwap(equal)]);
        let operation = if is_burst { CompareAndSwap(equal) } else { operation };
        let is_ruled_out = matches!(operation, CompareAndSwap(_)) && !may_swap(origin, target);
        let operation = if is_ruled_out { FetchAndOp } else { operation };
        let is_single = matches!(operation, FetchAndOp | CompareAndSwap(_));
        let is_shared = matches!(operation, Accumulate | FetchAndOp) && rng.u8(..3) == 0;
        let (count, stride) = if is_single || is_shared {
            (1, 1)
        } else {
            // osc pt2pt overflows a buffer in a long `MPI_Get_accumulate` with gaps, on any layer.
            let stride = if operation == GetAccumulate { 1 } else { pick(rng, &[1, 1, 2]) };
            (pick(rng, &[1, 1, 2, 30, 500, 1100, 9000]), stride)
        };
        let first = if is_shared { 0 } else { unused[target] };
        unused[target] += count * stride;
        let by_request = matches!(synchronization, Lock | LockAll) && !is_single && rng.bool();
        Access { origin, target, operation, first, count, stride, by_request, content: rng.u64(..) }
    };
    Epoch { synchronization, accesses: (0..length).map(access).collect() }
}
