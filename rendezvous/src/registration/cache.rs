//! The cache's policy: what hits, what is registered, and what makes room for it.
//!
//! A registration has only the access that its request named. It covers whole pages, and takes in
//! the entries that are much the same, so that a buffer that slides or grows soon hits. But peers
//! may read only the bytes that were asked for, unless such an entry shows that their bounds move.
//!
//! Memory is watched before it is registered, and nothing hits until the watcher has settled and
//! its changes are applied. The pinned bytes never exceed the budget.

use std::io::{self, ErrorKind};
use std::ops::Range;

use tagwire_transports::rdma::pins::{
    Access, Lookup, Pin, PinCache, PinError, PinStats, Region, Registrar, Span,
};

use super::entries::{Entries, Entry, EntryId, State};
use super::index::Index;
use super::{Change, Monitor, Watcher, page_size};

const KINDS: [Access; 3] = [Access::LocalRead, Access::LocalWrite, Access::RemoteRead];

/// The kinds of registration that can serve a request.
fn serving(access: Access) -> &'static [Access] {
    match access {
        Access::LocalRead => &KINDS,
        Access::LocalWrite => &[Access::LocalWrite],
        Access::RemoteRead => &[Access::RemoteRead],
    }
}

/// The registrations of one device. It has no device to end them with when it is dropped, so
/// [`clear`](PinCache::clear) it first.
#[derive(Debug)]
pub struct Cache<W = Monitor> {
    watcher: W,
    entries: Entries,
    /// The cached entries, by kind of access.
    indexes: [Index; KINDS.len()],
    budget: usize,
    page: usize,
    stats: PinStats,
}

impl Cache {
    /// A cache that pins at most `budget` bytes of this process's memory.
    pub fn new(budget: usize) -> Self {
        Self::with_watcher(budget, Monitor::default())
    }
}

impl<W: Watcher> Cache<W> {
    /// A cache that learns of changes to memory from `watcher` alone.
    pub fn with_watcher(budget: usize, watcher: W) -> Self {
        let (entries, indexes, stats) = Default::default();
        Self { watcher, entries, indexes, budget, page: page_size(), stats }
    }

    /// The addresses of a span and of the pages under it, unless it is empty or wraps around.
    fn extent(&self, span: Span) -> Option<(Range<usize>, Range<usize>)> {
        let end = span.start.checked_add(span.len).filter(|_| span.len > 0)?;
        end.checked_next_multiple_of(self.page)?;
        Some((span.start..end, self.pages(&(span.start..end))))
    }

    fn pages(&self, bytes: &Range<usize>) -> Range<usize> {
        let within_page = self.page - 1;
        bytes.start & !within_page..(bytes.end + within_page) & !within_page
    }

    /// What to register in place of `bytes` and the entries that are much the same, if there are
    /// any. It stays within twice their size, so a walk through a large array does not register
    /// ever more.
    fn merged(&self, bytes: &Range<usize>, access: Access) -> Option<Range<usize>> {
        let mut alike = self.indexes[access as usize].alike(bytes).peekable();
        alike.peek()?;
        let pages = self.pages(bytes);
        let room = (self.budget / 2).min(self.budget - self.entries.busy_bytes());
        let most = room.min(pages.len().saturating_mul(2));
        let is_known = access == Access::RemoteRead && self.covered_in_pieces(bytes, access);
        Some(alike.fold(if is_known { bytes.clone() } else { pages }, |merged, other| {
            let both = merged.start.min(other.start)..merged.end.max(other.end);
            if self.pages(&both).len() <= most { both } else { merged }
        }))
    }

    /// Makes an entry with one user, which is kept only if its memory is `watched`.
    fn add(
        &mut self,
        device: &mut dyn Registrar,
        bytes: Range<usize>,
        access: Access,
        watched: bool,
    ) -> Result<Pin, PinError> {
        // The chunks of a buffer give way to the whole. So does an entry around it, which can only
        // be one that the watcher could not vouch for just now.
        while watched && let Some(id) = self.indexes[access as usize].nested(&bytes) {
            self.retire(device, id, State::Retired);
        }
        let (span, cost) =
            (Span { start: bytes.start, len: bytes.len() }, self.pages(&bytes).len());
        let region = self.register(device, span, access, cost)?;

        let state = if watched { State::Cached } else { State::Retired };
        let id = self.entries.insert(Entry { bytes: bytes.clone(), access, region, cost, state });
        if watched {
            self.indexes[access as usize].insert(bytes, id);
        }
        self.stats.misses += 1;
        self.stats.uncached += u64::from(!watched);
        Ok(Pin { entry: id.0, keys: region.keys })
    }

    fn covering(&self, bytes: &Range<usize>, access: Access) -> Option<EntryId> {
        serving(access).iter().find_map(|&kind| self.indexes[kind as usize].covering(bytes))
    }

    fn hit(
        &mut self,
        device: &mut dyn Registrar,
        bytes: &Range<usize>,
        access: Access,
    ) -> Option<Pin> {
        // Settling takes a system call, which a miss can do without.
        let settled = self.covering(bytes, access).is_some() && self.watcher.settle();
        self.collect(device);
        let id = self.covering(bytes, access).filter(|_| settled)?;
        self.entries.hold(id);
        self.stats.hits += 1;
        Some(Pin { entry: id.0, keys: self.entries.get(id).region.keys })
    }

