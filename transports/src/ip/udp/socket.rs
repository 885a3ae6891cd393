//! The endpoint's one socket, and the system calls on it. None of them blocks.

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use libc::{c_int, iovec, mmsghdr};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrStorage, bind, getsockopt, setsockopt, socket,
    sockopt,
};

use crate::fork::CloseOnFork;
use crate::ip::sockopt::{IpMtuDiscover, Ipv6MtuDiscover};

/// The most messages in one call that sends, and in one that receives.
pub const SEND_BATCH: usize = 64;
const RECEIVE_BATCH: usize = 8;
/// Room for the longest datagram, or for all that the kernel joins into one message.
const SLOT: usize = 1 << 16;

/// A socket address of either family, as the kernel takes it.
#[derive(Clone, Copy)]
#[repr(C)]
union Name {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

/// A control message whose value is a `T`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Control<T> {
    header: libc::cmsghdr,
    value: T,
}

/// Datagrams for one destination, back to back.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub to: SocketAddr,
    pub bytes: &'a [u8],
    /// The length of each but the last. If there are several, the kernel or the adapter cuts them.
    pub segment: u16,
}

pub struct Socket {
    /// Peers take its closing for this process's death.
    socket: CloseOnFork<UdpSocket>,
    is_v6: bool,
    /// Whether a message may hold several datagrams.
    pub segments: bool,
}

fn check(result: isize) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

impl Socket {
    /// Binds `port` of `ip`, or else any that is free, and asks for buffers of this size. With
    /// IPv6, IPv4 works too.
    pub fn open(ip: IpAddr, port: u16, buffer: usize) -> io::Result<Self> {
        let is_v6 = ip.is_ipv6();
        let family = if is_v6 { AddressFamily::Inet6 } else { AddressFamily::Inet };
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = CloseOnFork::open(|| {
            socket(family, SockType::Datagram, flags, None).map(UdpSocket::from)
        })?;
        let fd = &*socket;
        // The kernel cuts these down to what it allows any user.
        let buffer = buffer.min(c_int::MAX as usize);
        setsockopt(fd, sockopt::RcvBuf, &buffer)?;
        setsockopt(fd, sockopt::SndBuf, &buffer)?;
        setsockopt(fd, IpMtuDiscover, &libc::IP_PMTUDISC_DO)?;
        setsockopt(fd, sockopt::Ipv4RecvErr, &true)?;
        if is_v6 {
            setsockopt(fd, sockopt::Ipv6V6Only, &false)?;
            setsockopt(fd, Ipv6MtuDiscover, &libc::IPV6_PMTUDISC_DO)?;
            setsockopt(fd, sockopt::Ipv6RecvErr, &true)?;
        }
        // Kernels before 4.18 and 5.0 lack these two, and then move one datagram to a message.
        let segments = setsockopt(fd, sockopt::UdpGsoSegment, &0).is_ok();
        let _ = setsockopt(fd, sockopt::UdpGroSegment, &true);
        let bind = |port| bind(fd.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(ip, port)));
        bind(port).or_else(|_| bind(0))?;
        Ok(Self { socket, is_v6, segments })
    }

    #[inline]
    fn name(&self, address: SocketAddr) -> (Name, libc::socklen_t) {
        let port = address.port().to_be();
        let ip = match address.ip() {
            IpAddr::V4(ip) if !self.is_v6 => {
                let sin_addr = libc::in_addr { s_addr: ip.to_bits().to_be() };
                let sin_family = libc::AF_INET as _;
                let v4 =
                    libc::sockaddr_in { sin_family, sin_port: port, sin_addr, sin_zero: [0; 8] };
                return (Name { v4 }, size_of_val(&v4) as _);
            }
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let v6 = libc::sockaddr_in6 {
            sin6_family: libc::AF_INET6 as _,
            sin6_port: port,
            sin6_flowinfo: 0,
            sin6_addr: libc::in6_addr { s6_addr: ip.octets() },
            sin6_scope_id: 0,
        };
        (Name { v6 }, size_of_val(&v6) as _)
    }

    pub fn port(&self) -> io::Result<u16> {
        self.socket.local_addr().map(|address| address.port())
    }

    /// How many bytes of the kernel's memory may wait to be received.
    pub fn receive_buffer(&self) -> io::Result<usize> {
        Ok(getsockopt(&*self.socket, sockopt::RcvBuf)?)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Has the kernel tell every later sender that nobody listens here, as if it were closed.
    pub fn stop_listening(&self) {
        let Ok(mut own) = self.socket.local_addr() else { return };
        match own.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => own.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => own.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let _ = self.socket.connect(own);
    }

    /// Sends a single datagram, which costs less than a batch of one.
    #[inline]
    pub fn send_one(&self, to: SocketAddr, bytes: &[u8]) -> io::Result<()> {
        let ((name, len), fd) = (self.name(to), self.socket.as_raw_fd());
        let name = (&raw const name).cast();
        // SAFETY: the call only reads the bytes and `len` bytes of the name.
        check(unsafe { libc::sendto(fd, bytes.as_ptr().cast(), bytes.len(), 0, name, len) })
            .map(drop)
    }

    /// Sends the first few messages, and says how many. An error is about the first.
    pub fn send<'a>(&self, messages: impl Iterator<Item = Message<'a>>) -> io::Result<usize> {
        // A whole batch would take 9 KiB of the caller's stack.
        type Scratch<T> = smallvec::SmallVec<[MaybeUninit<T>; 8]>;
        let room = 0..messages.size_hint().0.clamp(1, SEND_BATCH);
        let mut parts: Scratch<(Name, iovec, Control<u16>)> =
            room.clone().map(|_| MaybeUninit::uninit()).collect();
        let mut headers: Scratch<mmsghdr> = room.map(|_| MaybeUninit::uninit()).collect();
        let mut count = 0;
        for ((part, header), message) in parts.iter_mut().zip(&mut headers).zip(messages) {
            let Message { to, bytes, segment } = message;
            // SAFETY: all zeros is a value of both.
            let (mut control, empty): (Control<u16>, mmsghdr) = unsafe { zeroed() };
            control.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
            (control.header.cmsg_level, control.header.cmsg_type) =
                (libc::SOL_UDP, libc::UDP_SEGMENT);
            control.value = segment;
            let (name, name_len) = self.name(to);
            let data = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
            let (name, data, control) = part.write((name, data, control));
            let header = &mut header.write(empty).msg_hdr;
            (header.msg_name, header.msg_namelen) = ((&raw mut *name).cast(), name_len);
            (header.msg_iov, header.msg_iovlen) = (data, 1);
            if bytes.len() > segment.into() {
                header.msg_controllen = size_of_val(control) as _;
                header.msg_control = (&raw mut *control).cast();
            }
            count += 1;
        }
        let (fd, headers) = (self.socket.as_raw_fd(), headers.as_mut_ptr().cast());
        // SAFETY: the first `count` headers are written, and point to `parts` and to the messages'
        // bytes, which the call only reads.
        check(unsafe { libc::sendmmsg(fd, headers, count, 0) } as _)
    }

    /// Takes the oldest report of a datagram that did not arrive: why, and how many of that
    /// datagram's first bytes are now in `quote`.
    pub fn take_report(&self, quote: &mut [u8]) -> Option<(c_int, usize)> {
        #[repr(C)]
        struct Report(libc::sock_extended_err, Name);
        // SAFETY: all zeros is a value of both.
        let (mut control, mut header): (Control<Report>, libc::msghdr) = unsafe { zeroed() };
        let mut data = iovec { iov_base: quote.as_mut_ptr().cast(), iov_len: quote.len() };
        (header.msg_iov, header.msg_iovlen) = (&mut data, 1);
        header.msg_controllen = size_of_val(&control) as _;
        header.msg_control = (&raw mut control).cast();
        // SAFETY: the call writes only within the header, `quote` and `control`.
        let len =
            unsafe { libc::recvmsg(self.socket.as_raw_fd(), &mut header, libc::MSG_ERRQUEUE) };
        Some((control.value.0.ee_errno as _, check(len).ok()?))
    }
}

