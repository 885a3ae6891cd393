//! An XRC domain, and the file that names it.
//!
//! The kernel gives one domain to all who present the same inode. Here that is a memfd, which has
//! no path and goes with its last holder. A rank finds it among the open files of its user's
//! processes in /proc, where the kernel lets no other user in; any member will do, so none is
//! special. A rank that finds none makes its own, which costs queue pairs but not correctness.

use std::ffi::CString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::Duration;

use super::context::Context;
use super::object::{Owned, refusal};
use super::sys::*;
use crate::fork::CloseOnFork;
use crate::rdma::device::{Error, Result, XrcDomain};

const LOCK_TRIES: u32 = 5000;
const LOCK_PAUSE: Duration = Duration::from_millis(1);

/// Opens the job's domain, with the file that has to stay open while that is in use.
///
/// # Safety
/// The context outlives the result.
pub(super) unsafe fn open(
    context: &Context,
    job: u64,
) -> Result<(Owned<ibv_xrcd>, File, XrcDomain)> {
    let (open, close) = (context.open_xrcd()?, context.close_xrcd()?);
    let (file, id) = join(job).map_err(|error| Error::Os {
        call: "making the XRC domain's file",
        errno: error.raw_os_error().unwrap_or(libc::EIO),
    })?;
    let mut attributes = ibv_xrcd_init_attr {
        comp_mask: IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
        fd: file.as_raw_fd(),
        oflags: libc::O_CREAT,
    };
    // SAFETY: the caller guarantees the context.
    let domain = unsafe { Owned::new(open(context.as_ptr(), &mut attributes), close) }
        .map_err(|errno| refusal("ibv_open_xrcd", "XRC domain", 0, errno))?;
    Ok((domain, file, id))
}

/// Finds or makes the job's file. Others can find it for as long as the result stays open.
fn join(job: u64) -> io::Result<(File, XrcDomain)> {
    // SAFETY: `geteuid` has no precondition.
    let user = unsafe { libc::geteuid() };
    // Anyone can list the lock's name, and the job's number may be a secret.
    let mut hasher = DefaultHasher::new();
    (user, job).hash(&mut hasher);
    let name = format!("tagwire-xrc-{:016x}", hasher.finish());
    let file = match find(&name, user) {
        Some(file) => file,
        None => {
            let _lock = lock(&name);
            find(&name, user).map_or_else(|| create(&name), Ok)?
        }
    };
    let inode = file.metadata()?.ino();
    Ok((file, XrcDomain(inode)))
}

/// Keeps ranks that start together from each making a file. An abstract socket's name is freed
/// with its holder, however that ends.
fn lock(name: &str) -> Option<CloseOnFork<UnixDatagram>> {
    let address = SocketAddr::from_abstract_name(name).ok()?;
    for _ in 0..LOCK_TRIES {
        match CloseOnFork::open(|| UnixDatagram::bind_addr(&address)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                std::thread::sleep(LOCK_PAUSE)
            }
            other => return other.ok(),
        }
    }
    None
}

fn find(name: &str, user: u32) -> Option<File> {
    let wanted = format!("/memfd:{name} (deleted)");
    let is_wanted = |link: &Path| fs::read_link(link).is_ok_and(|to| to.as_os_str() == &*wanted);
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    entries(Path::new("/proc"))
        .filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit))
        .filter(|process| process.metadata().is_ok_and(|about| about.uid() == user))
        .flat_map(|process| entries(&process.path().join("fd")))
        .map(|descriptor| descriptor.path())
        .filter(|link| is_wanted(link))
        .find_map(|link| {
            // The descriptor may have been reused since, for anything at all.
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
            let file = File::options().read(true).custom_flags(flags).open(link).ok()?;
            let ours = format!("/proc/self/fd/{}", file.as_raw_fd());
            (is_wanted(Path::new(&ours)) && file.metadata().ok()?.uid() == user).then_some(file)
        })
}

fn create(name: &str) -> io::Result<File> {
    let name = CString::new(name)?;
    // SAFETY: the name is a C string.
    match unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and has no other owner.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}
