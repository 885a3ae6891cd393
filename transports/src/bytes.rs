//! Copying, tuned for the sizes that messages have.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The most bytes that are moved inline, which saves a call and the registers that it would spill.
pub const SHORT: usize = 48;
/// The same where a frame may take two cache lines.
pub const BRIEF: usize = SHORT + 64;

/// Longer copies are left to the C library.
#[cfg(target_arch = "x86_64")]
const LONGEST_PIECE: usize = 80 << 10;

/// How far ahead of itself a long copy asks for the lines that it will write.
const AHEAD: usize = 2048;

/// A way to write memory. Where another core has read it last, each is the fastest by far on some
/// processor, or for some pair of its cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Store {
    /// As [`copy`] does.
    #[default]
    Plain,
    /// By vectors, into lines that have been asked for ahead.
    Prefetched,
    /// By the string instruction, which can take whole lines without reading them.
    String,
    /// Past the caches.
    Streamed,
}

impl Store {
    /// Copies `from` to `to`, which is as long.
    #[inline(always)]
    pub fn copy(self, to: &mut [u8], from: &[u8]) {
        match self {
            Self::Plain => copy(to, from),
            _ => self.copy_long(&mut to[..from.len()], from),
        }
    }

    #[inline(never)]
    fn copy_long(self, to: &mut [u8], from: &[u8]) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Prefetched if from.len() >= 1024 && is_x86_feature_detected!("avx2") => {
                to.chunks(64).take(AHEAD / 64).for_each(|line| prepare_to_write(line.as_ptr()));
                // SAFETY: the guard has found the feature.
                unsafe { by_vectors::<true>(to, from) }
            }
            #[cfg(target_arch = "x86_64")]
            // SAFETY: it moves that many bytes forward, and the caller has made the lengths equal.
            Self::String => unsafe {
                std::arch::asm!(
                    "rep movsb",
                    inout("rdi") to.as_mut_ptr() => _,
                    inout("rsi") from.as_ptr() => _,
                    inout("rcx") from.len() => _,
                    options(nostack, preserves_flags),
                );
            },
            Self::Streamed => stream(to, from),
            _ => copy(to, from),
        }
    }
}

static BY_STRING: AtomicBool = AtomicBool::new(false);

/// Says whether this process's long [copies](copy) are to use the string instruction.
pub fn copy_by_string(on: bool) {
    if BY_STRING.load(Relaxed) != on {
        BY_STRING.store(on, Relaxed);
    }
}

/// Moves the first and the last `N` bytes, which cover any length from `N` to twice that.
#[inline(always)]
fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    // By value, or the compiler merges the cases into one call with a length that varies.
    if let (Some(&first), Some(&last)) = (from.first_chunk::<N>(), from.last_chunk::<N>()) {
        let tail = from.len() - N;
        to[..N].copy_from_slice(&first);
        to[tail..].copy_from_slice(&last);
    }
}

/// Copies `from`, which has at most [`BRIEF`] bytes, to `to`, which is as long.
#[inline(always)]
pub fn copy_short(to: &mut [u8], from: &[u8]) {
    debug_assert!(from.len() <= BRIEF);
    let to = &mut to[..from.len()];
    if (8..=16).contains(&from.len()) {
        return ends::<8>(to, from);
    }
    match from.len() {
        64.. => ends::<64>(to, from),
        32.. => ends::<32>(to, from),
        16.. => ends::<16>(to, from),
        4.. => ends::<4>(to, from),
        2.. => ends::<2>(to, from),
        _ => ends::<1>(to, from),
    }
}

/// Copies `from` to `to`, which is as long.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    let to = &mut to[..from.len()];
    match from.len() {
        ..64 => copy_short(to, from),
        64..=128 => ends::<64>(to, from),
        #[cfg(target_arch = "x86_64")]
        4096..=LONGEST_PIECE if BY_STRING.load(Relaxed) => Store::String.copy_long(to, from),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the guard has found the feature.
        1024..=LONGEST_PIECE if is_x86_feature_detected!("avx2") => unsafe {
            by_vectors::<false>(to, from)
        },
        _ => to.copy_from_slice(from),
    }
}

