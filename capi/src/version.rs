//! Which release this is.

use std::ffi::c_char;

// A test compares these with the package's version.
/// The first number of this header's release.
pub const TAGWIRE_VERSION_MAJOR: u32 = 0;
/// Its second number.
pub const TAGWIRE_VERSION_MINOR: u32 = 1;
/// Its third number.
pub const TAGWIRE_VERSION_PATCH: u32 = 0;

/// The release of the library in use, such as "0.1.0". It may be later than the header's.
#[unsafe(no_mangle)]
pub extern "C" fn tagwire_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
