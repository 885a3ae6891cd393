//! Where a segment is, and whether this process can get at it.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What two processes must have in common to count as being on one host.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Host {
    boot: U64,
    pid_namespace: U32,
    network_namespace: U32,
}

impl Host {
    pub fn this() -> io::Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let digits = boot.chars().filter_map(|digit| digit.to_digit(16));
        let namespace = |path| fs::metadata(path).map(|link| U32::new(link.ino() as u32));
        Ok(Self {
            boot: digits.fold(0, |sum: u64, digit| sum.rotate_left(4) ^ u64::from(digit)).into(),
            pid_namespace: namespace("/proc/self/ns/pid")?,
            network_namespace: namespace("/proc/self/ns/net")?,
        })
    }

    /// Why memory cannot be shared with a process on `other`, if it cannot.
    pub fn obstacle(&self, other: &Self) -> Option<&'static str> {
        if self.boot != other.boot {
            Some("the peer is on another host")
        } else if self.pid_namespace != other.pid_namespace {
            Some("the peer is in another PID namespace")
        } else if self.network_namespace != other.network_namespace {
            Some("the peer is in another network namespace")
        } else {
            None
        }
    }
}

/// The shared-memory part of an endpoint's address.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Address {
    pub host: Host,
    pub pid: U32,
    pub fd: U32,
    /// Tells the segment from whatever a later process with this number has open.
    pub inode: U32,
}

impl Address {
    /// The kernel lets only processes that may inspect the owner follow this path.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.fd)
    }

    /// Whether the owner is alive and still has its segment open.
    pub fn exists(&self) -> io::Result<bool> {
        // The path is made on the stack, since this runs within polls.
        let mut path = io::Cursor::new([0; 32]);
        write!(path, "/proc/{}/fd/{}", self.pid, self.fd)?;
        match fs::metadata(OsStr::from_bytes(&path.get_ref()[..path.position() as usize])) {
            Ok(file) => Ok(file.is_file() && file.ino() as u32 == self.inode.get()),
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
                Ok(false)
            }
            // A process that has ended and is not yet reaped refuses the look.
            Err(_) if self.is_zombie() => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn is_zombie(&self) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid));
        // The state follows the program's name, which is in brackets and may hold any character.
        stat.is_ok_and(|stat| stat.rsplit(") ").next().is_some_and(|s| s.starts_with(['Z', 'X'])))
    }
}
