//! The search of a queue's newest entries, which are not yet indexed.
//!
//! Entries leave for the index only from the front, so everything indexed is older than everything
//! in the FIFO.

use std::collections::VecDeque;

use crate::work;

/// How many entries a search compares in place. Scanning this many costs about as much as indexing
/// one.
const SHORT: usize = 8;

/// The position of the oldest `wanted` entry, which is always near the front: if a short scan does
/// not settle the search, every entry ahead of the wanted one is given to `index`.
#[inline]
pub(crate) fn search<E>(
    fifo: &mut VecDeque<E>,
    wanted: impl Fn(&E) -> bool,
    index: impl FnMut(E),
) -> Option<usize> {
    let wanted = |entry: &E| {
        work::step();
        wanted(entry)
    };
    let position = fifo.iter().take(SHORT).position(&wanted);
    if position.is_some() || fifo.len() <= SHORT {
        return position;
    }
    index_until(fifo, wanted, index)
}

#[inline(never)]
fn index_until<E>(
    fifo: &mut VecDeque<E>,
    wanted: impl Fn(&E) -> bool,
    mut index: impl FnMut(E),
) -> Option<usize> {
    while !wanted(fifo.front()?) {
        index(fifo.pop_front()?);
    }
    Some(0)
}

/// Moves the `wanted` entries to `taken`, keeping the order of both them and the rest.
pub(crate) fn take_where<E>(
    fifo: &mut VecDeque<E>,
    mut wanted: impl FnMut(&E) -> bool,
    mut taken: impl FnMut(E),
) {
    for _ in 0..fifo.len() {
        match fifo.pop_front() {
            Some(entry) if wanted(&entry) => taken(entry),
            kept => fifo.extend(kept),
        }
    }
}
