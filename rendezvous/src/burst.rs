//! Takes a run of one peer's short messages at a time, so that what they share is looked up once.
//!
//! Each loop stops at the first frame that is at all unusual, and says how many it took. That frame
//! comes again by [`Protocol::on_frame`](crate::Protocol::on_frame).

use crate::credit::Cost;
use tagwire_transports::{Burst, PeerId, bytes};

use crate::completion::Completions;
use crate::eager::EagerAccount;
use crate::message::{MessageInfo, Pool};
use crate::{Matcher, Outcome, Receive, wire};

/// Fills the oldest receives, for as long as each wants the next message.
#[inline(never)]
pub(crate) fn take_in_order<'a>(
    peer: PeerId,
    mut account: EagerAccount,
    frames: &impl Burst<'a>,
    matcher: &mut impl Matcher,
    done: &mut Completions,
) -> usize {
    let (affordable, mut payload) = (account.channel.share.ample() / Cost::of(bytes::BRIEF).0, 0);
    let mut frames = frames.clone();
    // The receives come first: a look at one frame more could be a cache miss.
    let completions = matcher.oldest().map_while(
        #[inline(always)]
        |(pattern, receive)| {
            let (header, data) = frames.next()?;
            let info = MessageInfo { peer, word: header.word, bits: header.bits, len: data.len() };
            let wanted = header.kind == wire::WHOLE && pattern(peer, header.bits);
            (wanted && receive.target.write_short(data)).then(|| {
                payload += data.len() as u64;
                info.completion(receive.token, Outcome::Done)
            })
        },
    );
    let taken = done.fill(affordable as usize, completions);
    matcher.remove_oldest(taken);
    account.consume(taken, payload);
    taken
}

/// Finds each message's receive, or keeps the message.
#[inline(never)]
pub(crate) fn take_in_any_order<'a>(
    peer: PeerId,
    mut account: EagerAccount,
    frames: impl Burst<'a>,
    matcher: &mut impl Matcher,
    pool: &mut Pool,
    done: &mut Completions,
) -> usize {
    let affordable = account.channel.share.ample() / Cost::of(bytes::BRIEF).0;
    let (mut kept, mut filled, mut payload) = (0, 0, 0);
    for (header, data) in frames.take(affordable as usize) {
        if header.kind != wire::WHOLE {
            break;
        }
        let info = MessageInfo { peer, word: header.word, bits: header.bits, len: data.len() };
        let fill =
            |receive: &mut Receive| receive.target.write_short(data).then_some(receive.token);
        match matcher.consume(peer, header.bits, fill) {
            Some(Some(token)) => {
                done.push(info.completion(token, Outcome::Done));
                (filled, payload) = (filled + 1, payload + data.len() as u64);
            }
            Some(None) => break,
            None => {
                account.keep(info, data, matcher, pool);
                kept += 1;
            }
        }
        if !done.is_empty() && !matcher.is_awaiting() {
            break;
        }
    }
    account.consume(filled, payload);
    kept + filled
}
