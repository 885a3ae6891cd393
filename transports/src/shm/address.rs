//! Where a segment is, and whether this process can get at it.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::process::{self, Process};
use crate::host;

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
        let namespace = |link| host::namespace(link).map(U32::new);
        Ok(Self {
            boot: host::boot_id()?.into(),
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

    fn is_segment(&self, file: &Metadata) -> bool {
        file.is_file() && file.ino() as u32 == self.inode.get()
    }

    /// Whether the owner has not let go of its segment: some thread of its process, which was
    /// `born` then if that is known, may yet use it. This does not allocate.
    pub fn exists(&self, born: Option<u64>) -> io::Result<bool> {
        let file = process::at(format_args!("/proc/{}/fd/{}", self.pid, self.fd), Path::metadata);
        if file.as_ref().is_ok_and(|file| self.is_segment(file)) {
            return Ok(true);
        }
        let owner = Process::find(self.pid.get())?;
        match (owner.filter(|owner| born.is_none_or(|born| born == owner.born)), file) {
            (None, _) => Ok(false),
            (Some(owner), _) if owner.main_thread_ended => Ok(true),
            (_, Err(error)) if !process::is_absence(&error) => Err(error),
            _ => Ok(false),
        }
    }

    /// The segment's file, or `None` if its owner has let go of it.
    pub fn open(&self) -> io::Result<Option<File>> {
        let first = self.open_at(self.path().as_ref());
        if matches!(first, Ok(Some(_))) {
            return first;
        }
        match Process::find(self.pid.get())? {
            None => Ok(None),
            Some(owner) if owner.main_thread_ended => {
                let threads = fs::read_dir(format!("/proc/{}/task", self.pid));
                let mut paths = (threads.into_iter().flatten().flatten())
                    .map(|thread| thread.path().join(format!("fd/{}", self.fd)));
                Ok(paths.find_map(|path| self.open_at(&path).ok()?))
            }
            Some(_) => first,
        }
    }

    fn open_at(&self, path: &Path) -> io::Result<Option<File>> {
        // Looked at before, since opening a device can have effects, and after, since the
        // descriptor's number can be reused in between.
        let open = || {
            if !self.is_segment(&path.metadata()?) {
                return Ok(None);
            }
            let file = File::options().read(true).write(true).open(path)?;
            Ok(self.is_segment(&file.metadata()?).then_some(file))
        };
        open().or_else(|error| if process::is_absence(&error) { Ok(None) } else { Err(error) })
    }
}
