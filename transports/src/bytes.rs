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
        _ => to.copy_from_slice(from),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_exactly() {
        let from: Vec<u8> = (1..=255).cycle().take(5000).collect();
        for len in (0..600).chain([4095, 4096, 4097]) {
            let mut to = vec![0; len + 2];
            super::copy(&mut to[1..=len], &from[..len]);
            assert_eq!(to, [&[0], &from[..len], &[0]].concat());
        }
    }
}
