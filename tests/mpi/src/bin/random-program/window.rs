//! A round's window. Every rank keeps a model of all ranks' memory, and holds what it fetches and
//! what its own memory becomes against that.

use std::{
    ffi::c_int,
    hash::{DefaultHasher, Hash, Hasher},
    slice,
};

use tagwire_mpi_tests::plan::{self, Access, Epoch, Operation, Step, Synchronization};

use crate::{
    access::{Started, slots, values},
    communicator::{Comm, Group},
    ffi,
    library::{check, note},
};

const SHARED: c_int = ffi::MPI_LOCK_SHARED as c_int;
const EXCLUSIVE: c_int = ffi::MPI_LOCK_EXCLUSIVE as c_int;

pub struct Window<'a> {
    comm: &'a Comm,
    plan: &'a plan::Window,
    raw: ffi::MPI_Win,
    memory: *mut i64,
    /// What `memory` points to, unless MPI has allocated that.
    _owned: Vec<i64>,
    /// As of the start of the epoch.
    model: Vec<Vec<i64>>,
    /// This rank's accesses of the epoch, whose buffers MPI may use until it closes.
    started: Vec<Started<'a>>,
}

impl<'a> Window<'a> {
    pub fn new(comm: &'a Comm, plan: &'a plan::Window) -> Self {
        let initial = |rank| (0..plan.slots).map(|slot| (rank << 32 | slot) as i64).collect();
        let model: Vec<Vec<i64>> = (0..comm.size()).map(initial).collect();
        let mut owned = model[comm.rank()].clone();
        let (mut memory, mut raw) = (owned.as_mut_ptr(), ffi::MPI_Win::default());
        let size = size_of_val(&owned[..]) as ffi::MPI_Aint;
        // SAFETY: either memory has that size, and lasts until the window is freed.
        unsafe {
            let info = ffi::MPI_INFO_NULL;
            if plan.allocated {
                let place = (&raw mut memory).cast();
                check(ffi::MPI_Win_allocate(size, 8, info, comm.raw(), place, &mut raw));
                memory.copy_from(owned.as_ptr(), plan.slots);
                comm.barrier();
            } else {
                check(ffi::MPI_Win_create(memory.cast(), size, 8, info, comm.raw(), &mut raw));
            }
        }
        note(if plan.allocated { "MPI_Win_allocate" } else { "MPI_Win_create" });
        Self { comm, plan, raw, memory, _owned: owned, model, started: Vec::new() }
    }

    /// Closing an epoch gives a line of the transcript.
    pub fn perform(&mut self, step: &Step) -> Option<String> {
        let epochs = &self.plan.epochs;
        match *step {
            Step::OpenEpoch(epoch) => self.open(&epochs[epoch]),
            Step::Access(epoch, access) => {
                self.access(epochs[epoch].synchronization, &epochs[epoch].accesses[access]);
            }
            Step::CloseEpoch(epoch) => {
                self.close(&epochs[epoch]);
                return Some(format!("epoch {epoch} {:016x}", self.verify(&epochs[epoch])));
            }
            _ => {}
        }
        None
    }

    /// The ranks that access this one's memory, and those whose memory it accesses, if any.
    fn partners(&self, epoch: &Epoch) -> [Option<Group>; 2] {
        let meets = |pair| epoch.accesses.iter().any(|it| (it.origin, it.target) == pair);
        let (rank, all) = (self.comm.rank(), 0..self.comm.size());
        let origins: Vec<_> = all.clone().filter(|&other| meets((other, rank))).collect();
        let targets: Vec<_> = all.filter(|&other| meets((rank, other))).collect();
        [origins, targets].map(|ranks| (!ranks.is_empty()).then(|| self.comm.group(&ranks)))
    }

