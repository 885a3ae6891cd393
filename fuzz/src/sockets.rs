//! Damage to what any transport receives from its sockets. These functions take the place of libc's.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint, c_void};

use tagwire::raw::Engine;

use crate::conversation::{self, Wire, settings};
use crate::script::{Ambush, Script};

thread_local! {
    static AMBUSH: RefCell<Ambush> = RefCell::default();
}

struct Sockets;

impl Wire for Sockets {
    fn damage(&mut self, script: &mut Script) {
        AMBUSH.with_borrow_mut(|ambush| ambush.add(script));
    }
}

pub fn run(transport: &str, script: &mut Script) -> usize {
    let copy = script.pick(&["on", "off"]);
    let settings = settings(&[("transports", transport), ("devices", "lo"), ("single-copy", copy)]);
    let engines = [(); 2].map(|()| Engine::open(&settings).unwrap());
    let successes = conversation::run(engines, &mut Sockets, script);
    AMBUSH.take();
    successes
}

/// Gives the new length of a message that has just been received.
///
/// # Safety
/// `start` is valid for `room` bytes, and as many of them as `len` says are written.
unsafe fn pass(start: *mut c_void, room: usize, len: usize) -> usize {
    if !(1..=room).contains(&len) {
        return len;
    }
    // SAFETY: the caller's promise.
    let mut message = unsafe { std::slice::from_raw_parts(start.cast::<u8>(), len) }.to_vec();
    AMBUSH.with_borrow_mut(|ambush| ambush.pass(&mut message));
    message.truncate(room);
    // SAFETY: as above.
    unsafe { start.cast::<u8>().copy_from_nonoverlapping(message.as_ptr(), message.len()) };
    message.len()
}

/// # Safety
/// As for libc's.
#[unsafe(no_mangle)]
unsafe extern "C" fn recv(socket: c_int, into: *mut c_void, room: usize, flags: c_int) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        match libc::syscall(libc::SYS_recvfrom, socket, into, room, flags, 0usize, 0usize) {
            ..0 => -1,
            len => pass(into, room, len as usize) as isize,
        }
    }
}

/// # Safety
/// As for libc's. Each message has one buffer.
#[unsafe(no_mangle)]
unsafe extern "C" fn recvmmsg(
    socket: c_int,
    headers: *mut libc::mmsghdr,
    most: c_uint,
    flags: c_int,
    timeout: *mut libc::timespec,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let count = libc::syscall(libc::SYS_recvmmsg, socket, headers, most, flags, timeout);
        for header in std::slice::from_raw_parts_mut(headers, count.max(0) as usize) {
            let libc::iovec { iov_base, iov_len } = *header.msg_hdr.msg_iov;
            header.msg_len = pass(iov_base, iov_len, header.msg_len as usize) as c_uint;
        }
        count as c_int
    }
}
