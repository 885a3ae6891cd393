//! Performs one rank's steps of a round.

use std::{
    collections::{BTreeMap, HashMap},
    mem::ManuallyDrop,
    time::{Duration, Instant},
};

use tagwire_mpi_tests::plan::{Call, Finish, Lookup, Mode, Request, Round, Step};

use crate::{
    buffer::{Buffer, payload},
    calls::{self, Claim, Envelope, Pending},
    communicator::Comm,
    completion::{self, Bystanders},
    ffi::{MPI_ANY_SOURCE, MPI_ANY_TAG},
    lane::Lane,
    library::{End, SUCCESS, Status, note, on, on_libfabric, on_ob1, poll},
    passing::Communicators,
    persistent::{Arguments, Idle},
    verify::Outcome,
    window::Window,
};

/// After this, a receive whose request was freed counts as lost.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Performance<'a> {
    round: &'a Round,
    communicators: Communicators<'a>,
    active: HashMap<Request, Pending>,
    /// Of the active requests that are persistent.
    arguments: HashMap<Request, Arguments>,
    idle: Idle,
    claims: HashMap<usize, Claim>,
    probed: HashMap<usize, Status>,
    /// Receives whose requests were freed.
    unwatched: Vec<(usize, ManuallyDrop<Buffer>)>,
    outcomes: BTreeMap<usize, Outcome>,
    lines: Vec<String>,
}

impl<'a> Performance<'a> {
    /// Gives the outcome of each receive, and the transcript's lines about all else.
    pub fn run(lane: &'a Lane, round: &'a Round) -> (BTreeMap<usize, Outcome>, Vec<String>) {
        let Lane { base, lasting, .. } = lane;
        let mut this = Self {
            round,
            communicators: Communicators::new(lane, &round.communicators),
            active: HashMap::new(),
            arguments: HashMap::new(),
            idle: Idle::default(),
            claims: HashMap::new(),
            probed: HashMap::new(),
            unwatched: Vec::new(),
            outcomes: BTreeMap::new(),
            lines: Vec::new(),
        };
        let mut window = round.window.as_ref().map(|plan| Window::new(base, plan));
        for step in &round.steps[base.rank()] {
            crate::pauses::maybe_pause(base.rank());
            match *step {
                Step::Send(id, mode, call) => this.send(id, mode, call),
                Step::Receive(id, lookup, call) => this.receive(id, lookup, call),
                Step::Claim(id, lookup) => _ = this.probe(id, lookup),
                Step::Cancel(id) => this.cancel(id),
                Step::Finish(ref finish) => this.finish(finish),
                Step::FreeRequest(request) => this.free(request),
                Step::Signal(to) => base.signal(to),
                Step::AwaitSignal(from) => base.await_signal(from),
                // On a communicator in use, where early any-tag receives could steal its traffic.
                Step::Barrier => lasting[0].barrier(),
                Step::StartBarrier => {
                    let barrier = calls::start_barrier(&lasting[0]);
                    this.active.insert(Request::Barrier(base.rank()), barrier);
                }
                Step::StartIdup(index) => this.communicators.start_idup(index),
                Step::MakeCommunicator(index) => this.communicators.make(index),
                Step::FreeCommunicator(index) => this.communicators.free(index),
                Step::OpenEpoch(_) | Step::Access(..) | Step::CloseEpoch(_) => {
                    this.lines.extend(window.as_mut().expect("a window").perform(step));
                }
            }
        }
        this.await_unwatched(base);
        this.idle.free();
        this.communicators.end();
        (this.outcomes, this.lines)
    }

    /// Whether a probe may take this message some steps before its receive.
    fn may_be_held(&self, id: usize) -> bool {
        let Round { steps, receives, .. } = self.round;
        let holds =
            |it: &Step| matches!(*it, Step::Claim(by, _) if receives[by].candidates.contains(&id));
        steps.iter().flatten().any(holds)
    }

    fn send(&mut self, id: usize, mut mode: Mode, call: Call) {
        // Those layers match acknowledgements by tag, so it would take that of a later send.
        if on_libfabric() && mode == Mode::Synchronous && self.may_be_held(id) {
            mode = Mode::Standard;
        }
        let (message, request) = (&self.round.messages[id], Request::Send(id));
        let (communicator, layout) = (message.communicator, &message.layout);
        let envelope = (self.round.communicators[communicator].rank_of(message.to), message.tag);
        let buffer = Buffer::new(layout, message.size, &payload(message));
        let comm = self.communicators.get(communicator);
        let send = |buffer| calls::send(comm, envelope, buffer, mode, call);
        let pending = match call {
            Call::Blocking => return send(buffer).into_buffer().spoil(),
            Call::Immediate => send(buffer),
            Call::Persistent => {
                let (mode, layout, capacity) = (Some(mode), layout.clone(), message.size);
                let arguments =
                    Arguments { mode, communicator, envelope, layout, capacity, overrun: 0 };
                let arguments = self.arguments.entry(request).or_insert(arguments);
                self.idle.start(arguments, buffer, send)
            }
        };
        self.active.insert(request, pending);
    }

