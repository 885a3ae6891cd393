//! Takes a run of one peer's short messages at a time, so that what they share is looked up once.
//!
//! Each loop stops at the first frame that is at all unusual, and says how many it took. That frame
//! comes again by [`Protocol::on_frame`](crate::Protocol::on_frame).

use crate::credit::{Budget, Cost};
use tagwire_transports::{Burst, PeerId, bytes};

use crate::channel::Channel;
use crate::completion::Completions;
use crate::message::{Label, Pool};
use crate::{Matcher, Message, Outcome, wire};

/// Fills the oldest receives, for as long as each wants the next message.
#[inline(never)]
pub(crate) fn take_in_order<'a>(
    (peer, channel): (PeerId, &mut Channel),
    mut frames: impl Burst<'a>,
    matcher: &mut impl Matcher,
    budget: &mut Budget,
    done: &mut Completions,
) -> usize {
    let (affordable, mut payload) = (channel.share.ample() / Cost::of(bytes::SHORT).0, 0);
    // The receives come first: a look at one frame more could be a cache miss.
    let completions = matcher.oldest().map_while(
        #[inline(always)]
        |(pattern, receive)| {
            let (header, data) = frames.next()?;
            let label = Label { peer, word: header.word, bits: header.bits, len: data.len() };
            let wanted = header.kind == wire::WHOLE && pattern(peer, header.bits);
            (wanted && receive.target.write_short(data)).then(|| {
                payload += data.len() as u64;
                label.completion(receive.token, Outcome::Done)
            })
        },
    );
    let taken = done.fill(affordable as usize, completions);
    matcher.remove_oldest(taken);
    budget.pass(&mut channel.share, Cost::of_many(taken, payload));
    channel.count_received(taken as u64, payload);
    taken
}

/// Finds each message's receive, or keeps the message.
#[inline(never)]
pub(crate) fn take_in_any_order<'a>(
    (peer, channel): (PeerId, &mut Channel),
    frames: impl Burst<'a>,
    matcher: &mut impl Matcher,
    (budget, pool): (&mut Budget, &mut Pool),
    done: &mut Completions,
) -> usize {
    let mut taken = 0;
    for (header, data) in frames {
        let cost = Cost::of(data.len());
        if header.kind != wire::WHOLE || cost.0 > channel.share.ample() {
            break;
        }
        taken += 1;
        channel.count_received(1, data.len() as u64);
        let label = Label { peer, word: header.word, bits: header.bits, len: data.len() };
        match matcher.take(peer, header.bits) {
            Some(receive) => {
                budget.pass(&mut channel.share, cost);
                done.push(receive.fill(label, data));
            }
            None if matcher.is_retired(header.bits) => budget.pass(&mut channel.share, cost),
            None => {
                channel.share.charge(cost);
                budget.hold(&mut channel.share, cost);
                Message::keep(label, data, pool, matcher);
            }
        }
        if !done.is_empty() && !matcher.is_awaiting() {
            break;
        }
    }
    taken
}
