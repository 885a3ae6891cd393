//! The endpoint's one socket, and the system calls on it. None of them blocks.

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Instant;

use libc::{c_int, iovec, mmsghdr};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrStorage, bind, getsockopt, setsockopt, socket,
    sockopt,
};

use super::device::{Device, Message, RECEIVE_BATCH, SEND_BATCH, SLOT};
use crate::fork::CloseOnFork;
use crate::ip::interfaces::path_mtu;
use crate::ip::sockopt::{IpMtuDiscover, Ipv6MtuDiscover};
use crate::reliable::Nanos;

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

pub struct Socket {
    /// Peers take its closing for this process's death.
    socket: CloseOnFork<UdpSocket>,
    is_v6: bool,
    segments: bool,
    epoch: Instant,
}

fn check(result: isize) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

impl Socket {
    /// Binds `port` of `ip`, and asks for buffers of this size. With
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
        bind(fd.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(ip, port)))?;
        Ok(Self { socket, is_v6, segments, epoch: Instant::now() })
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
}

impl Device for Socket {
    fn now(&self) -> Nanos {
        self.epoch.elapsed().as_nanos() as Nanos
    }

    fn port(&self) -> io::Result<u16> {
        self.socket.local_addr().map(|address| address.port())
    }

    fn receive_buffer(&self) -> io::Result<usize> {
        Ok(getsockopt(&*self.socket, sockopt::RcvBuf)?)
    }

    fn segments(&self) -> bool {
        self.segments
    }

    fn path_mtu(&self, to: SocketAddr) -> Option<u16> {
        path_mtu(to)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn stop_listening(&self) {
        let Ok(mut own) = self.socket.local_addr() else { return };
        match own.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => own.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => own.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let _ = self.socket.connect(own);
    }

    fn send_one(&self, to: SocketAddr, bytes: &[u8]) -> io::Result<()> {
        let ((name, len), fd) = (self.name(to), self.socket.as_raw_fd());
        let name = (&raw const name).cast();
        // SAFETY: the call only reads the bytes and `len` bytes of the name.
        check(unsafe { libc::sendto(fd, bytes.as_ptr().cast(), bytes.len(), 0, name, len) })
            .map(drop)
    }

    fn send<'a>(&self, messages: &mut dyn Iterator<Item = Message<'a>>) -> io::Result<usize> {
        // A whole batch would take 9 KiB of the caller's stack.
        type Scratch<T> = smallvec::SmallVec<[MaybeUninit<T>; 4]>;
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

    fn receive(&self, slots: &mut [u8], lens: &mut [usize]) -> io::Result<usize> {
        if let [len] = lens {
            // That costs less than a batch of one.
            *len = self.socket.recv(&mut slots[..SLOT])?;
            return Ok(1);
        }
        // SAFETY: all zeros is a value of both.
        let (mut headers, mut data): ([mmsghdr; RECEIVE_BATCH], [iovec; RECEIVE_BATCH]) =
            unsafe { zeroed() };
        let places = slots.chunks_exact_mut(SLOT).zip(&mut data).take(lens.len());
        let mut most = 0;
        for (header, (bytes, data)) in headers.iter_mut().zip(places) {
            *data = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: SLOT };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (data, 1);
            most += 1;
        }
        let (fd, first) = (self.socket.as_raw_fd(), headers.as_mut_ptr());
        // SAFETY: the call writes only within `most` headers and what they were just pointed to.
        let count = check(unsafe { libc::recvmmsg(fd, first, most, 0, std::ptr::null_mut()) } as _);
        lens.iter_mut().zip(&headers).for_each(|(len, header)| *len = header.msg_len as usize);
        count
    }

    fn take_report(&self, quote: &mut [u8]) -> Option<(c_int, usize)> {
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
