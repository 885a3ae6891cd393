//! Copying, tuned for the sizes that messages have.

/// Copies `from` to `to`, which is as long. A few words are moved inline, which saves the call and
/// the registers that it would spill.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    /// Moves the first and the last `N` bytes, which cover any length from `N` to twice that.
    #[inline(always)]
    fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let tail = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[tail..].copy_from_slice(&from[tail..]);
    }

    let to = &mut to[..from.len()];
    match from.len() {
        8..=16 => ends::<8>(to, from),
        4..=7 => ends::<4>(to, from),
        0 => {}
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
