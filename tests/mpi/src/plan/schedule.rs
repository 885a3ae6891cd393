//! Turns a round's messages, receives, communicators and epochs into each rank's calls.
//!
//! Steps are drawn in one global order, and a step may block only on what comes before it in that
//! order, or on partners that are drawn with it. So the earliest unfinished step can always finish.

use std::collections::VecDeque;

use fastrand::Rng;

use super::{Call, Features, LASTING, Lookup, Mode, Origin, Request, Round, Step, finishes, pick};

struct Schedule<'a> {
    rng: &'a mut Rng,
    round: &'a Round,
    features: Features,
    /// For each rank, what it has yet to start.
    unsent: Vec<VecDeque<usize>>,
    unposted: Vec<VecDeque<usize>>,
    /// Receives whose message a matched probe has taken, and that have yet to start.
    claimed: Vec<usize>,
    unfinished: Vec<Request>,
    /// How many communicators have been made, and which ranks have yet to free which.
    made: usize,
    unfreed: Vec<(usize, usize)>,
    steps: Vec<Vec<Step>>,
}

pub(super) fn steps(
    rng: &mut Rng,
    round: &Round,
    ranks: usize,
    features: Features,
) -> Vec<Vec<Step>> {
    let Round { messages, receives, .. } = round;
    // From mostly unexpected messages to mostly expected ones.
    let sends_in_ten = pick(rng, &[1, 5, 5, 9]);
    let mut others = other_steps(rng, round, features);
    let sent_by = |rank| (0..messages.len()).filter(|&id| messages[id].from == rank).collect();
    let posted_by = |rank| (ranks..receives.len()).filter(|&id| receives[id].at == rank).collect();
    let mut schedule = Schedule {
        rng,
        round,
        features,
        unsent: (0..ranks).map(sent_by).collect(),
        unposted: (0..ranks).map(posted_by).collect(),
        claimed: Vec::new(),
        unfinished: Vec::new(),
        made: LASTING,
        unfreed: Vec::new(),
        steps: vec![Vec::new(); ranks],
    };
    for rank in 0..ranks {
        schedule.steps[rank].push(Step::Receive(rank, Lookup::Direct, Call::Immediate));
        schedule.finish(&[Request::Receive(rank)]);
    }
    schedule.on_every_rank(Step::Barrier);
    schedule.start_idup();
    while !others.is_empty() || schedule.has_more_to_start() || !schedule.unfinished.is_empty() {
        let rank = schedule.rng.usize(..ranks);
        if schedule.rng.u8(..10) < sends_in_ten {
            schedule.send(rank);
        } else {
            schedule.receive(rank, true);
        }
        match schedule.rng.u8(..16) {
            0 | 1 => schedule.finish_some(),
            2 => schedule.receive_claimed(),
            3..6 => others.pop_front().into_iter().for_each(|step| schedule.other(step)),
            _ => {}
        }
        schedule.free_communicators();
    }
    schedule.make_communicators(round.communicators.len() - 1);
    schedule.free_communicators();
    schedule.steps
}

/// The window's steps, and perhaps a barrier's, in their order.
fn other_steps(rng: &mut Rng, round: &Round, features: Features) -> VecDeque<Step> {
    let mut steps = VecDeque::new();
    for (number, epoch) in round.window.iter().flat_map(|it| &it.epochs).enumerate() {
        steps.push_back(Step::OpenEpoch(number));
        steps.extend((0..epoch.accesses.len()).map(|access| Step::Access(number, access)));
        steps.push_back(Step::CloseEpoch(number));
    }
    if features.has(Features::REQUESTS) && rng.u8(..3) == 0 {
        steps.insert(rng.usize(..=steps.len()), Step::StartBarrier);
    }
    steps
}

