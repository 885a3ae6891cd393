//! Hands datagrams to the kernel in batches, and joins those that it can cut apart again.
//!
//! Datagrams stay here past a flush only while the socket's buffer is full. Nothing new is sent
//! then, so a slow link pushes back instead of losing them.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::ops::Range;

use zerocopy::{FromZeros, IntoBytes};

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
    /// How many more datagrams of at most that length it takes.
    vacancies: usize,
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
    pub fn push(&mut self, slot: Slot, path: &Path, mut head: DatagramHeader, data: [&[u8]; 2]) {
        let (start, len) = (self.bytes.len(), data[0].len() + data[1].len());
        head.len = (len as u16).into();
        self.bytes.extend_from_slice(head.as_bytes());
        data.iter().for_each(|part| self.bytes.extend_from_slice(part));
        let (to, end, segment) = (path.to, self.bytes.len(), (DatagramHeader::LEN + len) as u16);
        match self.queue.back_mut() {
            Some(last) if last.vacancies > 0 && last.to == to && segment <= last.segment => {
                last.bytes.end = end;
                last.vacancies = if segment == last.segment { last.vacancies - 1 } else { 0 };
            }
            _ => {
                let vacancies = if len == path.piece() { path.datagrams_at_once() - 1 } else { 0 };
                self.queue.push_back(Queued { slot, to, bytes: start..end, segment, vacancies });
            }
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
