//! Coalescing: several records in the payload of one frame.
//!
//! ```text
//! kind u8 | 0 u8 | length u16 | word u32 | bits u64 | payload, and so on with no padding
//! ```

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use tagwire_transports::Header;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Prefix {
    kind: u8,
    zero: u8,
    len: U16,
    word: U32,
    bits: U64,
}

/// The bytes that a record takes besides its payload.
pub const OVERHEAD: usize = size_of::<Prefix>();

/// Packs records into a frame's room.
pub struct Writer<'a> {
    room: &'a mut [u8],
    used: usize,
}

impl<'a> Writer<'a> {
    /// Starts an empty batch.
    pub fn new(room: &'a mut [u8]) -> Self {
        Self { room, used: 0 }
    }

    /// Appends a record that `fill` writes in `want` bytes, returning its header and how many it
    /// used. Returns false, without calling it, if so many do not fit.
    #[inline]
    pub fn push(&mut self, want: usize, fill: impl FnOnce(&mut [u8]) -> (Header, usize)) -> bool {
        let room = self.room.get_mut(self.used..self.used + OVERHEAD + want);
        let Some(room) = room.filter(|_| want <= u16::MAX.into()) else { return false };
        let (Header { kind, word, bits }, used) = fill(&mut room[OVERHEAD..]);
        let len = U16::new(used as u16);
        let prefix = Prefix { kind, zero: 0, len, word: word.into(), bits: bits.into() };
        room[..OVERHEAD].copy_from_slice(prefix.as_bytes());
        self.used += OVERHEAD + used;
        true
    }

    /// How many bytes the records take.
    pub fn used(&self) -> usize {
        self.used
    }
}

/// Takes the first record off a batch; `None` if what is left is not a whole record.
#[inline]
pub fn pop<'a>(batch: &mut &'a [u8]) -> Option<(Header, &'a [u8])> {
    let (prefix, rest) = Prefix::read_from_prefix(batch).ok()?;
    let (payload, rest) = rest.split_at_checked(prefix.len.get().into())?;
    *batch = rest;
    Some((Header { kind: prefix.kind, word: prefix.word.get(), bits: prefix.bits.get() }, payload))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_in_order_and_a_cut_batch_yields_only_whole_ones() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let mut room = vec![0; random.usize(..400)];
            let mut writer = Writer::new(&mut room);
            let mut records = Vec::new();
            loop {
                let header =
                    Header { kind: random.u8(..), word: random.u32(..), bits: random.u64(..) };
                let payload = vec![random.u8(..); random.usize(..40)];
                let fill = |room: &mut [u8]| {
                    room[..payload.len()].copy_from_slice(&payload);
                    (header, payload.len())
                };
                if !writer.push(payload.len() + random.usize(..3), fill) {
                    break;
                }
                records.push((header, payload, writer.used()));
            }
            let used = writer.used();
            for cut in [used, random.usize(..=used)] {
                let mut batch = &room[..cut];
                for (header, payload, _) in records.iter().filter(|record| record.2 <= cut) {
                    assert_eq!(pop(&mut batch), Some((*header, &payload[..])));
                }
                assert_eq!(pop(&mut batch), None);
            }
        }
    }
}
