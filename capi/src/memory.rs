//! The allocator. Its buffers outlive their endpoints, so the process keeps them, by address.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tagwire::Memory;

use crate::guard::{Endpoint, guarded};
use crate::status::*;

fn buffers() -> MutexGuard<'static, BTreeMap<usize, Memory>> {
    static BUFFERS: Mutex<BTreeMap<usize, Memory>> = Mutex::new(BTreeMap::new());
    BUFFERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives `len` zeroed bytes from a page boundary, which this endpoint moves faster than any others,
/// whole or in parts. Making them is slow, so keep them. They stay valid after the endpoint has
/// closed, and a forked child shares them. The limits are 4096 buffers of an endpoint at a time, and
/// half of the host's memory. A failure sets `*data` to null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_alloc(
    endpoint: *mut Endpoint,
    len: usize,
    data: *mut *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        store(data, std::ptr::null_mut());
        Endpoint::call(endpoint, |call| {
            let data = required(data, "data")?;
            let mut memory = call.driver().alloc(len)?;
            data.write(memory.as_mut_ptr().cast());
            buffers().insert(memory.as_ptr().addr(), memory);
            Ok(TAGWIRE_OK)
        })
    }
}

/// Frees what tagwire_alloc gave, once no operation uses it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_free(data: *mut c_void) -> Status {
    guarded(|| {
        let memory = buffers().remove(&required(data, "data")?.addr().get());
        let why = "`data` is not the start of a buffer from tagwire_alloc, or has been freed";
        memory.map(|_| TAGWIRE_OK).ok_or_else(|| fail(TAGWIRE_ERR_ARGUMENT, why))
    })
}
