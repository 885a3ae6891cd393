//! Small messages that were offered, and whose data is asked for before any receive wants it.
//!
//! Their senders expect them to be buffered. So once the budget has room, the receiver accepts each
//! into a buffer of its own, and the send ends as an eager one would have. The message keeps its
//! place in the unexpected queue, and may be matched or dropped while its data is still arriving.

use slab::Slab;
use tagwire_transports::PeerId;

use crate::message::MessageInfo;
use crate::{Completion, Outcome, Receive};

/// How many prefetches a table keeps room for once it is empty.
pub(crate) const KEPT: usize = 4096;

enum State {
    Arriving,
    Matched(Receive),
    Dropped,
    /// No more data will come. Unless this is `Done`, some is missing.
    Ended(Outcome),
}

struct Prefetch {
    info: MessageInfo,
    data: Vec<u8>,
    state: State,
}

/// A message that is gone, and holds none of the budget any more.
pub(crate) struct Finished {
    pub peer: PeerId,
    pub len: usize,
    /// The end of its receive, if it had one.
    pub completion: Option<Completion>,
}

#[derive(Default)]
pub(crate) struct Prefetches {
    all: Slab<Prefetch>,
    /// How many have a receive that waits for their data.
    matched: usize,
}

impl Prefetches {
    /// Gives a new one's key. Pairs with one call of `end` and one of `take`, in either order.
    pub fn begin(&mut self, info: MessageInfo) -> u32 {
        let data = Vec::with_capacity(info.len);
        self.all.insert(Prefetch { info, data, state: State::Arriving }) as u32
    }

    pub fn add(&mut self, key: u32, piece: &[u8]) {
        self.all[key as usize].data.extend_from_slice(piece);
    }

    /// Its data has all come, or will not.
    pub fn end(&mut self, key: u32, outcome: Outcome) -> Option<Finished> {
        match std::mem::replace(&mut self.all[key as usize].state, State::Ended(outcome)) {
            State::Matched(receive) => {
                self.matched -= 1;
                self.take(key, Some(receive))
            }
            State::Dropped => self.take(key, None),
            State::Arriving | State::Ended(_) => None,
        }
    }

    /// Gives the message to its receive, or drops it.
    pub fn take(&mut self, key: u32, receive: Option<Receive>) -> Option<Finished> {
        let state = &mut self.all[key as usize].state;
        let State::Ended(outcome) = *state else {
            self.matched += usize::from(receive.is_some());
            *state = receive.map_or(State::Dropped, State::Matched);
            return None;
        };
        let Prefetch { info, data, .. } = self.all.remove(key as usize);
        if self.all.is_empty() && self.all.capacity() > KEPT {
            self.all = Slab::new();
        }
        let completion = receive.map(|receive| match outcome {
            Outcome::Done => receive.fill(info, &data),
            failure => info.completion(receive.token, failure),
        });
        Some(Finished { peer: info.peer, len: info.len, completion })
    }

    pub fn any_matched(&self) -> bool {
        self.matched > 0
    }
}
