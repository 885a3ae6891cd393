//! MPI's rules by example, and the packing of MPI's words that the other tests share.

mod flatness;
mod model;

use crate::{Envelope, Pattern, PostedQueue, Ticket, UnexpectedQueue};

const ANY_TAG: u64 = 0x7fff_ffff;

fn envelope(context: u32, source: u32, tag: i32) -> Envelope {
    Envelope { source, bits: u64::from(context) << 32 | u64::from(tag as u32) }
}

fn pattern(context: u32, source: Option<u32>, tag: Option<i32>) -> Pattern {
    let bits = envelope(context, 0, tag.unwrap_or(0)).bits;
    Pattern { source, bits, ignore: if tag.is_some() { 0 } else { ANY_TAG } }
}

#[test]
fn any_tag_takes_every_user_tag_of_its_context_and_nothing_else() {
    for copies in [1, 100] {
        let mut queue = UnexpectedQueue::default();
        for _ in 0..copies {
            queue.push(envelope(1, 0, -1), "collective");
            queue.push(envelope(2, 0, 0), "other context");
        }
        let any = pattern(1, None, None);
        assert_eq!(queue.peek(&any), None);
        queue.push(envelope(1, u32::MAX, i32::MAX), "user");
        assert_eq!(queue.take(&any), Some((envelope(1, u32::MAX, i32::MAX), "user")));
    }
}

#[test]
fn a_stale_or_made_up_ticket_cancels_nothing() {
    for depth in [1, 100] {
        let mut queue = PostedQueue::default();
        let post = |queue: &mut PostedQueue<_>| {
            let tickets: Vec<_> =
                (0..depth).map(|n| queue.push(pattern(0, None, None), n)).collect();
            assert_eq!(queue.take(envelope(1, 0, 0)), None);
            tickets
        };
        let stale = post(&mut queue);
        assert_eq!(queue.take_where(|_, _| true).len(), depth);
        let live = post(&mut queue);
        for ticket in stale.into_iter().chain([0, 1 << 32 | 1, u64::MAX].map(Ticket::from_bits)) {
            assert_eq!(queue.cancel(ticket), None);
        }
        for (n, ticket) in live.into_iter().enumerate() {
            assert_eq!(queue.cancel(Ticket::from_bits(ticket.to_bits())), Some(n));
        }
    }
}
