//! What the Open MPI component needs besides the public API and the [short cuts](crate::shortcuts).
//! `openmpi/library.h` declares these calls, which check no argument.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::process;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use tagwire::raw::{Engine, PackFn, PeerId, Ticket, UnpackFn, callbacks};
use tagwire::{Memory, Settings};

use crate::arenas::{Arenas, PAGE};
use crate::completion::Completion;
use crate::endpoint::{create, drive};
use crate::guard::{Endpoint, OK, PENDING};
use crate::options::Options;
use crate::state::State;
use crate::status::Status;

/// What `question` says, or false if the endpoint is shut down.
///
/// # Safety
/// As for any call on the endpoint.
unsafe fn ask(endpoint: &Endpoint, question: impl FnOnce(&mut State) -> bool) -> bool {
    // SAFETY: as promised.
    OK == unsafe { endpoint.with(|state| Ok(if question(state) { OK } else { PENDING })) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_open_at_site(
    options: *const Options,
    runtime: *const c_void,
    include: *const c_char,
    exclude: *const c_char,
    ports: *const c_char,
    endpoint: *mut *mut Endpoint,
) -> Status {
    // SAFETY: the header's contract.
    let text = |it: *const c_char| (!it.is_null()).then(|| unsafe { CStr::from_ptr(it) });
    let open = |settings: &Settings| {
        let mut settings = settings.clone();
        let [include, exclude, ports] =
            [include, exclude, ports].map(|it| text(it).map(CStr::to_string_lossy));
        if let Some(list) = include {
            settings = settings.or_interfaces("btl_tcp_if_include", &list)?;
        }
        if let Some(list) = exclude {
            settings = settings.or_interfaces("btl_tcp_if_exclude", &format!("^{list}"))?;
        }
        if let Some(range) = ports {
            settings = settings.or_ports("btl_tcp_port_min_v4, with its range,", &range)?;
        }
        let mut engine = Engine::open(&settings)?;
        // SAFETY: the header's contract.
        unsafe { crate::runtime::place(&mut engine, runtime) };
        Ok(drive(engine, &settings)?)
    };
    // SAFETY: the header's contract.
    unsafe { create(options, endpoint, open) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_poll(
    endpoint: *mut Endpoint,
    completions: *mut Completion,
    capacity: c_int,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { crate::progress::progress::<false>(endpoint, completions, capacity) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_withdraw(endpoint: &Endpoint, ticket: u64) -> bool {
    // SAFETY: the header's contract.
    unsafe { ask(endpoint, |state| state.withdraw(Ticket::from_bits(ticket)).is_some()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_cancel_send(endpoint: &Endpoint, peer: u32, token: u64) {
    // SAFETY: the header's contract.
    unsafe { ask(endpoint, |state| state.cancel_send(PeerId(peer), token)) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_has_left(endpoint: &Endpoint, peer: u32) -> bool {
    // SAFETY: the header's contract.
    unsafe { ask(endpoint, |state| state.has_left(PeerId(peer))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_shares_host(endpoint: &Endpoint, peer: u32) -> bool {
    // SAFETY: the header's contract.
    unsafe { ask(endpoint, |state| state.shares_host(PeerId(peer))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_use_context(endpoint: &Endpoint, context: u32, handle: *mut c_void) {
    let set = |state: &mut State| {
        if handle.is_null() {
            state.retire_context(context);
        } else {
            state.use_context(context);
            state.name_context(context, handle as usize);
        }
        Ok(OK)
    };
    // SAFETY: the header's contract.
    unsafe { endpoint.with(set) };
}

/// `None` in a forked child, where a thread that was not copied may hold the lock.
fn arenas() -> Option<MutexGuard<'static, Option<Arenas<Memory>>>> {
    static ARENAS: Mutex<Option<Arenas<Memory>>> = Mutex::new(None);
    static OWNER: OnceLock<u32> = OnceLock::new();
    let is_mine = *OWNER.get_or_init(process::id) == process::id();
    is_mine.then(|| ARENAS.lock().unwrap_or_else(PoisonError::into_inner))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_alloc_mem(endpoint: &Endpoint, len: usize, align: usize) -> usize {
    let mut address = None;
    let take = |state: &mut State| {
        let new_block = |size| state.alloc_ordinary(size);
        address = arenas().and_then(|mut it| it.get_or_insert_default().take(len, new_block));
        true
    };
    // SAFETY: the header's contract.
    _ = align <= PAGE && !endpoint.0.is_inherited() && unsafe { ask(endpoint, take) };
    address.unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn tagwire_free_mem(address: usize) {
    if let Some(Some(arenas)) = arenas().as_deref_mut() {
        // SAFETY: only the whole pages of a buffer that has just been freed lose their contents. The
        // registration cache learns of this advice.
        arenas.give_back(address, |at, len| unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let pages = at.next_multiple_of(page)..(at + len) / page * page;
            libc::madvise(pages.start as *mut c_void, pages.len(), libc::MADV_REMOVE);
        });
    }
}

#[unsafe(no_mangle)]
extern "C" fn tagwire_abandon_mem() {
    arenas().and_then(|mut it| it.take()).unwrap_or_default().abandon();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_revoke_context(endpoint: &Endpoint, context: u32) {
    let revoke = |state: &mut State| {
        state.cancel_context(context);
        state.retire_context(context);
        Ok(OK)
    };
    // SAFETY: the header's contract.
    unsafe { endpoint.with(revoke) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_declare_dead(endpoint: &Endpoint, peer: u32) {
    let declare = |state: &mut State| {
        state.declare_dead(PeerId(peer));
        Ok(OK)
    };
    // SAFETY: the header's contract.
    unsafe { endpoint.with(declare) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_share(endpoint: &mut Endpoint) {
    endpoint.0.share();
}

#[unsafe(no_mangle)]
extern "C" fn tagwire_trust_callbacks(pack: PackFn, unpack: UnpackFn) {
    callbacks::trust(pack as usize);
    callbacks::trust(unpack as usize);
}
