//! What all calls of MPI share: error codes, statuses, and a record of what this run has done.

use std::{
    collections::BTreeSet,
    ffi::c_int,
    mem, ptr,
    sync::{Mutex, OnceLock},
};

use crate::ffi;

pub const SUCCESS: c_int = ffi::MPI_SUCCESS as c_int;
pub const ERR_TRUNCATE: c_int = ffi::MPI_ERR_TRUNCATE as c_int;
pub const ERR_IN_STATUS: c_int = ffi::MPI_ERR_IN_STATUS as c_int;
pub const ERR_PENDING: c_int = ffi::MPI_ERR_PENDING as c_int;

/// A status for a call to fill. No field holds what MPI would put there.
pub const UNSET: ffi::MPI_Status = {
    // Intel MPI's probes leave the lowest bit of one, which means cancelled, as they find it.
    // SAFETY: it holds only integers.
    let private: ffi::MPI_Status = unsafe { mem::transmute([6u8; size_of::<ffi::MPI_Status>()]) };
    ffi::MPI_Status { MPI_SOURCE: -77, MPI_TAG: -77, MPI_ERROR: -77, ..private }
};

/// The argument of that name. Where a layer other than tagwire is wrong, its run takes another way
/// to the results that the plan expects, and tagwire's run is held to those.
pub static LAYER: OnceLock<String> = OnceLock::new();

static DONE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub fn on_ob1() -> bool {
    on(&["ob1"])
}

/// Whether the MPI has its own layer over libfabric, whose faults show with any provider.
pub fn on_libfabric() -> bool {
    on(&["cm", "mpich", "intel"])
}

pub fn on(layers: &[&str]) -> bool {
    LAYER.get().is_some_and(|layer| layers.contains(&layer.as_str()))
}

pub fn initialize(threads: bool) {
    let wanted = if threads { ffi::MPI_THREAD_MULTIPLE } else { ffi::MPI_THREAD_SINGLE } as c_int;
    let mut granted = -1;
    // SAFETY: it takes null for the arguments, and writes the level.
    check(unsafe { ffi::MPI_Init_thread(ptr::null_mut(), ptr::null_mut(), wanted, &mut granted) });
    assert_eq!(granted, wanted);
}

pub fn finalize() {
    // SAFETY: it takes nothing.
    check(unsafe { ffi::MPI_Finalize() });
}

/// Records that this process has done something, for the test of what programs cover.
pub fn note(what: impl Into<String>) {
    DONE.lock().expect("a panic ends the process").insert(what.into());
}

/// All that was noted, a line each.
pub fn notes() -> String {
    DONE.lock().expect("a panic ends the process").iter().flat_map(|it| [it, "\n"]).collect()
}

#[track_caller]
pub fn check(code: c_int) {
    assert!(code == SUCCESS, "an MPI call failed with error class {}", class_of(code));
}

pub fn class_of(code: c_int) -> c_int {
    let mut class = code;
    // SAFETY: it only writes the class.
    unsafe { ffi::MPI_Error_class(code, &mut class) };
    class
}

pub fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        if let Some(found) = attempt() {
            return found;
        }
    }
}

pub fn has_threads() -> bool {
    let mut level = 0;
    // SAFETY: it only writes the level.
    check(unsafe { ffi::MPI_Query_thread(&mut level) });
    level == ffi::MPI_THREAD_MULTIPLE as c_int
}

/// What a status says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub source: c_int,
    pub tag: c_int,
    pub size: c_int,
    pub cancelled: bool,
}

impl From<ffi::MPI_Status> for Status {
    fn from(status: ffi::MPI_Status) -> Self {
        let (mut size, mut cancelled) = (0, 0);
        // SAFETY: these only read the status and write their result.
        unsafe {
            check(ffi::MPI_Get_count(&status, ffi::MPI_UINT8_T, &mut size));
            check(ffi::MPI_Test_cancelled(&status, &mut cancelled));
        }
        Self { source: status.MPI_SOURCE, tag: status.MPI_TAG, size, cancelled: cancelled != 0 }
    }
}

/// How an operation ended.
#[derive(Clone, Copy, Debug)]
pub struct End {
    /// `None` if the call was told to ignore it.
    pub status: Option<Status>,
    /// The error's class.
    pub error: c_int,
    /// Whether its request's handle is still not null.
    pub survives: bool,
}

impl End {
    /// From a call that reports on one operation, and so must leave `MPI_ERROR` alone.
    pub fn single(code: c_int, status: Option<ffi::MPI_Status>) -> Self {
        let is_untouched = |error| error == UNSET.MPI_ERROR || error == code && on_libfabric();
        assert!(status.is_none_or(|it| is_untouched(it.MPI_ERROR)), "{status:?} has an error");
        Self { status: status.map(Status::from), error: class_of(code), survives: false }
    }
}