    fn envelope(&self, id: usize) -> Envelope {
        let pattern = self.round.receives[id].pattern;
        let communicator = &self.round.communicators[pattern.communicator];
        let from = pattern.from.map_or(MPI_ANY_SOURCE, |from| communicator.rank_of(from));
        (from, pattern.tag.unwrap_or(MPI_ANY_TAG))
    }

    /// Gives the envelope of what it found.
    fn probe(&mut self, id: usize, lookup: Lookup) -> Envelope {
        let comm = self.communicators.get(self.round.receives[id].pattern.communicator);
        let (status, claim) = calls::probe(comm, self.envelope(id), lookup);
        // Those layers copy the flag from memory that they have not set.
        self.probed.insert(id, Status { cancelled: status.cancelled && !on_libfabric(), ..status });
        self.claims.extend(claim.map(|claim| (id, claim)));
        (status.source, status.tag)
    }

    fn receive(&mut self, id: usize, lookup: Lookup, call: Call) {
        let envelope = match lookup {
            Lookup::Direct | Lookup::Claimed | Lookup::AfterCancel => self.envelope(id),
            _ => self.probe(id, lookup),
        };
        let mut ended = None;
        if lookup == Lookup::AfterCancel {
            ended = self.start_and_cancel(id, envelope, call);
        }
        let mut pending = ended.unwrap_or_else(|| self.start_receive(id, envelope, call));
        if call == Call::Blocking {
            let end = pending.ended.take().expect("a blocking call has ended");
            if pending.fails {
                note("truncation in a blocking receive");
            }
            self.retire(Request::Receive(id), pending, end);
        } else {
            self.active.insert(Request::Receive(id), pending);
        }
    }

    /// Gives the receive if its message came first.
    fn start_and_cancel(&mut self, id: usize, envelope: Envelope, call: Call) -> Option<Pending> {
        let call = if call == Call::Blocking { Call::Immediate } else { call };
        let mut pending = self.start_receive(id, envelope, call);
        pending.cancel();
        let end = completion::wait(&mut pending);
        if !end.status.is_some_and(|status| status.cancelled) {
            note("cancel that lost to its message");
            return Some(Pending { ended: Some(end), ..pending });
        }
        assert!(end.error == SUCCESS && pending.buffer.differs_from(&[]).is_none(), "{end:?}");
        note(format!("{call:?} receive started again after a cancel"));
        self.put_away(Request::Receive(id), pending, end);
        None
    }

    fn start_receive(&mut self, id: usize, envelope: Envelope, call: Call) -> Pending {
        let receive = &self.round.receives[id];
        let (communicator, capacity) = (receive.pattern.communicator, receive.capacity);
        let mut buffer = Buffer::new(&receive.layout, capacity, &[]);
        let mut overrun = 0;
        if receive.truncates && on_ob1() {
            // ob1's single copy writes the whole message, whatever the room.
            overrun = self.round.messages[receive.candidates[0]].size;
            buffer = buffer.allowing_overrun(overrun);
        }
        let post = |it| calls::receive(self.communicators.get(communicator), envelope, it, call);
        let pending = if let Some(claim) = self.claims.remove(&id) {
            if self.communicators.is_freed(communicator) {
                note("matched message outlives its communicator");
            }
            claim.receive(buffer, call)
        } else if call == Call::Persistent {
            let layout = receive.layout.clone();
            let arguments =
                Arguments { mode: None, communicator, envelope, layout, capacity, overrun };
            self.idle.start(
                self.arguments.entry(Request::Receive(id)).or_insert(arguments),
                buffer,
                post,
            )
        } else {
            post(buffer)
        };
        Pending { fails: receive.truncates, ..pending }
    }

    fn cancel(&mut self, id: usize) {
        self.active.get_mut(&Request::Receive(id)).expect("a started receive").cancel();
        if !self.round.receives[id].candidates.is_empty() {
            note("cancel of a matched receive");
        }
    }

