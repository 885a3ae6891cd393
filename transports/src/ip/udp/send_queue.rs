//! Cuts packets into datagrams, and hands those to the kernel in batches.
//!
//! Datagrams stay here past a flush only while the socket's buffer is full. Nothing new is sent
//! then, so a slow link pushes back instead of losing them.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::ops::Range;

use zerocopy::IntoBytes;

use super::device::{Device, Message, SEND_BATCH};
use super::peer::{Peer, Slot};
use super::wire::{DatagramHeader, MAX_BODY};
use crate::reliable::PacketHeader;

/// The kernel fails one call for each report of an earlier datagram, whatever that call sends.
const ATTEMPTS: u32 = 3;

struct Queued {
    slot: Slot,
    to: SocketAddr,
    bytes: Range<usize>,
    segment: u16,
}

pub struct SendQueue {
    pub socket: Box<dyn Device>,
    /// This endpoint's identity.
    pub id: u64,
    /// What each peer is told that it may have in flight.
    pub room: u8,
    bytes: Vec<u8>,
    queue: VecDeque<Queued>,
    /// The errors of datagrams that the kernel would not take, which are now as good as lost.
    pub failures: Vec<(Slot, i32)>,
    /// Whether the socket may hold reports of datagrams that did not arrive.
    pub has_reports: bool,
}

impl SendQueue {
    pub fn new(socket: Box<dyn Device>, id: u64, room: u8) -> Self {
        let (bytes, queue, failures) = Default::default();
        Self { socket, id, room, bytes, queue, failures, has_reports: false }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether it holds as much as one call should send.
    pub fn is_full(&self) -> bool {
        self.queue.len() >= SEND_BATCH || self.bytes.len() >= MAX_BODY / 2
    }

    /// Queues a packet whose body is the two parts.
    #[inline]
    pub fn push(
        &mut self,
        (slot, peer): (Slot, &Peer),
        kind: u8,
        packet: PacketHeader,
        body: [&[u8]; 2],
    ) {
        let (piece, len) = (peer.path.piece(), body[0].len() + body[1].len());
        let mut head = DatagramHeader {
            to: peer.id.into(),
            from: self.id.into(),
            kind,
            room: self.room,
            index: 0,
            piece: (piece as u16).into(),
            len: (len as u16).into(),
            packet,
        };
        let (start, [mut first, mut second]) = (self.bytes.len(), body);
        loop {
            let (a, b);
            (a, first) = first.split_at(first.len().min(piece));
            (b, second) = second.split_at(second.len().min(piece - a.len()));
            self.bytes.extend_from_slice(head.as_bytes());
            self.bytes.extend_from_slice(a);
            self.bytes.extend_from_slice(b);
            head.index += 1;
            if first.is_empty() && second.is_empty() {
                break;
            }
        }
        let (to, segment, end) = (peer.path.to, DatagramHeader::LEN + piece, self.bytes.len());
        let step = if head.index == 1 { segment } else { segment * peer.path.datagrams_at_once() };
        let mut at = start;
        while at < end {
            let bytes = at..end.min(at + step);
            self.queue.push_back(Queued { slot, to, bytes, segment: segment as u16 });
            at += step;
        }
    }

    pub fn discard(&mut self) {
        self.queue.clear();
        self.bytes.clear();
    }

    /// Sends all that the socket takes, and says whether that was everything.
    #[inline]
    pub fn flush(&mut self) -> bool {
        let mut attempts = 0;
        while let Some(first) = self.queue.front() {
            let message = |it: &Queued| Message {
                to: it.to,
                bytes: &self.bytes[it.bytes.clone()],
                segment: it.segment,
            };
            let result = if self.queue.len() == 1 && first.bytes.len() <= first.segment.into() {
                self.socket.send_one(first.to, message(first).bytes).map(|()| 1)
            } else {
                self.socket.send(&mut self.queue.iter().map(message))
            };
            let done = match result {
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(error) => {
                    (self.has_reports, attempts) = (true, attempts + 1);
                    if attempts < ATTEMPTS {
                        continue;
                    }
                    self.failures.push((first.slot, error.raw_os_error().unwrap_or_default()));
                    1
                }
            };
            // An error after the first message is not passed on, though it may have been a
            // report's.
            self.has_reports |= done < self.queue.len().min(SEND_BATCH);
            self.queue.drain(..done);
            attempts = 0;
        }
        self.bytes.clear();
        true
    }
}
