//! Turns a round's messages and receives into each rank's calls.
//!
//! Steps are drawn in one global order, and a step may block only on what comes before it in that
//! order, or on a partner that is drawn with it. So the earliest unfinished step can always finish.

use std::collections::VecDeque;

use fastrand::Rng;

use super::{Call, Finish, Lookup, Message, Mode, Receive, Step, pick};

#[derive(Clone, Copy)]
enum Request {
    Send(usize),
    Receive(usize),
}

struct Schedule<'a> {
    rng: &'a mut Rng,
    messages: &'a [Message],
    receives: &'a [Receive],
    /// For each rank, what it has yet to start.
    unsent: Vec<VecDeque<usize>>,
    unposted: Vec<VecDeque<usize>>,
    unfinished: Vec<Request>,
    steps: Vec<Vec<Step>>,
}

pub(super) fn steps(
    rng: &mut Rng,
    messages: &[Message],
    receives: &[Receive],
    ranks: usize,
) -> Vec<Vec<Step>> {
    // From mostly unexpected messages to mostly expected ones.
    let sends_in_ten = pick(rng, &[1, 5, 5, 9]);
    let sent_by = |rank| (0..messages.len()).filter(|&id| messages[id].from == rank).collect();
    let posted_by = |rank| (ranks..receives.len()).filter(|&id| receives[id].at == rank).collect();
    let opening = |rank| {
        let post = Step::Receive(rank, Lookup::Direct, Call::Immediate);
        vec![post, Step::FinishReceive(rank, Finish::Cancel), Step::Barrier]
    };
    let mut schedule = Schedule {
        rng,
        messages,
        receives,
        unsent: (0..ranks).map(sent_by).collect(),
        unposted: (0..ranks).map(posted_by).collect(),
        unfinished: Vec::new(),
        steps: (0..ranks).map(opening).collect(),
    };
    while schedule.unsent.iter().chain(&schedule.unposted).any(|queue| !queue.is_empty()) {
        let rank = schedule.rng.usize(..ranks);
        if schedule.rng.u8(..10) < sends_in_ten {
            schedule.send(rank);
        } else {
            schedule.receive(rank);
        }
        if schedule.rng.u8(..8) == 0 {
            schedule.finish_one();
        }
    }
    while !schedule.unfinished.is_empty() {
        schedule.finish_one();
    }
    schedule.steps
}

impl Schedule<'_> {
    fn send(&mut self, rank: usize) {
        let Some(id) = self.unsent[rank].pop_front() else { return };
        let to = self.messages[id].to;
        let expected = self.can_finish(Request::Send(id));
        let next = self.unposted[to].front();
        let meets = to != rank
            && next.is_some_and(|&next| self.receives[next].candidates == [id])
            && self.rng.bool();

        let modes =
            [Mode::Standard, Mode::Standard, Mode::Synchronous, Mode::Buffered, Mode::Ready];
        let mode = pick(self.rng, if expected { &modes } else { &modes[..4] });
        if mode == Mode::Ready && to != rank {
            self.steps[to].push(Step::Signal(rank));
            self.steps[rank].push(Step::AwaitSignal(to));
        }
        let call = self.call(Request::Send(id), expected || meets || mode == Mode::Buffered);
        self.steps[rank].push(Step::Send(id, mode, call));
        if meets {
            self.receive(to);
        }
    }

    fn receive(&mut self, rank: usize) {
        let Some(id) = self.unposted[rank].pop_front() else { return };
        let sent =
            !self.receives[id].candidates.is_empty() && self.can_finish(Request::Receive(id));
        let probes =
            [Lookup::Probe, Lookup::PolledProbe, Lookup::MatchedProbe, Lookup::PolledMatchedProbe];
        let lookup = if sent && self.rng.bool() { pick(self.rng, &probes) } else { Lookup::Direct };
        let call = self.call(Request::Receive(id), sent);
        self.steps[rank].push(Step::Receive(id, lookup, call));
    }

    fn call(&mut self, request: Request, may_block: bool) -> Call {
        if may_block && self.rng.bool() {
            return Call::Blocking;
        }
        self.unfinished.push(request);
        Call::Immediate
    }

    fn finish_one(&mut self) {
        let Some(index) = self.rng.choice(0..self.unfinished.len()) else { return };
        if !self.can_finish(self.unfinished[index]) {
            return;
        }
        let how = pick(self.rng, &[Finish::Wait, Finish::Poll]);
        let (rank, step) = match self.unfinished.swap_remove(index) {
            Request::Send(id) => (self.messages[id].from, Step::FinishSend(id, how)),
            Request::Receive(id) => {
                let receive = &self.receives[id];
                let how = if receive.candidates.is_empty() { Finish::Cancel } else { how };
                (receive.at, Step::FinishReceive(id, how))
            }
        };
        self.steps[rank].push(step);
    }

    /// Whether every operation that might be its partner has started.
    fn can_finish(&self, request: Request) -> bool {
        match request {
            Request::Send(id) => self.unposted[self.messages[id].to]
                .iter()
                .all(|&receive| !self.receives[receive].candidates.contains(&id)),
            Request::Receive(id) => self.receives[id]
                .candidates
                .iter()
                .all(|&message| !self.unsent[self.messages[message].from].contains(&message)),
        }
    }
}
