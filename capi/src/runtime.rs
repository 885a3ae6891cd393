//! What the Open MPI component tells the library of its job and its waits, for `tagwire why` and for
//! messages. `openmpi/library.h` declares these calls, which check no argument.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use tagwire::raw::why::{Communicator, Dialect, MOST_AWAITED};
use tagwire::raw::{Awaited, PeerId, Place, Runtime};

use crate::guard::{Endpoint, OK, guarded};
use crate::pattern;
use crate::state::State;
use crate::status::Status;

/// Turns of Open MPI's progress engine that are further apart have the program's work between them.
const BACK_TO_BACK: Duration = Duration::from_micros(20);
const NAME_ROOM: usize = 256;

#[repr(C)]
struct Description {
    name: [u8; NAME_ROOM],
    rank: u32,
    size: u32,
    has_outsiders: bool,
}

/// `tagwire_runtime`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Component {
    job: u64,
    rank: u32,
    size: u32,
    address_of: extern "C" fn(rank: u32, len: &mut usize) -> *mut u8,
    describe: unsafe extern "C" fn(handle: *mut c_void, into: &mut Description),
    collective: extern "C" fn(tag: c_int) -> *const c_char,
    has_thread: extern "C" fn(thread: u32) -> bool,
    is_finalizing: extern "C" fn() -> bool,
}

impl Runtime for Component {
    fn address_of(&self, rank: u32) -> Option<Vec<u8>> {
        let mut len = 0;
        let address = Some((self.address_of)(rank, &mut len)).filter(|it| !it.is_null())?;
        // SAFETY: the header's contract: it has that length, and is from `malloc`.
        unsafe {
            let copy = slice::from_raw_parts(address, len).to_vec();
            libc::free(address.cast());
            Some(copy)
        }
    }

    fn communicator(&self, handle: usize) -> Option<Communicator> {
        let mut found =
            Description { name: [0; NAME_ROOM], rank: 0, size: 0, has_outsiders: false };
        // SAFETY: the engine forgets a handle with its context, before the communicator is freed.
        unsafe { (self.describe)(handle as *mut c_void, &mut found) };
        let name = String::from_utf8_lossy(found.name.split(|&it| it == 0).next()?).into();
        let Description { rank, size, has_outsiders, .. } = found;
        Some(Communicator { context: 0, name, rank, size, has_outsiders })
    }

    fn collective(&self, tag: i32) -> Option<String> {
        let name = Some((self.collective)(tag)).filter(|it| !it.is_null())?;
        // SAFETY: the header's contract.
        Some(unsafe { CStr::from_ptr(name) }.to_string_lossy().into())
    }

    fn has_thread(&self, thread: u32) -> bool {
        (self.has_thread)(thread)
    }

    fn is_finalizing(&self) -> bool {
        (self.is_finalizing)()
    }
}

/// Tells an engine that has no driver yet.
///
/// # Safety
/// It is a `tagwire_runtime`.
pub(crate) unsafe fn place(engine: &mut tagwire::raw::Engine, runtime: *const c_void) {
    // SAFETY: as promised.
    let it = unsafe { runtime.cast::<Component>().read() };
    engine.set_place(Place { job: it.job, rank: it.rank, size: it.size, runtime: Arc::new(it) });
    engine.set_dialect(Dialect::Mpi, 0);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_name_peer(endpoint: &Endpoint, peer: u32, rank: i64) {
    let name = |state: &mut State| {
        state.name_peer(PeerId(peer), rank.try_into().ok());
        Ok(OK)
    };
    // SAFETY: the header's contract.
    unsafe { endpoint.with(name) };
}

/// Stores as much of a text as fits.
///
/// # Safety
/// The header's contract: `into` has that much room, and already holds an empty string.
unsafe fn write(
    endpoint: &Endpoint,
    into: *mut u8,
    room: usize,
    text: impl FnOnce(&State) -> String,
) {
    // SAFETY: as promised.
    unsafe {
        endpoint.with(|state| {
            let text = text(state);
            let len = text.floor_char_boundary(room - 1);
            into.copy_from_nonoverlapping(text.as_ptr(), len);
            into.add(len).write(0);
            Ok(OK)
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_peer_name(endpoint: &Endpoint, peer: u32, into: *mut u8, room: usize) {
    // SAFETY: the header's contract.
    unsafe { write(endpoint, into, room, |state| state.peer_name(PeerId(peer))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_occasion(endpoint: &Endpoint, bits: u64, into: *mut u8, room: usize) {
    // SAFETY: the header's contract.
    unsafe { write(endpoint, into, room, |state| state.occasion(bits)) }
}

#[unsafe(no_mangle)]
extern "C" fn tagwire_is_asked(endpoint: &Endpoint) -> bool {
    endpoint.0.is_asked()
}

/// Runs an action that has no result, and may panic.
fn quietly(action: impl FnOnce()) {
    let _: Status = guarded(|| {
        action();
        Ok(OK)
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_declare_wait(
    endpoint: &Endpoint,
    tokens: *const u64,
    count: usize,
    is_for_any: bool,
) {
    // SAFETY: the header's contract.
    quietly(|| unsafe {
        let tokens = slice::from_raw_parts(tokens, count).iter().copied();
        endpoint
            .0
            .declare(|_| if is_for_any { Awaited::any(tokens) } else { Awaited::all(tokens) });
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_declare_probe(
    endpoint: &Endpoint,
    source: u32,
    bits: u64,
    ignore: u64,
) {
    // SAFETY: the header's contract.
    quietly(|| unsafe { endpoint.0.declare(|_| Awaited::message(pattern(source, bits, ignore))) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_declare_polling(endpoint: &Endpoint) {
    // SAFETY: the header's contract.
    quietly(|| unsafe { endpoint.0.declare_polling(BACK_TO_BACK, || {}) });
}

// The header's `TAGWIRE_MOST_AWAITED` is one more, which shows that there are more.
const _: () = assert!(MOST_AWAITED == 64);
