//! Moves a simulation's heap to huge pages.

/// The part of the heap that is made from now on.
///
/// A large job visits each rank's memory in turn, and on small pages spends half of its time
/// finding them. Asking for huge ones beforehand is of no use: opening an endpoint splits them.
pub struct NewHeap(*mut libc::c_void);

impl NewHeap {
    pub fn begin() -> Self {
        Self(heap_end())
    }

    /// Moves it to huge pages, as far as the kernel will (from Linux 6.1).
    pub fn gather(&self) {
        const HUGE_PAGE: usize = 2 << 20;
        const MADV_COLLAPSE: libc::c_int = 25;
        let start = self.0.map_addr(|at| at.next_multiple_of(HUGE_PAGE));
        let len = heap_end().addr().saturating_sub(start.addr());
        // SAFETY: this advice changes neither the contents nor the addresses of any memory.
        unsafe { libc::madvise(start, len, MADV_COLLAPSE) };
    }
}

fn heap_end() -> *mut libc::c_void {
    // SAFETY: with zero it only reads.
    unsafe { libc::sbrk(0) }
}