impl Schedule<'_> {
    fn has_more_to_start(&self) -> bool {
        !self.claimed.is_empty()
            || self.unsent.iter().chain(&self.unposted).any(|it| !it.is_empty())
    }

    fn on_every_rank(&mut self, step: Step) {
        self.steps.iter_mut().for_each(|steps| steps.push(step.clone()));
    }

    fn other(&mut self, step: Step) {
        if let (Step::Access(epoch, access), Some(window)) = (&step, &self.round.window) {
            return self.steps[window.epochs[*epoch].accesses[*access].origin].push(step);
        }
        if let Step::StartBarrier = step {
            self.unfinished.extend((0..self.steps.len()).map(Request::Barrier));
        }
        self.on_every_rank(step);
    }

    fn send(&mut self, rank: usize) {
        let Some(id) = self.unsent[rank].pop_front() else { return };
        let message = &self.round.messages[id];
        let to = message.to;
        self.make_communicators(message.communicator);
        let expected = self.can_finish(Request::Send(id));
        let next = self.unposted[to].front();
        let meets = to != rank
            && next.is_some_and(|&next| self.round.receives[next].candidates == [id])
            && self.rng.bool();

        let series = &mut Rng::with_seed(message.series);
        let persistent = self.features.has(Features::PERSISTENT) && series.u8(..3) == 0;
        let modes =
            [Mode::Standard, Mode::Standard, Mode::Synchronous, Mode::Buffered, Mode::Ready];
        let mode = pick(series, if expected { &modes } else { &modes[..4] });
        if mode == Mode::Ready && to != rank {
            self.steps[to].push(Step::Signal(rank));
            self.steps[rank].push(Step::AwaitSignal(to));
        }
        let may_block = expected || meets || mode == Mode::Buffered;
        self.start(Request::Send(id), may_block, persistent, |call| Step::Send(id, mode, call));
        if meets {
            self.receive(to, false);
        }
    }

    fn receive(&mut self, rank: usize, may_put_off: bool) {
        let Some(id) = self.unposted[rank].pop_front() else { return };
        let (receive, request) = (&self.round.receives[id], Request::Receive(id));
        self.make_communicators(receive.pattern.communicator);
        let sent = !receive.candidates.is_empty() && self.can_finish(request);
        let cancels = self.features.has(Features::CANCELS) && self.rng.u8(..6) == 0;
        let probes =
            [Lookup::Probe, Lookup::PolledProbe, Lookup::MatchedProbe, Lookup::PolledMatchedProbe];
        if !sent || receive.persistent || self.rng.bool() {
            let lookup = if cancels && !receive.truncates && !receive.candidates.is_empty() {
                Lookup::AfterCancel
            } else {
                Lookup::Direct
            };
            return self
                .start(request, sent, receive.persistent, |it| Step::Receive(id, lookup, it));
        }
        let lookup = pick(self.rng, &probes);
        if probes[2..].contains(&lookup) && may_put_off && self.rng.bool() {
            self.steps[rank].push(Step::Claim(id, lookup));
            return self.claimed.push(id);
        }
        self.start(request, !cancels, false, |call| Step::Receive(id, lookup, call));
        if cancels {
            self.steps[rank].push(Step::Cancel(id));
        }
    }

    fn receive_claimed(&mut self) {
        let Some(index) = self.rng.choice(0..self.claimed.len()) else { return };
        let id = self.claimed.swap_remove(index);
        self.start(Request::Receive(id), true, false, |it| Step::Receive(id, Lookup::Claimed, it));
    }

    fn start(
        &mut self,
        request: Request,
        may_block: bool,
        persistent: bool,
        step: impl Fn(Call) -> Step,
    ) {
        let (rank, blocks) = (self.owner(request), may_block && self.rng.bool());
        let call = match (persistent, blocks) {
            (true, _) => Call::Persistent,
            (false, true) => Call::Blocking,
            (false, false) => Call::Immediate,
        };
        self.steps[rank].push(step(call));
        if !blocks {
            self.unfinished.push(request);
        } else if persistent {
            self.finish(&[request]);
        }
    }

    fn finish_some(&mut self) {
        let mut ready = self.unfinished.clone();
        ready.retain(|&request| self.can_finish(request));
        self.rng.shuffle(&mut ready);
        let Some(rank) = ready.first().map(|&first| self.owner(first)) else { return };
        ready.retain(|&request| self.owner(request) == rank);
        self.finish(&ready);
    }

    /// Finishes the first of one rank's requests, and perhaps others.
    fn finish(&mut self, ready: &[Request]) {
        let (rank, receives) = (self.owner(ready[0]), &self.round.receives);
        let unmatched: Vec<_> = (self.unfinished_receives())
            .filter(|&id| receives[id].at == rank && receives[id].candidates.is_empty())
            .collect();
        let (steps, finished) =
            finishes::steps(self.rng, self.features, receives, ready, &unmatched);
        self.steps[rank].extend(steps);
        self.unfinished.retain(|request| !finished.contains(request));
    }

    fn unfinished_receives(&self) -> impl Iterator<Item = usize> {
        self.unfinished.iter().filter_map(|request| match request {
            Request::Receive(id) => Some(*id),
            _ => None,
        })
    }

    fn owner(&self, request: Request) -> usize {
        match request {
            Request::Send(id) => self.round.messages[id].from,
            Request::Receive(id) => self.round.receives[id].at,
            Request::Barrier(rank) => rank,
        }
    }

    /// Whether every operation that might be its partner has started.
    fn can_finish(&self, request: Request) -> bool {
        let Round { messages, receives, .. } = self.round;
        match request {
            Request::Send(id) => (self.unposted[messages[id].to].iter().chain(&self.claimed))
                .all(|&receive| !receives[receive].candidates.contains(&id)),
            Request::Receive(id) => (receives[id].candidates.iter())
                .all(|&message| !self.unsent[messages[message].from].contains(&message)),
            Request::Barrier(_) => true,
        }
    }

    /// Makes all up to `last`, one at a time.
    fn make_communicators(&mut self, last: usize) {
        while self.made <= last {
            let members = self.round.communicators[self.made].groups.concat();
            self.unfreed.extend(members.into_iter().map(|rank| (self.made, rank)));
            self.on_every_rank(Step::MakeCommunicator(self.made));
            self.made += 1;
            self.start_idup();
        }
    }

    fn start_idup(&mut self) {
        let next = self.round.communicators.get(self.made);
        if next.is_some_and(|next| matches!(next.origin, Origin::Idup(_))) {
            self.on_every_rank(Step::StartIdup(self.made));
        }
    }

    /// Each rank frees a communicator as soon as it can, for Open MPI's free waits for no other
    /// rank. Where there are leftovers, all members are drawn together.
    fn free_communicators(&mut self) {
        let mut busy = self.unfreed.clone();
        busy.retain(|&(communicator, rank)| self.needs(rank, communicator));
        self.unfreed.retain(|&(index, rank)| {
            let together = !self.round.communicators[index].leftovers.is_empty();
            let stays = busy.iter().any(|&it| it.0 == index && (together || it.1 == rank));
            if !stays {
                self.steps[rank].push(Step::FreeCommunicator(index));
            }
            stays
        });
    }

    /// Open MPI frees a failed request, and then looks at its communicator. So that must last.
    fn needs(&self, rank: usize, communicator: usize) -> bool {
        let Round { messages, receives, .. } = self.round;
        let running = self.unfinished_receives().chain(self.claimed.iter().copied());
        let failing = running.filter(|&id| receives[id].at == rank && receives[id].truncates);
        self.unsent[rank].iter().any(|&id| messages[id].communicator == communicator)
            || (self.unposted[rank].iter().copied().chain(failing))
                .any(|id| receives[id].pattern.communicator == communicator)
    }
}
