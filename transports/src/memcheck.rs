//! Tells valgrind of writes that it cannot see: another process's, and an adapter's.
//!
//! A request to valgrind is a run of instructions that together do nothing, and that it recognises.

/// `VG_USERREQ__MAKE_MEM_DEFINED_IF_ADDRESSABLE` of `valgrind/memcheck.h`.
const MAKE_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;

/// Has valgrind take these bytes for initialised, except those that the program may not touch.
pub fn mark_defined(data: *const u8, len: usize) {
    request(&[MAKE_DEFINED_IF_ADDRESSABLE, data.addr(), len, 0, 0, 0]);
}

#[cfg(target_arch = "x86_64")]
fn request(words: &[usize; 6]) {
    // SAFETY: the rotations make two whole turns. Valgrind only reads the words, and answers in
    // rdx.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") 0usize => _, out("rdi") _,
            options(nostack),
        );
    }
}

#[cfg(target_arch = "aarch64")]
fn request(words: &[usize; 6]) {
    // SAFETY: the rotations make two whole turns. Valgrind only reads the words, and answers in x3.
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") words.as_ptr(), inout("x3") 0usize => _, out("x12") _,
            options(nostack),
        );
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn request(_: &[usize; 6]) {}
