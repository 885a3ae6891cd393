//! What is known of the way to one peer: how long a datagram may be, how many go to the kernel at
//! once, and whether the network says that it is broken.

use std::io;
use std::net::SocketAddr;

use super::device::Device;
use super::mtu::Mtu;
use super::wire::{DatagramHeader, MAX_BODY, MIN_PIECE};
use crate::ip::address::Destination;

/// What one message to the kernel may hold, with room for every header below.
const OFFLOAD_BYTES: usize = 65_000;
const OFFLOAD_DATAGRAMS: usize = 64;

pub struct Path {
    pub to: SocketAddr,
    pub mtu: Mtu,
    offload: bool,
    /// The latest error on the way to a peer that has not been heard since.
    last_error: Option<i32>,
}

impl Path {
    pub fn new(Destination { to, mtu }: Destination, device: &dyn Device) -> Self {
        let mtu = Mtu::new(mtu, device.path_mtu(to));
        Self { to, mtu, offload: device.segments(), last_error: None }
    }

    pub fn mtu(&self) -> u16 {
        self.mtu.get()
    }

    /// What an IP packet has besides a datagram's data.
    #[inline]
    pub fn overhead(&self) -> u16 {
        DatagramHeader::LEN as u16 + if self.to.is_ipv4() { 20 + 8 } else { 40 + 8 }
    }

    /// The bytes of a stream that one datagram takes.
    #[inline]
    pub fn piece(&self) -> usize {
        usize::from(self.mtu().saturating_sub(self.overhead())).clamp(MIN_PIECE, MAX_BODY)
    }

    fn offloaded(&self) -> usize {
        (OFFLOAD_BYTES / (DatagramHeader::LEN + self.piece())).min(OFFLOAD_DATAGRAMS)
    }

    /// How many datagrams may go to the kernel as one message.
    pub fn datagrams_at_once(&self) -> usize {
        if self.offload { self.offloaded() } else { 1 }
    }

    /// How much of `want` bytes one record, or one burst, may have.
    #[inline]
    pub fn body_len(&self, want: usize) -> usize {
        let piece = self.piece();
        if want <= piece { want } else { want.min(self.offloaded().min(MAX_BODY / piece) * piece) }
    }

    #[inline]
    pub fn heard(&mut self) {
        self.last_error = None;
    }

    /// A datagram failed with this error. A link may come back, so none is taken for the end.
    pub fn failed(&mut self, code: i32, device: &dyn Device) {
        if matches!(code, libc::EMSGSIZE | libc::EINVAL | libc::EIO)
            && let Some(mtu) = device.path_mtu(self.to).filter(|&mtu| mtu < self.mtu())
        {
            return self.mtu.lower(mtu);
        }
        // That is how the kernel refuses to segment, for an adapter without checksums or for IPsec.
        if matches!(code, libc::EINVAL | libc::EIO) && std::mem::take(&mut self.offload) {
            return;
        }
        self.last_error = Some(code);
    }

    pub fn last_error(&self) -> Option<io::Error> {
        self.last_error.map(io::Error::from_raw_os_error)
    }
}
