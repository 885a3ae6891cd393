//! The records of a stream that the peer has not acknowledged, sent or not.
//!
//! A frame is kept as a copy. A chunk is kept as its header and a place in an exposed buffer.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Header;
use crate::ip::udp::wire::{BodyHeader, FIRST_OFFSET};

/// Buffers that records have finished with, for all peers. They never shrink, so that reusing one
/// clears nothing.
pub type Pool = Vec<Vec<u8>>;

struct Record {
    span: Range<u64>,
    bytes: Vec<u8>,
    /// The exposure that has its payload, and where.
    lent: Option<(u64, usize)>,
    is_frame: bool,
}

impl Record {
    /// The bytes from `start` to `end`, as an offset in the record.
    #[inline]
    fn read<'a>(
        &'a self,
        Range { start, end }: Range<usize>,
        exposed: impl FnOnce(u64) -> &'a [u8],
    ) -> [&'a [u8]; 2] {
        let Some((exposure, at)) = self.lent else { return [&self.bytes[start..end], &[]] };
        let [own, lent] = [usize::min, usize::max].map(|it| it(start, BodyHeader::LEN));
        let payload = &exposed(exposure)[at..][lent - BodyHeader::LEN..end - BodyHeader::LEN];
        [&self.bytes[own..BodyHeader::LEN], payload]
    }
}

pub struct Records {
    queue: VecDeque<Record>,
    /// Where the next one will start.
    pub end: u64,
    /// How many of them are frames.
    pub frames: u32,
}

impl Default for Records {
    fn default() -> Self {
        Self { queue: VecDeque::new(), end: FIRST_OFFSET, frames: 0 }
    }
}

impl Records {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Adds one whose payload `fill` writes into `room` bytes.
    #[inline]
    pub fn push(
        &mut self,
        pool: &mut Pool,
        room: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) {
        let mut bytes = pool.pop().unwrap_or_default();
        bytes.resize(bytes.len().max(BodyHeader::LEN + room), 0);
        let (header, len) = fill(&mut bytes[BodyHeader::LEN..][..room]);
        bytes[..BodyHeader::LEN].copy_from_slice(&BodyHeader::encode(header, len));
        let span = self.end..self.end + (BodyHeader::LEN + len) as u64;
        let is_frame = header.kind < Header::RESERVED;
        (self.end, self.frames) = (span.end, self.frames + u32::from(is_frame));
        self.queue.push_back(Record { span, bytes, lent: None, is_frame });
    }

    /// Adds a chunk of `len` bytes of an exposure, from the offset that its header gives.
    pub fn push_chunk(&mut self, pool: &mut Pool, header: Header, exposure: u64, len: usize) {
        self.push(pool, 0, |_| (header, len));
        let record = self.queue.back_mut().expect("it has just been added");
        record.lent = (len > 0).then_some((exposure, header.bits as usize));
    }

    /// Copies what is still needed of an exposure that is about to end.
    pub fn copy_from(&mut self, exposure: u64, data: &[u8]) {
        for record in &mut self.queue {
            if let Some((_, at)) = record.lent.take_if(|lent| lent.0 == exposure) {
                let len = (record.span.end - record.span.start) as usize - BodyHeader::LEN;
                record.bytes.truncate(BodyHeader::LEN);
                record.bytes.extend_from_slice(&data[at..][..len]);
            }
        }
    }

    #[inline]
    fn at(&self, offset: u64) -> &Record {
        match self.queue.back() {
            Some(last) if last.span.start <= offset => last,
            _ => &self.queue[self.queue.partition_point(|it| it.span.end <= offset)],
        }
    }

    /// Where the record that has this byte ends.
    #[inline]
    pub fn end_of(&self, offset: u64) -> u64 {
        self.at(offset).span.end
    }

    /// Bytes of one record, in two parts.
    #[inline]
    pub fn read<'a>(
        &'a self,
        span: &Range<u64>,
        exposed: impl FnOnce(u64) -> &'a [u8],
    ) -> [&'a [u8]; 2] {
        let record = self.at(span.start);
        let [start, end] = [span.start, span.end].map(|it| (it - record.span.start) as usize);
        record.read(start..end, exposed)
    }

    /// Frees those that end by this offset.
    #[inline]
    pub fn release(&mut self, pool: &mut Pool, until: u64) {
        while let Some(record) = self.queue.pop_front_if(|it| it.span.end <= until) {
            self.frames -= u32::from(record.is_frame);
            pool.push(record.bytes);
        }
    }

    pub fn trim(&mut self) {
        self.queue.shrink_to_fit();
    }
}
