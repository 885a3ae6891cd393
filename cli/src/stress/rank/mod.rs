//! One rank's part of the plan, on an engine. It never blocks, so one thread can run thousands.
//!
//! A message's match bits are its step, and its word is its sender and its place in the burst.
//! Peers are added when first needed, so a rank also hears from some that it does not know yet.

#[cfg(test)]
mod tests;

use slab::Slab;
use tagwire::raw::{self, Completion, Engine, Outcome, PeerId, Receive, Source, Target};

use super::buffers::{Buffer, Buffers, OnFree};
use super::check::{self, Checker, Finding, Flaw};
use super::plan::{Plan, PlannedMessage, RecvMode};
use super::tally::Tally;

/// Match bits outside this mask are free for whoever runs the ranks.
pub const STEP_BITS: u64 = u32::MAX as u64;
/// The most receives posted at once; fewer for any source, which each need room for the longest.
const POSTED: (usize, usize) = (256, 8);
/// A rank describes this many of its errors, and counts the rest.
const DESCRIBED: usize = 5;

/// What all ranks know.
pub struct World {
    pub plan: Plan,
    pub addresses: Vec<Vec<u8>>,
}

enum Operation {
    Send(Buffer),
    /// With its number in the step.
    Receive(Buffer, u32),
}

/// The receiving half of a step.
struct Step {
    number: u32,
    checker: Checker,
    recv_mode: RecvMode,
    longest: usize,
    posted: usize,
    completed: usize,
}

pub struct Rank {
    /// Comes first, so that it is shut down before the buffers that it may use are dropped.
    pub engine: Engine,
    me: u32,
    steps_begun: u32,
    step: Option<Step>,
    operations: Slab<Operation>,
    buffers: Buffers,
    pub tally: Tally,
    pub complaints: Vec<String>,
}

impl Rank {
    pub fn new(engine: Engine, me: u32, on_free: OnFree) -> Self {
        let (operations, tally, complaints) = Default::default();
        let buffers = Buffers::new(on_free);
        Self { engine, me, steps_begun: 0, step: None, operations, buffers, tally, complaints }
    }

    pub fn steps_done(&self) -> u32 {
        self.steps_begun - u32::from(self.step.is_some())
    }

    /// Begins again, on the next plan. All ranks have finished the last.
    pub fn rewind(&mut self) {
        self.steps_begun = 0;
    }

    /// Polls once and does what has become possible; true if anything happened. After an error
    /// the rank cannot go on.
    pub fn turn(&mut self, world: &World) -> tagwire::Result<bool> {
        let mut worked = self.engine.progress();
        while let Some(completion) = self.engine.pop_completion() {
            self.complete(world, &completion)?;
        }
        let is_over = |step: &mut Step| step.completed == step.checker.due().len();
        if let Some(step) = self.step.take_if(|step| is_over(step) && self.operations.is_empty()) {
            step.checker.findings().for_each(|finding| self.complain(finding));
            worked = true;
        }
        if self.step.is_none() && self.steps_begun < world.plan.steps() {
            self.begin_step(world)?;
            worked = true;
        }
        Ok(self.post_receives(world)? || worked)
    }

    fn begin_step(&mut self, world: &World) -> tagwire::Result<()> {
        let (plan, number) = (&world.plan, self.steps_begun);
        let (due, recv_mode) = (plan.sent_to(self.me, number), plan.recv_mode(self.me, number));
        let longest = due.iter().map(|&planned| plan.spec(planned).len).max().unwrap_or(0);
        let checker = Checker::new(due);
        self.step = Some(Step { number, checker, recv_mode, longest, posted: 0, completed: 0 });
        self.steps_begun += 1;
        self.post_receives(world)?;
        plan.sent_by(self.me, number).into_iter().try_for_each(|planned| self.send(world, planned))
    }

    fn send(&mut self, world: &World, planned: PlannedMessage) -> tagwire::Result<()> {
        let peer = self.engine.add_peer(&world.addresses[planned.to as usize])?;
        let (mut spec, bits, word) = (world.plan.spec(planned), planned.step.into(), word(planned));
        let (mut buffer, synchronous) = (self.buffers.take(spec.len), spec.synchronous);
        spec.content.fill(&mut buffer);
        // SAFETY: the buffer lies untouched in `operations` until its completion or the shut-down.
        let source = unsafe { Source::new(buffer.as_ptr(), buffer.len(), None) };
        let token = self.operations.insert(Operation::Send(buffer)) as u64;
        let ended = self.engine.start_send(raw::Send {
            source,
            bits,
            token,
            peer,
            word,
            synchronous,
            awaited: false,
        })?;
        ended.map_or(Ok(()), |completion| self.complete(world, &completion))
    }

