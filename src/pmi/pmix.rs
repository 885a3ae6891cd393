//! A client of PMIx, which Open MPI's mpirun and `srun --mpi=pmix` serve.
//!
//! Its wire protocol is private, so this loads `libpmix`. A barrier brings what the ranks have put
//! to every host. Left to the first request, that would need the rank's own host, which never
//! answers once its ranks have finished.

mod sys;

use std::ffi::{CStr, CString, c_int};
use std::io;
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};

use self::sys::{Bytes, Data, Info, Library, Proc, Status, Value};
use super::{Place, PmiError, Session};

/// How long the launcher may wait for a value that no barrier has brought.
const GET_SECONDS: c_int = 120;
const FAILED: &str = "the launcher or another rank has probably failed";

#[derive(Debug)]
pub(super) struct Pmix {
    library: Library,
    me: Proc,
}

/// A value that the library has given to us.
struct Owned(*mut Value);

impl Owned {
    fn number(&self) -> Option<u32> {
        // SAFETY: the value is live, and its kind says which field it has.
        unsafe { ((*self.0).kind == sys::UINT32).then(|| (*self.0).data.uint32) }
    }

    fn object(&self) -> Option<Bytes> {
        // SAFETY: as in `number`.
        unsafe { ((*self.0).kind == sys::BYTE_OBJECT).then(|| (*self.0).data.bo) }
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        self.object().map(|Bytes { bytes, size }| match size {
            0 => Vec::new(),
            // SAFETY: an object that is not empty points to so many bytes.
            _ => unsafe { std::slice::from_raw_parts(bytes.cast(), size) }.to_vec(),
        })
    }
}

impl Drop for Owned {
    /// Before PMIx 4 there is no function for this, only a macro that does the same.
    fn drop(&mut self) {
        // SAFETY: both came from `malloc`, and are ours alone.
        unsafe {
            libc::free(self.object().map_or(null_mut(), |it| it.bytes.cast()));
            libc::free(self.0.cast());
        }
    }
}

fn key(name: &str) -> CString {
    CString::new(format!("tagwire.{name}")).expect("a name is a word")
}

/// Neither the loader nor the library says when that is why it has failed.
fn lack_of_descriptors() -> Option<PmiError> {
    // The library takes several, and has closed them again.
    let pairs: io::Result<Vec<_>> = (0..4).map(|_| UnixStream::pair()).collect();
    PmiError::shortage(&pairs.err()?)
}

impl Pmix {
    pub fn connect() -> Result<(Self, Place), PmiError> {
        let library = Library::load().map_err(|error| {
            let text = error.to_string();
            // The loader tells of a refused mapping in these words alone.
            let unmapped = text.contains("failed to map segment").then(|| {
                PmiError::Shortage(format!("{text}; check `ulimit -v`, and for a noexec mount"))
            });
            unmapped.or_else(lack_of_descriptors).unwrap_or(PmiError::Library(text))
        })?;
        let mut pmix = Self { library, me: Proc { nspace: [0; _], rank: 0 } };
        // SAFETY: it fills in the process, and is given no directives.
        let status = unsafe { (pmix.library.init)(&mut pmix.me, null_mut(), 0) };
        let advice = "check that the launcher started this very process, and that libpmix is no \
                      older than the launcher's; to run alone, unset PMIX_RANK and PMIX_NAMESPACE";
        pmix.check(status, "reach the launcher", advice)
            .map_err(|error| lack_of_descriptors().unwrap_or(error))?;
        let rank = pmix.me.rank as usize;
        let size = pmix.value(sys::JOB_SIZE, sys::RANK_WILDCARD, "tell the job's size")?.number();
        let size = size.map(|size| size as usize).filter(|&size| rank < size).ok_or_else(|| {
            let problem = format!("is {rank}, which is not below the job's size ({size:?})");
            PmiError::Environment { name: "PMIX_RANK", problem }
        })?;
        Ok((pmix, Place { rank, size }))
    }

    fn check(&self, status: Status, task: &str, advice: &'static str) -> Result<(), PmiError> {
        if status == sys::SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let status = unsafe { CStr::from_ptr((self.library.error_string)(status)) };
        Err(PmiError::Pmix { task: task.into(), status: status.to_string_lossy().into(), advice })
    }

    fn value(&self, key: &CStr, rank: u32, task: &str) -> Result<Owned, PmiError> {
        let (owner, mut value) = (Proc { rank, ..self.me }, null_mut());
        let timeout = Info::integer(sys::TIMEOUT, GET_SECONDS);
        // SAFETY: every pointer is to a live value of the declared type.
        let status = unsafe { (self.library.get)(&owner, key.as_ptr(), &timeout, 1, &mut value) };
        let is_missing = status == sys::SUCCESS && value.is_null();
        self.check(if is_missing { sys::ERR_NOT_FOUND } else { status }, task, FAILED)?;
        Ok(Owned(value))
    }
}

impl Session for Pmix {
    fn put(&mut self, name: &str, bytes: &[u8]) -> Result<(), PmiError> {
        let bo = Bytes { bytes: bytes.as_ptr().cast_mut().cast(), size: bytes.len() };
        let (key, mut value) = (key(name), Value { kind: sys::BYTE_OBJECT, data: Data { bo } });
        // SAFETY: it copies the key and the value, and changes neither.
        let status = unsafe { (self.library.put)(sys::GLOBAL, key.as_ptr(), &mut value) };
        self.check(status, &format!("store this rank's {name}"), FAILED)?;
        // SAFETY: the library is initialised.
        let status = unsafe { (self.library.commit)() };
        self.check(status, &format!("publish this rank's {name}"), FAILED)
    }

    fn barrier(&mut self) -> Result<(), PmiError> {
        let collect = Info::flag(sys::COLLECT_DATA);
        // SAFETY: no list of processes means the whole job, and the directive is live.
        let status = unsafe { (self.library.fence)(null(), 0, &collect, 1) };
        self.check(status, "wait for the other ranks", FAILED)
    }

    fn get(&mut self, name: &str, rank: usize) -> Result<Vec<u8>, PmiError> {
        let task = format!("fetch the {name} of rank {rank}");
        self.value(&key(name), rank as u32, &task)?.bytes().ok_or(PmiError::Foreign(rank))
    }

    fn finalize(&mut self) -> Result<(), PmiError> {
        // SAFETY: it is given no directives.
        let status = unsafe { (self.library.finalize)(null(), 0) };
        self.check(status, "leave the job", FAILED)
    }
}
