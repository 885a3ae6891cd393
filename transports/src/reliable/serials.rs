//! Which of a peer's latest transmissions have arrived.

use super::Seq;

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub(crate) struct Serials {
    pub newest: Seq,
    /// Bit `n` says that `newest - n` has arrived.
    seen: u64,
}

impl Default for Serials {
    fn default() -> Self {
        Self { newest: Seq::FIRST.previous(), seen: u64::MAX }
    }
}

impl Serials {
    /// As `note`, for the one after the newest.
    #[inline(always)]
    pub fn note_next(&mut self) {
        (self.newest, self.seen) = (Seq(self.newest.0.wrapping_add(1)), self.seen << 1 | 1);
    }

    /// Counts the gaps as `drops`, and says whether the network delivered this one before.
    #[inline(always)]
    pub fn note(&mut self, serial: Seq, has_new_body: bool, drops: &mut u64) -> bool {
        let ahead = serial.since(self.newest);
        if ahead > 0 {
            *drops += ahead as u64 - 1;
            self.seen = self.seen.unbounded_shl(ahead as u32) | 1;
            self.newest = serial;
            return false;
        }
        let bit = 1u64.unbounded_shl(ahead.unsigned_abs());
        let repeated = self.seen & bit != 0;
        self.seen |= bit;
        // Of one that is older than the mask, only its body can show that it is no repeat.
        let was_only_late = if bit == 0 { has_new_body } else { !repeated };
        *drops = drops.saturating_sub(was_only_late.into());
        repeated
    }
}