    fn post_receives(&mut self, world: &World) -> tagwire::Result<bool> {
        let Some(step) = &mut self.step else { return Ok(false) };
        let any_source = raw::Pattern { source: None, bits: step.number.into(), ignore: 0 };
        let (before, is_open) = (step.posted, step.recv_mode == RecvMode::AnySource);
        if step.recv_mode == RecvMode::Late
            && before == 0
            && self.engine.probe(any_source)?.is_none()
        {
            return Ok(false);
        }
        let end = step.completed + if is_open { POSTED.1 } else { POSTED.0 };
        for &planned in step.checker.due().iter().take(end).skip(before) {
            let (pattern, room) = if is_open {
                (any_source, step.longest)
            } else {
                let PeerId(peer) = self.engine.add_peer(&world.addresses[planned.from as usize])?;
                let ignore = if step.recv_mode == RecvMode::AnyTag { STEP_BITS } else { 0 };
                let pattern = raw::Pattern { source: Some(peer), ignore, ..any_source };
                (pattern, world.plan.spec(planned).len)
            };
            let mut buffer = self.buffers.take(room);
            // SAFETY: as for a send.
            let target = unsafe { Target::new(buffer.as_mut_ptr(), room, None) };
            let token = self.operations.insert(Operation::Receive(buffer, step.posted as u32));
            let waits = self.engine.recv(pattern, Receive { target, token: token as u64 })?;
            self.tally.unexpected += u64::from(waits.is_none());
            self.tally.wildcards += u64::from(is_open || pattern.ignore != 0);
            step.posted += 1;
        }
        Ok(step.posted > before)
    }

    fn complete(&mut self, world: &World, completion: &Completion) -> tagwire::Result<()> {
        // A receive has too little room only for the wrong message, which the checker will show.
        if completion.outcome != Outcome::Truncated {
            self.engine.result(completion, completion.len)?;
        }
        match self.operations.try_remove(completion.token as usize) {
            Some(Operation::Send(buffer)) => self.buffers.give(buffer),
            Some(Operation::Receive(buffer, number)) => {
                let planned = self.planned(completion.bits, completion.word);
                if let Err(flaw) = self.judge(world, planned, completion, &buffer, number) {
                    self.complain(Finding(planned, flaw));
                }
                self.tally.messages += 1;
                self.tally.bytes += completion.len as u64;
                self.tally.largest_message = self.tally.largest_message.max(completion.len as u64);
                self.buffers.give(buffer);
            }
            None => self.complain("an operation completed twice"),
        }
        Ok(())
    }

    fn judge(
        &mut self,
        world: &World,
        planned: PlannedMessage,
        completion: &Completion,
        buffer: &[u8],
        receive: u32,
    ) -> Result<(), Flaw> {
        let step = self.step.as_mut().expect("a step lasts until its operations have completed");
        step.completed += 1;
        step.checker.enter(planned, receive)?;
        let sender = self.engine.add_peer(&world.addresses[planned.from as usize]);
        if sender.ok() != Some(PeerId(completion.peer)) {
            return Err(Flaw::Stray);
        }
        let stored = &buffer[..completion.len.min(buffer.len())];
        check::content(world.plan.spec(planned), completion.len, stored)
    }

    fn planned(&self, bits: u64, word: u32) -> PlannedMessage {
        PlannedMessage { from: word >> 8, to: self.me, step: bits as u32, index: word as u8 }
    }

    pub fn complain(&mut self, what: impl std::fmt::Display) {
        self.tally.errors += 1;
        if self.complaints.len() < DESCRIBED {
            self.complaints.push(format!("rank {}: {what}", self.me));
        }
    }

    /// What it waits for, if it has not finished.
    pub fn waiting_for(&self) -> Option<String> {
        let step = self.step.as_ref()?;
        let receives = step.checker.due().len() - step.completed;
        let sends = self.operations.len() - (step.posted - step.completed);
        let first = step.checker.findings().next().map(|it| format!("; {it}")).unwrap_or_default();
        let (me, step) = (self.me, step.number);
        Some(format!(
            "rank {me} waits in step {step} for {sends} sends, {receives} receives{first}"
        ))
    }

    /// Takes the engine's counts, and looks for a message too many.
    pub fn conclude(&mut self, world: &World) {
        let anything = raw::Pattern { source: None, bits: 0, ignore: STEP_BITS };
        if self.steps_done() == world.plan.steps()
            && let Ok(Some(found)) = self.engine.probe(anything)
        {
            self.complain(Finding(self.planned(found.bits, found.word), Flaw::Stray));
        }
        self.tally.read(&self.engine);
    }
}

fn word(planned: PlannedMessage) -> u32 {
    planned.from << 8 | u32::from(planned.index)
}
