//! A registrar that really pins: an io_uring fixed buffer keeps its pages just as an RDMA memory
//! region does, and writing it to a file shows what those pages hold.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::{io, ptr};

use io_uring::{IoUring, opcode, types};
use slab::Slab;
use tagwire_transports::rdma::pins::{Access, Keys, Region, Registrar, Span};

use crate::rig::Device;

pub struct Uring {
    ring: IoUring,
    slots: Slab<()>,
    scratch: File,
}

pub fn memory_file() -> File {
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"test".as_ptr(), libc::MFD_CLOEXEC) };
    assert!(fd >= 0, "{}", io::Error::last_os_error());
    // SAFETY: the descriptor is new.
    unsafe { File::from_raw_fd(fd) }
}

impl Uring {
    fn set(&self, slot: usize, buffer: libc::iovec) -> io::Result<()> {
        // SAFETY: the kernel only ever reads the buffer, through pages that it holds itself.
        unsafe { self.ring.submitter().register_buffers_update(slot as u32, &[buffer], None) }
    }
}

impl Registrar for Uring {
    fn register(&mut self, span: Span, _: Access) -> io::Result<Region> {
        let buffer = libc::iovec { iov_base: span.start as _, iov_len: span.len };
        self.set(self.slots.vacant_key(), buffer)?;
        let slot = self.slots.insert(()) as u32;
        Ok(Region { id: slot.into(), keys: Keys { local: slot, remote: slot } })
    }

    fn deregister(&mut self, region: Region) {
        self.slots.remove(region.id as usize);
        self.set(region.id as usize, libc::iovec { iov_base: ptr::null_mut(), iov_len: 0 })
            .unwrap();
    }
}

impl Device for Uring {
    fn open() -> io::Result<Self> {
        let ring = IoUring::new(2)?;
        ring.submitter().register_buffers_sparse(256)?;
        Ok(Self { ring, slots: Slab::new(), scratch: memory_file() })
    }

    fn read(&mut self, keys: Keys, span: Span) -> Vec<u8> {
        let file = types::Fd(self.scratch.as_raw_fd());
        let write = opcode::WriteFixed::new(file, span.start as _, span.len as _, keys.local as _);
        // SAFETY: the file and the fixed buffer outlive the write, which is awaited here.
        unsafe { self.ring.submission().push(&write.build()).unwrap() };
        self.ring.submit_and_wait(1).unwrap();
        assert_eq!(self.ring.completion().next().unwrap().result(), span.len as i32);
        let mut bytes = vec![0; span.len];
        self.scratch.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }
}
