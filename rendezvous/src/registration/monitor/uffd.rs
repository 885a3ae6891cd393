//! The `userfaultfd` calls. Ranges are registered for write protection but never protected, which
//! brings their unmap, remap and discard events and no page faults. Nothing here allocates once the
//! descriptor is open.

use std::ffi::c_int;
use std::io::{self, ErrorKind};
use std::mem;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{Ordering::SeqCst, fence};

use linux_raw_sys::general::{
    _UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_WRITEPROTECT, UFFD_EVENT_REMAP, UFFD_EVENT_REMOVE,
    UFFD_EVENT_UNMAP, UFFD_FEATURE_EVENT_REMAP, UFFD_FEATURE_EVENT_REMOVE,
    UFFD_FEATURE_EVENT_UNMAP, UFFD_FEATURE_EXACT_ADDRESS, UFFD_FEATURE_PAGEFAULT_FLAG_WP,
    UFFD_USER_MODE_ONLY, UFFDIO, uffd_msg, uffdio_api, uffdio_range, uffdio_register,
    uffdio_writeprotect,
};

// The header defines these two with casts, which the bindings leave out.
const API_VERSION: u64 = 0xAA;
const MODE_WRITE_PROTECT: u64 = 1 << 1;

#[derive(Debug)]
pub struct Userfaultfd(OwnedFd);

impl Userfaultfd {
    pub fn open() -> io::Result<Self> {
        // Without the last flag the call needs privilege. It only concerns faults, and we have
        // none.
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | UFFD_USER_MODE_ONLY as c_int;
        // SAFETY: the call takes no pointer.
        let fd = check(unsafe { libc::syscall(libc::SYS_userfaultfd, flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let this = Self(unsafe { OwnedFd::from_raw_fd(fd as c_int) });

        let features = UFFD_FEATURE_PAGEFAULT_FLAG_WP
            | UFFD_FEATURE_EVENT_UNMAP
            | UFFD_FEATURE_EVENT_REMAP
            | UFFD_FEATURE_EVENT_REMOVE;
        let mut api = uffdio_api { api: API_VERSION, features: features.into(), ioctls: 0 };
        this.ioctl(_UFFDIO_API, &mut api)?;

        // Before Linux 5.15 `change_under_way` read a flag, not a count, and the first of two
        // unmaps to finish cleared it. A later feature stands for the fix in vendors' kernels.
        if api.features & u64::from(UFFD_FEATURE_EXACT_ADDRESS) == 0 && kernel_version() < (5, 15) {
            return Err(ErrorKind::Unsupported.into());
        }
        Ok(this)
    }

    /// Asks for the events of these pages, until they are unmapped.
    pub fn watch(&self, pages: Range<usize>) -> io::Result<()> {
        let range = uffdio_range { start: pages.start as u64, len: pages.len() as u64 };
        let mut request = uffdio_register { range, mode: MODE_WRITE_PROTECT, ioctls: 0 };
        self.ioctl(_UFFDIO_REGISTER, &mut request)
    }

    /// Whether some thread is between the start of a change to watched memory and the reading of
    /// its event. The kernel refuses write protection in that time, before it looks at the range.
    pub fn change_under_way(&self) -> io::Result<bool> {
        let mut nothing = uffdio_writeprotect { range: uffdio_range { start: 0, len: 0 }, mode: 0 };
        let answer = self.ioctl(_UFFDIO_WRITEPROTECT, &mut nothing);
        // The kernel reads its count unordered, and the caller's look at the log must come after.
        fence(SeqCst);
        match answer {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(true),
            Err(error) if error.kind() != ErrorKind::InvalidInput => Err(error),
            _ => Ok(false),
        }
    }

    /// Sleeps until there may be an event.
    pub fn wait(&self) -> io::Result<()> {
        let mut poll = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one live `pollfd`.
        match check(unsafe { libc::poll(&mut poll, 1, -1) }) {
            Err(error) if !is_passing(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Takes one event, which wakes its thread, and gives the addresses that lose their pages.
    pub fn read(&self) -> io::Result<Option<Range<usize>>> {
        // SAFETY: the message is all integers.
        let mut message: uffd_msg = unsafe { mem::zeroed() };
        let into = (&raw mut message).cast();
        // SAFETY: the length is that of the message.
        match check(unsafe { libc::read(self.0.as_raw_fd(), into, size_of::<uffd_msg>()) }) {
            Ok(_) => {}
            Err(error) if is_passing(&error) => return Ok(None),
            Err(error) => return Err(error),
        }
        // SAFETY: every member of the union is all integers, and all its bytes are set.
        let (remove, remap) = unsafe { (message.arg.remove, message.arg.remap) };
        match message.event.into() {
            UFFD_EVENT_UNMAP | UFFD_EVENT_REMOVE => {
                Ok(Some(remove.start as usize..remove.end as usize))
            }
            // With `MREMAP_DONTUNMAP` the pages leave and no unmap event follows.
            UFFD_EVENT_REMAP => Ok(Some(remap.from as usize..(remap.from + remap.len) as usize)),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }

    fn ioctl<T>(&self, number: u32, argument: &mut T) -> io::Result<()> {
        let request = libc::_IOWR::<T>(UFFDIO, number);
        // SAFETY: the request encodes the size of `T`, which is all that the kernel touches, and
        // each `T` in this file is all integers.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) }).map(|_| ())
    }
}

fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock | ErrorKind::OutOfMemory)
}

fn kernel_version() -> (u32, u32) {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use std::{ptr, thread};

    use super::*;
    use crate::registration::page_size;

    #[test]
    fn a_change_is_under_way_until_the_last_of_two_events_is_read() {
        let Ok(uffd) = Userfaultfd::open() else {
            io::Write::write_all(&mut io::stderr(), b"skipped: no userfaultfd\n").unwrap();
            return;
        };
        let (page, flags) = (page_size(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping at an address of the kernel's choice.
        let base = unsafe { libc::mmap(ptr::null_mut(), 2 * page, libc::PROT_READ, flags, -1, 0) };
        let base = base.expose_provenance();
        uffd.watch(base..base + 2 * page).unwrap();
        assert!(!uffd.change_under_way().unwrap());

        let replace = |at: usize| {
            // SAFETY: the page is this test's own.
            thread::spawn(move || unsafe {
                libc::mmap(at as _, page, libc::PROT_READ, flags | libc::MAP_FIXED, -1, 0).addr()
            })
        };
        let first = replace(base);
        uffd.wait().unwrap();
        assert!(uffd.change_under_way().unwrap());
        let second = replace(base + page);
        let earlier = uffd.read().unwrap().unwrap();
        let (done, waiting) = if earlier.start == base { (first, second) } else { (second, first) };
        uffd.wait().unwrap();
        let replaced = done.join().unwrap();
        assert_eq!(earlier, replaced..replaced + page);
        assert!(uffd.change_under_way().unwrap());

        let later = uffd.read().unwrap().unwrap();
        assert_eq!(later.start, waiting.join().unwrap());
        assert!(!uffd.change_under_way().unwrap());
    }
}
