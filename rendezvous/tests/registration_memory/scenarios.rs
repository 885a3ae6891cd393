//! The ways in which an address comes to have other pages. Each scenario sends a buffer, changes
//! its pages, and says what a second send saw.

use std::sync::Mutex;

use libc::{MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};
use tagwire_rendezvous::registration::page_size;
use tagwire_transports::rdma::pins::{Access, Lookup, Span};

use crate::process::in_fork;
use crate::rig::*;

pub type Scenario<D> = fn(&mut Rig<D>) -> Bytes;

pub fn all<D: Device>() -> Vec<(&'static str, Scenario<D>)> {
    vec![
        ("munmap", |rig| after(rig, unmap_and_map)),
        ("munmap as a raw system call", |rig| after(rig, raw_unmap_and_map)),
        ("munmap of the first page", |rig| after(rig, |span| unmap_and_map(page_of(span, 0)))),
        ("munmap of a middle page", |rig| after(rig, |span| unmap_and_map(page_of(span, 1)))),
        ("munmap of the last page", |rig| after(rig, |span| unmap_and_map(page_of(span, 3)))),
        ("MAP_FIXED", |rig| after(rig, map_over)),
        ("MADV_DONTNEED", |rig| after(rig, |span| advise(page_of(span, 2), libc::MADV_DONTNEED))),
        ("mremap away", |rig| after(rig, move_away)),
        ("mremap away, keeping the mapping", |rig| after(rig, move_pages_away)),
        ("mremap onto", |rig| after(rig, |span| remap(map_new(span.len), span, 0))),
        ("mremap to shrink", |rig| after(rig, shrink_and_regrow)),
        ("brk", lower_the_break),
        ("free and malloc", free_and_malloc),
        ("fork", fork),
        ("a hole punched in shared memory", punch_a_hole),
        ("truncating a privately mapped file", truncate),
    ]
}

/// Twice, since the new memory has to be watched as well as the old.
fn after<D: Device>(rig: &mut Rig<D>, change: fn(Span)) -> Bytes {
    let span = rig.sent_buffer();
    let seen = [(); 2].map(|()| {
        change(span);
        rig.send(span)
    });
    unmap(span);
    if seen.contains(&Bytes::Stale) { Bytes::Stale } else { Bytes::Fresh }
}

fn unmap_and_map(span: Span) {
    unmap(span);
    map(span);
}

fn raw_unmap_and_map(span: Span) {
    // SAFETY: the scenario's own memory.
    assert_eq!(unsafe { libc::syscall(libc::SYS_munmap, span.start, span.len) }, 0);
    map(span);
}

fn map_over(span: Span) {
    assert!(try_map(span, PRIVATE | libc::MAP_FIXED, -1));
}

fn remap(from: Span, to: Span, flags: i32) {
    let flags = if from.start == to.start { flags } else { flags | MREMAP_MAYMOVE | MREMAP_FIXED };
    // SAFETY: the scenario's own memory.
    let moved = unsafe { libc::mremap(from.start as _, from.len, to.len, flags, to.start) };
    assert_eq!(moved.addr(), to.start, "{}", std::io::Error::last_os_error());
}

fn move_away(span: Span) {
    remap(span, unused(span.len), 0);
    map(span);
}

fn move_pages_away(span: Span) {
    remap(span, unused(span.len), MREMAP_DONTUNMAP);
}

fn shrink_and_regrow(span: Span) {
    remap(span, page_of(span, 0), 0);
    remap(page_of(span, 0), span, 0);
}

/// Only the main thread's `malloc` moves the break, and scenarios run on other threads.
fn lower_the_break<D: Device>(rig: &mut Rig<D>) -> Bytes {
    static BREAK: Mutex<()> = Mutex::new(());
    let _alone = BREAK.lock().unwrap();
    // SAFETY: the break goes down only by what it was raised here.
    let sbrk = |by: isize| unsafe { libc::sbrk(by).addr() };
    let room = size() + page_size();
    let bottom = sbrk(room as isize);
    let span = Span { start: bottom.next_multiple_of(page_size()), len: size() };
    assert_eq!(rig.send(span), Bytes::Fresh);
    assert_eq!(sbrk(0), bottom + room, "something else moved the break");
    sbrk(-(room as isize));
    assert_eq!(sbrk(room as isize), bottom);
    rig.send(span)
}

fn free_and_malloc<D: Device>(rig: &mut Rig<D>) -> Bytes {
    // The allocator chooses the addresses, so it gets many chances to repeat one.
    let stale = (0..32).any(|_| {
        let mut block = Vec::<u8>::with_capacity(4 << 20);
        // jemalloc varies the offset within the first page.
        let start = (block.as_mut_ptr().expose_provenance() / page_size() + 1) * page_size();
        rig.send(Span { start, len: size() }) == Bytes::Stale
    });
    if stale { Bytes::Stale } else { Bytes::Fresh }
}

/// The child shares the device, so a hit there reads the parent's pages, and a deregistration there
/// ends the parent's registration.
fn fork<D: Device>(rig: &mut Rig<D>) -> Bytes {
    let span = rig.sent_buffer();
    let before = fill(span);
    let fresh_in_child = in_fork(|| {
        // SAFETY: the scenario's own memory, which nothing writes meanwhile.
        let inherited = unsafe { std::slice::from_raw_parts(span.start as *const u8, span.len) };
        assert_eq!(inherited, before);
        let written = fill(span);
        if let Lookup::Hit(pin) = rig.cache.lookup(&mut rig.device, span, Access::LocalRead) {
            return rig.device.read(pin.keys, span) == written;
        }
        unmap(span);
        rig.cache.clear(&mut rig.device);
        true
    });
    assert_eq!(rig.send(span), Bytes::Fresh, "in the parent");
    unmap(span);
    if fresh_in_child { Bytes::Fresh } else { Bytes::Stale }
}

fn emptied_file<D: Device>(rig: &mut Rig<D>, flags: i32, empty: fn(i32) -> i32) -> Bytes {
    let (file, span) = (crate::uring::memory_file(), unused(size()));
    let fd = std::os::fd::AsRawFd::as_raw_fd(&file);
    file.set_len(span.len as u64).unwrap();
    assert!(try_map(span, flags | libc::MAP_FIXED_NOREPLACE, fd));
    assert_eq!(rig.send(span), Bytes::Fresh);
    assert_eq!(empty(fd), 0);
    file.set_len(span.len as u64).unwrap();
    let seen = rig.send(span);
    unmap(span);
    seen
}

fn punch_a_hole<D: Device>(rig: &mut Rig<D>) -> Bytes {
    const PUNCH: i32 = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the scenario's own file.
    emptied_file(rig, libc::MAP_SHARED, |fd| unsafe { libc::fallocate(fd, PUNCH, 0, size() as _) })
}

fn truncate<D: Device>(rig: &mut Rig<D>) -> Bytes {
    // SAFETY: the scenario's own file.
    emptied_file(rig, libc::MAP_PRIVATE, |fd| unsafe { libc::ftruncate(fd, 0) })
}
