//! The memory that could not be watched lately. It is only a guess at what cannot be watched now.

use std::collections::VecDeque;
use std::ops::Range;

use crate::registration::index::are_alike;

const REMEMBERED: usize = 64;
/// Nothing says when such memory is replaced, so a refusal is believed only so many times.
const USES: u32 = 256;

#[derive(Debug, Default)]
pub struct Refusals(VecDeque<(Range<usize>, u32)>);

impl Refusals {
    pub fn add(&mut self, pages: Range<usize>) {
        self.0.retain(|(known, _)| *known != pages);
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front((pages, USES));
    }

    /// Whether much the same pages were refused.
    pub fn predict(&mut self, pages: &Range<usize>) -> bool {
        let found = self.0.iter_mut().find(|(known, uses)| *uses > 0 && are_alike(known, pages));
        found.map(|(_, uses)| *uses -= 1).is_some()
    }
}
