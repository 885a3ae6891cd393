//! The order in which the adapter sees memory, and writes to its registers.
//!
//! The barriers are those that rdma-core prescribes in `util/udma_barrier.h`, and the writes follow
//! `util/mmio.h`. Registers are mapped as write-combining, so their writes are in no order unless a
//! [`flush`] lies on both sides.

use std::arch::asm;
use std::cell::Cell;

use super::layout::BLOCK;

/// Whether the barriers of this processor are known.
pub const IS_KNOWN: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

macro_rules! barriers {
    ($($(#[$doc:meta])* $name:ident: $x86_64:literal, $aarch64:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() {
            // SAFETY: a barrier changes nothing. The compiler moves no access across it.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!($x86_64, options(nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                asm!($aarch64, options(nostack, preserves_flags));
            }
        }
    )*};
}

barriers! {
    /// The adapter sees earlier writes to memory before later ones: `udma_to_device_barrier`.
    to_device: "", "dmb oshst";
    /// Later reads see all that the adapter wrote before what was read: `udma_from_device_barrier`.
    from_device: "lfence", "dmb oshld";
    /// Earlier writes leave the processor now: `mmio_wc_start` and `mmio_flush_writes`.
    flush: "sfence", "dsb st";
}

/// Writes a register with one transaction.
///
/// # Safety
/// The register is mapped.
#[inline(always)]
pub unsafe fn write(register: *mut u8, bytes: u64) {
    flush();
    // SAFETY: the caller guarantees it, and registers are aligned.
    unsafe { register.cast::<u64>().write_volatile(bytes) };
    flush();
}

/// Copies a block in ascending order, which `memcpy` does not promise.
#[inline(always)]
unsafe fn copy_block(from: *const u8, to: *mut u8) {
    // SAFETY: the caller guarantees both blocks, which are aligned to their size.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        for nth in 0..BLOCK / 16 {
            type Lane = std::arch::x86_64::__m128i;
            to.cast::<Lane>().add(nth).write_volatile(from.cast::<Lane>().add(nth).read());
        }
        // One store, which the processor does not split into smaller transactions.
        #[cfg(target_arch = "aarch64")]
        asm!(
            "ld4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{from}]",
            "st4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{to}]",
            from = in(reg) from, to = in(reg) to,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack, preserves_flags),
        );
    }
}

/// A doorbell register for send queues. It has two halves, which must be written in turn, so all
/// queue pairs that share the register share this.
///
/// A register belongs to one context, and so to one device, which one thread uses at a time. Every
/// write is flushed before it returns, so the next may come from another processor.
pub struct Doorbell {
    next: Cell<*mut u8>,
    /// The bits in which the halves' addresses differ.
    difference: usize,
}

// SAFETY: it is used only by the thread that has its device.
unsafe impl Send for Doorbell {}
// SAFETY: as above.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// `half` is zero for a register without BlueFlame.
    pub fn new(register: *mut u8, half: usize) -> Self {
        Self { next: Cell::new(register), difference: register.addr() ^ (register.addr() + half) }
    }

    #[inline(always)]
    fn take_turn(&self) -> *mut u8 {
        self.next.replace(self.next.get().map_addr(|half| half ^ self.difference))
    }

    /// Has the adapter fetch WQEs, up to the one that starts with these bytes.
    ///
    /// # Safety
    /// The register is mapped.
    #[inline(always)]
    pub unsafe fn ring(&self, start: u64) {
        // SAFETY: the caller guarantees it.
        unsafe { write(self.take_turn(), start) }
    }

    /// Gives the adapter a whole WQE, which saves it a read: BlueFlame.
    ///
    /// # Safety
    /// The register is mapped, and a half holds `blocks`, which is at least one. `block` gives the
    /// address of each.
    #[inline(always)]
    pub unsafe fn push(&self, blocks: usize, block: impl Fn(usize) -> *const u8) {
        let half = self.take_turn();
        flush();
        // SAFETY: the caller guarantees both sides.
        unsafe {
            copy_block(block(0), half);
            let mut nth = 1;
            while nth < blocks {
                copy_block(block(nth), half.add(nth * BLOCK));
                nth += 1;
            }
        }
        flush();
    }
}
