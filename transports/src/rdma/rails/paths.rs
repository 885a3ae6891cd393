//! The paths to one peer, and which of them work.
//!
//! A peer that computes answers on no path, so time alone marks none as failed. A path counts as
//! silent only when its ping stays unanswered while another's are answered, and a late answer
//! clears it. Pings go by UD, so they never wait for a connection that a dead path may be holding
//! up.

use smallvec::SmallVec;

use super::address::{Pair, cover};
use super::record::Record;
use super::stream::Incoming;
use crate::LinkId;
use crate::rdma::port::Port;

/// Ticks in which another path answered and this one did not: until it is avoided, and until what it
/// holds up is freed.
const STRIKES_TO_AVOID: u8 = 2;
const STRIKES_TO_GIVE_UP: u8 = 40;
/// Ticks without any answer, after which the pairs that were passed over are tried.
const TICKS_TO_TRY_SPARES: u8 = 10;

/// The better first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Sound,
    Untried,
    Silent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Not needed so far.
    Spare,
    /// To be connected at the end of this call.
    Wanted,
    Open(LinkId),
    /// Its port has been told to give it up, and has yet to report that.
    Ending,
    Lost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ping {
    Answered,
    Owed,
    Sent,
}

pub struct Path {
    pub pair: Pair,
    pub state: State,
    pub health: Health,
    pub incoming: Incoming,
    /// The speed of the peer's port, once it has answered.
    pub far_megabits: u32,
    /// Whether anything ever came this way.
    pub was_heard: bool,
    pub owes_pong: bool,
    ping: Ping,
    /// Ticks since the ping.
    age: u8,
    strikes: u8,
    /// Stripes being fetched, and whether they have got anywhere since the last tick.
    stripes: u32,
    has_moved: bool,
}

impl Path {
    pub fn link(&self) -> Option<LinkId> {
        if let State::Open(link) = self.state { Some(link) } else { None }
    }

    /// Its link, unless it is to be avoided.
    pub fn usable(&self) -> Option<LinkId> {
        self.link().filter(|_| self.health != Health::Silent)
    }

    pub fn port<'a>(&self, ports: &'a mut [Port]) -> &'a mut Port {
        &mut ports[usize::from(self.pair.local)]
    }

    pub fn want(&mut self) {
        if self.state == State::Spare {
            self.state = State::Wanted;
        }
    }

    fn ask(&mut self) {
        if self.ping == Ping::Answered {
            self.ping = Ping::Owed;
        }
    }

    /// Avoids it until it answers.
    pub fn avoid(&mut self) {
        self.health = Health::Silent;
        self.ask();
    }

    pub fn is_fetching(&self) -> bool {
        self.stripes > 0
    }

    pub fn stripe_started(&mut self) {
        self.has_moved |= self.stripes == 0;
        self.stripes += 1;
    }

    pub fn stripe_ended(&mut self) {
        (self.stripes, self.has_moved, self.strikes) = (self.stripes - 1, true, 0);
    }

    /// Sends the ping and the pong that it owes, and word of the paths in `doubted`; true if any.
    fn pump(&mut self, ports: &mut [Port], doubted: u16) -> bool {
        let (Some(link), port) = (self.link(), self.port(ports)) else { return false };
        let records = [
            std::mem::take(&mut self.owes_pong).then(|| Record::Pong(port.megabits())),
            (self.ping == Ping::Owed).then_some(Record::Ping),
            (doubted != 0 && self.health != Health::Silent).then_some(Record::Doubt(doubted)),
        ];
        self.ping = if self.ping == Ping::Owed { Ping::Sent } else { self.ping };
        records.iter().flatten().for_each(|record| port.tell_aside(link, record.header()));
        records.iter().any(Option::is_some)
    }

    /// Whether it holds or wants a connection slot on its port, and cannot use it.
    pub fn is_connecting(&self, ports: &[Port]) -> bool {
        self.link().is_some_and(|link| ports[usize::from(self.pair.local)].is_connecting(link))
    }
}

/// How a tick has found a path to fail.
pub enum PathFailure {
    Silent,
    /// Fetches wait on it.
    Stuck,
    /// It ties up a connection slot that others wait for.
    Dead,
}

/// In the order that both sides share.
pub struct Paths {
    pub all: Box<[Path]>,
    /// The one that the stream is on.
    pub current: usize,
    /// Whether any has answered since the last tick.
    answered: bool,
    /// A bit for each that was found silent here, until the peer is told.
    doubted: u16,
}

