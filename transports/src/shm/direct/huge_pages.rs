//! Moves buffers that keep carrying large messages into transparent huge pages.
//!
//! A system call that copies between processes spends most of its time pinning the other one's pages,
//! one by one. From a huge page it copies three times as fast. `MADV_COLLAPSE` (Linux 6.1) keeps
//! addresses and contents, and does what `khugepaged` would where huge pages are always on. It
//! refuses memory that is pinned or `MADV_NOHUGEPAGE`, and a stretch that spans two mappings.
//!
//! A move costs about as much as the first touch of those pages did, so it waits for many messages.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use zerocopy::IntoBytes;

use crate::{LARGE, page_size};

/// `libc` has it only for glibc.
const MADV_COLLAPSE: libc::c_int = 25;
const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// A longer message counts as this long.
const MOST_COUNTED: usize = 1 << 20;
/// A message counts for each stretch that has so much of it.
const LEAST_OVERLAP: usize = 64 << 10;
/// The bytes before a stretch is first moved. The wait then doubles, since a move that was refused
/// may work later, and one that worked is undone when the memory is freed.
const FIRST_WAIT: usize = 16 << 20;
const LONGEST_WAIT: usize = 1 << 30;
/// A peer pins pages while it copies, so the next few messages try again.
const RETRIES: u8 = 16;
const MOST_STRETCHES: usize = 4096;
/// How many pages that were untouched, or shared with a forked process, moves may add in all.
const MOST_ADDED: usize = (4 << 20) / PAGE;
/// Moves take at most one part in so many of the time, beyond a first allowance.
const TIME_SHARE: u32 = 50;
const ALLOWANCE: Duration = Duration::from_millis(30);

/// The place of one huge page.
struct Stretch {
    /// Since the last attempt.
    counted: usize,
    wait: usize,
    retries: u8,
}

pub struct HugePages {
    /// `None` until a move is first due.
    is_on: Option<bool>,
    stretches: HashMap<usize, Stretch>,
    added: usize,
    /// When the moves so far will have been within their share of the time.
    paid_at: Instant,
}

impl HugePages {
    pub fn new(is_wanted: bool) -> Self {
        let is_on = (!is_wanted).then_some(false);
        Self { is_on, stretches: HashMap::new(), added: 0, paid_at: Instant::now() }
    }

    /// Counts a message that has passed through a buffer, and says whether a move was due.
    pub fn note(&mut self, buffer: Range<usize>) -> bool {
        if buffer.len() < LARGE || self.is_on == Some(false) {
            return false;
        }
        let (first, last) = (buffer.start + LEAST_OVERLAP, buffer.end - LEAST_OVERLAP);
        let counted = buffer.len().min(MOST_COUNTED);
        let stretches = (first / HUGE_PAGE..=last / HUGE_PAGE).take(MOST_STRETCHES / 2);
        stretches.filter(|index| self.count(index * HUGE_PAGE, counted)).count() > 0
    }

    fn count(&mut self, start: usize, bytes: usize) -> bool {
        if self.stretches.len() > MOST_STRETCHES {
            self.stretches.clear();
        }
        let fresh = Stretch { counted: 0, wait: FIRST_WAIT, retries: 0 };
        let stretch = self.stretches.entry(start).or_insert(fresh);
        stretch.counted = stretch.counted.saturating_add(bytes);
        if stretch.counted < stretch.wait {
            return false;
        }
        let now = Instant::now();
        if self.paid_at > now + TIME_SHARE * ALLOWANCE || !*self.is_on.get_or_insert_with(exist) {
            return false;
        }
        let moved = collapse(start, &mut self.added);
        self.paid_at = self.paid_at.max(now) + TIME_SHARE * now.elapsed();
        log::debug!("moving the memory at {start:#x} to a huge page: {moved:?}");
        let (is_busy, is_first) = (
            moved.is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock),
            stretch.wait == FIRST_WAIT,
        );
        if is_busy && stretch.retries < RETRIES {
            stretch.retries += 1;
            return false;
        }
        *stretch = Stretch { counted: 0, wait: (2 * stretch.wait).min(LONGEST_WAIT), retries: 0 };
        is_first
    }
}

/// The call itself would ignore an administrator's "never".
fn exist() -> bool {
    let choices = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    page_size() == PAGE && choices.is_ok_and(|it| !it.contains("[never]"))
}

fn collapse(start: usize, added: &mut usize) -> io::Result<()> {
    const PRESENT_AND_EXCLUSIVE: u64 = 1 << 63 | 1 << 56;
    const FILE_OR_SHARED: u64 = 1 << 61;
    let mut pages = vec![0u64; HUGE_PAGE / PAGE];
    File::open("/proc/self/pagemap")?
        .read_exact_at(pages.as_mut_bytes(), (start / PAGE * 8) as u64)?;
    let new =
        pages.iter().filter(|&it| it & PRESENT_AND_EXCLUSIVE != PRESENT_AND_EXCLUSIVE).count();
    if pages.iter().any(|it| it & FILE_OR_SHARED != 0) || *added + new > MOST_ADDED {
        return Err(io::Error::other("it is not all the process's own"));
    }
    // SAFETY: this advice changes neither the contents nor the protection of any memory.
    if unsafe { libc::madvise(start as *mut _, HUGE_PAGE, MADV_COLLAPSE) } != 0 {
        return Err(io::Error::last_os_error());
    }
    *added += new;
    Ok(())
}
