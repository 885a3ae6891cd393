//! A network namespace that has nothing but loopback, so that no packet leaves a run.

use std::cell::Cell;
use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

thread_local! {
    static IS_ENTERED: Cell<bool> = const { Cell::new(false) };
}

pub fn is_entered() -> bool {
    IS_ENTERED.get()
}

/// Moves this thread there.
pub fn enter() -> io::Result<()> {
    // SAFETY: a system call with no pointer.
    let unshare = |flags| unsafe { libc::unshare(libc::CLONE_NEWNET | flags) } == 0;
    if !unshare(0) && !unshare(libc::CLONE_NEWUSER) {
        return Err(io::Error::last_os_error());
    }
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeroes is a request, and the call only reads it.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as _));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        if libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    IS_ENTERED.set(true);
    Ok(())
}
