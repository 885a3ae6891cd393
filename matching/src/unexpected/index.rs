//! The older unexpected messages, found by hashing.
//!
//! Every message is in the arrival chain and in each live view. A view is built when its class is
//! first asked for, and lives until the index is empty or another class earns its place.

use slab::Slab;

use crate::chain::{Links, Slot};
use crate::class::{Class, MAX_CLASSES, Mask};
use crate::{Envelope, Pattern};

/// When every view is taken, other classes scan. One of them replaces a view after this many whole
/// scans' worth of work, so that classes used in rotation cost little more than a list.
const SCANS_PER_REBUILD: usize = 16;

/// All the messages, as one class of pattern sees them.
#[derive(Debug)]
struct View {
    class: Class,
    links: Links,
}

#[derive(Debug)]
pub(super) struct Index<T> {
    messages: Slab<(Envelope, T)>,
    arrivals: Links,
    oldest: Option<Slot>,
    /// The first `live` are in use. The rest are empty, and kept for their memory.
    views: Vec<View>,
    live: usize,
    /// Messages scanned since a view was last replaced.
    scanned: usize,
    /// Views are replaced in turn, so one that is no longer asked for goes in the end.
    next_replaced: usize,
}

impl<T> Index<T> {
    pub(super) fn new() -> Self {
        Self {
            messages: Slab::new(),
            arrivals: Links::default(),
            oldest: None,
            views: Vec::new(),
            live: 0,
            scanned: 0,
            next_replaced: 0,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    #[inline]
    pub(super) fn get(&self, slot: Slot) -> &(Envelope, T) {
        &self.messages[slot.key()]
    }

    /// Adds a message that is newer than all the others here.
    #[inline]
    pub(super) fn push(&mut self, message: (Envelope, T)) {
        let envelope = message.0;
        let slot = Slot::new(self.messages.insert(message));
        self.arrivals.append(self.oldest, slot);
        self.oldest.get_or_insert(slot);
        for view in &mut self.views[..self.live] {
            view.class.push(&mut view.links, envelope, slot, keys(&self.messages));
        }
    }

    #[inline]
    pub(super) fn find(&mut self, pattern: &Pattern) -> Option<Slot> {
        if self.is_empty() {
            return None;
        }
        match self.view_for(Mask::of(pattern)) {
            Some(view) => self.views[view].class.oldest(pattern.example(), keys(&self.messages)),
            None => self.scan(pattern),
        }
    }

    #[inline]
    pub(super) fn take(&mut self, pattern: &Pattern) -> Option<(Envelope, T)> {
        if self.is_empty() {
            return None;
        }
        let view = self.view_for(Mask::of(pattern));
        let slot = match view {
            Some(view) => {
                let View { class, links } = &mut self.views[view];
                class.pop(links, pattern.example(), keys(&self.messages))
            }
            None => self.scan(pattern),
        }?;
        Some(self.remove(slot, view))
    }

    pub(super) fn take_where(
        &mut self,
        mut wanted: impl FnMut(&(Envelope, T)) -> bool,
    ) -> Vec<(Envelope, T)> {
        let slots: Vec<_> =
            self.arrivals.walk(self.oldest).filter(|&slot| wanted(self.get(slot))).collect();
        slots.into_iter().map(|slot| self.remove(slot, None)).collect()
    }

    /// Removes a message from everywhere but the view that it was already `popped_from`.
    #[inline]
    fn remove(&mut self, slot: Slot, popped_from: Option<usize>) -> (Envelope, T) {
        for (position, view) in self.views[..self.live].iter_mut().enumerate() {
            if Some(position) != popped_from {
                view.class.remove(&mut view.links, slot, keys(&self.messages));
            }
        }
        self.oldest = self.oldest.and_then(|head| self.arrivals.remove(head, slot));
        let message = self.messages.remove(slot.key());
        if self.is_empty() {
            // The next burst then fills memory in order, and pays only for the classes it uses.
            self.messages.clear();
            self.live = 0;
            self.scanned = 0;
        }
        message
    }

    #[inline]
    fn view_for(&mut self, mask: Mask) -> Option<usize> {
        let live = self.views[..self.live].iter().position(|view| view.class.mask() == mask);
        live.or_else(|| self.build_view(mask))
    }

    #[inline(never)]
    fn build_view(&mut self, mask: Mask) -> Option<usize> {
        let position = self.place_for_view()?;
        if position == self.views.len() {
            self.views.push(View { class: Class::new(mask), links: Links::default() });
        }
        let View { class, links } = &mut self.views[position];
        class.reset(mask);
        let stored = keys(&self.messages);
        for slot in self.arrivals.walk(self.oldest) {
            class.push(links, stored(slot), slot, &stored);
        }
        Some(position)
    }

    fn place_for_view(&mut self) -> Option<usize> {
        if self.live < MAX_CLASSES {
            self.live += 1;
            Some(self.live - 1)
        } else if self.scanned >= SCANS_PER_REBUILD * self.len() {
            self.scanned = 0;
            self.next_replaced = (self.next_replaced + 1) % MAX_CLASSES;
            Some(self.next_replaced)
        } else {
            None
        }
    }

    #[cold]
    fn scan(&mut self, pattern: &Pattern) -> Option<Slot> {
        self.arrivals.walk(self.oldest).find(|slot| {
            self.scanned += 1;
            pattern.matches(self.messages[slot.key()].0)
        })
    }
}

#[inline]
fn keys<T>(messages: &Slab<(Envelope, T)>) -> impl Fn(Slot) -> Envelope {
    |slot| messages[slot.key()].0
}
