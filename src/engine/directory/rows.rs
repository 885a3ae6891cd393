//! Byte strings that are mostly alike, kept without what they have in common.
//!
//! A page holds a run of strings as rows of one width. It keeps once each byte that is the same in
//! all of them, and gives one column to places that agree within every string. Nothing is lost, and
//! nothing is known of the strings' format, so a new transport's address needs no change here.

/// The longest string.
pub const MAX_LEN: usize = 1024;
const PAGE_ROWS: usize = 512;
/// A string is laid out after its length, and padded with zeros to the longest of its page.
const PREFIX: usize = size_of::<u16>();

/// Where one byte of each string is: below 256 it is the byte itself, and from there up a column.
#[derive(Clone, Copy, PartialEq)]
struct Place(u16);

impl Place {
    fn column(index: usize) -> Self {
        Self(256 + index as u16)
    }

    fn index(self) -> Option<usize> {
        usize::from(self.0).checked_sub(256)
    }

    fn read(self, row: &[u8]) -> u8 {
        self.index().map_or(self.0 as u8, |index| row[index])
    }
}

#[derive(Default)]
struct Page {
    places: Vec<Place>,
    cells: Vec<u8>,
    width: usize,
    rows: usize,
}

impl Page {
    fn row(&self, index: usize) -> &[u8] {
        &self.cells[index * self.width..][..self.width]
    }

    fn push(&mut self, mut laid_out: Vec<u8>) {
        if self.rows == 0 {
            self.places = laid_out.iter().map(|&byte| Place(byte.into())).collect();
        }
        let len = laid_out.len().max(self.places.len());
        laid_out.resize(len, 0);
        self.places.reserve_exact(len - self.places.len());
        self.places.resize(len, Place(0));

        let mut row = vec![0; self.width];
        for (place, &byte) in self.places.iter().zip(&laid_out) {
            place.index().into_iter().for_each(|index| row[index] = byte);
        }
        // Places that shared a source, and part from it in the same way, share their new column.
        let mut added: Vec<(Place, u8)> = Vec::new();
        for (place, &byte) in self.places.iter_mut().zip(&laid_out) {
            if place.read(&row) != byte {
                let known = added.iter().position(|&it| it == (*place, byte));
                added.extend(known.is_none().then_some((*place, byte)));
                *place = Place::column(self.width + known.unwrap_or(added.len() - 1));
            }
        }
        if !added.is_empty() {
            self.widen(&added);
        }
        row.extend(added.iter().map(|&(_, byte)| byte));
        if self.cells.capacity() - self.cells.len() < self.width {
            // Doubling would double what a string costs.
            let rows = (self.rows / 32 + 1).min(PAGE_ROWS - self.rows);
            self.cells.reserve_exact(rows * self.width);
        }
        self.cells.extend(row);
        self.rows += 1;
    }

    /// Adds a column for each of these places, with what the rows have there now.
    fn widen(&mut self, added: &[(Place, u8)]) {
        let width = self.width + added.len();
        let mut cells = Vec::with_capacity((self.rows + 1) * width);
        for row in (0..self.rows).map(|index| self.row(index)) {
            cells.extend(row.iter().copied().chain(added.iter().map(|it| it.0.read(row))));
        }
        (self.cells, self.width) = (cells, width);
    }
}

/// Strings, numbered from zero in the order of `push`.
#[derive(Default)]
pub struct Rows {
    pages: Vec<Page>,
    len: usize,
}

impl Rows {
    pub fn with_capacity(strings: usize) -> Self {
        Self { pages: Vec::with_capacity(strings.div_ceil(PAGE_ROWS)), len: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds a string of at most [`MAX_LEN`] bytes.
    pub fn push(&mut self, string: &[u8]) {
        if self.len.is_multiple_of(PAGE_ROWS) {
            self.pages.reserve_exact(usize::from(self.pages.is_empty()));
            self.pages.push(Page::default());
        }
        let laid_out = [&(string.len() as u16).to_le_bytes(), string].concat();
        self.pages[self.len / PAGE_ROWS].push(laid_out);
        self.len += 1;
    }

    fn laid_out(&self, index: usize, from: usize) -> impl Iterator<Item = u8> {
        let page = &self.pages[index / PAGE_ROWS];
        let row = page.row(index % PAGE_ROWS);
        page.places[from..].iter().map(move |place| place.read(row))
    }

    pub fn get(&self, index: usize) -> Vec<u8> {
        let len = u16::from_le_bytes(first(self.laid_out(index, 0)));
        self.laid_out(index, PREFIX).take(len.into()).collect()
    }

    /// The `N` bytes of a string that start at `offset`.
    pub fn field<const N: usize>(&self, index: usize, offset: usize) -> [u8; N] {
        first(self.laid_out(index, PREFIX + offset))
    }
}

fn first<const N: usize>(mut bytes: impl Iterator<Item = u8>) -> [u8; N] {
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_string_comes_back_however_alike_they_are() {
        let mut random = fastrand::Rng::with_seed(1);
        for variety in [1, 2, 3, 255] {
            let (mut rows, mut strings) = (Rows::default(), vec![vec![7; 40]]);
            for _ in 0..3 * PAGE_ROWS {
                let mut string = strings[random.usize(..strings.len())].clone();
                if random.u8(..) < variety {
                    string.resize(random.usize(..=MAX_LEN), 0);
                }
                for _ in 0..random.usize(..=string.len().min(3)) {
                    let at = random.usize(..string.len());
                    string[at] = random.u8(..variety);
                }
                strings.push(string);
            }
            strings.iter().for_each(|string| rows.push(string));
            (0..rows.len()).for_each(|index| assert_eq!(rows.get(index), strings[index]));
        }
    }

    #[test]
    fn constant_and_repeated_bytes_take_no_column() {
        let (mut rows, mut random) = (Rows::default(), fastrand::Rng::with_seed(1));
        for _ in 0..PAGE_ROWS {
            let id = random.u64(..).to_le_bytes();
            rows.push(&[&b"same"[..], &id, b"also the same", &id].concat());
        }
        assert_eq!(rows.pages[0].cells.capacity(), 8 * PAGE_ROWS);
    }
}
