//! Who an endpoint is, and where its segment is.

use std::fs::{self, File};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::{fmt, io};

use siphasher::sip::SipHasher24;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::host;

/// What two processes must have in common to count as being on one host.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Host {
    /// Part of the kernel's number. It only tells one obstacle from another.
    boot: U16,
    /// A hash of the user and group, or zero in a user namespace, where they go by other numbers.
    user: U16,
    /// A hash of all of that number, and of the PID and network namespaces.
    namespaces: U32,
}

impl Host {
    pub fn this() -> io::Result<Self> {
        let boot = host::boot_id()?;
        let namespaces =
            [host::namespace("/proc/self/ns/pid")?, host::namespace("/proc/thread-self/ns/net")?];
        let hash = SipHasher24::new_with_keys(boot, 0).hash(namespaces.as_bytes());
        let user =
            host::user().map_or(0, |ids| (SipHasher24::new().hash(ids.as_bytes()) as u16).max(1));
        Ok(Self { boot: (boot as u16).into(), user: user.into(), namespaces: (hash as u32).into() })
    }

    /// Why memory cannot be shared with a process on `other`, if it cannot.
    pub fn obstacle(&self, other: &Self) -> Option<&'static str> {
        if self.boot != other.boot {
            Some("the peer is on another host")
        } else if self.namespaces != other.namespaces {
            Some("the peer is in another PID or network namespace")
        } else if self.user != other.user && self.user != 0 && other.user != 0 {
            Some("the peer does not run as the same user and group")
        } else {
            None
        }
    }
}

/// The shared-memory part of an endpoint's address.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Part {
    pub host: Host,
    /// Linux has none above 2²².
    pid: [u8; 3],
    /// The segment's descriptor. One that does not fit has to be asked for.
    pub fd: U16,
}

impl Part {
    pub fn new(fd: RawFd) -> io::Result<Self> {
        let [pid @ .., _] = std::process::id().to_le_bytes();
        Ok(Self { host: Host::this()?, pid, fd: fd.try_into().unwrap_or(u16::MAX).into() })
    }

    pub fn pid(&self) -> u32 {
        let [low, middle, high] = self.pid;
        u32::from_le_bytes([low, middle, high, 0])
    }

    /// Opens a descriptor of the process through `/proc`, if it is of an unnamed file with this
    /// name. That needs no help from the process, but the right to inspect it, and a `/proc` of its
    /// own PID namespace. The number can be reused meanwhile, so the caller checks the file.
    pub fn open(&self, fd: u32, name: &[u8]) -> io::Result<File> {
        let path = format!("/proc/{}/fd/{fd}", self.pid());
        // Opening a device can have effects.
        if fs::read_link(&path)?.as_os_str().as_bytes()
            != [b"/memfd:", name, b" (deleted)"].concat()
        {
            return Err(io::ErrorKind::NotFound.into());
        }
        File::options().read(true).write(true).open(path)
    }
}

/// The name of an endpoint's segment and sockets, which anyone on the host can list. It is not zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Name(pub u64);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tagwire-{:016x}", self.0)
    }
}

/// All that it takes to connect to an endpoint.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Address {
    /// The endpoint's identity. Only those know it who were given the address.
    pub id: U64,
    pub part: Part,
}

/// Neither of these gives away the identity, or the other.
impl Address {
    pub fn name(&self) -> Name {
        Name(self.hash(b"name") | 1)
    }

    /// What shows that its bearer has the address.
    pub fn password(&self) -> u64 {
        self.hash(b"password")
    }

    fn hash(&self, purpose: &[u8]) -> u64 {
        SipHasher24::new_with_keys(self.id.get(), 0).hash(purpose)
    }
}
