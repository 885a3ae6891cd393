//! MPI's datatypes for a plan's layouts.

use std::{ffi::c_int, ptr};

use tagwire_mpi_tests::plan::{Arrangement, ELEMENTS, Element, Layout};

use crate::{
    ffi,
    library::{check, note, on_ob1},
};

/// The library's handle, unless it lacks that one. Open MPI may say so by a size of 0.
fn handle_of(element: &Element) -> Option<ffi::MPI_Datatype> {
    let place = ELEMENTS.iter().position(|it| ptr::eq(it, element)).expect("a row of the table");
    let mut handle = ffi::MPI_Datatype::default();
    let mut size = 0;
    // SAFETY: these only write the handle and the size.
    unsafe {
        if ffi::predefined_datatype(place as _, &mut handle) != 0 {
            check(ffi::MPI_Type_size(handle, &mut size));
        }
    }
    (size > 0).then_some(handle)
}

/// Panics unless the plans' table of predefined datatypes is the library's.
pub fn check_predefined() {
    for element in &ELEMENTS {
        let Some(handle) = handle_of(element) else {
            note(format!("no {element:?}"));
            continue;
        };
        let (mut size, mut start, mut extent) = (0, 0, 0);
        // SAFETY: the handle is live, and the queries only write their answers.
        unsafe {
            check(ffi::MPI_Type_size(handle, &mut size));
            check(ffi::MPI_Type_get_extent(handle, &mut start, &mut extent));
        }
        let planned = (element.size(), element.extent);
        assert_eq!(planned, (size as usize, extent as usize), "size and extent of {element:?}");
    }
}

/// Dropping a derived one frees it, which MPI allows while operations use it.
pub struct Datatype {
    pub raw: ffi::MPI_Datatype,
    is_derived: bool,
}

impl Datatype {
    /// With the count that makes it hold `capacity` bytes.
    pub fn of(layout: &Layout, capacity: usize) -> (c_int, Self) {
        let (records, extent) = (capacity / layout.record_size(), layout.record_extent());
        let record = if layout.has_predefined_record() {
            Self::predefined(layout.record[0])
        } else {
            let fields = layout.fields().map(|(offset, it)| (offset, 1, Self::predefined(it)));
            Self::structure(&fields.collect::<Vec<_>>()).resized(extent)
        };
        match layout.arrangement {
            Arrangement::Array => (records as c_int, record),
            Arrangement::Blocks { lead, block, gap } => {
                let (whole, stride) = (records / block, block + gap);
                let blocks = (lead * extent, 1, record.vector(whole, block, stride));
                let rest = ((lead + whole * stride) * extent, records % block, record);
                (1, Self::structure(&[blocks, rest]))
            }
            Arrangement::Backwards => {
                let places: Vec<_> = (0..records as c_int).rev().collect();
                let (count, places) = (places.len() as c_int, places.as_ptr());
                // SAFETY: the list has that length.
                let call = |new| unsafe {
                    ffi::MPI_Type_create_indexed_block(count, 1, places, record.raw, new)
                };
                (1, Self::derived(call))
            }
        }
    }

    pub fn integer() -> Self {
        // SAFETY: a constant of the C library.
        Self { raw: unsafe { ffi::MPI_INT64_T }, is_derived: false }
    }

    pub fn vector(&self, count: usize, block: usize, stride: usize) -> Self {
        let [count, block, stride] = [count, block, stride].map(|number| number as c_int);
        // SAFETY: the handle is live.
        Self::derived(|new| unsafe { ffi::MPI_Type_vector(count, block, stride, self.raw, new) })
    }

    fn predefined(element: &Element) -> Self {
        // ob1 overflows a buffer when a fragment ends inside one of 32 bytes, so it gets bytes.
        match handle_of(element).filter(|_| !(on_ob1() && element.size() == 32)) {
            Some(raw) => Self { raw, is_derived: false },
            None => Self::predefined(&ELEMENTS[0]).vector(1, element.size(), element.size()),
        }
    }

    /// From each part's offset, count and datatype.
    fn structure(parts: &[(usize, usize, Self)]) -> Self {
        let offsets: Vec<_> = parts.iter().map(|part| part.0 as ffi::MPI_Aint).collect();
        let counts: Vec<_> = parts.iter().map(|part| part.1 as c_int).collect();
        let types: Vec<_> = parts.iter().map(|part| part.2.raw).collect();
        let length = parts.len() as c_int;
        // SAFETY: the lists have that length.
        Self::derived(|new| unsafe {
            ffi::MPI_Type_create_struct(
                length,
                counts.as_ptr(),
                offsets.as_ptr(),
                types.as_ptr(),
                new,
            )
        })
    }

    fn resized(&self, extent: usize) -> Self {
        // SAFETY: the handle is live.
        Self::derived(|new| unsafe { ffi::MPI_Type_create_resized(self.raw, 0, extent as _, new) })
    }

    fn derived(call: impl FnOnce(*mut ffi::MPI_Datatype) -> c_int) -> Self {
        let mut raw = ffi::MPI_Datatype::default();
        check(call(&mut raw));
        // SAFETY: each caller's call has stored a new datatype.
        check(unsafe { ffi::MPI_Type_commit(&mut raw) });
        Self { raw, is_derived: true }
    }
}

impl Drop for Datatype {
    fn drop(&mut self) {
        if self.is_derived {
            // SAFETY: the handle is live, and this is its one owner.
            check(unsafe { ffi::MPI_Type_free(&mut self.raw) });
        }
    }
}
