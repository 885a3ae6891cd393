//! How a waiter knows that something has happened to an engine.

/// A count of what has happened to an engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Activity(u64);

impl Activity {
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        self.0 += 1;
    }
}
