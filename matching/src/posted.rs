//! The queue of receives that wait for a message.
//!
//! Receives are numbered as they are posted, and no number is used twice. Once a search needs
//! tables, each receive is in that of its class, or else in the overflow. The oldest match is then
//! the first in line of what each of those offers.
//!
//! A few receives that a message has passed over are set aside as *standing*, such as a wildcard
//! that stays posted for a whole run. The traffic behind them is then in order again.

use std::cmp::Ordering;

use crate::line::{Line, SHORT};
use crate::table::{self, Key, MAX_CLASSES, Mask, Table};
use crate::{Envelope, Pattern, work};

/// Names one receive of the queue that gave it, for [`PostedQueue::cancel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(u64);

impl Ticket {
    /// The ticket as a number, which is never 0 for a ticket that a queue gave.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`to_bits`](Self::to_bits). Any number is safe: one that names no waiting
    /// receive cancels nothing.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

#[derive(Clone, Copy, Debug)]
struct Posting {
    pattern: Pattern,
    number: u64,
}

impl Key for Posting {
    #[inline(always)]
    fn envelope(&self) -> Envelope {
        self.pattern.example()
    }

    #[inline(always)]
    fn is_of(&self, class: Mask) -> bool {
        Mask::of(&self.pattern) == class
    }
}

/// Receives that wait for a message, in the order that they were posted.
#[derive(Debug)]
pub struct PostedQueue<T> {
    /// Older than all in `line`, oldest first.
    standing: Vec<(Posting, T)>,
    line: Line<Posting, T>,
    last_number: u64,
    tables: Vec<Table>,
    /// While there are tables: every receive before this position has one, or is in `overflow`.
    sorted: usize,
    overflow: Vec<usize>,
}

impl<T> Default for PostedQueue<T> {
    fn default() -> Self {
        let (standing, tables, overflow) = Default::default();
        Self { standing, line: Line::default(), last_number: 0, tables, sorted: 0, overflow }
    }
}

#[inline(always)]
fn first_to_accept<T>(standing: &[(Posting, T)], envelope: Envelope) -> Option<usize> {
    standing.iter().position(|(it, _)| it.pattern.matches(envelope))
}

impl<T> PostedQueue<T> {
    /// Adds a receive behind all the others.
    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, value: T) -> Ticket {
        let number = self.last_number + 1;
        self.line.push(Posting { pattern, number }, || value);
        self.last_number = number;
        Ticket(number)
    }

