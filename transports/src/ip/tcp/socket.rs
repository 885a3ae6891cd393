//! The system calls on sockets that the standard library lacks. None of them blocks.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, SockaddrStorage, setsockopt,
    sockopt,
};

use crate::fork::CloseOnFork;

/// Milliseconds after which the kernel gives up on data that does not get through. Its own retries
/// come ever more seldom, and a new connection finds a link that is back, or another, sooner.
const USER_TIMEOUT: u32 = 15_000;

/// Peers take its orderly closing for this endpoint's end.
pub type Socket = CloseOnFork<TcpStream>;

fn open(ip: IpAddr) -> nix::Result<OwnedFd> {
    let family = if ip.is_ipv6() { AddressFamily::Inet6 } else { AddressFamily::Inet };
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket::socket(family, SockType::Stream, flags, None)?;
    // The connections that a listener accepts inherit both.
    setsockopt(&socket, sockopt::TcpNoDelay, &true)?;
    setsockopt(&socket, sockopt::TcpUserTimeout, &USER_TIMEOUT)?;
    Ok(socket)
}

/// With IPv6, IPv4 works too.
pub fn listen(at: SocketAddr) -> io::Result<CloseOnFork<TcpListener>> {
    let listener = CloseOnFork::open(|| open(at.ip()).map(TcpListener::from))?;
    setsockopt(&*listener, sockopt::ReuseAddr, &true)?;
    if at.is_ipv6() {
        setsockopt(&*listener, sockopt::Ipv6V6Only, &false)?;
    }
    socket::bind(listener.as_raw_fd(), &SockaddrStorage::from(at))?;
    socket::listen(&*listener, Backlog::MAXALLOWABLE)?;
    Ok(listener)
}

pub fn accept(listener: &TcpListener) -> io::Result<Socket> {
    let socket = CloseOnFork::open(|| listener.accept().map(|(socket, _)| socket))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Starts to connect. A write tells how that has ended.
pub fn dial(to: SocketAddr) -> nix::Result<Socket> {
    let socket = CloseOnFork::open(|| open(to.ip()).map(TcpStream::from))?;
    match socket::connect(socket.as_raw_fd(), &SockaddrStorage::from(to)) {
        Ok(()) | Err(Errno::EINPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}

#[inline]
pub fn write(socket: &TcpStream, pieces: &[IoSlice]) -> nix::Result<usize> {
    match pieces {
        [only] => socket::send(socket.as_raw_fd(), only, MsgFlags::MSG_NOSIGNAL),
        _ => socket::sendmsg::<()>(socket.as_raw_fd(), pieces, &[], MsgFlags::MSG_NOSIGNAL, None),
    }
}

/// Fills `first`, which may be empty, and then `second`.
#[inline]
pub fn read(socket: &TcpStream, first: &mut [u8], second: &mut [u8]) -> nix::Result<usize> {
    match first {
        [] => socket::recv(socket.as_raw_fd(), second, MsgFlags::empty()),
        _ => nix::sys::uio::readv(socket, &mut [IoSliceMut::new(first), IoSliceMut::new(second)]),
    }
}

/// Whether a refusal to connect came by ICMP, as a firewall's does, and not from the host's TCP.
pub fn was_rejected(socket: &TcpStream) -> bool {
    socket::recv(socket.as_raw_fd(), &mut [0], MsgFlags::MSG_ERRQUEUE).is_ok()
}

/// Has closing it reset the connection, which a peer does not take for this endpoint's end.
pub fn reset_on_close(socket: &TcpStream) {
    let _ = setsockopt(socket, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 });
}
