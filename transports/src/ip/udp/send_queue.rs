//! Cuts bursts into datagrams, and hands those to the kernel in batches.
//!
//! Datagrams stay here past a flush only while the socket's buffer is full. Nothing new is sent
//! then, so a slow link pushes back instead of losing them.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::ops::Range;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::device::{Device, Message, SEND_BATCH};
use super::path::Path;
use super::peer::Slot;
use super::wire::{DatagramHeader, MAX_BODY};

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
    /// What each peer is told of its room, and of how many share the buffer.
    pub offer: (u16, u8),
    bytes: Vec<u8>,
    queue: VecDeque<Queued>,
    /// The errors of datagrams that the kernel would not take, which are now as good as lost.
    pub failures: Vec<(Slot, i32)>,
    /// Whether the socket may hold reports of datagrams that did not arrive.
    pub has_reports: bool,
}

impl SendQueue {
    pub fn new(socket: Box<dyn Device>, id: u64, offer: (u16, u8)) -> Self {
        let (bytes, queue, failures) = Default::default();
        Self { socket, id, offer, bytes, queue, failures, has_reports: false }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether it holds as much as one call should send.
    pub fn is_full(&self) -> bool {
        self.queue.len() >= SEND_BATCH || self.bytes.len() >= MAX_BODY / 2
    }

    /// A header with what is the same for all peers.
    #[inline]
    pub fn head(&self, to: u64, kind: u8) -> DatagramHeader {
        let (to, from, room, senders) =
            (to.into(), self.id.into(), self.offer.0.into(), self.offer.1);
        DatagramHeader { to, from, kind, room, senders, ..DatagramHeader::new_zeroed() }
    }

    /// Queues a datagram whose data is the two parts.
    #[inline]
    pub fn push(&mut self, slot: Slot, to: SocketAddr, head: DatagramHeader, data: [&[u8]; 2]) {
        let start = self.bytes.len();
        self.write(head, data);
        let bytes = start..self.bytes.len();
        self.queue.push_back(Queued { slot, to, segment: bytes.len() as u16, bytes });
    }

    #[inline(always)]
    fn write(&mut self, head: DatagramHeader, [first, second]: [&[u8]; 2]) {
        let len = ((first.len() + second.len()) as u16).into();
        self.bytes.extend_from_slice(DatagramHeader { len, ..head }.as_bytes());
        self.bytes.extend_from_slice(first);
        self.bytes.extend_from_slice(second);
    }

    /// Queues more than a piece of a stream. `head` is the first datagram's, but for its flags,
    /// of which only the last one asks for anything.
    pub fn push_burst(&mut self, slot: Slot, path: &Path, head: DatagramHeader, data: [&[u8]; 2]) {
        let (start, piece, [own, lent]) = (self.bytes.len(), path.piece(), data);
        let (first, rest) = match own.split_at_checked(piece) {
            Some((first, rest)) if lent.is_empty() => ([first, &[]], rest),
            _ => ([own, &lent[..piece - own.len()]], &lent[piece - own.len()..]),
        };
        let flags = head.flags & DatagramHeader::UNLISTED;
        self.write(DatagramHeader { flags, ..head }, first);
        let mut at = self.bytes.len();
        let segment = at - start;
        // The header is copied from the first and then changed: one that is changed and then copied
        // would have to wait for all the data before it to be stored.
        for (nth, data) in (1..).zip(rest.chunks(piece)) {
            self.bytes.extend_from_within(start..start + DatagramHeader::LEN);
            let room = DatagramHeader::mut_from_bytes(&mut self.bytes[at..]).expect("its length");
            room.serial = head.serial.get().wrapping_add(nth).into();
            room.offset = head.offset.get().wrapping_add(nth * piece as u32).into();
            room.len = (data.len() as u16).into();
            room.flags = if nth as usize * piece < rest.len() { flags } else { head.flags };
            self.bytes.extend_from_slice(data);
            at += segment;
        }
        let (to, end, step) = (path.to, self.bytes.len(), segment * path.datagrams_at_once());
        for at in (start..end).step_by(step) {
            let bytes = at..end.min(at + step);
            self.queue.push_back(Queued { slot, to, bytes, segment: segment as u16 });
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
                // This host's own queue is full, which is a loss like any other queue's.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => 1,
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
