//! The calls that start, cancel and free operations. Each frees its datatype as soon as it returns.

use std::{ffi::c_int, mem::ManuallyDrop};

use tagwire_mpi_tests::plan::{Call, Lookup, Mode};

use crate::{
    buffer::Buffer,
    communicator::Comm,
    ffi,
    library::{End, Status, UNSET, check, poll},
};

/// A source and a tag, or MPI's wildcards.
pub type Envelope = (c_int, c_int);

/// A request with its buffer. Dropping it leaks the buffer, which MPI may still be using.
pub struct Pending {
    /// Live or null.
    pub(crate) handle: ffi::MPI_Request,
    pub buffer: ManuallyDrop<Buffer>,
    pub is_persistent: bool,
    /// Whether the plan has it fail.
    pub fails: bool,
    /// How it ended, if that was before the step that is to finish it.
    pub ended: Option<End>,
}

/// A message that a matched probe has taken.
pub struct Claim(ffi::MPI_Message);

pub fn null_request() -> ffi::MPI_Request {
    // SAFETY: a constant of the C library.
    unsafe { ffi::MPI_REQUEST_NULL }
}

/// A blocking call gives a request that has ended, and a persistent one has yet to be started.
pub fn send(comm: &Comm, (to, tag): Envelope, buffer: Buffer, mode: Mode, call: Call) -> Pending {
    let mut pending = Pending::new(buffer, call);
    let (data, count, datatype) = pending.buffer.arguments();
    let mode = mode as usize;
    let blocking = [ffi::MPI_Send, ffi::MPI_Ssend, ffi::MPI_Bsend, ffi::MPI_Rsend][mode];
    let with_request = if call == Call::Persistent {
        [ffi::MPI_Send_init, ffi::MPI_Ssend_init, ffi::MPI_Bsend_init, ffi::MPI_Rsend_init][mode]
    } else {
        [ffi::MPI_Isend, ffi::MPI_Issend, ffi::MPI_Ibsend, ffi::MPI_Irsend][mode]
    };
    // SAFETY: the buffer holds all that the count and datatype describe, and `Pending` keeps it.
    check(unsafe {
        if call == Call::Blocking {
            blocking(data, count, datatype.raw, to, tag, comm.raw())
        } else {
            with_request(data, count, datatype.raw, to, tag, comm.raw(), &mut pending.handle)
        }
    });
    pending
}

/// The same for a receive.
pub fn receive(comm: &Comm, (from, tag): Envelope, buffer: Buffer, call: Call) -> Pending {
    let mut pending = Pending::new(buffer, call);
    let (data, count, datatype) = pending.buffer.arguments();
    let mut status = UNSET;
    // SAFETY: as for a send.
    unsafe {
        if call == Call::Blocking {
            let code = ffi::MPI_Recv(data, count, datatype.raw, from, tag, comm.raw(), &mut status);
            pending.ended = Some(End::single(code, Some(status)));
        } else {
            let start = if call == Call::Persistent { ffi::MPI_Recv_init } else { ffi::MPI_Irecv };
            check(start(data, count, datatype.raw, from, tag, comm.raw(), &mut pending.handle));
        }
    }
    pending
}

/// Probes until there is a message. A matched probe also takes it.
pub fn probe(comm: &Comm, (from, tag): Envelope, lookup: Lookup) -> (Status, Option<Claim>) {
    let (mut message, mut status) = (ffi::MPI_Message::default(), UNSET);
    match lookup {
        Lookup::Probe => return (comm.probe(from, tag), None),
        Lookup::PolledProbe => return (poll(|| comm.iprobe(from, tag)), None),
        Lookup::MatchedProbe => {
            // SAFETY: it only writes the message and the status.
            check(unsafe { ffi::MPI_Mprobe(from, tag, comm.raw(), &mut message, &mut status) });
        }
        _ => poll(|| {
            let (comm, mut found) = (comm.raw(), 0);
            // SAFETY: it only writes the flag, the message and the status.
            check(unsafe {
                ffi::MPI_Improbe(from, tag, comm, &mut found, &mut message, &mut status)
            });
            (found != 0).then_some(())
        }),
    }
    (status.into(), Some(Claim(message)))
}

pub fn start_barrier(comm: &Comm) -> Pending {
    let mut pending = Pending::new(Buffer::bytes(&[]), Call::Immediate);
    // SAFETY: it only writes the handle.
    check(unsafe { ffi::MPI_Ibarrier(comm.raw(), &mut pending.handle) });
    pending
}

impl Claim {
    pub fn receive(mut self, buffer: Buffer, call: Call) -> Pending {
        let mut pending = Pending::new(buffer, call);
        let (data, count, datatype) = pending.buffer.arguments();
        let mut status = UNSET;
        // SAFETY: as for a send; and a claim is used once.
        unsafe {
            if call == Call::Blocking {
                let code = ffi::MPI_Mrecv(data, count, datatype.raw, &mut self.0, &mut status);
                pending.ended = Some(End::single(code, Some(status)));
            } else {
                check(ffi::MPI_Imrecv(data, count, datatype.raw, &mut self.0, &mut pending.handle));
            }
            assert!(self.0 == ffi::MPI_MESSAGE_NULL, "a received message keeps its handle");
        }
        pending
    }
}

impl Pending {
    fn new(buffer: Buffer, call: Call) -> Self {
        let (buffer, is_persistent) = (ManuallyDrop::new(buffer), call == Call::Persistent);
        Self { handle: null_request(), buffer, is_persistent, fails: false, ended: None }
    }

    /// Starts a persistent request, by `MPI_Startall` or by `MPI_Start`.
    pub fn start(&mut self, as_list: bool) {
        let handle = &mut self.handle;
        // SAFETY: MPI checks the handle, which is live or null.
        check(unsafe {
            if as_list { ffi::MPI_Startall(1, handle) } else { ffi::MPI_Start(handle) }
        });
    }

    pub fn cancel(&mut self) {
        if self.ended.is_none() {
            // SAFETY: MPI checks the handle, which is live or null.
            check(unsafe { ffi::MPI_Cancel(&mut self.handle) });
        }
    }

    /// What `MPI_Request_get_status` says, if it is complete.
    pub fn inspect(&self) -> Option<Status> {
        let (mut complete, mut status) = (0, UNSET);
        // SAFETY: the handle is live or null.
        check(unsafe { ffi::MPI_Request_get_status(self.handle, &mut complete, &mut status) });
        (complete != 0).then(|| status.into())
    }

    /// Frees the request. The buffer must be kept for as long as its operation may run.
    pub fn free(mut self) -> ManuallyDrop<Buffer> {
        if self.handle != null_request() {
            // SAFETY: the handle is live.
            check(unsafe { ffi::MPI_Request_free(&mut self.handle) });
        }
        assert!(self.handle == null_request(), "a freed request keeps its handle");
        self.buffer
    }

    /// Frees a request that is not active.
    pub fn into_buffer(self) -> Buffer {
        ManuallyDrop::into_inner(self.free())
    }
}
