//! Fuzz targets for the parsers of bytes that tagwire cannot trust.
//!
//! Random bytes seldom pass a parser's first check. So most targets read their input as a script:
//! two real endpoints talk, and the script says what they do and how their traffic is damaged. No
//! target knows a wire format. A target fails by a panic.

mod address;
mod clock;
mod conversation;
mod isolation;
mod pmi;
mod rdma;
mod records;
mod ring;
mod script;
mod sockets;
#[cfg(test)]
mod tests;

use std::io;

use self::script::Script;

/// One parser, with all that acts on what it has parsed.
pub struct Target {
    name: &'static str,
    /// Damaged bytes can name any host, so such a target runs in a network namespace of its own.
    has_sockets: bool,
    run: fn(&mut Script) -> usize,
}

const TARGETS: &[Target] = &[
    Target { name: "address", has_sockets: true, run: address::run },
    Target { name: "pmi", has_sockets: false, run: pmi::run },
    Target { name: "rdma", has_sockets: false, run: rdma::run },
    Target { name: "records", has_sockets: false, run: records::run },
    Target { name: "ring", has_sockets: false, run: ring::run },
    Target { name: "tcp", has_sockets: true, run: |script| sockets::run("tcp", script) },
    Target { name: "udp", has_sockets: true, run: |script| sockets::run("udp", script) },
];

impl Target {
    /// The one whose inputs are in `fuzz/inputs/NAME`.
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }

    /// Comes before the thread's first `run`. Without root, the process must have no other thread.
    pub fn prepare(&self) -> io::Result<()> {
        if self.has_sockets { isolation::enter() } else { Ok(()) }
    }

    /// Says how many operations have succeeded.
    pub fn run(&self, input: &[u8]) -> usize {
        assert!(!self.has_sockets || isolation::is_entered(), "it has not been prepared");
        clock::simulated(|| (self.run)(&mut Script(input)))
    }
}
