//! Small messages that were offered, and whose data is asked for before any receive wants it.
//!
//! Their senders expect them to be buffered. So once the budget has room, the receiver takes each
//! into a buffer of its own, and the send ends as an eager one would have. The message keeps its
//! place in the unexpected queue, and may be matched or dropped while its data is still arriving.

use slab::Slab;
use tagwire_transports::{PeerId, memcheck};

use crate::message::MessageInfo;
use crate::wire::SendId;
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
    id: SendId,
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
    pub fn begin(&mut self, info: MessageInfo, id: SendId) -> u32 {
        let data = Vec::with_capacity(info.len);
        self.all.insert(Prefetch { info, id, data, state: State::Arriving }) as u32
    }

    pub fn add(&mut self, key: u32, piece: &[u8]) {
        self.all[key as usize].data.extend_from_slice(piece);
    }

    /// Which message it is, and its sender's number for that.
    pub fn origin(&self, key: u32) -> (MessageInfo, SendId) {
        let Prefetch { info, id, .. } = self.all[key as usize];
        (info, id)
    }

    /// Room for the whole message, in place of `add`. It stays where it is until `end`.
    pub fn room(&mut self, key: u32) -> *mut u8 {
        self.all[key as usize].data.as_mut_ptr()
    }

    /// # Safety
    /// All of its `room` has been written.
    pub unsafe fn filled(&mut self, key: u32) {
        let Prefetch { info, data, .. } = &mut self.all[key as usize];
        memcheck::mark_defined(data.as_mut_ptr(), info.len);
        // SAFETY: `begin` reserved so much, and the caller has had it written.
        unsafe { data.set_len(info.len) };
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
