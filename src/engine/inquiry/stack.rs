//! Which MPI call a thread is in, by its own stack.
//!
//! Tags cannot tell: an MPI makes `MPI_Allreduce` of a reduction and a broadcast, and a libfabric
//! provider sees no calls at all.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;

/// The most frames that are looked at, from the innermost.
const MOST_FRAMES: usize = 64;
const GO_ON: c_int = 0;
const STOP: c_int = 5;

// The unwinder that the standard library links.
#[expect(improper_ctypes, reason = "it only passes `frames` on")]
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, &mut Vec<usize>) -> c_int,
        frames: &mut Vec<usize>,
    ) -> c_int;
    #[link_name = "_Unwind_GetIP"]
    fn return_address(frame: *mut c_void) -> usize;
}

extern "C" fn visit(frame: *mut c_void, frames: &mut Vec<usize>) -> c_int {
    // SAFETY: the unwinder has just given it.
    frames.push(unsafe { return_address(frame) });
    if frames.len() < MOST_FRAMES { GO_ON } else { STOP }
}

/// The exported function that this address returns into.
fn symbol(address: usize) -> Option<String> {
    let (mut found, call) = (MaybeUninit::<libc::Dl_info>::zeroed(), address.checked_sub(1)?);
    // SAFETY: zeros are a `Dl_info`. A name lasts as long as its library, which is on this stack.
    unsafe {
        libc::dladdr(call as *const c_void, found.as_mut_ptr());
        let name = found.assume_init().dli_sname;
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
    }
}

/// Fortran's functions have other spellings, and call these.
fn in_c_binding(symbol: &str) -> Option<&str> {
    let name = symbol.strip_prefix('P').unwrap_or(symbol);
    let is_c = matches!(name.strip_prefix("MPI_")?.as_bytes(), [b'A'..=b'Z', b'a'..=b'z', ..]);
    (is_c && !name.ends_with("_f") && !name.contains("_f08")).then_some(name)
}

/// The outermost one, if any. It takes some tens of microseconds.
pub(crate) fn mpi_call() -> Option<String> {
    let mut frames = Vec::with_capacity(MOST_FRAMES);
    // SAFETY: it only passes `frames` on to `visit`.
    unsafe { _Unwind_Backtrace(visit, &mut frames) };
    frames.into_iter().rev().find_map(|it| in_c_binding(&symbol(it)?).map(String::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_of_the_c_binding_count() {
        assert_eq!(["PMPI_Recv", "MPI_Recv"].map(in_c_binding), [Some("MPI_Recv"); 2]);
        let others = ["MPI_RECV", "mpi_recv_", "PMPI_Recv_f", "MPI_Recv_f08", "MPIR_Wait", "MPI_"];
        assert_eq!(others.map(in_c_binding), [None; 6]);
    }
}
