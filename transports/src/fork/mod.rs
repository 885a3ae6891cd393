//! What a forked child does not share with its parent, where Linux has no flag for that: some
//! descriptors, and some mappings of a file (`copies`).
//!
//! Peers learn of a death from what the kernel then closes, and a child's copy of a descriptor
//! would keep that open. So `fork` has handlers that close the child's copies. A bare `clone` runs
//! none, and is covered only once it execs.

mod copies;

use std::cell::UnsafeCell;
use std::fs::File;
use std::io::Read;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, Range};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use self::copies::CopyOnFork;
use self::copies::Region;

/// Owns a `T` whose descriptor is closed in a forked child. Its number stays taken there, by a
/// descriptor on which all I/O fails, so the child may still drop it.
///
/// The child also loses its mappings of a device, which would hold that open. It gets zeroes.
#[derive(Debug)]
pub struct CloseOnFork<T: AsRawFd> {
    owner: ManuallyDrop<T>,
}

impl<T: AsRawFd> CloseOnFork<T> {
    /// Calls `open`, during which no thread can fork. Neither it nor the drop of its result may
    /// fork, or make or drop another of these.
    pub fn open<E>(open: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        install_handlers();
        let mut unshared = unshared();
        let owner = open()?;
        unshared.descriptors.push(owner.as_raw_fd());
        Ok(Self { owner: ManuallyDrop::new(owner) })
    }
}

impl<T: AsRawFd> Deref for CloseOnFork<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.owner
    }
}

impl<T: AsRawFd + Read> Read for CloseOnFork<T> {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        self.owner.read(into)
    }
}

impl<T: AsRawFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        let (mut unshared, own) = (unshared(), self.owner.as_raw_fd());
        unshared.descriptors.retain(|&descriptor| descriptor != own);
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.owner) };
    }
}

/// What the next child is to close, and to have a copy of.
struct Unshared {
    descriptors: Vec<RawFd>,
    regions: Vec<Region>,
}

fn unshared() -> MutexGuard<'static, Unshared> {
    static ALL: Mutex<Unshared> =
        Mutex::new(Unshared { descriptors: Vec::new(), regions: Vec::new() });
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The lock, on its way from the handler before a fork to those after it.
struct Held(UnsafeCell<Option<MutexGuard<'static, Unshared>>>);

// SAFETY: only the thread that holds the lock touches the cell.
unsafe impl Sync for Held {}

static HELD: Held = Held(UnsafeCell::new(None));
/// Whether a parent had the handlers, which this process then has too.
static INHERITED: AtomicBool = AtomicBool::new(false);

/// The C library removes them when this code is unloaded.
fn install_handlers() {
    extern "C" fn install() {
        if !INHERITED.load(Relaxed) {
            // SAFETY: the handlers are sound around any fork. It fails only for lack of memory.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        }
    }
    // A child that is forked in the middle runs this one again, where `std`'s would hang.
    static ONCE: AtomicI32 = AtomicI32::new(libc::PTHREAD_ONCE_INIT);
    // SAFETY: only this call uses the word.
    unsafe { libc::pthread_once(ONCE.as_ptr(), install) };
}

extern "C" fn before_fork() {
    let mut unshared = unshared();
    unshared.regions.iter_mut().for_each(Region::make_copy);
    // SAFETY: this thread holds the lock.
    unsafe { *HELD.0.get() = Some(unshared) };
}

extern "C" fn in_parent() {
    // SAFETY: this thread has held the lock since `before_fork`.
    if let Some(mut unshared) = unsafe { (*HELD.0.get()).take() } {
        unshared.regions.iter_mut().for_each(Region::drop_copy);
    }
}

/// Allocates nothing, since a thread that was not copied may hold the allocator's lock.
extern "C" fn in_child() {
    INHERITED.store(true, Relaxed);
    // SAFETY: as in `in_parent`.
    if let Some(mut unshared) = unsafe { (*HELD.0.get()).take() } {
        unshared.regions.drain(..).for_each(Region::use_copy);
        // The list is emptied: a child may close every descriptor, and reuse the numbers.
        unshared.descriptors.drain(..).for_each(release);
    }
}

fn release(descriptor: RawFd) {
    let mut file = MaybeUninit::uninit();
    // SAFETY: a successful `fstat` fills `file`. The number is a `CloseOnFork`'s, and no other
    // thread can take it meanwhile. It is closed first, since the process may have none to spare.
    unsafe {
        if libc::fstat(descriptor, file.as_mut_ptr()) != 0 {
            return;
        }
        libc::close(descriptor);
        let file: libc::stat = file.assume_init();
        if file.st_mode & libc::S_IFMT == libc::S_IFCHR {
            replace_mappings(&file);
        }
        let placeholder = libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
        if placeholder != descriptor {
            libc::dup3(placeholder, descriptor, libc::O_CLOEXEC);
            libc::close(placeholder);
        }
    }
}

/// Puts zeroes in place of each mapping of a device. Holes would be reused, and unmapped again.
fn replace_mappings(device: &libc::stat) {
    let Ok(mut maps) = File::open("/proc/self/maps") else { return };
    // The start of a line, which has room for all but the path.
    let (mut chunk, mut line, mut len) = ([0; 1024], [0; 96], 0);
    while let Ok(count @ 1..) = maps.read(&mut chunk) {
        for &byte in &chunk[..count] {
            if byte != b'\n' {
                if let Some(place) = line.get_mut(len) {
                    (*place, len) = (byte, len + 1);
                }
            } else if let Some(range) = range_of(device, &line[..std::mem::take(&mut len)]) {
                let access = libc::PROT_READ | libc::PROT_WRITE;
                let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                // SAFETY: the range stays valid memory, and held a device's queues or registers,
                // which are the parent's to use.
                unsafe { libc::mmap(range.start as *mut _, range.len(), access, flags, -1, 0) };
            }
        }
    }
}

/// The addresses in a line of `/proc/self/maps`, if that is about this file.
fn range_of(file: &libc::stat, line: &[u8]) -> Option<Range<usize>> {
    let mut fields = line.split(|&byte| byte == b' ').map(|field| str::from_utf8(field).ok());
    let (range, disk, inode) = (fields.next()??, fields.nth(2)??, fields.next()??);
    let pair = |text: &str, between| {
        let (first, second) = text.split_once(between)?;
        usize::from_str_radix(first, 16).ok().zip(usize::from_str_radix(second, 16).ok())
    };
    let ((start, end), (major, minor)) = (pair(range, '-')?, pair(disk, ':')?);
    let is_file = libc::makedev(major as u32, minor as u32) == file.st_dev
        && inode.parse() == Ok(file.st_ino);
    is_file.then_some(start..end)
}

#[cfg(test)]
mod tests;