    /// Whether a push would neither allocate nor panic.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.line.has_room()
    }

    /// Removes the oldest receive that accepts `envelope`.
    #[inline(always)]
    pub fn take(&mut self, envelope: Envelope) -> Option<T> {
        if let Some(at) = first_to_accept(&self.standing, envelope) {
            return Some(self.take_standing(at));
        }
        let at = self.find_in_line(envelope)?;
        self.line.take(at)
    }

    /// Lets `fill` use that receive where it lies, and removes it if that gives something. It is not
    /// dropped, so it should own nothing. `None` if there is no such receive; a standing one is left.
    #[inline(always)]
    pub fn consume<R>(
        &mut self,
        envelope: Envelope,
        fill: impl FnOnce(&mut T) -> Option<R>,
    ) -> Option<Option<R>> {
        if self.stands_for(envelope) {
            return Some(None);
        }
        let at = self.find_in_line(envelope)?;
        Some(self.line.consume(
            at,
            #[inline(always)]
            |_, value| fill(value),
        ))
    }

    #[inline(always)]
    fn find_in_line(&mut self, envelope: Envelope) -> Option<usize> {
        match &mut self.tables[..] {
            [only, ..] if self.line.tables() == 1 && self.sorted == self.line.span().end => {
                only.find(&self.line, envelope)
            }
            _ => match self.line.front_if(|it| it.pattern.matches(envelope)) {
                None if self.line.len() > 1 => self.search(envelope),
                front => front,
            },
        }
    }

    /// The same, if that receive is the oldest of all that are not standing.
    #[inline(always)]
    pub fn take_oldest(&mut self, envelope: Envelope) -> Option<T> {
        let front = self.line.front_if(|it| it.pattern.matches(envelope))?;
        if self.stands_for(envelope) { None } else { self.line.take(front) }
    }

    /// Some of the oldest receives that are not standing, in order. Each comes with a test of
    /// whether a message is for it, given that those before it have had theirs.
    #[inline(always)]
    pub fn oldest(&mut self) -> impl Iterator<Item = (impl Fn(Envelope) -> bool, &mut T)> {
        let standing = &self.standing[..];
        self.line.oldest().map(move |(posting, value)| {
            (
                move |it| posting.pattern.matches(it) && first_to_accept(standing, it).is_none(),
                value,
            )
        })
    }

    /// Removes the first `count` of those that [`oldest`](Self::oldest) gave.
    #[inline(always)]
    pub fn remove_oldest(&mut self, count: usize) {
        self.line.remove_oldest(count);
    }

    #[inline(never)]
    fn search(&mut self, envelope: Envelope) -> Option<usize> {
        let wanted = |it: &Posting| it.pattern.matches(envelope);
        if self.line.tables() == 0 {
            let near = self.line.scan(SHORT, wanted);
            if near.is_some() || self.line.span().len() <= SHORT {
                near.inspect(|&at| self.set_aside_before(at));
                return near;
            }
            self.sorted = self.line.span().start;
            self.overflow.clear();
        }
        self.sort();
        let Self { line, tables, overflow, .. } = self;
        overflow.retain(|&at| line.get(at).is_some());
        let overflown = overflow.iter().copied().find(|&at| wanted(line.key(at)));
        let offered = tables[..line.tables()].iter_mut().filter_map(|it| it.find(line, envelope));
        offered.chain(overflown).min()
    }

    fn set_aside_before(&mut self, end: usize) {
        for at in self.line.span().start..end {
            if self.standing.len() < SHORT {
                let posting = *self.line.key(at);
                self.standing.extend(self.line.take(at).map(|value| (posting, value)));
            }
        }
    }

    #[inline(never)]
    fn take_standing(&mut self, at: usize) -> T {
        self.standing.remove(at).1
    }

    /// Opens a table for the class of each new receive, as far as there are tables.
    fn sort(&mut self) {
        let (mut from, mut known) = (self.sorted, None);
        while let Some(at) =
            self.line.next_key(from, |it| known.is_none_or(|class| !it.is_of(class)))
        {
            let class = Mask::of(&self.line.key(at).pattern);
            from = at + 1;
            if !self.tables[..self.line.tables()].iter().any(|table| table.class() == class) {
                if self.line.tables() == MAX_CLASSES {
                    self.overflow.push(at);
                    continue;
                }
                table::open(&mut self.tables, &mut self.line, class);
            }
            known = Some(class);
        }
        self.sorted = self.line.span().end;
    }

    /// Removes the receive that `ticket` names, if it is still waiting.
    pub fn cancel(&mut self, Ticket(number): Ticket) -> Option<T> {
        if let Some(at) = self.standing.iter().position(|(it, _)| it.number == number) {
            return Some(self.take_standing(at));
        }
        let mut span = self.line.span();
        // Numbers and positions go up together, but for the holes that have been closed.
        let newer = usize::try_from(self.last_number.checked_sub(number)?).ok()?;
        let mut at = span.end.saturating_sub(newer.saturating_add(1)).max(span.start);
        while span.contains(&at) {
            work::step();
            match self.line.key(at).number.cmp(&number) {
                Ordering::Equal => return self.line.take(at),
                Ordering::Less => span.start = at + 1,
                Ordering::Greater => span.end = at,
            }
            at = span.start.midpoint(span.end);
        }
        None
    }

    /// Every receive, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&Pattern, &T)> {
        let standing = self.standing.iter().map(|(posting, value)| (posting, value));
        standing.chain(self.line.iter()).map(|(posting, value)| (&posting.pattern, value))
    }

    /// Removes the receives that `wanted` picks, oldest first. It visits every receive.
    pub fn take_where(
        &mut self,
        mut wanted: impl FnMut(&Pattern, &T) -> bool,
    ) -> Vec<(Pattern, T)> {
        let mut taken: Vec<_> =
            self.standing.extract_if(.., |(it, value)| wanted(&it.pattern, value)).collect();
        taken.extend(self.line.take_where(|it, value| wanted(&it.pattern, value)));
        taken.into_iter().map(|(posting, value)| (posting.pattern, value)).collect()
    }

    /// How many receives are waiting.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.standing.len() + self.line.len()
    }

    /// Whether every receive that waits, if any does, is standing.
    #[inline(always)]
    pub fn are_all_standing(&self) -> bool {
        self.line.len() == 0
    }

    /// Whether a standing receive accepts `envelope`.
    #[inline(always)]
    pub fn stands_for(&self, envelope: Envelope) -> bool {
        first_to_accept(&self.standing, envelope).is_some()
    }

    /// Whether no receive is waiting.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
