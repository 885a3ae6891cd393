//! The C interface of tagwire. `include/tagwire.h` declares it and states each call's contract,
//! which is what makes the call safe.

mod guard;
mod shortcuts;

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::slice;

use tagwire::raw::{
    Claim, Completion, Driver, Engine, Found, PackFn, Pattern, PeerId, Receive, Send, Sleep,
    Source, Target, Ticket, UnpackFn, Waiter,
};
use tagwire::{Error, Settings};

use self::guard::{Endpoint, LAST_ERROR, OK, PENDING, fail, without_panic};

const ANY_SOURCE: u32 = u32::MAX;

/// Where a call stores a result.
type Out<'a, T> = &'a mut MaybeUninit<T>;

#[repr(C)]
struct SendArgs {
    data: *const u8,
    len: usize,
    pack: Option<PackFn>,
    token: u64,
    bits: u64,
    peer: u32,
    word: u32,
    synchronous: bool,
    awaited: bool,
}

#[repr(C)]
struct RecvArgs {
    data: *mut u8,
    capacity: usize,
    unpack: Option<UnpackFn>,
    token: u64,
}

impl RecvArgs {
    /// # Safety
    /// The room is the library's until the completion.
    #[inline(always)]
    unsafe fn receive(&self) -> Receive {
        // SAFETY: the caller's promise is passed on.
        let target =
            unsafe { Target::new(word(&self.data), word(&self.capacity), word(&self.unpack)) };
        Receive { target, token: word(&self.token) }
    }
}

/// Reads a field that the caller has just stored. Merged with its neighbour, the load could not be
/// forwarded, and would wait for every earlier store, a ring's cache miss among them.
#[inline(always)]
fn word<T: Copy>(field: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { std::ptr::read_volatile(field) }
}

#[inline(always)]
fn pattern(source: u32, bits: u64, ignore: u64) -> Pattern {
    Pattern { source: (source != ANY_SOURCE).then_some(source), bits, ignore }
}

#[unsafe(no_mangle)]
extern "C" fn tagwire_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn tagwire_open(threads: bool, endpoint: Out<Box<Endpoint>>) -> c_int {
    let mut open = || {
        let settings = Settings::from_env()?;
        let mut driver = Driver::new(Engine::open(&settings)?, &settings)?;
        if threads {
            driver.share();
        }
        endpoint.write(Box::new(Endpoint(driver)));
        Ok::<_, Error>(OK)
    };
    without_panic(|| open().unwrap_or_else(fail))
}

#[unsafe(no_mangle)]
extern "C" fn tagwire_close(mut endpoint: Box<Endpoint>) -> c_int {
    without_panic(move || {
        endpoint.0.close();
        OK
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_idle(endpoint: &Endpoint, waiter: &mut Waiter, sleep: Sleep) -> bool {
    // SAFETY: the header's contract.
    without_panic(|| unsafe { endpoint.0.idle(waiter, sleep) }.into()) != 0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_address(
    endpoint: &Endpoint,
    address: Out<*const u8>,
    len: Out<usize>,
) -> c_int {
    // SAFETY: the header's contract. The address lives as long as the endpoint.
    unsafe {
        endpoint.with(|engine| {
            address.write(engine.address().as_ptr());
            len.write(engine.address().len());
            Ok(OK)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_add_peer(
    endpoint: &Endpoint,
    address: *const u8,
    len: usize,
    peer: Out<u32>,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        endpoint.with(|engine| {
            peer.write(engine.add_peer(slice::from_raw_parts(address, len))?.0);
            Ok(OK)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_send(
    endpoint: &Endpoint,
    args: &SendArgs,
    completion: Out<Completion>,
) -> c_int {
    let &SendArgs { data, len, pack, token, bits, peer, word, synchronous, awaited } = args;
    // SAFETY: the header's contract.
    unsafe {
        let source = Source::new(data, len, pack);
        let send = Send { source, bits, token, peer: PeerId(peer), word, synchronous, awaited };
        endpoint.with(|engine| {
            Ok(engine.send(send)?.map(|it| completion.write(it)).map_or(PENDING, |_| OK))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_recv(
    endpoint: &Endpoint,
    source: u32,
    bits: u64,
    ignore: u64,
    args: &RecvArgs,
    ticket: *mut u64,
) -> c_int {
    // SAFETY: the header's contract. The ticket is stored under the lock, since another thread may
    // take the completion, and reuse the ticket's memory, as soon as that is released.
    unsafe {
        endpoint.with(
            #[inline(always)]
            move |engine| {
                let posted = engine.recv(pattern(source, bits, ignore), args.receive())?;
                ticket.write(posted.map_or(0, Ticket::to_bits));
                Ok(OK)
            },
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_cancel(endpoint: &Endpoint, ticket: u64) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        endpoint.with(|engine| {
            engine.cancel(Ticket::from_bits(ticket));
            Ok(OK)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_probe(
    endpoint: &Endpoint,
    source: u32,
    bits: u64,
    ignore: u64,
    found: Out<Found>,
    claim: Option<Out<usize>>,
) -> c_int {
    let probe = |engine: &mut Engine| {
        let pattern = pattern(source, bits, ignore);
        engine.progress();
        let message = match claim {
            None => engine.probe(pattern)?,
            Some(claim) => engine.claim(pattern)?.map(|(message, Claim(key))| {
                claim.write(key);
                message
            }),
        };
        Ok(message.map(|it| found.write(it)).map_or(PENDING, |_| OK))
    };
    // SAFETY: the header's contract.
    unsafe { endpoint.with(probe) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_recv_claimed(
    endpoint: &Endpoint,
    claim: usize,
    args: &RecvArgs,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        endpoint.with(|engine| match engine.recv_claimed(Claim(claim), args.receive()) {
            true => Ok(OK),
            false => Ok(fail("the message was not claimed by a probe, or has been received")),
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_progress(
    endpoint: &Endpoint,
    completions: *mut MaybeUninit<Completion>,
    capacity: c_int,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        endpoint.with(
            #[inline(always)]
            move |engine| {
                if !engine.has_completions() {
                    engine.progress_inline();
                }
                Ok(engine.take_completions(slice::from_raw_parts_mut(
                    completions,
                    capacity.max(0) as usize,
                )) as c_int)
            },
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_explain(endpoint: &Endpoint, completion: &Completion) -> c_int {
    // SAFETY: the header's contract; the completion is one that the library gave.
    unsafe { endpoint.with(|engine| engine.result(completion, completion.len).map(|_| OK)) }
}
