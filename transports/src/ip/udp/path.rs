//! What is known of the way to one peer: how long a datagram may be, how many make a packet, how
//! many bytes may be in flight, and whether the network says that it is broken.

use std::io;
use std::net::SocketAddr;

use super::device::Device;
use super::wire::{DatagramHeader, MAX_BODY, MIN_PIECE, ROOM_UNIT};
use crate::ip::address::Destination;

/// What one message to the kernel may hold, with room for every header below.
const OFFLOAD_BYTES: usize = 65_000;
const OFFLOAD_DATAGRAMS: usize = 64;
/// What every IPv6 path takes, and every IPv4 one in practice.
const SAFE_MTU: u16 = 1280;
/// So many resends, with no packet arriving, are taken for a path that drops long datagrams.
const UNANSWERED_RESENDS: u8 = 200;
/// What a peer that has not spoken yet is taken to allow, in units.
const FIRST_ROOM: u8 = 8;

pub struct Path {
    pub to: SocketAddr,
    mtu: u16,
    /// The most pieces in a new packet. A lost piece has its whole packet resent, so this is halved
    /// at each resend, and grows by one with each packet.
    pieces: u8,
    offload: bool,
    unanswered_resends: u8,
    room: u8,
    /// An estimate of the bytes in flight, and those sent since an acknowledgement was asked for.
    in_flight: u32,
    unasked: u32,
    /// The latest error on the way to a peer that has not been heard since.
    last_error: Option<i32>,
}

impl Path {
    pub fn new(Destination { to, mtu }: Destination, device: &dyn Device) -> Self {
        Self {
            to,
            mtu: device.path_mtu(to).map_or(mtu, |known| known.min(mtu)),
            pieces: OFFLOAD_DATAGRAMS as u8,
            offload: device.segments(),
            unanswered_resends: 0,
            room: FIRST_ROOM,
            in_flight: 0,
            unasked: 0,
            last_error: None,
        }
    }

    pub fn mtu(&self) -> u16 {
        self.mtu
    }

    /// The bytes of a body that one datagram takes.
    #[inline]
    pub fn piece(&self) -> usize {
        let headers = DatagramHeader::LEN + if self.to.is_ipv4() { 20 + 8 } else { 40 + 8 };
        usize::from(self.mtu).saturating_sub(headers).clamp(MIN_PIECE, MAX_BODY)
    }

    fn offloaded(&self) -> usize {
        (OFFLOAD_BYTES / (DatagramHeader::LEN + self.piece())).min(OFFLOAD_DATAGRAMS)
    }

    /// How many datagrams may go to the kernel as one message.
    pub fn datagrams_at_once(&self) -> usize {
        if self.offload { self.offloaded() } else { 1 }
    }

    fn budget(&self) -> usize {
        usize::from(self.room) * ROOM_UNIT
    }

    /// How much of `want` bytes a new body should have.
    #[inline]
    pub fn body_len(&self, want: usize) -> usize {
        let piece = self.piece();
        if want <= piece {
            return want;
        }
        let pieces = self.offloaded().min(self.pieces.into()).min(self.budget() / 2 / piece);
        want.min(pieces.max(1) * piece).min(MAX_BODY)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        (self.in_flight as usize) < self.budget()
    }

    /// Counts a new packet, and says whether it should ask for an acknowledgement.
    #[inline]
    pub fn sent(&mut self, len: usize) -> bool {
        self.pieces = (self.pieces + 1).min(OFFLOAD_DATAGRAMS as u8);
        self.in_flight += len as u32;
        self.unasked += len as u32;
        let asks = self.unasked as usize >= self.budget() / 3 || !self.has_room();
        self.unasked *= u32::from(!asks);
        asks
    }

    pub fn resent(&mut self) {
        self.pieces = (self.pieces.min(self.offloaded() as u8) / 2).max(1);
        self.unanswered_resends = self.unanswered_resends.saturating_add(1);
        if self.unanswered_resends == UNANSWERED_RESENDS {
            self.mtu = self.mtu.min(SAFE_MTU);
        }
    }

    /// The peer has spoken, which took the packets in flight from `before` to `after`. Those that
    /// are left are taken to be of the average length.
    #[inline]
    pub fn heard(&mut self, room: u8, before: u32, after: u32) {
        (self.room, self.last_error) = (room.max(1), None);
        if after < before {
            self.in_flight = self.in_flight / before * after;
            self.unasked = self.unasked.min(self.in_flight);
            self.unanswered_resends = 0;
        }
    }

    /// A datagram failed with this error. A link may come back, so none is taken for the end.
    pub fn failed(&mut self, code: i32, device: &dyn Device) {
        if matches!(code, libc::EMSGSIZE | libc::EINVAL | libc::EIO)
            && let Some(mtu) = device.path_mtu(self.to).filter(|&mtu| mtu < self.mtu)
        {
            self.mtu = mtu;
            return;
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