impl Paths {
    /// Wants enough of the pairs to use every port.
    pub fn new(pairs: &[Pair]) -> Self {
        let path = |&pair| Path {
            pair,
            state: State::Spare,
            health: Health::Untried,
            incoming: Incoming::default(),
            far_megabits: 0,
            was_heard: false,
            owes_pong: false,
            ping: Ping::Owed,
            age: 0,
            strikes: 0,
            stripes: 0,
            has_moved: false,
        };
        let mut all: Box<[_]> = pairs.iter().map(path).collect();
        cover(pairs.iter().copied().enumerate()).into_iter().for_each(|nth| all[nth].want());
        Self { all, current: 0, answered: false, doubted: 0 }
    }

    pub fn was_heard(&self) -> bool {
        self.all.iter().any(|path| path.was_heard)
    }

    pub fn want_spares(&mut self) {
        self.all.iter_mut().for_each(Path::want);
    }

    /// Avoids a path until it answers, and has the peer do the same.
    pub fn doubt(&mut self, nth: usize) {
        self.all[nth].avoid();
        self.doubted |= 1 << nth;
        self.want_spares();
    }

    pub fn on_doubt(&mut self, doubted: u16) {
        let all = self.all.iter_mut().enumerate();
        all.filter(|(nth, _)| doubted >> nth & 1 != 0).for_each(|(_, path)| path.avoid());
    }

    /// Sends what the paths owe; true if there was anything.
    pub fn pump(&mut self, ports: &mut [Port]) -> bool {
        let doubted = std::mem::take(&mut self.doubted);
        self.all.iter_mut().fold(false, |sent, path| path.pump(ports, doubted) | sent)
    }

    pub fn on_pong(&mut self, nth: usize, far_megabits: u32) {
        let path = &mut self.all[nth];
        (path.health, path.ping, path.age, path.strikes) = (Health::Sound, Ping::Answered, 0, 0);
        (path.far_megabits, self.answered) = (far_megabits, true);
    }

    /// Leaves a current path that is silent or gone, if another is better; true if it did.
    pub fn choose(&mut self) -> bool {
        if self.all[self.current].usable().is_some() {
            return false;
        }
        let open = self.all.iter().enumerate().filter(|(_, path)| path.link().is_some());
        let best = open.min_by_key(|&(nth, path)| (path.health, nth != self.current));
        best.is_some_and(|(nth, _)| std::mem::replace(&mut self.current, nth) != nth)
    }

    /// Whether a tick could have anything to conclude or repeat.
    pub fn are_watched(&self) -> bool {
        let waits = |path: &Path| path.ping != Ping::Answered;
        self.all.iter().any(|path| path.is_fetching() || (path.usable().is_some() && waits(path)))
    }

    /// Pings where work is stuck, and everywhere once such a ping is overdue.
    pub fn tick(
        &mut self,
        ports: &[Port],
        stream_is_stuck: bool,
    ) -> SmallVec<[(usize, PathFailure); 4]> {
        let (answered, mut failures) = (std::mem::take(&mut self.answered), SmallVec::new());
        let mut longest_wait = 0;
        for (nth, path) in self.all.iter_mut().enumerate().filter(|it| it.1.link().is_some()) {
            let has_waiters = ports[usize::from(path.pair.local)].has_waiters();
            // A silent path may never finish its handshake, which matters only to waiters.
            let is_stuck = (!std::mem::take(&mut path.has_moved) && path.is_fetching())
                || (nth == self.current && stream_is_stuck)
                || ((has_waiters || path.health != Health::Silent) && path.is_connecting(ports));
            let holds_up = path.is_fetching() || (has_waiters && path.is_connecting(ports));
            if path.ping == Ping::Answered {
                is_stuck.then(|| path.ask());
                continue;
            }
            path.age = path.age.saturating_add(1);
            path.strikes = path.strikes.saturating_add(u8::from(answered && path.age > 1));
            if path.health != Health::Silent && path.strikes >= STRIKES_TO_AVOID {
                failures.push((nth, PathFailure::Silent));
            } else if holds_up && path.strikes >= STRIKES_TO_GIVE_UP {
                let failure =
                    if path.is_fetching() { PathFailure::Stuck } else { PathFailure::Dead };
                failures.push((nth, failure));
            } else if path.health != Health::Silent || is_stuck {
                longest_wait = longest_wait.max(path.age);
            }
        }
        if longest_wait > 0 {
            self.all.iter_mut().for_each(Path::ask);
        }
        if longest_wait >= TICKS_TO_TRY_SPARES {
            self.want_spares();
        }
        failures
    }
}
