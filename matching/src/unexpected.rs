//! The queue of messages that wait for a receive.
//!
//! A class gets a table of all the messages when it is first asked for, and keeps that until the
//! positions change or another class earns its place.

use std::collections::HashMap;

use crate::line::{Line, SHORT};
use crate::table::{self, Key, MAX_CLASSES, Mask, Table};
use crate::{Envelope, Pattern, work};

/// When every table is taken, other classes scan. One of them gets a table after this many whole
/// scans' worth of work, so that classes used in rotation cost little more than a list.
const SCANS_PER_REBUILD: usize = 16;

impl Key for Envelope {
    #[inline(always)]
    fn envelope(&self) -> Envelope {
        *self
    }

    #[inline(always)]
    fn is_of(&self, _: Mask) -> bool {
        true
    }
}

/// Messages that wait for a receive, in the order that they arrived.
#[derive(Debug)]
pub struct UnexpectedQueue<T> {
    line: Line<Envelope, T>,
    tables: Vec<Table>,
    /// Places scanned since a table last changed hands.
    scanned: usize,
    /// Tables change hands in turn, so one that is no longer asked for goes in the end.
    next_replaced: usize,
    /// Positions by source and name, as far as `take_named` has needed them.
    names: HashMap<(u32, u32), usize>,
}

impl<T> Default for UnexpectedQueue<T> {
    fn default() -> Self {
        let (tables, names) = Default::default();
        Self { line: Line::default(), tables, scanned: 0, next_replaced: 0, names }
    }
}

impl<T> UnexpectedQueue<T> {
    /// Adds a message behind all the others.
    #[inline(always)]
    pub fn push(&mut self, envelope: Envelope, value: T) {
        self.line.push(envelope, || value);
    }

    /// The same for a message that is begun and finished where it lies.
    #[inline(always)]
    pub fn push_with(
        &mut self,
        envelope: Envelope,
        make: impl FnOnce() -> T,
        fill: impl FnOnce(&mut T),
    ) {
        self.line.push(envelope, make).map(fill);
    }

    /// Lets `read` see the oldest message that `pattern` accepts, where it lies. If that gives
    /// something the message is removed and not dropped, so it should own nothing.
    #[inline(always)]
    pub fn consume<R>(
        &mut self,
        pattern: &Pattern,
        read: impl FnOnce(Envelope, &T) -> Option<R>,
    ) -> Option<R> {
        let at = self.find(pattern)?;
        self.line.consume(
            at,
            #[inline(always)]
            |&envelope, value| read(envelope, value),
        )
    }

    /// Removes the oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn take(&mut self, pattern: &Pattern) -> Option<(Envelope, T)> {
        let at = self.find(pattern)?;
        Some((*self.line.key(at), self.line.take(at)?))
    }

    /// The message that [`take`](Self::take) would remove. The search may index messages, which is
    /// what keeps a repeated probe cheap.
    pub fn peek(&mut self, pattern: &Pattern) -> Option<(Envelope, &T)> {
        let at = self.find(pattern)?;
        self.line.get(at).map(|(envelope, value)| (*envelope, value))
    }

    #[inline(always)]
    fn find(&mut self, pattern: &Pattern) -> Option<usize> {
        if let front @ Some(_) = self.line.front_if(|envelope| pattern.matches(*envelope)) {
            return front;
        }
        match &mut self.tables[..] {
            [first, ..] if self.line.tables() > 0 && first.class() == Mask::of(pattern) => {
                first.find(&self.line, pattern.example())
            }
            _ if self.line.len() == 0 => None,
            _ => self.search(*pattern),
        }
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<usize> {
        let mut current = self.tables.iter_mut().take(self.line.tables());
        if let Some(table) = current.find(|table| table.class() == Mask::of(&pattern)) {
            return table.find(&self.line, pattern.example());
        }
        let (span, wanted) = (self.line.span(), |it: &Envelope| pattern.matches(*it));
        let near = self.line.scan(SHORT, wanted);
        if near.is_some() || span.len() <= SHORT {
            return near;
        }
        let table = if self.line.tables() < MAX_CLASSES {
            table::open(&mut self.tables, &mut self.line, Mask::of(&pattern))
        } else if self.scanned >= SCANS_PER_REBUILD * span.len() {
            (self.scanned, self.next_replaced) = (0, (self.next_replaced + 1) % MAX_CLASSES);
            self.tables[self.next_replaced].reset(Mask::of(&pattern));
            self.next_replaced
        } else {
            let found = self.line.scan(usize::MAX, wanted);
            self.scanned += found.unwrap_or(span.end) - span.start;
            return found;
        };
        self.tables[table].find(&self.line, pattern.example())
    }

    /// Removes the message of this source that has this name. No two of a source have one name at
    /// a time, and a message may lose its name but not gain one. The cost is amortised constant.
    pub fn take_named(
        &mut self,
        source: u32,
        name: u32,
        name_of: impl Fn(&T) -> Option<u32>,
    ) -> Option<T> {
        if self.line.named == 0 {
            self.names = HashMap::new();
        }
        let span = self.line.span();
        for at in span.start.max(self.line.named as usize)..span.end {
            work::step();
            let named = self.line.get(at).and_then(|(key, it)| Some((key.source, name_of(it)?)));
            self.names.extend(named.map(|named| (named, at)));
        }
        self.line.named = span.end as u32;
        let at = self.names.remove(&(source, name))?;
        self.line.get(at).filter(|(_, value)| name_of(value) == Some(name))?;
        self.line.take(at)
    }

    /// Every message, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&Envelope, &T)> {
        self.line.iter()
    }

    /// The same, to change them where they lie.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Envelope, &mut T)> {
        self.line.iter_mut()
    }

    /// Removes the messages that `wanted` picks, oldest first. It visits every message.
    pub fn take_where(&mut self, wanted: impl FnMut(&Envelope, &T) -> bool) -> Vec<(Envelope, T)> {
        self.line.take_where(wanted)
    }

    /// Frees the room that a longer queue has left behind.
    pub fn shrink(&mut self) {
        self.line.shrink();
        self.tables = Vec::new();
    }

    /// How many messages are waiting.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.line.len()
    }

    /// Whether no message is waiting.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
