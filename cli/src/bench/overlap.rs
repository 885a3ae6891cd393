//! How much of a transfer hides behind its receiver's computation.
//!
//! The computation is counted in the thread's own CPU time, so a progress thread that shares the
//! core hides nothing by taking it.

use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::Rounds;
use super::laps::{Histogram, Times};
use super::link::Link;
use super::team::Team;
use crate::Result;

/// In seconds.
const SHORTEST_COMPUTATION: f64 = 1e-3;

/// The mean, median and 99th percentile of a transfer's seconds; those of the computation; the part
/// of a transfer that is hidden; and the seconds of a send to the computing receiver.
pub fn measure(team: &Team, size: usize, rounds: Rounds, validate: bool) -> Result<Vec<f64>> {
    let (_, Times([transfer, median, slow])) = run(team, size, rounds, validate, Duration::ZERO)?;
    let computation = (2.0 * transfer).max(SHORTEST_COMPUTATION);
    let (send, Times([lost, ..])) =
        run(team, size, rounds, validate, Duration::from_secs_f64(computation))?;
    Ok(vec![transfer, median, slow, computation, (1.0 - lost / transfer).clamp(0.0, 1.0), send])
}

/// The mean seconds that a message takes from its sender, and those that it takes from its receiver.
fn run(
    team: &Team,
    size: usize,
    rounds: Rounds,
    validate: bool,
    busy: Duration,
) -> Result<(f64, Times)> {
    let mut histogram = Histogram::default();
    let mut mean = |step: &mut dyn FnMut() -> Result<Duration>| -> Result<f64> {
        (0..rounds.warm_up).try_for_each(|_| step().map(drop))?;
        let total = (0..rounds.timed)
            .map(|_| step().inspect(|&time| histogram.add(time)))
            .sum::<Result<Duration>>()?;
        Ok(total.as_secs_f64() / f64::from(rounds.timed))
    };
    let (send, lost) = if team.leads() {
        let mut data = Link::outgoing(team, size, 1, validate)?;
        let mut ready = Link::incoming(team, 0, 1, false)?;
        let mut step = || {
            ready.receive()?;
            let start = Instant::now();
            data.send().map(|()| start.elapsed())
        };
        (mean(&mut step)?, 0.0)
    } else {
        let mut data = Link::incoming(team, size, 1, validate)?;
        let mut ready = Link::outgoing(team, 0, 1, false)?;
        let mut step = || {
            let (start, mut computed) = (Instant::now(), Duration::ZERO);
            data.receive_window(|| {
                ready.send().and_then(|()| compute(busy)).map(|it| computed = it)
            })?;
            Ok(start.elapsed().saturating_sub(computed))
        };
        (0.0, mean(&mut step)?)
    };
    let received = team.merge(if team.leads() { Histogram::default() } else { histogram })?;
    Ok((team.sum(send)?, received.beside(team.sum(lost)?)))
}

/// Uses at least this much CPU time, and says how much.
fn compute(time: Duration) -> Result<Duration> {
    let now = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let mut used = Duration::ZERO;
    if !time.is_zero() {
        let start = now()?;
        while used < time {
            used = now()? - start;
        }
    }
    Ok(used)
}
