//! One engine of a world, and when it is polled: always, or only when a real sleeper would be.

use std::time::Duration;

use tagwire::raw::Engine;
use tagwire::raw::rdma::device::sim::{Fabric, RankId};

/// What a rank does after a poll that found nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    Never,
    /// It arms, and is not polled until its device, its timeout or a call wakes it.
    Sleep,
    /// The same, but it is polled meanwhile, and must find nothing.
    Audit,
}

pub struct Rank {
    pub engine: Engine,
    /// Its first port, and all of them.
    pub id: RankId,
    pub ports: Vec<RankId>,
    /// It makes no call.
    pub computing: bool,
    pub polls: u64,
    closing: bool,
    /// Until when it sleeps, and the engine as it left it.
    asleep: Option<(Duration, tagwire::raw::Activity)>,
}

impl Rank {
    pub fn new(engine: Engine, ports: Vec<RankId>) -> Self {
        Self {
            engine,
            id: ports[0],
            ports,
            computing: false,
            polls: 0,
            closing: false,
            asleep: None,
        }
    }

    pub fn close(&mut self) {
        (self.closing, self.asleep) = (true, None);
    }

    /// Says whether anything happened.
    pub fn step(&mut self, fabric: &Fabric, rest: Rest) -> bool {
        if self.computing || !self.engine.is_open() {
            return false;
        }
        let seen = self.engine.activity();
        let sleeps = self.asleep.is_some_and(|(until, left)| fabric.now() < until && left == seen);
        if sleeps && !self.ports.iter().any(|&port| fabric.is_readable(port)) {
            if rest == Rest::Audit {
                self.poll();
                assert_eq!(self.engine.activity(), seen, "{:?} slept through work", self.id);
            }
            return false;
        }
        self.asleep = None;
        let worked = self.poll();
        if rest == Rest::Never || worked || self.engine.activity() != seen {
            return worked;
        }
        let until = fabric.now().saturating_add(self.engine.arm());
        self.asleep = Some((until, seen));
        self.engine.activity() != seen
    }

    fn poll(&mut self) -> bool {
        self.polls += 1;
        match self.closing {
            true => self.engine.close_step().continue_value().unwrap_or(false),
            false => self.engine.progress(),
        }
    }
}
