//! OSU's point-to-point loops, run by every pair of ranks at once.
//!
//! The leaders keep the time: they both start and end each step.

use std::time::Instant;

use super::Rounds;
use super::link::Link;
use super::team::Team;
use crate::Result;

/// Messages in flight at once in the bandwidth loops.
pub const WINDOW: usize = 64;

/// One-way time in seconds, averaged over the pairs.
pub fn latency(team: &Team, size: usize, rounds: Rounds, validate: bool) -> Result<f64> {
    let mut outgoing = Link::outgoing(team, size, 1, validate)?;
    let mut incoming = Link::incoming(team, size, 1, validate)?;
    let round_trip = if team.leads() {
        time(team, rounds, || outgoing.send().and_then(|()| incoming.receive()))?
    } else {
        time(team, rounds, || incoming.receive().and_then(|()| outgoing.send()))?
    };
    Ok(round_trip / 2.0)
}

/// Messages per second from leaders to their partners, who acknowledge each window.
pub fn rate(team: &Team, size: usize, rounds: Rounds, validate: bool) -> Result<f64> {
    let seconds = if team.leads() {
        let mut data = Link::outgoing(team, size, WINDOW, validate)?;
        let mut ack = Link::incoming(team, 4, 1, validate)?;
        time(team, rounds, || data.send_window().and_then(|()| ack.receive()))?
    } else {
        let mut data = Link::incoming(team, size, WINDOW, validate)?;
        let mut ack = Link::outgoing(team, 4, 1, validate)?;
        time(team, rounds, || data.receive_window(|| Ok(())).and_then(|()| ack.send()))?
    };
    // All messages over the senders' mean time. Adding up the pairs' own rates would overstate
    // it when they take turns on a core.
    Ok((team.size() / 2 * WINDOW) as f64 / seconds)
}

/// Messages per second in both directions together.
pub fn two_way_rate(team: &Team, size: usize, rounds: Rounds, validate: bool) -> Result<f64> {
    let mut outgoing = Link::outgoing(team, size, WINDOW, validate)?;
    let mut incoming = Link::incoming(team, size, WINDOW, validate)?;
    let seconds = time(team, rounds, || incoming.receive_window(|| outgoing.send_window()))?;
    Ok(2.0 * WINDOW as f64 / seconds)
}

/// The mean seconds that `step` takes a leader, once it is warm and all ranks are ready.
fn time(team: &Team, rounds: Rounds, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..rounds.warm_up).try_for_each(|_| step())?;
    team.barrier()?;
    let start = Instant::now();
    (0..rounds.timed).try_for_each(|_| step())?;
    let seconds = start.elapsed().as_secs_f64() / f64::from(rounds.timed);
    Ok(team.sum(if team.leads() { seconds } else { 0.0 })? / (team.size() / 2) as f64)
}