    fn open(&self, epoch: &Epoch) {
        // SAFETY: the window and the groups are live.
        unsafe {
            match epoch.synchronization {
                Synchronization::Fence => check(ffi::MPI_Win_fence(0, self.raw)),
                Synchronization::Pscw => {
                    let [origins, targets] = self.partners(epoch);
                    origins.inspect(|group| check(ffi::MPI_Win_post(group.0, 0, self.raw)));
                    targets.inspect(|group| check(ffi::MPI_Win_start(group.0, 0, self.raw)));
                }
                Synchronization::Lock => {}
                Synchronization::LockAll => check(ffi::MPI_Win_lock_all(0, self.raw)),
            }
        }
    }

    fn close(&self, epoch: &Epoch) {
        // SAFETY: the window is live.
        unsafe {
            match epoch.synchronization {
                Synchronization::Fence => {
                    check(ffi::MPI_Win_fence(ffi::MPI_MODE_NOSUCCEED as c_int, self.raw));
                }
                Synchronization::Pscw => {
                    let [origins, targets] = self.partners(epoch);
                    targets.inspect(|_| check(ffi::MPI_Win_complete(self.raw)));
                    origins.inspect(|_| check(ffi::MPI_Win_wait(self.raw)));
                }
                Synchronization::Lock => {}
                Synchronization::LockAll => check(ffi::MPI_Win_unlock_all(self.raw)),
            }
        }
    }

    fn access(&mut self, synchronization: Synchronization, access: &'a Access) {
        let mut started = Started::new(access, &self.model);
        let (target, window, choice) = (access.target as c_int, self.raw, access.content % 6);
        // SAFETY: the window is live, and the buffers are kept until the epoch has closed.
        unsafe {
            if synchronization == Synchronization::Lock {
                let kind = if choice < 3 { SHARED } else { EXCLUSIVE };
                check(ffi::MPI_Win_lock(kind, target, 0, window));
            }
            started.call(window);
            match (synchronization, choice) {
                (Synchronization::Lock, _) => check(ffi::MPI_Win_unlock(target, window)),
                (Synchronization::LockAll, 0) => check(ffi::MPI_Win_flush(target, window)),
                (Synchronization::LockAll, 1) => check(ffi::MPI_Win_flush_all(window)),
                // On any layer, osc pt2pt's local flushes do not wait for what is fetched, and the
                // one for a single target hangs on what is queued for others.
                (Synchronization::LockAll, 2) => check(ffi::MPI_Win_flush_local_all(window)),
                _ => {}
            }
        }
        if access.by_request || synchronization == Synchronization::LockAll && choice < 2 {
            started.verify(&self.model);
        }
        if access.origin != access.target {
            let by = if access.by_request { " by request" } else { "" };
            note(format!("{:?}{by} under {synchronization:?}", access.operation));
        }
        self.started.push(started);
    }

    /// Gives a digest of what was fetched, and of this rank's memory.
    fn verify(&mut self, epoch: &Epoch) -> u64 {
        let mut digest = DefaultHasher::new();
        self.started.drain(..).for_each(|started| started.verify(&self.model).hash(&mut digest));
        for access in &epoch.accesses {
            for (slot, value) in slots(access).zip(values(access)) {
                let held = &mut self.model[access.target][slot];
                *held = match access.operation {
                    Operation::Get | Operation::CompareAndSwap(false) => *held,
                    Operation::Put | Operation::CompareAndSwap(true) => value,
                    _ => *held + value,
                };
            }
        }
        let rank = self.comm.rank();
        self.comm.barrier();
        // SAFETY: the memory has that length, and between the barriers no other rank touches it.
        let memory = unsafe {
            check(ffi::MPI_Win_lock(SHARED, rank as c_int, 0, self.raw));
            let memory = slice::from_raw_parts(self.memory, self.plan.slots).to_vec();
            check(ffi::MPI_Win_unlock(rank as c_int, self.raw));
            memory
        };
        self.comm.barrier();
        let wrong = memory.iter().zip(&self.model[rank]).position(|(ours, due)| ours != due);
        assert!(wrong.is_none(), "slot {wrong:?} is wrong after {epoch:?}");
        memory.hash(&mut digest);
        digest.finish()
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its one owner.
        check(unsafe { ffi::MPI_Win_free(&mut self.raw) });
    }
}
