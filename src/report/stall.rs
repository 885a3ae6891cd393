//! `TAGWIRE_STALL_REPORT`: what `tagwire why` would say of one rank, from that rank's answers alone.

use std::fmt::Write;
use std::time::{Duration, Instant};

use super::answer::{Absence, Answer, Identity};
use super::crawl::Look;
use super::diagnosis::{Diagnosis, State};
use super::words;

/// Notices that a program has waited for long while no message moved. Acknowledgements and
/// keepalives are no messages.
pub(crate) struct Stalls {
    after: Duration,
    checked: Instant,
    moves: u64,
    /// Since when that has been so, and the program has not been seen to compute.
    since: Instant,
    last: Option<Look>,
    is_reported: bool,
}

/// A look in which only this rank has been asked.
fn alone(answer: Answer) -> Look {
    let peers = answer.peers.iter().filter(|it| it.key != answer.who.key).map(|peer| {
        let (key, rank, pid, host) = (peer.key, peer.rank, peer.pid, peer.host.clone());
        (key, (Identity { key, rank, pid, host, ..Identity::default() }, Absence::Unreached))
    });
    let (absent, job) = (peers.collect(), (answer.who.job, answer.who.size));
    Look { answers: [(answer.who.key, answer)].into(), absent, job }
}

impl Stalls {
    pub fn new(after: Duration) -> Self {
        let now = Instant::now();
        Self { after, checked: now, moves: 0, since: now, last: None, is_reported: false }
    }

    /// How often `is_due` is to be called at least. Waits go on saying what they are for that long.
    pub fn interval(&self) -> Duration {
        (self.after / 4).min(Duration::from_secs(2))
    }

    /// Whether `take` is.
    pub fn is_due(&mut self, now: Instant, moves: impl FnOnce() -> u64) -> bool {
        if now - self.checked < self.interval() {
            return false;
        }
        let moves = moves();
        self.checked = now;
        if std::mem::replace(&mut self.moves, moves) != moves {
            (self.since, self.last, self.is_reported) = (now, None, false);
            return false;
        }
        !self.is_reported
    }

    /// Gives the report, once for each stall.
    pub fn take(&mut self, answer: Answer) -> Option<String> {
        let key = answer.who.key;
        let before = self.last.replace(alone(answer))?;
        let diagnosis = Diagnosis::new(&before, self.last.as_ref()?);
        let own = diagnosis.ranks.iter().find(|it| it.who.key == key)?;
        if !own.is_held_up || own.state == State::Finalizing {
            self.since = self.checked;
        }
        let quiet = self.checked - self.since;
        self.is_reported = quiet >= self.after;
        self.is_reported.then(|| {
            let name = words::rank_and_process(own.who.rank, own.who.pid, &own.who.host);
            let prefix = format!("tagwire: stall: {name}");
            let mut text =
                format!("{prefix} {}; no message for {}\n", own.doing, words::duration(quiet));
            own.hints.iter().for_each(|hint| _ = writeln!(text, "tagwire: stall:   {hint}"));
            text
        })
    }
}
