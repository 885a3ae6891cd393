//! Persistent requests, which are kept through a round and started again wherever they fit.

use tagwire_mpi_tests::plan::{Layout, Mode};

use crate::{
    buffer::Buffer,
    calls::{Envelope, Pending},
    library::{note, on},
};

/// All that a persistent request fixes.
#[derive(Clone, PartialEq)]
pub struct Arguments {
    /// `None` for a receive.
    pub mode: Option<Mode>,
    pub communicator: usize,
    pub envelope: Envelope,
    pub layout: Layout,
    pub capacity: usize,
    /// Bytes of spare memory after the buffer.
    pub overrun: usize,
}

/// The requests that are inactive.
#[derive(Default)]
pub struct Idle(Vec<(Arguments, Pending)>);

impl Idle {
    /// Starts one with these arguments and this buffer's contents, or else one that `make` gives.
    pub fn start(
        &mut self,
        arguments: &Arguments,
        buffer: Buffer,
        make: impl FnOnce(Buffer) -> Pending,
    ) -> Pending {
        // When ob1 or cm starts a buffered send again, it sends from where the last copy was.
        let may_restart = !on(&["ob1", "cm"]) || arguments.mode != Some(Mode::Buffered);
        let idle = self.0.iter().position(|(other, _)| may_restart && other == arguments);
        let mut request = match idle {
            Some(index) => {
                note(match arguments.mode {
                    Some(mode) => format!("restarted {mode:?} send"),
                    None => "restarted receive".into(),
                });
                let (_, mut request) = self.0.remove(index);
                request.buffer.copy_from(&buffer);
                request
            }
            None => make(buffer),
        };
        request.start(arguments.capacity.is_multiple_of(2));
        request
    }

    pub fn keep(&mut self, arguments: Arguments, request: Pending) {
        self.0.push((arguments, request));
    }

    pub fn any(&self) -> Option<&Pending> {
        self.0.last().map(|(_, request)| request)
    }

    pub fn free(self) {
        for (_, request) in self.0 {
            request.into_buffer();
        }
    }
}
