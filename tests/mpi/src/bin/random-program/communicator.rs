//! Communicators, the calls that make them, and plain traffic on them. All return their errors.

use std::{ffi::c_int, mem::ManuallyDrop};

use tagwire_mpi_tests::plan::{Communicator, Origin, halves};

use crate::{
    ffi,
    library::{Status, UNSET, check},
};

/// Signals have tag 0 on the same communicator.
const CREATION_TAG: c_int = 1;

/// Dropping it frees it.
pub struct Comm(ffi::MPI_Comm);

// SAFETY: the program starts threads only under `MPI_THREAD_MULTIPLE`.
unsafe impl Send for Comm {}
// SAFETY: as above.
unsafe impl Sync for Comm {}

/// An `MPI_Comm_idup` that has started.
pub struct Idup(Box<ffi::MPI_Comm>, ffi::MPI_Request);

pub struct Group(pub ffi::MPI_Group);

impl Comm {
    /// The communicator that `call` stores, unless that is null.
    ///
    /// # Safety
    /// It must store one that nothing else frees.
    pub unsafe fn made_by(call: impl FnOnce(*mut ffi::MPI_Comm) -> c_int) -> Option<Self> {
        let mut raw = ffi::MPI_Comm::default();
        check(call(&mut raw));
        // SAFETY: the caller vouches for the handle.
        unsafe {
            (raw != ffi::MPI_COMM_NULL).then(|| {
                check(ffi::MPI_Comm_set_errhandler(raw, ffi::MPI_ERRORS_RETURN));
                Self(raw)
            })
        }
    }

    pub fn world() -> ManuallyDrop<Self> {
        // SAFETY: a constant of the C library.
        ManuallyDrop::new(Self(unsafe { ffi::MPI_COMM_WORLD }))
    }

    pub fn alone() -> ManuallyDrop<Self> {
        // SAFETY: a constant of the C library.
        ManuallyDrop::new(Self(unsafe { ffi::MPI_COMM_SELF }))
    }

    pub fn raw(&self) -> ffi::MPI_Comm {
        self.0
    }

    fn query(&self, call: unsafe extern "C" fn(ffi::MPI_Comm, *mut c_int) -> c_int) -> usize {
        let mut answer = 0;
        // SAFETY: each of the calls below only writes its answer.
        check(unsafe { call(self.0, &mut answer) });
        answer as usize
    }

    pub fn rank(&self) -> usize {
        self.query(ffi::MPI_Comm_rank)
    }

    pub fn size(&self) -> usize {
        self.query(ffi::MPI_Comm_size)
    }

    pub fn remote_size(&self) -> usize {
        self.query(ffi::MPI_Comm_remote_size)
    }

    pub fn dup(&self) -> Self {
        // SAFETY: the call makes a new one.
        unsafe { Self::made_by(|new| ffi::MPI_Comm_dup(self.0, new)) }.expect("a member")
    }

    pub fn idup(&self) -> Idup {
        let mut idup = Idup(Box::new(self.0), ffi::MPI_Request::default());
        // SAFETY: the new handle's place stays put until the wait.
        check(unsafe { ffi::MPI_Comm_idup(self.0, &mut *idup.0, &mut idup.1) });
        idup
    }

    pub fn merge(&self, high: bool) -> Self {
        // SAFETY: the call makes a new one.
        unsafe { Self::made_by(|new| ffi::MPI_Intercomm_merge(self.0, high.into(), new)) }
            .expect("a member")
    }

    pub fn group(&self, members: &[usize]) -> Group {
        let members: Vec<_> = members.iter().map(|&rank| rank as c_int).collect();
        let [mut all, mut some] = [ffi::MPI_Group::default(); 2];
        // SAFETY: the list has that length, and each group is freed once.
        unsafe {
            check(ffi::MPI_Comm_group(self.0, &mut all));
            check(ffi::MPI_Group_incl(all, members.len() as c_int, members.as_ptr(), &mut some));
        }
        drop(Group(all));
        Group(some)
    }

    /// This rank's side of each of the plans' `halves`, from which intercommunicators are made.
    ///
    /// Open MPI destroys an intercommunicator at its free, whatever is pending, if its context is
    /// below that of the side that it was made from. So these must be the first communicators made.
    pub fn sides(&self) -> Vec<Self> {
        (1..self.size()).map(|cut| self.split(&halves(self.size(), cut))).collect()
    }

