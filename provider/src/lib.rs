//! tagwire as a libfabric provider, which `docs/libfabric.md` describes. It only translates.
//!
//! It calls nothing of libfabric's, so one build loads into any release, and into a copy that an MPI
//! keeps to itself. Every function that C calls has libfabric's manual as its contract: pointers are
//! valid, and calls overlap only as the domain's threading model allows.

mod abi;
mod counter;
mod domain;
mod endpoint;
mod fabric;
mod handle;
mod info;
mod queue;
mod region;
mod table;

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_void};

use crate::abi::{Provider, version};

const NAME: &CStr = c"tagwire";

/// libfabric keeps its own notes in the provider's `context`.
struct Registration(UnsafeCell<Provider>);

// SAFETY: only libfabric touches it, under its own lock.
unsafe impl Sync for Registration {}

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("cargo gives a number"),
    }
}

static PROVIDER: Registration = Registration(UnsafeCell::new(Provider {
    version: version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    // libfabric hides a provider from a program that asks for a later version, and MPICH asks for
    // the library's own. Releases of one major version only add to the interface.
    fi_version: version(2, 0xffff),
    context: [0; 4],
    name: NAME.as_ptr(),
    getinfo: info::getinfo,
    fabric: fabric::open,
    cleanup: None,
}));

/// The entry point that libfabric looks for.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut c_void {
    // libfabric starts its own providers next, and `verbs` tries each adapter.
    handle::guarded(|| {
        tagwire::raw::prepare_process();
        Ok(())
    });
    PROVIDER.0.get().cast()
}
