//! The latest unmapped ranges: a ring with one writer, which never waits, and any number of
//! readers.
//!
//! A reader that falls a whole ring behind is told so. Every access is sequentially consistent; the
//! readers' are all loads, and so cheap anyway.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{io, thread};

use crate::registration::Change;

const SLOTS: usize = 4096;

/// How many ranges a reader has passed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(usize);

#[derive(Debug)]
pub struct Log {
    /// Odd while an event may have left the kernel and not yet reached its slot.
    phase: AtomicUsize,
    written: AtomicUsize,
    slots: Box<[[AtomicUsize; 2]]>,
}

impl Log {
    pub fn new() -> Self {
        let slots = (0..SLOTS).map(|_| Default::default()).collect();
        Self { phase: 0.into(), written: 0.into(), slots }
    }

    /// Appends what `take` gives. Taking an event lets its thread run on, so readers wait from
    /// before that moment until they can see it.
    pub fn record(
        &self,
        take: impl FnOnce() -> io::Result<Option<Range<usize>>>,
    ) -> io::Result<()> {
        self.phase.fetch_add(1, SeqCst);
        let taken = take();
        if let Ok(Some(gone)) = &taken {
            let [start, end] = &self.slots[self.written.load(SeqCst) % SLOTS];
            start.store(gone.start, SeqCst);
            end.store(gone.end, SeqCst);
            self.written.fetch_add(1, SeqCst);
        }
        self.phase.fetch_add(1, SeqCst);
        taken.map(|_| ())
    }

    /// The place after every event taken so far.
    pub fn end(&self) -> Cursor {
        let phase = self.phase.load(SeqCst);
        while phase % 2 == 1 && self.phase.load(SeqCst) == phase {
            thread::yield_now();
        }
        Cursor(self.written.load(SeqCst))
    }

    pub fn next(&self, cursor: &mut Cursor) -> Option<Change> {
        if cursor.0 == self.end().0 {
            return None;
        }
        let [start, end] = &self.slots[cursor.0 % SLOTS];
        let gone = start.load(SeqCst)..end.load(SeqCst);
        // The writer starts on this slot again once it is a whole ring ahead.
        let written = self.written.load(SeqCst);
        if written.wrapping_sub(cursor.0) >= SLOTS {
            cursor.0 = written;
            return Some(Change::Unknown);
        }
        cursor.0 = cursor.0.wrapping_add(1);
        Some(Change::Gone(gone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reader_a_whole_ring_behind_loses_track() {
        let log = Log::new();
        let mut late = log.end();
        log.record(|| Ok(Some(0..1))).unwrap();
        let mut in_time = log.end();
        (1..SLOTS).for_each(|n| log.record(|| Ok(Some(n..n + 1))).unwrap());

        assert_eq!([log.next(&mut late), log.next(&mut late)], [Some(Change::Unknown), None]);
        (1..SLOTS).for_each(|n| assert_eq!(log.next(&mut in_time), Some(Change::Gone(n..n + 1))));
        assert_eq!(log.next(&mut in_time), None);
    }

    #[test]
    fn a_reader_waits_for_an_event_that_is_taken_but_not_yet_written() {
        let log = Log::new();
        let mut cursor = log.end();
        thread::scope(|scope| {
            let mut reader = None;
            let take = || {
                reader = Some(scope.spawn(|| log.next(&mut { cursor })));
                thread::sleep(std::time::Duration::from_millis(20));
                Ok(Some(1..2))
            };
            log.record(take).unwrap();
            assert_eq!(reader.unwrap().join().unwrap(), Some(Change::Gone(1..2)));
        });
        assert_eq!(log.next(&mut cursor), Some(Change::Gone(1..2)));
    }
}
