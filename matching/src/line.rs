//! A queue's entries, in the order that they came.
//!
//! An entry that leaves from the middle leaves a hole, which keeps its key. So positions hold, and
//! no table has to be told, until the line empties or has to make room.

use crate::work;

/// How many places a search compares before it turns to a table. Scanning this many costs about as
/// much as a look-up.
pub(crate) const SHORT: usize = 8;

#[derive(Debug)]
pub(crate) struct Line<K, T> {
    places: Vec<(K, Option<T>)>,
    /// The place of the oldest entry. All before it are holes, whatever they hold.
    head: usize,
    len: usize,
    /// How many of its owner's tables refer to the present positions.
    tables: u32,
    /// Its owner's index of names has the positions before this one. It shares a word with `tables`,
    /// so that one store resets both.
    pub named: u32,
}

impl<K, T> Default for Line<K, T> {
    fn default() -> Self {
        Self { places: Vec::new(), head: 0, len: 0, tables: 0, named: 0 }
    }
}

impl<K, T> Line<K, T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn tables(&self) -> usize {
        self.tables as usize
    }

    /// Counts one more table as referring to the present positions.
    pub fn add_table(&mut self) {
        self.tables += 1;
    }

    /// The positions from the oldest entry to the newest.
    #[inline(always)]
    pub fn span(&self) -> std::ops::Range<usize> {
        self.head..self.places.len()
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.places.len() != self.places.capacity()
    }

    /// The value is made once its place is there, so it need not pass through the stack.
    #[inline(always)]
    pub fn push(&mut self, key: K, make: impl FnOnce() -> T) -> Option<&mut T> {
        if !self.has_room() {
            self.make_room();
            assert!(self.has_room());
        }
        self.places.push((key, Some(make())));
        self.len += 1;
        self.places.last_mut()?.1.as_mut()
    }

    /// Closes the holes, unless they are so few that growing costs less.
    #[cold]
    fn make_room(&mut self) {
        if 4 * self.len >= 3 * self.places.len() {
            assert!(self.places.len() < 1 << 31, "a matching queue has at most 2^31 places");
            return self.places.reserve(1);
        }
        self.close_holes();
    }

    /// Frees the room that its entries do not need.
    pub fn shrink(&mut self) {
        self.close_holes();
        self.places.shrink_to(SHORT);
    }

    #[inline(always)]
    fn close_holes(&mut self) {
        self.places.drain(..self.head);
        if self.places.len() > self.len {
            self.places.retain(|(_, value)| value.is_some());
        }
        (self.head, self.tables, self.named) = (0, 0, 0);
    }

    /// The key of an entry or a hole.
    #[inline(always)]
    pub fn key(&self, at: usize) -> &K {
        &self.places[at].0
    }

    /// The positions and keys of the entries and holes from a position on.
    #[inline(always)]
    pub fn keys_from(&self, start: usize) -> impl Iterator<Item = (usize, &K)> {
        (start..).zip(&self.places[start..]).map(|(at, (key, _))| (at, key))
    }

    /// The first position from `start` on whose entry or hole has a `wanted` key.
    #[inline(always)]
    pub fn next_key(&self, start: usize, wanted: impl Fn(&K) -> bool) -> Option<usize> {
        Some(start + self.places[start..].iter().position(|(key, _)| wanted(key))?)
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> Option<(&K, &T)> {
        let (key, value) = self.places.get(at).filter(|_| at >= self.head)?;
        Some((key, value.as_ref()?))
    }

    /// The position of the oldest entry, if it is `wanted`.
    #[inline(always)]
    pub fn front_if(&self, wanted: impl FnOnce(&K) -> bool) -> Option<usize> {
        self.places.get(self.head).is_some_and(|(key, _)| wanted(key)).then_some(self.head)
    }

    /// The position of the oldest `wanted` entry in the first `most` places.
    #[inline(always)]
    pub fn scan(&self, most: usize, wanted: impl Fn(&K) -> bool) -> Option<usize> {
        let found = self.places[self.head..].iter().take(most).position(|(key, value)| {
            work::step();
            wanted(key) && value.is_some()
        });
        found.map(|offset| self.head + offset)
    }

    #[inline(always)]
    pub fn take(&mut self, at: usize) -> Option<T> {
        let value = self.places.get_mut(at).filter(|_| at >= self.head)?.1.take()?;
        self.len -= 1;
        if at == self.head {
            self.move_head(1);
        }
        Some(value)
    }

    /// Shows the entry at a position that a search has just given. If that gives something, the entry
    /// is removed and not dropped.
    #[inline(always)]
    pub fn consume<R>(
        &mut self,
        at: usize,
        show: impl FnOnce(&K, &mut T) -> Option<R>,
    ) -> Option<R> {
        let (key, value) = self.places.get_mut(at)?;
        let result = show(key, value.as_mut()?)?;
        std::mem::forget(value.take());
        self.len -= 1;
        if at == self.head {
            self.move_head(1);
        }
        Some(result)
    }

    /// The oldest entries, up to the first hole.
    #[inline(always)]
    pub fn oldest(&mut self) -> impl Iterator<Item = (&K, &mut T)> {
        let places = self.places.get_mut(self.head..).unwrap_or_default();
        places.iter_mut().map_while(|(key, value)| Some((&*key, value.as_mut()?)))
    }

    /// Removes the first `count` of those. Their values are dropped later.
    #[inline(always)]
    pub fn remove_oldest(&mut self, count: usize) {
        self.len -= count;
        self.move_head(count);
    }

    #[inline(always)]
    fn move_head(&mut self, by: usize) {
        if self.len == 0 {
            self.places.clear();
            (self.head, self.tables, self.named) = (0, 0, 0);
            return;
        }
        self.head += by;
        while self.places.get(self.head).is_some_and(|(_, value)| value.is_none()) {
            self.head += 1;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &T)> {
        self.span().filter_map(|at| self.get(at))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut T)> {
        self.places[self.head..]
            .iter_mut()
            .filter_map(|(key, value)| Some((&*key, value.as_mut()?)))
    }

    /// Removes the entries that `wanted` picks, oldest first.
    pub fn take_where(&mut self, mut wanted: impl FnMut(&K, &T) -> bool) -> Vec<(K, T)>
    where
        K: Copy,
    {
        let span = self.span();
        let take = |at| {
            let (&key, _) = self.get(at).filter(|(key, value)| wanted(key, value))?;
            Some((key, self.take(at)?))
        };
        span.filter_map(take).collect()
    }
}