/// What the kernel needs to fill an inbox.
struct Slots {
    headers: [mmsghdr; RECEIVE_BATCH],
    data: [iovec; RECEIVE_BATCH],
}

/// Where datagrams are received. Its pages are not touched before they are needed.
pub struct Inbox {
    bytes: Vec<u8>,
    slots: Box<Slots>,
}

// SAFETY: the pointers are to memory that it owns, and are set anew for each call.
unsafe impl Send for Inbox {}

impl Inbox {
    pub fn new() -> Self {
        // SAFETY: all zeros is a value of each field.
        Self { bytes: vec![0; RECEIVE_BATCH * SLOT], slots: Box::new(unsafe { zeroed() }) }
    }

    /// Receives one message, which costs less than a batch of one.
    #[inline]
    pub fn take_one(&mut self, socket: &Socket) -> io::Result<usize> {
        self.slots.headers[0].msg_len = socket.socket.recv(&mut self.bytes[..SLOT])? as u32;
        Ok(1)
    }

    /// Receives a batch of messages, and says how many.
    pub fn take_many(&mut self, socket: &Socket) -> io::Result<usize> {
        let Slots { headers, data } = &mut *self.slots;
        let places = self.bytes.chunks_exact_mut(SLOT).zip(data);
        for (header, (bytes, data)) in headers.iter_mut().zip(places) {
            *data = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: SLOT };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (data, 1);
        }
        let (fd, headers) = (socket.socket.as_raw_fd(), headers.as_mut_ptr());
        // SAFETY: the call writes only within the headers and what they were just pointed to.
        check(unsafe { libc::recvmmsg(fd, headers, RECEIVE_BATCH as _, 0, std::ptr::null_mut()) }
            as _)
    }

    /// One of the messages that were last received.
    #[inline]
    pub fn message(&self, nth: usize) -> &[u8] {
        &self.bytes[nth * SLOT..][..self.slots.headers[nth].msg_len as usize]
    }
}
