//! One call on a window, with its buffers.

use std::ffi::c_int;

use tagwire_mpi_tests::plan::{Access, Operation};

use crate::{
    datatype::Datatype,
    ffi,
    library::{check, on_ob1},
};

pub struct Started<'a> {
    access: &'a Access,
    /// The values, and then the one to compare with.
    given: Vec<i64>,
    fetched: Vec<i64>,
}

pub fn values(access: &Access) -> impl Iterator<Item = i64> {
    let mut rng = fastrand::Rng::with_seed(access.content);
    (0..access.count).map(move |_| rng.i64(-1 << 48..1 << 48))
}

pub fn slots(access: &Access) -> impl Iterator<Item = usize> {
    (access.first..).step_by(access.stride).take(access.count)
}

impl<'a> Started<'a> {
    /// `model` is each rank's memory as the epoch found it.
    pub fn new(access: &'a Access, model: &[Vec<i64>]) -> Self {
        let there = model[access.target][access.first];
        let compared = there + i64::from(access.operation == Operation::CompareAndSwap(false));
        let given = values(access).chain([compared]).collect();
        Self { access, given, fetched: vec![0; access.count] }
    }

    /// Makes the call, and waits for its request if it has one.
    ///
    /// # Safety
    /// The window must be live, and `self` must last until the access is complete.
    pub unsafe fn call(&mut self, window: ffi::MPI_Win) {
        use Operation::*;
        let Access { operation, by_request, count, stride, .. } = *self.access;
        let (given, fetched) = (self.given.as_ptr().cast(), self.fetched.as_mut_ptr().cast());
        let compared = self.given[count..].as_ptr().cast();
        let (target, first) = (self.access.target as c_int, self.access.first as ffi::MPI_Aint);
        let integer = Datatype::integer();
        let spaced = (stride > 1).then(|| integer.vector(count, 1, stride));
        let (count, integer) = (count as c_int, integer.raw);
        let (far_count, far) = spaced.as_ref().map_or((count, integer), |it| (1, it.raw));
        // SAFETY: the buffers hold `count` integers, and the plan sizes the window for the access.
        unsafe {
            let (sum, mut request) = (ffi::MPI_SUM, ffi::MPI_REQUEST_NULL);
            check(match (operation, by_request) {
                (Put, false) => {
                    ffi::MPI_Put(given, count, integer, target, first, far_count, far, window)
                }
                (Put, true) => ffi::MPI_Rput(
                    given,
                    count,
                    integer,
                    target,
                    first,
                    far_count,
                    far,
                    window,
                    &mut request,
                ),
                (Get, false) => {
                    ffi::MPI_Get(fetched, count, integer, target, first, far_count, far, window)
                }
                (Get, true) => ffi::MPI_Rget(
                    fetched,
                    count,
                    integer,
                    target,
                    first,
                    far_count,
                    far,
                    window,
                    &mut request,
                ),
                (Accumulate, false) => ffi::MPI_Accumulate(
                    given, count, integer, target, first, far_count, far, sum, window,
                ),
                (Accumulate, true) => ffi::MPI_Raccumulate(
                    given,
                    count,
                    integer,
                    target,
                    first,
                    far_count,
                    far,
                    sum,
                    window,
                    &mut request,
                ),
                (GetAccumulate, false) => ffi::MPI_Get_accumulate(
                    given, count, integer, fetched, count, integer, target, first, far_count, far,
                    sum, window,
                ),
                (GetAccumulate, true) => ffi::MPI_Rget_accumulate(
                    given,
                    count,
                    integer,
                    fetched,
                    count,
                    integer,
                    target,
                    first,
                    far_count,
                    far,
                    sum,
                    window,
                    &mut request,
                ),
                (FetchAndOp, _) => {
                    ffi::MPI_Fetch_and_op(given, fetched, integer, target, first, sum, window)
                }
                // On ob1, osc pt2pt hangs if another access comes while a swap's answer waits.
                (CompareAndSwap(swaps), _) if on_ob1() => {
                    let operator = if swaps { ffi::MPI_REPLACE } else { ffi::MPI_NO_OP };
                    ffi::MPI_Fetch_and_op(given, fetched, integer, target, first, operator, window)
                }
                (CompareAndSwap(_), _) => ffi::MPI_Compare_and_swap(
                    given, compared, fetched, integer, target, first, window,
                ),
            });
            check(ffi::MPI_Wait(&mut request, ffi::MPI_STATUS_IGNORE));
        }
    }

    /// Checks what was fetched, and gives it, where that does not depend on timing.
    pub fn verify(&self, model: &[Vec<i64>]) -> &[i64] {
        let access = self.access;
        if matches!(access.operation, Operation::Put | Operation::Accumulate) || access.first == 0 {
            return &[];
        }
        let due = slots(access).map(|slot| model[access.target][slot]);
        assert!(due.eq(self.fetched.iter().copied()), "{access:?} fetched wrong values");
        &self.fetched
    }
}
