//! Warnings, each of which says who gives it.

use std::fmt::Display;
use std::io::Write;
use std::sync::Once;

use crate::address::Origin;

/// Prints one. A single write keeps the lines of different ranks apart, and a closed stderr is no
/// reason to fail.
pub(crate) fn warn(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("tagwire: warning: {text}\n").as_bytes());
}

/// "rank 3 (process 812 on node7)" for this process, as far as its launcher has told.
pub fn own_name() -> String {
    Origin::here().name()
}

/// One about a process's own setup, which it gives once.
pub(crate) struct Warning(Once);

impl Warning {
    pub const fn new() -> Self {
        Self(Once::new())
    }

    pub fn give(&self, text: impl Display) {
        self.0.call_once(|| warn(format_args!("{}: {text}", own_name())));
    }
}