    /// Makes what the plan says, from this communicator or from one of the others.
    pub fn make(&self, plan: &Communicator, lasting: &[Self], sides: &[Self]) -> Option<Self> {
        match plan.origin {
            Origin::Dup(parent) | Origin::Idup(parent) => Some(lasting[parent].dup()),
            Origin::Lasting | Origin::Split => Some(self.split(&plan.groups)),
            Origin::Create => {
                let group = self.group(&plan.groups[0]);
                // SAFETY: the call makes a new one.
                unsafe { Self::made_by(|new| ffi::MPI_Comm_create(self.0, group.0, new)) }
            }
            Origin::CreateGroup => {
                let group = self.group(&plan.groups[plan.group_of(self.rank())?]);
                // SAFETY: the call makes a new one.
                unsafe {
                    Self::made_by(|it| {
                        ffi::MPI_Comm_create_group(self.0, group.0, CREATION_TAG, it)
                    })
                }
            }
            Origin::Inter => Some(self.join(&sides[plan.groups[0].len() - 1], &plan.groups)),
            Origin::Merge(cut) => {
                let (low, high) = plan.groups[0].split_at(cut);
                let groups = [low.to_vec(), high.to_vec()];
                Some(self.join(&self.split(&groups), &groups).merge(high.contains(&self.rank())))
            }
        }
    }

    fn split(&self, groups: &[Vec<usize>]) -> Self {
        let place = |(colour, group): (usize, &Vec<usize>)| {
            Some((colour, group.iter().position(|&rank| rank == self.rank())? as c_int))
        };
        let (colour, key) = groups.iter().enumerate().find_map(place).expect("a group for each");
        // SAFETY: the call makes a new one.
        let new = unsafe { Self::made_by(|it| ffi::MPI_Comm_split(self.0, colour as _, key, it)) };
        new.expect("a member")
    }

    fn join(&self, local: &Self, groups: &[Vec<usize>]) -> Self {
        let leader = groups[usize::from(groups[0].contains(&self.rank()))][0] as c_int;
        // SAFETY: the call makes a new one.
        unsafe {
            Self::made_by(|it| {
                ffi::MPI_Intercomm_create(local.0, 0, self.0, leader, CREATION_TAG, it)
            })
        }
        .expect("a member")
    }

    pub fn disconnect(self) {
        // SAFETY: the handle is not freed again.
        check(unsafe { ffi::MPI_Comm_disconnect(&mut ManuallyDrop::new(self).0) });
    }

    pub fn barrier(&self) {
        // SAFETY: the handle is live.
        check(unsafe { ffi::MPI_Barrier(self.0) });
    }

    pub fn send(&self, to: usize, tag: c_int, data: &[u8]) {
        let (start, len) = (data.as_ptr().cast(), data.len() as c_int);
        // SAFETY: the count is the slice's.
        check(unsafe { ffi::MPI_Send(start, len, ffi::MPI_UINT8_T, to as c_int, tag, self.0) });
    }

    pub fn probe(&self, from: c_int, tag: c_int) -> Status {
        let mut status = UNSET;
        // SAFETY: it only writes the status.
        check(unsafe { ffi::MPI_Probe(from, tag, self.0, &mut status) });
        status.into()
    }

    pub fn iprobe(&self, from: c_int, tag: c_int) -> Option<Status> {
        let (mut found, mut status) = (0, UNSET);
        // SAFETY: it only writes the flag and the status.
        check(unsafe { ffi::MPI_Iprobe(from, tag, self.0, &mut found, &mut status) });
        (found != 0).then(|| status.into())
    }

    /// A message of at most `room` bytes.
    pub fn receive(&self, from: usize, tag: c_int, room: usize) -> Vec<u8> {
        let (mut data, mut status) = (vec![0u8; room], UNSET);
        let (start, from) = (data.as_mut_ptr().cast(), from as c_int);
        // SAFETY: the count is the vector's.
        check(unsafe {
            ffi::MPI_Recv(start, room as c_int, ffi::MPI_UINT8_T, from, tag, self.0, &mut status)
        });
        data.truncate(Status::from(status).size as usize);
        data
    }

    pub fn signal(&self, to: usize) {
        self.send(to, 0, &[0]);
    }

    pub fn await_signal(&self, from: usize) {
        self.receive(from, 0, 1);
    }
}

impl Idup {
    pub fn wait(mut self) -> Comm {
        // SAFETY: the request is live, and its communicator is new.
        unsafe {
            Comm::made_by(|new| {
                let code = ffi::MPI_Wait(&mut self.1, ffi::MPI_STATUS_IGNORE);
                *new = *self.0;
                code
            })
        }
        .expect("a member")
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its one owner.
        check(unsafe { ffi::MPI_Comm_free(&mut self.0) });
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its one owner.
        check(unsafe { ffi::MPI_Group_free(&mut self.0) });
    }
}
