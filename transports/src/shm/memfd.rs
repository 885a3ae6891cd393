//! Files that have no path: a kill leaves none behind, and a full `/dev/shm` does not matter.

use std::ffi::CStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::PermissionsExt;

use nix::sys::resource::Resource;

use crate::host;

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Makes an empty one that only this user may open.
pub(super) fn create(name: &CStr) -> io::Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let file = unsafe { File::from_raw_fd(checked(libc::memfd_create(name.as_ptr(), flags))?) };
    file.set_permissions(Permissions::from_mode(0o600))?;
    Ok(file)
}

/// The longest that this process may make a file. The kernel's refusal comes with a signal that
/// kills.
pub(super) fn longest() -> usize {
    host::limit(Resource::RLIMIT_FSIZE).try_into().unwrap_or(usize::MAX)
}

pub(super) fn seal(file: &File, seals: i32) -> io::Result<()> {
    // SAFETY: a system call on an open descriptor, with no pointer.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) }).map(drop)
}

/// Any other kind of file has none.
pub(super) fn seals(file: &File) -> i32 {
    // SAFETY: a system call on an open descriptor, with no pointer.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) }.max(0)
}

pub(super) fn allocate(file: &File, at: usize, len: usize) -> io::Result<()> {
    loop {
        // SAFETY: a system call on an open descriptor, with no pointer.
        match checked(unsafe { libc::fallocate(file.as_raw_fd(), 0, at as _, len as _) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}
