//! The warnings of RDMA, each of which a process gives once.

use std::fmt;
use std::io::Write;
use std::sync::Once;

pub(super) struct Warning(Once);

impl Warning {
    pub const fn new() -> Self {
        Self(Once::new())
    }

    pub fn give(&self, text: fmt::Arguments) {
        // One write keeps the lines of different ranks apart.
        let write =
            || std::io::stderr().write_all(format!("tagwire: warning: {text}\n").as_bytes());
        self.0.call_once(|| drop(write()));
    }
}
