//! The predefined datatypes of Debian's Open MPI on a 64-bit host. The program holds this table
//! against the library's own.

use std::fmt;

/// A predefined datatype.
#[derive(PartialEq, Eq)]
pub struct Element {
    /// Its name in `mpi.h`.
    pub name: &'static str,
    /// The offset and length of each run of data. The second may be empty.
    pub parts: [(usize, usize); 2],
    /// Bytes from one to the next in an array.
    pub extent: usize,
}

impl Element {
    const fn solid(name: &'static str, size: usize) -> Self {
        Self { name, parts: [(0, size), (size, 0)], extent: size }
    }

    /// A C struct of a value of `size` bytes and an `int`.
    const fn with_int(name: &'static str, size: usize) -> Self {
        let offset = size.next_multiple_of(4);
        Self { name, parts: [(0, size), (offset, 4)], extent: 2 * offset }
    }

    /// Bytes of data.
    pub fn size(&self) -> usize {
        self.parts[0].1 + self.parts[1].1
    }
}

impl fmt::Debug for Element {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

/// All of them, `MPI_BYTE` first.
pub static ELEMENTS: [Element; 68] = [
    Element::solid("MPI_BYTE", 1),
    Element::solid("MPI_PACKED", 1),
    Element::solid("MPI_CHAR", 1),
    Element::solid("MPI_SIGNED_CHAR", 1),
    Element::solid("MPI_UNSIGNED_CHAR", 1),
    Element::solid("MPI_WCHAR", 4),
    Element::solid("MPI_SHORT", 2),
    Element::solid("MPI_UNSIGNED_SHORT", 2),
    Element::solid("MPI_INT", 4),
    Element::solid("MPI_UNSIGNED", 4),
    Element::solid("MPI_LONG", 8),
    Element::solid("MPI_UNSIGNED_LONG", 8),
    Element::solid("MPI_LONG_LONG_INT", 8),
    Element::solid("MPI_UNSIGNED_LONG_LONG", 8),
    Element::solid("MPI_FLOAT", 4),
    Element::solid("MPI_DOUBLE", 8),
    Element::solid("MPI_LONG_DOUBLE", 16),
    Element::solid("MPI_INT8_T", 1),
    Element::solid("MPI_UINT8_T", 1),
    Element::solid("MPI_INT16_T", 2),
    Element::solid("MPI_UINT16_T", 2),
    Element::solid("MPI_INT32_T", 4),
    Element::solid("MPI_UINT32_T", 4),
    Element::solid("MPI_INT64_T", 8),
    Element::solid("MPI_UINT64_T", 8),
    Element::solid("MPI_AINT", 8),
    Element::solid("MPI_OFFSET", 8),
    Element::solid("MPI_COUNT", 8),
    Element::solid("MPI_C_BOOL", 1),
    Element::solid("MPI_C_COMPLEX", 8),
    Element::solid("MPI_C_DOUBLE_COMPLEX", 16),
    Element::solid("MPI_C_LONG_DOUBLE_COMPLEX", 32),
    Element::solid("MPI_CXX_BOOL", 1),
    Element::solid("MPI_CXX_FLOAT_COMPLEX", 8),
    Element::solid("MPI_CXX_DOUBLE_COMPLEX", 16),
    Element::solid("MPI_CXX_LONG_DOUBLE_COMPLEX", 32),
    Element::solid("MPI_CHARACTER", 1),
    Element::solid("MPI_LOGICAL", 4),
    Element::solid("MPI_LOGICAL1", 1),
    Element::solid("MPI_LOGICAL2", 2),
    Element::solid("MPI_LOGICAL4", 4),
    Element::solid("MPI_LOGICAL8", 8),
    Element::solid("MPI_INTEGER", 4),
    Element::solid("MPI_INTEGER1", 1),
    Element::solid("MPI_INTEGER2", 2),
    Element::solid("MPI_INTEGER4", 4),
    Element::solid("MPI_INTEGER8", 8),
    Element::solid("MPI_REAL", 4),
    Element::solid("MPI_REAL4", 4),
    Element::solid("MPI_REAL8", 8),
    Element::solid("MPI_REAL16", 16),
    Element::solid("MPI_DOUBLE_PRECISION", 8),
    Element::solid("MPI_COMPLEX", 8),
    Element::solid("MPI_COMPLEX8", 8),
    Element::solid("MPI_COMPLEX16", 16),
    Element::solid("MPI_COMPLEX32", 32),
    Element::solid("MPI_DOUBLE_COMPLEX", 16),
    Element::solid("MPI_2INT", 8),
    Element::solid("MPI_2INTEGER", 8),
    Element::solid("MPI_2REAL", 8),
    Element::solid("MPI_2DOUBLE_PRECISION", 16),
    Element::solid("MPI_2COMPLEX", 16),
    Element::solid("MPI_2DOUBLE_COMPLEX", 32),
    Element::with_int("MPI_SHORT_INT", 2),
    Element::with_int("MPI_FLOAT_INT", 4),
    Element::with_int("MPI_LONG_INT", 8),
    Element::with_int("MPI_DOUBLE_INT", 8),
    Element::with_int("MPI_LONG_DOUBLE_INT", 16),
];
