//! Counts steps of work in tests, which shows flat cost without a clock. Other builds count nothing.

#[cfg(test)]
thread_local! {
    pub(crate) static STEPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// Notes that an entry was compared, hashed or walked over.
#[inline(always)]
pub(crate) fn step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}
