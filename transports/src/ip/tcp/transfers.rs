//! Large messages with one peer: the receiver pulls an exposed buffer, and the sender pushes it in
//! chunks. Pulls are served in order, so a chunk always belongs to the oldest fetch.

use std::collections::VecDeque;

use hashbrown::HashMap;

use crate::Sink;

/// The longest chunk. A frame waits behind at most one.
const CHUNK: usize = 1 << 20;

struct Fetch {
    token: u32,
    into: *mut [u8],
    filled: usize,
}

struct Pull {
    token: u32,
    exposure: u64,
    sent: usize,
    len: usize,
}

/// The next bytes of a pull, which stay valid until their exposure is retracted.
pub struct Chunk {
    pub token: u32,
    pub exposure: u64,
    pub data: *const [u8],
}

#[derive(Default)]
pub struct Transfers {
    exposures: HashMap<u64, *const [u8]>,
    /// Numbers are not reused, so a pull that outlives its exposure finds nothing.
    last_exposure: u64,
    pulls: VecDeque<Pull>,
    fetches: VecDeque<Fetch>,
}

// SAFETY: the buffers are lent to whichever thread has the transport.
unsafe impl Send for Transfers {}

impl Transfers {
    /// # Safety
    /// The buffer stays readable and unchanged until `retract`, or until this is dropped.
    pub unsafe fn expose(&mut self, data: *const [u8]) -> u64 {
        self.last_exposure += 1;
        self.exposures.insert(self.last_exposure, data);
        self.last_exposure
    }

    pub fn retract(&mut self, exposure: u64) {
        self.exposures.remove(&exposure);
    }

    pub fn on_pull(&mut self, token: u32, len: u64, payload: &[u8]) -> Result<(), &'static str> {
        let exposure = u64::from_le_bytes(payload.try_into().map_err(|_| "a damaged request")?);
        self.pulls.push_back(Pull { token, exposure, sent: 0, len: len as usize });
        Ok(())
    }

    #[inline]
    pub fn is_pulled(&self) -> bool {
        !self.pulls.is_empty()
    }

    /// It is empty if the exposure has ended, which ends the pull.
    pub fn next_chunk(&mut self) -> Option<Chunk> {
        let Pull { token, exposure, ref mut sent, len } = *self.pulls.front_mut()?;
        let whole = self.exposures.get(&exposure).filter(|it| len <= it.len());
        let data = whole.map_or(&[] as *const [u8], |whole| {
            let start = whole.cast::<u8>().wrapping_add(*sent);
            std::ptr::slice_from_raw_parts(start, CHUNK.min(len - *sent))
        });
        *sent += data.len();
        if *sent == len || data.is_empty() {
            self.pulls.pop_front();
        }
        Some(Chunk { token, exposure, data })
    }

    /// # Safety
    /// The buffer stays writable and otherwise unused until `fetched`, or until this is dropped.
    pub unsafe fn fetch(&mut self, into: *mut [u8], token: u32) {
        self.fetches.push_back(Fetch { token, into, filled: 0 });
    }

    #[inline]
    pub fn is_fetching(&self) -> bool {
        !self.fetches.is_empty()
    }

    /// Takes the start of a chunk. If it passes, all of it fits the `room`.
    pub fn on_chunk(
        &mut self,
        token: u32,
        len: usize,
        sink: &mut impl Sink,
    ) -> Result<(), &'static str> {
        let is_awaited = self.fetches.front().is_some_and(|it| it.token == token);
        if !is_awaited || len > self.room().len() {
            return Err("data that was not asked for");
        }
        if len == 0 {
            self.fetches.pop_front();
            sink.fetched(token, false);
        }
        Ok(())
    }

    /// What the oldest fetch has yet to fill. Pairs with `filled`.
    pub fn room(&mut self) -> &mut [u8] {
        // SAFETY: the promise of `fetch` holds for as long as the entry is here.
        self.fetches.front().map_or(&mut [], |it| &mut unsafe { &mut *it.into }[it.filled..])
    }

    pub fn filled(&mut self, len: usize, sink: &mut impl Sink) {
        let is_done = |fetch: &mut Fetch| {
            fetch.filled += len;
            fetch.filled == fetch.into.len()
        };
        if let Some(fetch) = self.fetches.pop_front_if(is_done) {
            sink.fetched(fetch.token, true);
        }
    }

    /// The tokens of the fetches that have not ended.
    pub fn abandon(self) -> Vec<u32> {
        self.fetches.iter().map(|it| it.token).collect()
    }
}
