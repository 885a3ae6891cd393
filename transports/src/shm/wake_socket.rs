//! Waking a process that sleeps, and finding that it has ended.
//!
//! Each endpoint has a datagram socket with a name in the abstract namespace, which needs no file.
//! A sleeper raises a flag in shared memory, and the one who lowers it sends an empty datagram. A
//! datagram carries nothing, so another process can cause at most a needless wake-up.
//!
//! The name is taken for as long as any thread of the process has the socket.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::address::Name;
use super::spares::{Opened, Spares};
use crate::fork::CloseOnFork;

/// More than the kernel queues by default, and a bound if someone keeps sending.
const MOST_DRAINED: usize = 1024;

/// It does not allocate, since it runs within polls.
fn address(name: Name) -> io::Result<SocketAddr> {
    let mut text = *b"tagwire-0123456789abcdef";
    io::Write::write_fmt(&mut &mut text[..], format_args!("{name}"))?;
    SocketAddr::from_abstract_name(text)
}

pub(super) struct WakeSocket {
    socket: CloseOnFork<UnixDatagram>,
    name: Name,
}

impl WakeSocket {
    pub fn new(name: Name) -> io::Result<Self> {
        let socket = CloseOnFork::open(|| UnixDatagram::bind_addr(&address(name)?))?;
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
        flag.0.swap(self.name.0, SeqCst) != self.name.0
    }
}

/// Asks the kernel about peers' sockets, and wakes nobody.
pub(super) struct Probe(Opened<UnixDatagram>);

impl Probe {
    pub fn new(spares: &Spares) -> io::Result<Self> {
        spares.open(UnixDatagram::unbound).map(Self)
    }

    pub fn is_closed(&self, name: Name) -> bool {
        let connected = address(name).and_then(|address| self.0.connect_addr(&address));
        connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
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
    pub fn wake(&self, spares: &Spares) -> bool {
        let is_wanted = self.0.load(SeqCst) != 0;
        if is_wanted {
            self.send(spares);
        }
        is_wanted
    }

    #[cold]
    fn send(&self, spares: &Spares) {
        let name = Name(self.0.swap(0, SeqCst));
        // A socket of its own: unread datagrams count against their sender, so one that was kept
        // could be stopped by sleepers that are slow to run. A failure leaves the sleeper to its
        // next check of its peers.
        let _ = spares.open(UnixDatagram::unbound).and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.send_to_addr(&[], &address(name)?)
        });
    }
}
