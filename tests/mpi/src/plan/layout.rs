//! What a message consists of, and where its bytes lie in memory.

use fastrand::Rng;

use super::{ELEMENTS, Element, pick};

/// A message is a series of equal records, each of these fields.
pub type Record = Vec<&'static Element>;

/// How records follow one another. Distances count records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrangement {
    /// As an array, by the call's count.
    Array,
    /// As a vector, which is contiguous if `gap` is 0.
    Blocks {
        /// Records before the first block.
        lead: usize,
        /// Records in each block but the last.
        block: usize,
        /// Records between blocks.
        gap: usize,
    },
    /// As an indexed type, with the first record last in memory.
    Backwards,
}

/// One side's datatype for a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The fields, which both sides agree on.
    pub record: Record,
    /// Unused bytes after each field.
    pub padding: usize,
    /// Where the records are.
    pub arrangement: Arrangement,
}

impl Layout {
    /// An array of `MPI_BYTE`.
    pub fn bytes() -> Self {
        Self { record: vec![&ELEMENTS[0]], padding: 0, arrangement: Arrangement::Array }
    }

    /// Whether a record is just a predefined datatype.
    pub fn has_predefined_record(&self) -> bool {
        self.record.len() == 1 && self.padding == 0
    }

    /// Bytes of data in a record.
    pub fn record_size(&self) -> usize {
        size_of_record(&self.record)
    }

    /// Bytes from one record to the next.
    pub fn record_extent(&self) -> usize {
        self.record.iter().map(|field| field.extent + self.padding).sum()
    }

    /// Each field with its offset in a record.
    pub fn fields(&self) -> impl Iterator<Item = (usize, &'static Element)> {
        self.record.iter().scan(0, |end, &field| {
            let offset = *end;
            *end += field.extent + self.padding;
            Some((offset, field))
        })
    }

    /// Bytes of memory that a buffer with room for `capacity` bytes of data spans.
    pub fn span(&self, capacity: usize) -> usize {
        let records = capacity / self.record_size();
        self.record_extent()
            * match self.arrangement {
                Arrangement::Array | Arrangement::Backwards => records,
                Arrangement::Blocks { lead, block, gap } => lead + records + records / block * gap,
            }
    }

    /// Puts `payload` where the datatype would, by plain loops that owe nothing to MPI.
    pub fn scatter(&self, capacity: usize, mut payload: &[u8], memory: &mut [u8]) {
        let (size, extent) = (self.record_size(), self.record_extent());
        let records = capacity / size;
        let parts = self.fields().flat_map(|(at, it)| it.parts.map(|(to, len)| (at + to, len)));
        let parts: Vec<_> = parts.filter(|&(_, len)| len > 0).collect();
        let mut put = |offset: usize, len: usize| {
            let piece;
            (piece, payload) = payload.split_at(len.min(payload.len()));
            memory[offset..][..piece.len()].copy_from_slice(piece);
        };
        let block = match self.arrangement {
            Arrangement::Array => records.max(1),
            Arrangement::Blocks { block, .. } => block,
            Arrangement::Backwards => 1,
        };
        for first in (0..records).step_by(block) {
            let place = match self.arrangement {
                Arrangement::Array => first,
                Arrangement::Blocks { lead, gap, .. } => lead + first + first / block * gap,
                Arrangement::Backwards => records - 1 - first,
            };
            let length = block.min(records - first);
            if size == extent {
                put(place * extent, length * size);
                continue;
            }
            for record in place..place + length {
                parts.iter().for_each(|&(offset, len)| put(record * extent + offset, len));
            }
        }
    }
}

pub(super) fn size_of_record(record: &Record) -> usize {
    record.iter().map(|field| field.size()).sum()
}

/// Fields of different sizes put the ends of fragments inside elements.
pub(super) fn record(rng: &mut Rng) -> Record {
    (0..pick(rng, &[1, 1, 1, 2, 3])).map(|_| &ELEMENTS[rng.usize(..ELEMENTS.len())]).collect()
}

/// A layout for `size` bytes of such records.
pub(super) fn layout(rng: &mut Rng, record: Record, size: usize) -> Layout {
    let is_bytes = record == Layout::bytes().record;
    let records = size / size_of_record(&record);
    let padding = if is_bytes { 0 } else { pick(rng, &[0, 0, 0, 0, 0, 0, 2, 16]) };
    let arrangement = match rng.u8(..6) {
        0 | 1 => {
            // Bounding the number of blocks keeps large messages quick.
            let block = pick(rng, &[1, 3, 8, 61, 1000, 4099, 70_001]).max(records / 4096);
            let gap = pick(rng, if is_bytes { &[0, 1, 7, 64] } else { &[0, 1, 1, 3] });
            Arrangement::Blocks { lead: pick(rng, &[0, 5, 64]), block, gap }
        }
        2 if !is_bytes && records <= 4096 => Arrangement::Backwards,
        _ => Arrangement::Array,
    };
    Layout { record, padding, arrangement }
}
