//! Waking a process that sleeps.
//!
//! Each endpoint has a datagram socket with a random name in the abstract namespace, which needs
//! no file. A sleeper raises a flag in shared memory, and the one who lowers it sends an empty
//! datagram. A datagram carries nothing, so another process can cause at most a needless wake-up.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// More than the kernel queues by default, and a bound if someone keeps sending.
const MOST_DRAINED: usize = 1024;

fn address(name: u64) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("tagwire-{name:016x}"))
}

pub(super) struct WakeSocket {
    socket: UnixDatagram,
    name: u64,
}

impl WakeSocket {
    pub fn new() -> io::Result<Self> {
        let name = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))? | 1;
        let socket = UnixDatagram::bind_addr(&address(name)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, name })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Forgets earlier wake-ups.
    pub fn drain(&self) {
        (0..MOST_DRAINED).take_while(|_| self.socket.recv(&mut []).is_ok()).count();
    }

    /// Asks to be woken through this flag; true if that had not been asked already.
    pub fn set(&self, flag: &WakeFlag) -> bool {
        flag.0.swap(self.name, SeqCst) != self.name
    }
}

/// The name of the socket to send a wake-up to, or zero.
#[repr(transparent)]
pub(super) struct WakeFlag(AtomicU64);

impl WakeFlag {
    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    /// Wakes whoever has asked for that; false if nobody has.
    #[inline]
    pub fn wake(&self) -> bool {
        let is_wanted = self.0.load(SeqCst) != 0;
        if is_wanted {
            self.send();
        }
        is_wanted
    }

    #[cold]
    fn send(&self) {
        let name = self.0.swap(0, SeqCst);
        // A socket of its own: unread datagrams count against their sender, so one that was kept
        // could be stopped by sleepers that are slow to run. A failure leaves the sleeper to its
        // next check of its peers.
        let _ = UnixDatagram::unbound().and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.send_to_addr(&[], &address(name)?)
        });
    }
}
