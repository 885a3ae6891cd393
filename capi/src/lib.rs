//! The C interface of tagwire: `libtagwire`, and what the Open MPI component calls.
//!
//! `include/tagwire.h` is made from the `pub` items here, so their comments speak C, and state the
//! contract that makes each call safe. What holds for all calls is in `cbindgen.toml`. Constants and
//! variants have their C names.
//!
//! An operation that ends by `tagwire_progress` goes to the engine with its caller's token, and
//! costs nothing here. Requests, callbacks and iovecs go through the `ledger`.

#![allow(non_camel_case_types)]

// The header has the calls in the order of these groups.
mod status;
mod version;

mod endpoint;
mod losses;
mod options;

mod send;

mod arenas;
mod buffer;
mod recv;
mod request;

mod probe;
mod progress;

mod completion;
/// cbindgen:ignore
mod component;
mod memory;
mod stats;

mod group;

mod growable;
mod guard;
mod handles;
mod ledger;
/// cbindgen:ignore
mod ranks;
/// cbindgen:ignore
mod runtime;
/// cbindgen:ignore
mod shortcuts;
mod state;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;

use self::recv::pattern;
pub use self::version::{TAGWIRE_VERSION_MAJOR, TAGWIRE_VERSION_MINOR, TAGWIRE_VERSION_PATCH};

/// Where a call stores a result.
type Out<'a, T> = &'a mut MaybeUninit<T>;
