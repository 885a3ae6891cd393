//! What it takes to own something for the life of a process, as a guest in it.
//!
//! A fork is noticed through a page that the kernel empties in the child. Unlike a fork handler,
//! that covers a raw `clone` too; unlike a lock, it cannot be inherited while held.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::{io, ptr, thread};

use tagwire_transports::page_size;

/// A value made once per process and never dropped. A forked child makes its own.
pub struct PerProcess<T>(AtomicPtr<Slot<T>>);

/// All zeroes, as in a new process or a forked one, is an empty slot.
#[derive(Debug)]
struct Slot<T> {
    claimed: AtomicBool,
    value: AtomicPtr<T>,
}

/// The value of the process that asked for it.
#[derive(Debug)]
pub struct Instance<T: 'static> {
    slot: &'static Slot<T>,
    value: &'static T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> io::Result<Instance<T>> {
        let slot = self.slot()?;
        if !slot.claimed.swap(true, SeqCst) {
            slot.value.store(Box::into_raw(Box::new(init())), SeqCst);
        }
        loop {
            // SAFETY: only the box above is ever stored, and it is never freed.
            match unsafe { slot.value.load(SeqCst).as_ref() } {
                Some(value) => return Ok(Instance { slot, value }),
                None => thread::yield_now(),
            }
        }
    }

    fn slot(&self) -> io::Result<&'static Slot<T>> {
        if self.0.load(SeqCst).is_null() {
            let page = page_wiped_on_fork()?;
            if self.0.compare_exchange(ptr::null_mut(), page.cast(), SeqCst, SeqCst).is_err() {
                // SAFETY: another thread's page was taken, so nothing refers to this one.
                unsafe { libc::munmap(page, page_size()) };
            }
        }
        // SAFETY: the page is never unmapped, and its zeroes are a valid slot.
        Ok(unsafe { &*self.0.load(SeqCst) })
    }
}

impl<T> Instance<T> {
    pub fn value(&self) -> &'static T {
        self.value
    }

    /// Whether it came here through a fork. The parent's value stays allocated in the child, so the
    /// child's own never has the same address.
    pub fn is_inherited(&self) -> bool {
        !ptr::eq(self.slot.value.load(SeqCst), self.value)
    }
}

fn page_wiped_on_fork() -> io::Result<*mut libc::c_void> {
    let (len, protection) = (page_size(), libc::PROT_READ | libc::PROT_WRITE);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping at an address of the kernel's choice, and calls on that alone.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0);
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        if libc::madvise(page, len, libc::MADV_WIPEONFORK) < 0 {
            let error = io::Error::last_os_error();
            libc::munmap(page, len);
            return Err(error);
        }
        Ok(page)
    }
}

/// Starts a thread that is never joined and takes none of the application's signals.
pub fn spawn_for_good(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    keep_code_loaded();
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. The new thread inherits the mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = thread::Builder::new().name(name.into()).spawn(body);
    // SAFETY: the call above filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned.map(|_| ())
}

/// Keeps `dlclose` from unmapping the thread's code: MPI libraries unload their components at the
/// end. In a main program this finds nothing to open, and nothing needs keeping.
fn keep_code_loaded() {
    let mut object = MaybeUninit::uninit();
    // SAFETY: a successful `dladdr` fills `object`, and `RTLD_NOLOAD` runs no new code.
    unsafe {
        if libc::dladdr(keep_code_loaded as *const _, object.as_mut_ptr()) != 0 {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            if libc::dlopen(object.assume_init().dli_fname, flags).is_null() {
                // The application's next `dlerror` should not report this.
                libc::dlerror();
            }
        }
    }
}