    fn finish(&mut self, finish: &Finish) {
        let Finish { requests, completion, .. } = finish;
        let take = |request| self.active.remove(request).expect("a started request");
        let mut pendings: Vec<_> = requests.iter().map(take).collect();
        let unmatched = finish.bystanders.iter().map(|&id| &self.active[&Request::Receive(id)]);
        let bystanders = Bystanders {
            inactive: self.idle.any().into_iter().collect(),
            unmatched: unmatched.collect(),
        };
        let mut inspected = vec![None; requests.len()];
        for ((request, pending), seen) in requests.iter().zip(&mut pendings).zip(&mut inspected) {
            // These take a persistent request for inactive once they have shown its status.
            let may_inspect = !(pending.is_persistent && on(&["mpich", "intel"]));
            if finish.inspect && may_inspect && pending.ended.is_none() {
                let status = poll(|| pending.inspect());
                note("MPI_Request_get_status");
                if let Request::Receive(_) = request {
                    *seen = Some(status);
                    if finish.cancel_late && !status.cancelled {
                        note("cancel of a complete receive");
                        pending.cancel();
                    }
                }
            }
            if pending.fails {
                let kind = if pending.is_persistent { "persistent " } else { "" };
                note(format!("{kind}truncation in {completion:?}"));
                if !bystanders.unmatched.is_empty() {
                    note("truncation beside a pending receive");
                }
            }
        }
        let ends = completion::complete(&mut pendings, &bystanders, *completion, finish.statuses);
        assert!(bystanders.unmatched.iter().all(|it| it.inspect().is_none()), "{finish:?}");
        for (((&request, pending), end), seen) in
            requests.iter().zip(pendings).zip(ends).zip(inspected)
        {
            let differs = seen.zip(end.status).is_some_and(|(before, after)| before != after);
            assert!(!differs, "MPI_Request_get_status gave {seen:?}, but then came {end:?}");
            self.retire(request, pending, end);
        }
    }

    /// Records how an operation has ended.
    fn retire(&mut self, request: Request, mut pending: Pending, end: End) {
        if let Request::Receive(id) = request {
            if self.communicators.is_freed(self.round.receives[id].pattern.communicator) {
                note("receive outlives its communicator");
            }
            let (probed, buffer) = (self.probed.remove(&id), pending.buffer.clone());
            // Open MPI 4.1 frees a persistent request that has failed, and 5 keeps it.
            let may_go = pending.is_persistent && end.error != SUCCESS;
            let end = End { survives: end.survives && !may_go, ..end };
            self.outcomes
                .insert(id, Outcome { end, probed, buffer: ManuallyDrop::into_inner(buffer) });
        } else {
            let is_sound = end.error == SUCCESS && end.survives == pending.is_persistent;
            assert!(is_sound && !end.status.is_some_and(|it| it.cancelled), "{request:?}: {end:?}");
            // MPI leaves a send's status open, but Open MPI's windows read a persistent one's.
            if pending.is_persistent && !on_libfabric() {
                self.lines.push(format!("persistent {request:?} {:?}", end.status));
            }
            if let Request::Barrier(_) = request {
                note("MPI_Ibarrier");
            }
            pending.buffer.spoil();
        }
        self.put_away(request, pending, end);
    }

    fn put_away(&mut self, request: Request, pending: Pending, end: End) {
        match self.arguments.remove(&request) {
            Some(arguments) if end.survives => self.idle.keep(arguments, pending),
            _ => drop(pending.into_buffer()),
        }
    }

    /// A send's buffer is leaked, for nothing tells when MPI has done with it.
    fn free(&mut self, request: Request) {
        self.arguments.remove(&request);
        let buffer = self.active.remove(&request).expect("a started request").free();
        if let Request::Receive(id) = request {
            note("MPI_Request_free of a receive");
            self.unwatched.push((id, buffer));
        } else {
            note("MPI_Request_free of a send");
        }
    }

    /// Only its buffer shows that such a receive has ended. That too is leaked: bytes that look
    /// right already may yet be written.
    fn await_unwatched(&mut self, base: &Comm) {
        let start = Instant::now();
        for (id, buffer) in self.unwatched.drain(..) {
            let expected = payload(&self.round.messages[self.round.receives[id].candidates[0]]);
            // A copy is compared: memcmp may call memory equal if it changes during the comparison.
            let mut seen = Buffer::clone(&buffer);
            while seen.differs_from(&expected).is_some() && start.elapsed() < PATIENCE {
                (0..64).for_each(|_| _ = base.iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG));
                seen.copy_from(&buffer);
            }
            let end = End { status: None, error: SUCCESS, survives: false };
            let (probed, buffer) = (self.probed.remove(&id), seen);
            self.outcomes.insert(id, Outcome { end, probed, buffer });
        }
    }
}