    fn covered_in_pieces(&self, bytes: &Range<usize>, access: Access) -> bool {
        let mut at = bytes.start;
        while at < bytes.end {
            let reaches = serving(access).iter().map(|&kind| self.indexes[kind as usize].reach(at));
            let Some(end) = reaches.flatten().max() else { return false };
            at = end;
        }
        true
    }

    /// Registers `span`, giving up idle entries for as long as the device lacks room.
    fn register(
        &mut self,
        device: &mut dyn Registrar,
        span: Span,
        access: Access,
        cost: usize,
    ) -> Result<Region, PinError> {
        self.evict_down_to(device, self.budget - cost);
        loop {
            let error = match device.register(span, access) {
                Ok(region) => return Ok(region),
                Err(error) => error,
            };
            let pinned = self.entries.pinned_bytes();
            let no_room = matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::WouldBlock);
            if !no_room || pinned == 0 {
                return Err(PinError::Refused(error));
            }
            if pinned == self.entries.busy_bytes() {
                return Err(PinError::Busy);
            }
            self.evict_down_to(device, pinned.saturating_sub(cost));
        }
    }

    fn evict_down_to(&mut self, device: &mut dyn Registrar, bytes: usize) {
        while self.entries.pinned_bytes() > bytes
            && let Some(id) = self.entries.longest_idle()
        {
            self.retire(device, id, State::Retired);
            self.stats.evictions += 1;
        }
    }

    /// Takes an entry out of the index and, unless it is in use, ends it.
    fn retire(&mut self, device: &mut dyn Registrar, id: EntryId, state: State) {
        let entry = self.entries.get(id);
        if entry.state == State::Cached {
            self.indexes[entry.access as usize].remove(&entry.bytes);
        }
        if entry.state != State::Inherited {
            entry.state = state;
        }
        self.end_if_idle(device, id);
    }

    fn end_if_idle(&mut self, device: &mut dyn Registrar, id: EntryId) {
        if let Some(Entry { state: State::Retired, region, .. }) = self.entries.remove_if_idle(id) {
            device.deregister(region);
        }
    }

    fn invalidate(&mut self, device: &mut dyn Registrar, gone: Range<usize>) {
        for kind in KINDS {
            while !gone.is_empty()
                && let Some(id) = self.indexes[kind as usize].overlapping(&gone)
            {
                self.retire(device, id, State::Retired);
                self.stats.invalidations += 1;
            }
        }
    }

    fn retire_all(&mut self, device: &mut dyn Registrar, state: State) {
        for id in self.entries.ids() {
            self.retire(device, id, state);
        }
    }
}

impl<W: Watcher> PinCache for Cache<W> {
    fn acquire(
        &mut self,
        device: &mut dyn Registrar,
        span: Span,
        access: Access,
    ) -> Result<Pin, PinError> {
        let (bytes, pages) = self.extent(span).ok_or_else(|| {
            let cause = "the buffer is empty or runs past the end of the address space";
            PinError::Refused(io::Error::new(ErrorKind::InvalidInput, cause))
        })?;
        if let Some(pin) = self.hit(device, &bytes, access) {
            return Ok(pin);
        }
        let cost = pages.len();
        if cost > self.budget {
            return Err(PinError::OverBudget { need: cost, budget: self.budget });
        }
        if cost > self.budget - self.entries.busy_bytes() {
            return Err(PinError::Busy);
        }

        // The rest of a merged range is not the caller's, and may have been protected meanwhile.
        if let Some(merged) = self.merged(&bytes, access)
            && self.watcher.watch(self.pages(&merged))
            && let Ok(pin) = self.add(device, merged, access, true)
        {
            return Ok(pin);
        }
        let watched = self.watcher.watch(pages.clone());
        let is_rounded = watched && access != Access::RemoteRead;
        self.add(device, if is_rounded { pages } else { bytes }, access, watched)
    }

    fn lookup(&mut self, device: &mut dyn Registrar, span: Span, access: Access) -> Lookup {
        let Some((bytes, _)) = self.extent(span) else { return Lookup::Miss };
        match self.hit(device, &bytes, access) {
            Some(pin) => Lookup::Hit(pin),
            None if self.covered_in_pieces(&bytes, access) => Lookup::Pieces,
            None => Lookup::Miss,
        }
    }

    fn may_hit(&self, span: Span, access: Access) -> bool {
        self.entries.pinned_bytes() > 0
            && self.extent(span).is_some_and(|(bytes, _)| self.covering(&bytes, access).is_some())
    }

    fn may_keep(&mut self, span: Span) -> bool {
        self.extent(span).is_some_and(|(_, pages)| self.watcher.may_watch(&pages))
    }

    fn release(&mut self, device: &mut dyn Registrar, pin: Pin) {
        // A forked child has to find out that it is one before it deregisters anything.
        self.collect(device);
        let id = EntryId(pin.entry);
        self.entries.release(id);
        if self.entries.get(id).state != State::Cached {
            self.end_if_idle(device, id);
        }
    }

    fn budget(&self) -> usize {
        self.budget
    }

    fn collect(&mut self, device: &mut dyn Registrar) {
        while let Some(change) = self.watcher.next_change() {
            match change {
                Change::Gone(bytes) => self.invalidate(device, bytes),
                Change::Unknown => self.invalidate(device, 0..usize::MAX),
                Change::Forked => self.retire_all(device, State::Inherited),
            }
        }
    }

    fn clear(&mut self, device: &mut dyn Registrar) {
        self.collect(device);
        self.retire_all(device, State::Retired);
    }

    fn stats(&self) -> PinStats {
        PinStats { pinned_bytes: self.entries.pinned_bytes(), ..self.stats }
    }
}
