//! The driver's short cuts as symbols for the Open MPI component. They check no argument, and are no
//! part of the public API. `openmpi/library.h` declares them and states each one's contract.

use std::slice;

use tagwire::raw::{Found, PeerId, Receive, Target, Ticket};

use crate::guard::{Endpoint, OK, PENDING, guarded};
use crate::status::Status;
use crate::{Out, pattern};

/// # Safety
/// The header's contract. An empty message may have no data.
#[inline(always)]
unsafe fn bytes<'a>(data: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: as promised.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(data, len) } }
}

/// For a short cut that may panic. The general call then says that the endpoint is shut down.
#[inline(always)]
fn succeeds(short_cut: impl FnOnce() -> bool) -> bool {
    let status: Status = guarded(
        #[inline(always)]
        move || Ok(if short_cut() { OK } else { PENDING }),
    );
    status == OK
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_send_short(
    endpoint: &Endpoint,
    peer: u32,
    bits: u64,
    word: u32,
    data: *const u8,
    len: usize,
) -> bool {
    // SAFETY: the header's contract.
    unsafe { endpoint.0.send_short(PeerId(peer), bits, word, bytes(data, len)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_send_now(
    endpoint: &Endpoint,
    peer: u32,
    bits: u64,
    word: u32,
    data: *const u8,
    len: usize,
) -> bool {
    succeeds(
        #[inline(always)]
        // SAFETY: the header's contract.
        move || unsafe { endpoint.0.send_now::<true>(PeerId(peer), bits, word, bytes(data, len)) },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_isend_now(
    endpoint: &Endpoint,
    peer: u32,
    bits: u64,
    word: u32,
    data: *const u8,
    len: usize,
) -> bool {
    succeeds(
        #[inline(always)]
        // SAFETY: the header's contract.
        move || unsafe { endpoint.0.send_now::<false>(PeerId(peer), bits, word, bytes(data, len)) },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_post(
    endpoint: &Endpoint,
    source: u32,
    bits: u64,
    data: *mut u8,
    capacity: usize,
    token: u64,
) -> u64 {
    // SAFETY: the header's contract.
    unsafe {
        let receive = Receive { target: Target::new(data, capacity, None), token };
        endpoint.0.post(pattern(source, bits, 0), receive).map_or(0, Ticket::to_bits)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_recv_waiting(
    endpoint: &Endpoint,
    source: u32,
    bits: u64,
    data: *mut u8,
    capacity: usize,
    found: Out<Found>,
) -> bool {
    // SAFETY: the header's contract.
    unsafe {
        let mut target = Target::new(data, capacity, None);
        endpoint
            .0
            .recv_waiting(pattern(source, bits, 0), &mut target, move |it| _ = found.write(it))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_recv_now(
    endpoint: &Endpoint,
    source: u32,
    bits: u64,
    data: *mut u8,
    capacity: usize,
    found: Out<Found>,
) -> bool {
    succeeds(
        #[inline(always)]
        // SAFETY: the header's contract.
        move || unsafe {
            let mut target = Target::new(data, capacity, None);
            endpoint
                .0
                .recv_now(pattern(source, bits, 0), &mut target, move |it| _ = found.write(it))
        },
    )
}
