//! The stall report: what an endpoint waits for, in MPI's words.

use std::fmt::Write;
use std::time::Duration;

use tagwire_matching::Pattern;
use tagwire_rendezvous::{Waiting, WaitingFor};

use super::arrivals::Arrivals;

/// How many entries of each kind are listed.
const LISTED: usize = 10;

fn envelope(bits: u64, ignore: u64) -> String {
    let tag = if ignore == 0 { (bits as i32).to_string() } else { "any".into() };
    format!("context={} tag={tag}", bits >> 32)
}

fn wanted(pattern: &Pattern) -> String {
    let peer = pattern.source.map_or("any".into(), |peer| peer.to_string());
    format!("peer={peer} {}", envelope(pattern.bits, pattern.ignore))
}

/// The first few lines of one kind, and how many there are.
#[derive(Default)]
struct Listing {
    lines: Vec<String>,
    count: usize,
}

impl Listing {
    fn add(&mut self, line: impl FnOnce() -> String) {
        self.count += 1;
        self.lines.extend((self.count <= LISTED).then(line));
    }

    fn into_lines(mut self) -> Vec<String> {
        self.lines
            .extend((self.count > LISTED).then(|| format!("and {} more", self.count - LISTED)));
        self.lines
    }
}

/// `None` if nothing is awaited. `probe` is the pattern of a probe that keeps finding nothing.
pub(super) fn describe(
    arrivals: &Arrivals,
    probe: Option<Pattern>,
    quiet: Duration,
) -> Option<String> {
    let [mut receives, mut sends, mut unexpected] = <[Listing; 3]>::default();
    for (pattern, receive) in arrivals.queues.posted.iter() {
        receives.add(|| format!("receive {} size={}", wanted(pattern), receive.target.capacity()));
    }
    probe.iter().for_each(|pattern| receives.add(|| format!("probe {}", wanted(pattern))));
    let mut unbuffered = false;
    for Waiting { send, len, waits_for, credit } in arrivals.protocol.waiting_sends() {
        unbuffered |= waits_for == WaitingFor::Match && !send.synchronous;
        let cause = match waits_for {
            WaitingFor::Match => "a matching receive",
            WaitingFor::Credit => "the peer to poll and return credit",
        };
        sends.add(|| {
            let (peer, envelope) = (send.peer.0, envelope(send.bits, 0));
            format!(
                "send peer={peer} {envelope} size={len} eager_credit={credit}: waits for {cause}"
            )
        });
    }
    let filling = arrivals.protocol.is_receiving();
    if receives.count + sends.count == 0 && !filling {
        return None;
    }
    for (it, message) in arrivals.queues.unexpected.iter() {
        let line =
            || format!("peer={} {} size={}", it.source, envelope(it.bits, 0), message.size());
        unexpected.add(|| format!("unmatched message {}", line()));
    }

    let mut lines = [receives, sends, unexpected].map(Listing::into_lines).concat();
    lines.extend(filling.then(|| "a matched receive waits for its sender to poll".into()));
    lines.extend(unbuffered.then(|| {
        "a standard send is not buffered if it is over the eager limit or its receiver's \
         TAGWIRE_UNEXPECTED_LIMIT is used up. If that peer is sending too, the program relies on \
         buffering: post the receive first, or use a nonblocking send"
            .into()
    }));
    let prefix = format!("tagwire: pid={} stall:", std::process::id());
    let mut text = format!("{prefix} nothing has happened for {quiet:.1?}\n");
    lines.iter().for_each(|line| _ = writeln!(text, "{prefix} {line}"));
    Some(text)
}
