//! OSU's point-to-point loops, run by every pair of ranks at once.
//!
//! The leaders keep the time: they both start and end each step. Each loop gives its figure by the
//! mean, the median and the 99th percentile of a step's time.

use super::Rounds;
use super::laps::{Histogram, Laps, Times};
use super::link::Link;
use super::team::Team;
use crate::Result;

/// Messages in flight at once in the bandwidth loops.
pub const WINDOW: usize = 64;

/// One-way time in seconds, over all pairs.
pub fn latency(team: &Team, size: usize, rounds: Rounds, validate: bool) -> Result<[f64; 3]> {
    let mut outgoing = Link::outgoing(team, size, 1, validate)?;
    let mut incoming = Link::incoming(team, size, 1, validate)?;
    let round_trip = if team.leads() {
        // The clock is read while the message is on its way.
        time(team, rounds, |laps| {
            outgoing.send()?;
            laps.lap();
            incoming.receive()
        })?
    } else {
        time(team, rounds, |_| incoming.receive().and_then(|()| outgoing.send()))?
    };
    Ok(round_trip.divided_by(2.0).0)
}

/// Messages per second from leaders to their partners, who acknowledge each window. The mean is of
/// all pairs together, and the others are of one.
pub fn rate(team: &Team, size: usize, rounds: Rounds, validate: bool) -> Result<[f64; 3]> {
    let times = if team.leads() {
        let mut data = Link::outgoing(team, size, WINDOW, validate)?;
        let mut ack = Link::incoming(team, 4, 1, validate)?;
        time(team, rounds, |laps| {
            data.send_window()?;
            laps.lap();
            ack.receive()
        })?
    } else {
        let mut data = Link::incoming(team, size, WINDOW, validate)?;
        let mut ack = Link::outgoing(team, 4, 1, validate)?;
        time(team, rounds, |_| data.receive_window(|| Ok(())).and_then(|()| ack.send()))?
    };
    // All messages over the senders' mean time. Adding up the pairs' own rates would overstate
    // it when they take turns on a core.
    let [mean, median, slow] = times.rates(WINDOW as f64);
    Ok([mean * (team.size() / 2) as f64, median, slow])
}

/// Messages per second in both directions together.
pub fn two_way_rate(team: &Team, size: usize, rounds: Rounds, validate: bool) -> Result<[f64; 3]> {
    let mut outgoing = Link::outgoing(team, size, WINDOW, validate)?;
    let mut incoming = Link::incoming(team, size, WINDOW, validate)?;
    let times = time(team, rounds, |laps| {
        incoming.receive_window(|| outgoing.send_window()).map(|()| laps.lap())
    })?;
    Ok(times.rates(2.0 * WINDOW as f64))
}

/// The seconds that `step` takes a leader, once it is warm and all ranks are ready.
fn time(
    team: &Team,
    rounds: Rounds,
    mut step: impl FnMut(&mut Laps) -> Result<()>,
) -> Result<Times> {
    let (mut unused, mut laps) = (Laps::start(), Laps::start());
    (0..rounds.warm_up).try_for_each(|_| step(&mut unused))?;
    team.barrier()?;
    laps.restart();
    (0..rounds.timed).try_for_each(|_| step(&mut laps))?;
    let (start, end, histogram) = laps.finish();
    let (seconds, histogram) = match team.leads() {
        true => ((end - start).as_secs_f64() / f64::from(rounds.timed), histogram),
        false => (0.0, Histogram::default()),
    };
    let mean = team.sum(seconds)? / (team.size() / 2) as f64;
    Ok(team.merge(histogram)?.beside(mean))
}
