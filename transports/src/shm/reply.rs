//! Where this endpoint is likely to write next.
//!
//! A short frame costs two trips of its cache line: one to take the line from the peer that polls it,
//! and one for the peer to read it. A program that has sent and then receives often sends the same way
//! again at once. Asking for that line as the frame comes in overlaps the first trip with the read.

use std::num::NonZeroUsize;

use crate::bytes;

/// The address of the line after the last one-line frame. It is only a hint, and is used once.
#[derive(Default)]
pub(super) struct ReplyLine(Option<NonZeroUsize>);

impl ReplyLine {
    #[inline(always)]
    pub fn set(&mut self, line: *const u8) {
        self.0 = NonZeroUsize::new(line.addr());
    }

    /// Follows the arrival of a one-line frame. After a longer one, the peer would have the line back
    /// before it is written.
    #[inline(always)]
    pub fn prepare(&mut self) {
        if let Some(line) = self.0.take() {
            bytes::prepare_to_write(std::ptr::without_provenance(line.get()));
        }
    }
}
