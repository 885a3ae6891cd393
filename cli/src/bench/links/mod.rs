//! `tagwire bench links`: times every pair of hosts, and names those that stand out.
//!
//! The first rank of each host takes part. The hosts meet as in a round-robin tournament, all in
//! pairs at once, so the time grows with their number and not with that of the links. A host waits
//! only for its next partner. Further tournaments time again the links that look slow, which then
//! have the network nearly to themselves. The best figures stand, since noise only ever adds time.

mod findings;
mod meeting;
mod output;

use std::mem::ManuallyDrop;
use std::process::ExitCode;
use std::time::Duration;

use tagwire::raw::Pmi;
use tagwire::{Endpoint, Peer, Settings};

use self::findings::{Fabric, Row, Timing, Typical};
use self::meeting::{Meeting, Method};
use super::Args;
use super::team::Carriers;
use crate::plot::Plot;
use crate::{Result, hosts, run};

/// Unless the user has set one. Without it, a dead link would be waited for.
const PEER_TIMEOUT: &str = "30s";
/// A link that looks slow is timed twice, and up to so often while that has taken less than so long.
const TOURNAMENTS: u32 = 8;
const LONGEST_ON_LINK: Duration = Duration::from_secs(3);
/// The contexts of the messages that are not timed.
const GREETINGS: u32 = 1;
const RESULTS: u32 = 2;

pub fn main(args: &Args) -> Result<ExitCode> {
    let method = Method::of(args)?;
    let advice = "start it on each host, as by `srun -N 4 --mpi=pmix tagwire bench links`";
    let Some(mut pmi) = Pmi::from_env()? else {
        run::check_alone()?;
        return Err(format!("links needs a launcher; {advice}").into());
    };
    run::check_launched(args.ranks, pmi.size())?;
    let plot = args.plot.as_deref().filter(|_| pmi.rank() == 0).map(Plot::create).transpose()?;
    // After an error it stays open, or its peers could fail first and hide the cause.
    let endpoint = ManuallyDrop::new(Endpoint::open_with(&settings()?)?);
    let (names, ranks) = find_hosts(&mut pmi, endpoint.address())?;
    if ranks.len() < 2 && pmi.rank() == 0 {
        return Err(
            format!("links needs two hosts, and all ranks are on {}; {advice}", names[0]).into()
        );
    }
    let mut rows = Vec::new();
    if let Some(me) = ranks.iter().position(|&rank| rank as usize == pmi.rank()) {
        let mut peers = Vec::new();
        for &rank in &ranks {
            peers.push(endpoint.add_peer(&pmi.fetch("address", rank as usize)?));
        }
        let row = measure(&endpoint, me, &mut peers, &method)?;
        rows = gather(&endpoint, me, &peers, row)?;
    }
    // What failed with a lost peer is in the rows.
    let _ = ManuallyDrop::into_inner(endpoint).close();
    let is_root = pmi.rank() == 0;
    pmi.finalize()?;
    if !is_root {
        return Ok(ExitCode::SUCCESS);
    }
    let fabric = Fabric::new(names, rows);
    let json = || format!("{}\n", output::json(&fabric, &method));
    crate::print(&if args.json { json() } else { output::text(&fabric, &method) })?;
    plot.map(|plot| output::draw(plot, &fabric, &method)).transpose()?;
    match fabric.dead_links() {
        0 => Ok(ExitCode::SUCCESS),
        count => Err(format!("links that carry nothing: {count}").into()),
    }
}

fn settings() -> Result<Settings> {
    let settings = Settings::from_env()?;
    let timeout = settings.describe().into_iter().find(|it| it.name == "TAGWIRE_PEER_TIMEOUT");
    let is_set = timeout.is_some_and(|it| it.value != it.default);
    Ok(if is_set { settings } else { settings.set("peer-timeout", PEER_TIMEOUT)? })
}

/// The hosts' names, at rank 0, and their first ranks. This needs none of the links.
fn find_hosts(pmi: &mut Pmi, address: &[u8]) -> Result<(Vec<String>, Vec<u32>)> {
    pmi.put("address", address)?;
    pmi.publish("host", Some(hosts::identity().as_bytes()))?;
    let mut identities = Vec::new();
    for rank in 0..if pmi.rank() == 0 { pmi.size() } else { 0 } {
        identities.push(String::from_utf8(pmi.fetch("host", rank)?)?);
    }
    let hosts = hosts::group(&identities);
    let firsts = Vec::from_iter(hosts.iter().flat_map(|it| (it.ranks[0] as u32).to_le_bytes()));
    pmi.publish("firsts", (pmi.rank() == 0).then_some(&firsts))?;
    let firsts = pmi.fetch("firsts", 0)?;
    let firsts = firsts.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
    Ok((hosts.into_iter().map(|it| it.name).collect(), firsts.collect()))
}