/// The C library would use `rep movsb` for these sizes, which on some processors is slow to read
/// lines that another core holds.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn by_vectors<const PREFETCHES: bool>(to: &mut [u8], from: &[u8]) {
    const BLOCK: usize = 128;
    const STEP: usize = 4 * BLOCK;
    let move_block = |to: &mut [u8; BLOCK], from: &[u8; BLOCK]| {
        *to = *from;
        // Keeps the compiler from turning a loop back into the call that it replaces.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    };
    let move_blocks = |to: &mut [u8], from: &[u8], prefetches: bool| {
        for (to, from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
            if prefetches {
                prepare_to_write_at::<AHEAD>(to.as_ptr());
                prepare_to_write_at::<{ AHEAD + 64 }>(to.as_ptr());
            }
            move_block(to, from);
        }
    };
    let to = &mut to[..from.len()];
    let ((to_steps, to_rest), (steps, rest)) =
        (to.as_chunks_mut::<STEP>(), from.as_chunks::<STEP>());
    // Nothing beyond the end is asked for.
    let (early, late) = steps.split_at(steps.len().saturating_sub(AHEAD / STEP));
    let (to_early, to_late) = to_steps.split_at_mut(early.len());
    to_early.iter_mut().zip(early).for_each(|(to, from)| move_blocks(to, from, PREFETCHES));
    to_late.iter_mut().zip(late).for_each(|(to, from)| move_blocks(to, from, false));
    if !rest.is_empty() {
        move_blocks(to_rest, rest, false);
        to.last_chunk_mut()
            .into_iter()
            .zip(from.last_chunk())
            .for_each(|it| move_block(it.0, it.1));
    }
}

/// Hints that the cache line at an address, which may be any, is about to be written.
#[inline(always)]
pub fn prepare_to_write(line: *const u8) {
    prepare_to_write_at::<0>(line);
}

#[inline(always)]
fn prepare_to_write_at<const OFFSET: usize>(base: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory and never faults; a processor without it ignores it.
    unsafe {
        std::arch::asm!(
            "prefetchw [{} + {}]",
            in(reg) base,
            const OFFSET,
            options(nostack, preserves_flags, readonly),
        );
    }
    let _ = base;
}

/// Copies `from` to `to`, which is as long, past the caches where the processor can do that.
fn stream(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.as_ptr().addr().is_multiple_of(64) {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        let (lines, rest) = from.as_chunks::<64>();
        let (to, to_rest) = to[..from.len()].split_at_mut(64 * lines.len());
        to_rest.copy_from_slice(rest);
        // SAFETY: each access is within its line, those of `to` are aligned, and the fence comes
        // before any other access to them.
        return unsafe {
            for (to, from) in to.as_chunks_mut::<64>().0.iter_mut().zip(lines) {
                for at in [0, 16, 32, 48] {
                    let bytes = _mm_loadu_si128(from.as_ptr().add(at).cast());
                    _mm_stream_si128(to.as_mut_ptr().add(at).cast(), bytes);
                }
            }
            _mm_sfence();
        };
    }
    copy(to, from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_exactly() {
        let from: Vec<u8> = (1..=255).cycle().take(5000).collect();
        for len in (0..600).chain([1023, 1024, 1025, 2047, 2048, 2049, 2177, 4095, 4096, 4097]) {
            let mut to = vec![0; len + 2];
            super::copy(&mut to[1..=len], &from[..len]);
            assert_eq!(to, [&[0], &from[..len], &[0]].concat());
        }
    }

    #[test]
    fn every_length_is_stored_exactly_to_any_place_in_every_way() {
        use super::Store;
        let from: Vec<u8> = (1..=255).cycle().take(5000).collect();
        for len in (0..200).chain([1024, 1025, 2177, 4999]) {
            for store in [Store::Prefetched, Store::String, Store::Streamed] {
                for skip in 0..64 {
                    let mut to = vec![0; skip + len + 1];
                    store.copy(&mut to[skip..skip + len], &from[..len]);
                    assert_eq!(to, [&vec![0; skip], &from[..len], &[0]].concat());
                }
            }
        }
    }
}
