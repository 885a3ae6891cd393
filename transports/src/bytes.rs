//! Copying, tuned for the sizes that messages have.

/// The most bytes that are moved inline, which saves a call and the registers that it would spill.
pub const SHORT: usize = 48;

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

/// Copies `from`, which has at most [`SHORT`] bytes, to `to`, which is as long.
#[inline(always)]
pub fn copy_short(to: &mut [u8], from: &[u8]) {
    debug_assert!(from.len() <= SHORT);
    let to = &mut to[..from.len()];
    if (8..=16).contains(&from.len()) {
        return ends::<8>(to, from);
    }
    match from.len() {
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
        ..=SHORT => copy_short(to, from),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the guard has found the feature.
        1024..=16384 if is_x86_feature_detected!("avx2") => unsafe { by_vectors(to, from) },
        _ => to.copy_from_slice(from),
    }
}

/// The C library would use `rep movsb` for these sizes, which is slower on lines that another core
/// holds.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn by_vectors(to: &mut [u8], from: &[u8]) {
    const BLOCK: usize = 128;
    let (tail, blocks) = (from.len() - BLOCK, from.as_chunks::<BLOCK>().0);
    for (to, from) in to.as_chunks_mut().0.iter_mut().zip(blocks) {
        *to = *from;
        // Keeps the compiler from turning the loop back into the call that it replaces.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    }
    to[tail..][..BLOCK].copy_from_slice(&from[tail..]);
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_exactly() {
        let from: Vec<u8> = (1..=255).cycle().take(5000).collect();
        for len in (0..600).chain([1023, 1024, 1025, 4095, 4096, 4097]) {
            let mut to = vec![0; len + 2];
            super::copy(&mut to[1..=len], &from[..len]);
            assert_eq!(to, [&[0], &from[..len], &[0]].concat());
        }
    }
}
