//! The stall report: what an endpoint waits for, in MPI's words.

use std::fmt::Write;
use std::time::Duration;

use crate::engine::{PostedReceive, Snapshot, UnmatchedMessage, WaitingFor, WaitingSend};

/// How many entries of each kind are listed.
const LISTED: usize = 10;

fn envelope(bits: u64, ignore: u64) -> String {
    let tag = if ignore == 0 { (bits as i32).to_string() } else { "any".into() };
    format!("context={} tag={tag}", bits >> 32)
}

fn wanted(&PostedReceive { source, bits, ignore, .. }: &PostedReceive) -> String {
    let peer = source.map_or("any".into(), |peer| peer.to_string());
    format!("peer={peer} {}", envelope(bits, ignore))
}

fn send(&WaitingSend { peer, bits, len, eager_credit, waits_for, .. }: &WaitingSend) -> String {
    let cause = match waits_for {
        WaitingFor::Match => "a matching receive",
        WaitingFor::Credit => "the peer to poll and return credit",
    };
    let envelope = envelope(bits, 0);
    format!("send peer={peer} {envelope} size={len} eager_credit={eager_credit}: waits for {cause}")
}

fn message(&UnmatchedMessage { peer, bits, len }: &UnmatchedMessage) -> String {
    format!("unmatched message peer={peer} {} size={len}", envelope(bits, 0))
}

/// The first few of `count` lines, and how many more there are.
fn listing(lines: impl Iterator<Item = String>, count: usize) -> impl Iterator<Item = String> {
    lines.take(LISTED).chain((count > LISTED).then(|| format!("and {} more", count - LISTED)))
}

/// `None` if nothing is awaited.
pub(crate) fn write(snapshot: &Snapshot, quiet: Duration) -> Option<String> {
    let Snapshot { receives, probe, sends, unmatched, is_receiving, .. } = snapshot;
    let awaited = receives.len() + probe.iter().len();
    if awaited + sends.len() == 0 && !is_receiving {
        return None;
    }
    let posted = receives.iter().map(|it| format!("receive {} size={}", wanted(it), it.capacity));
    let probe = probe.iter().map(|it| format!("probe {}", wanted(it)));
    let mut lines: Vec<_> = listing(posted.chain(probe), awaited).collect();
    lines.extend(listing(sends.iter().map(send), sends.len()));
    lines.extend(listing(unmatched.iter().map(message), unmatched.len()));
    lines.extend(is_receiving.then(|| "a matched receive waits for its sender to poll".into()));
    let unbuffered = sends.iter().any(|it| it.waits_for == WaitingFor::Match && !it.synchronous);
    lines.extend(unbuffered.then(|| {
        "a standard send is not buffered if it has 256 KiB or more, is over a TAGWIRE_EAGER_LIMIT that \
         is set, or finds its receiver's TAGWIRE_UNEXPECTED_LIMIT used up. If that peer is sending too, the program relies on \
         buffering: post the receive first, or use a nonblocking send"
            .into()
    }));
    let prefix = format!("tagwire: pid={} stall:", std::process::id());
    let mut text = format!("{prefix} nothing has happened for {quiet:.1?}\n");
    lines.iter().for_each(|line| _ = writeln!(text, "{prefix} {line}"));
    Some(text)
}