/// Whom a host meets in each round. With an odd number of hosts, each sits one out.
fn partners(me: usize, hosts: usize) -> impl Iterator<Item = Option<usize>> {
    let circle = (hosts - 1) | 1;
    (0..circle).map(move |round| {
        let partner = match (2 * round + circle - me) % circle {
            _ if me == circle => round,
            opposite if opposite == me => circle,
            opposite => opposite,
        };
        Some(partner).filter(|&it| it < hosts)
    })
}

/// Greets every host at once, so that all dead links together cost one timeout.
fn greet(endpoint: &Endpoint, me: usize, peers: &mut [tagwire::Result<Peer>]) {
    let (context, mut requests) = (endpoint.context(GREETINGS), Vec::new());
    for host in (me + 1..peers.len()).chain(0..me) {
        if let Ok(peer) = peers[host] {
            requests.push((host, context.irecv(peer, 0, Vec::<u8>::new())));
            requests.push((host, context.issend(peer, 0, Vec::<u8>::new())));
        }
    }
    for (host, request) in requests {
        if let Err(error) = request.and_then(|mut it| it.wait()) {
            peers[host] = Err(error);
        }
    }
}

fn measure(
    endpoint: &Endpoint,
    me: usize,
    peers: &mut [tagwire::Result<Peer>],
    method: &Method,
) -> Result<Row> {
    let mut meeting = Meeting::new(endpoint, method)?;
    let mut timings: Vec<Option<Timing>> = vec![None; peers.len()];
    let (mut carriers, mut spent) = (Carriers::default(), vec![Duration::ZERO; peers.len()]);
    greet(endpoint, me, peers);
    for tournament in 0..TOURNAMENTS {
        let typical = Typical::of(timings.iter().flatten());
        for host in partners(me, peers.len()).flatten() {
            let (Ok(peer), before) = (peers[host].clone(), timings[host].take()) else { continue };
            let is_wanted = (tournament < 2 || spent[host] < LONGEST_ON_LINK)
                && before.as_ref().zip(typical).is_none_or(|(it, typical)| typical.is_beyond(it));
            match meeting.hold(peer, me < host, is_wanted) {
                Ok(None) => timings[host] = before,
                Ok(Some((now, took))) => {
                    timings[host] = Some(before.into_iter().fold(now, Timing::better));
                    spent[host] += took;
                    carriers.merge(&Carriers::of(endpoint, peer));
                }
                Err(error) => {
                    // Or the peer might go on waiting.
                    endpoint.remove_peer(peer)?;
                    peers[host] = Err(error);
                }
            }
        }
    }
    let failures = peers.iter().enumerate().filter(|it| it.0 != me);
    let failures = failures.filter_map(|(host, it)| Some((host, it.as_ref().err()?.to_string())));
    Ok(Row { timings, failures: failures.collect(), carriers })
}

/// Gives every host's row at the first, or `None` for one that it cannot reach. Both ends of a link
/// know its figures, so the other rows make up for that.
fn gather(
    endpoint: &Endpoint,
    me: usize,
    peers: &[tagwire::Result<Peer>],
    mine: Row,
) -> Result<Vec<Option<Row>>> {
    let context = endpoint.context(RESULTS);
    if me != 0 {
        // If this fails, the first host has lost this one too, and says so.
        let _ = peers[0].clone().and_then(|root| context.ssend(root, 0, mine.to_bytes()));
        return Ok(Vec::new());
    }
    let mut rows = vec![Some(mine)];
    for (host, peer) in peers.iter().enumerate().skip(1) {
        let received = peer.clone().and_then(|peer| {
            let message = context.mprobe(peer, 0)?;
            let mut bytes = vec![0; message.status().len];
            message.recv(&mut bytes).map(|_| bytes)
        });
        if let (Ok(_), Err(error), Some(first)) = (peer, &received, &mut rows[0]) {
            first.failures.push((host, error.to_string()));
        }
        rows.push(received.ok().map(|bytes| Row::from_bytes(&bytes)).transpose()?);
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pair_meets_once_in_as_few_rounds_as_can_be() {
        for hosts in (2..20).chain([999, 1000]) {
            let all = Vec::from_iter((0..hosts).map(|me| Vec::from_iter(partners(me, hosts))));
            for (me, mine) in all.iter().enumerate() {
                assert_eq!(mine.len(), hosts - 1 + hosts % 2);
                let agrees = |(round, it): (usize, &Option<usize>)| {
                    it.is_none_or(|it| all[it][round] == Some(me))
                };
                assert!(mine.iter().enumerate().all(agrees), "{me} of {hosts}");
                let mut met = Vec::from_iter(mine.iter().flatten().copied());
                met.sort_unstable();
                assert!(met.into_iter().eq((0..hosts).filter(|&it| it != me)), "{me} of {hosts}");
            }
        }
    }
}
