//! The Open MPI component's short cuts, which check no argument and are no part of the public API.
//! `openmpi/shortcuts.h` declares them and states each one's contract.

use std::slice;

use tagwire::raw::{Found, PeerId, Receive, Target};

use crate::guard::{Endpoint, OK, PENDING};
use crate::{Out, pattern};

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_send_short(
    endpoint: &Endpoint,
    peer: u32,
    bits: u64,
    word: u32,
    data: *const u8,
    len: usize,
) -> bool {
    // SAFETY: the header's contract, and `send_short` neither panics nor calls back.
    unsafe {
        let data = if len == 0 { &[] } else { slice::from_raw_parts(data, len) };
        endpoint
            .0
            .briefly(
                #[inline(always)]
                |engine| engine.send_short(PeerId(peer), bits, word, data).then_some(()),
            )
            .is_some()
    }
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
    let pattern = pattern(source, bits, 0);
    // SAFETY: the header's contract, and neither call panics or calls back.
    unsafe {
        let receive = Receive { target: Target::new(data, capacity, None), token };
        endpoint
            .0
            .briefly(
                #[inline(always)]
                |engine| {
                    engine.may_post(pattern.source).then(|| engine.post(pattern, receive).to_bits())
                },
            )
            .unwrap_or(0)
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
    // SAFETY: the header's contract. The call does not call back, and panics only if memory ends.
    unsafe {
        let mut target = Target::new(data, capacity, None);
        endpoint
            .0
            .briefly(
                #[inline(always)]
                |engine| {
                    let message = engine
                        .is_open()
                        .then_some(engine)?
                        .recv_waiting(pattern(source, bits, 0), &mut target);
                    message.map(|it| found.write(it))
                },
            )
            .is_some()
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
    let (pattern, patient) = (pattern(source, bits, 0), endpoint.0.patience().into_check());
    // SAFETY: the header's contract.
    let status = unsafe {
        let mut target = Target::new(data, capacity, None);
        endpoint.with(
            #[inline(always)]
            move |engine| {
                let message = engine.recv_now(pattern, &mut target, patient);
                Ok(message.map(|it| found.write(it)).map_or(PENDING, |_| OK))
            },
        )
    };
    status == OK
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
    // SAFETY: the header's contract. An empty message may have no data.
    let status = unsafe {
        let data = if len == 0 { &[] } else { slice::from_raw_parts(data, len) };
        endpoint.with(
            #[inline(always)]
            move |engine| {
                Ok(if engine.send_now(PeerId(peer), bits, word, data) { OK } else { PENDING })
            },
        )
    };
    status == OK
}
