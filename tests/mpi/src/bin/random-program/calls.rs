//! The MPI calls behind a plan's steps. A request owns its buffer here, where the `mpi` crate's
//! would borrow it for a whole scope: each buffer is checked or spoiled the moment it is released.

use std::mem::{ManuallyDrop, MaybeUninit};

use mpi::{
    Rank, Tag, ffi,
    point_to_point::Status,
    request::{LocalScope, Request, scope},
    topology::{Process, SimpleCommunicator},
    traits::{Communicator, Destination, Source},
};
use tagwire_mpi_tests::plan::{Call, Finish, Lookup, Mode};

use crate::buffer::Buffer;

/// An operation in flight. Dropping it leaks the buffer, which MPI may still be using.
pub struct Pending {
    request: ffi::MPI_Request,
    buffer: ManuallyDrop<Buffer>,
}

/// What starting a receive gave.
pub enum Started {
    Done(Buffer, Status),
    Pending(Pending),
}

/// The result must go into a `Pending` with the request's buffer.
fn detach<'a>(request: Request<'a, Buffer, &LocalScope<'a>>) -> ffi::MPI_Request {
    // SAFETY: `Pending` keeps the buffer until the request is complete.
    unsafe { request.into_raw().0 }
}

pub fn send(to: Process, tag: Tag, buffer: Buffer, mode: Mode, call: Call) -> Option<Pending> {
    if call == Call::Blocking {
        match mode {
            Mode::Standard => to.send_with_tag(&buffer, tag),
            Mode::Synchronous => to.synchronous_send_with_tag(&buffer, tag),
            Mode::Buffered => to.buffered_send_with_tag(&buffer, tag),
            // SAFETY: a plan has a ready send only after word that its receive is posted.
            Mode::Ready => unsafe { to.ready_send_with_tag(&buffer, tag) },
        }
        buffer.spoil();
        return None;
    }
    let request = scope(|scope| {
        detach(match mode {
            Mode::Standard => to.immediate_send_with_tag(scope, &buffer, tag),
            Mode::Synchronous => to.immediate_synchronous_send_with_tag(scope, &buffer, tag),
            Mode::Buffered => to.immediate_buffered_send_with_tag(scope, &buffer, tag),
            // SAFETY: as above.
            Mode::Ready => unsafe { to.immediate_ready_send_with_tag(scope, &buffer, tag) },
        })
    });
    Some(Pending { request, buffer: ManuallyDrop::new(buffer) })
}

/// Also gives the status of the probe, if there was one.
pub fn receive(
    communicator: &SimpleCommunicator,
    (from, tag): (Option<Rank>, Option<Tag>),
    buffer: Buffer,
    lookup: Lookup,
    call: Call,
) -> (Started, Option<Status>) {
    // SAFETY: a constant of the C library.
    let tag = tag.unwrap_or(unsafe { ffi::RSMPI_ANY_TAG });
    match from {
        Some(rank) => {
            look_up(communicator, &communicator.process_at_rank(rank), tag, buffer, lookup, call)
        }
        None => look_up(communicator, &communicator.any_process(), tag, buffer, lookup, call),
    }
}

fn look_up(
    communicator: &SimpleCommunicator,
    from: &impl Source,
    tag: Tag,
    mut buffer: Buffer,
    lookup: Lookup,
    call: Call,
) -> (Started, Option<Status>) {
    let (message, probed) = match lookup {
        Lookup::Direct => return (post(from, tag, buffer, call), None),
        Lookup::Probe => (None, from.probe_with_tag(tag)),
        Lookup::PolledProbe => (None, poll(|| from.immediate_probe_with_tag(tag))),
        Lookup::MatchedProbe => {
            let (message, status) = from.matched_probe_with_tag(tag);
            (Some(message), status)
        }
        Lookup::PolledMatchedProbe => {
            let (message, status) = poll(|| from.immediate_matched_probe_with_tag(tag));
            (Some(message), status)
        }
    };
    let started = match (message, call) {
        (None, _) => {
            post(&communicator.process_at_rank(probed.source_rank()), probed.tag(), buffer, call)
        }
        (Some(message), Call::Blocking) => {
            let status = message.matched_receive_into(&mut buffer);
            Started::Done(buffer, status)
        }
        (Some(message), Call::Immediate) => {
            let request =
                scope(|scope| detach(message.immediate_matched_receive_into(scope, &mut buffer)));
            Started::Pending(Pending { request, buffer: ManuallyDrop::new(buffer) })
        }
    };
    (started, Some(probed))
}

fn post(from: &impl Source, tag: Tag, mut buffer: Buffer, call: Call) -> Started {
    if call == Call::Blocking {
        let status = from.receive_into_with_tag(&mut buffer, tag);
        return Started::Done(buffer, status);
    }
    let request =
        scope(|scope| detach(from.immediate_receive_into_with_tag(scope, &mut buffer, tag)));
    Started::Pending(Pending { request, buffer: ManuallyDrop::new(buffer) })
}

fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        if let Some(found) = attempt() {
            return found;
        }
    }
}

impl Pending {
    /// Gives no status if the operation was cancelled.
    pub fn finish(mut self, how: Finish) -> (Buffer, Option<Status>) {
        let mut status = MaybeUninit::zeroed();
        let (mut done, mut cancelled) = (0, 0);
        // SAFETY: the request is live until a call completes it, and all zeros is a valid status.
        // Errors abort the job.
        let status = unsafe {
            if let Finish::Cancel = how {
                ffi::MPI_Cancel(&mut self.request);
            }
            if let Finish::Poll = how {
                while done == 0 {
                    ffi::MPI_Test(&mut self.request, &mut done, status.as_mut_ptr());
                }
            } else {
                ffi::MPI_Wait(&mut self.request, status.as_mut_ptr());
            }
            ffi::MPI_Test_cancelled(status.as_ptr(), &mut cancelled);
            status.assume_init()
        };
        (ManuallyDrop::into_inner(self.buffer), (cancelled == 0).then(|| Status::from_raw(status)))
    }
}
