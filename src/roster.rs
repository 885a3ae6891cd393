//! The identities of a job's endpoints.
//!
//! Each is made from its rank and one random number that the job shares. So an endpoint tells the
//! rank of any address that reaches it, with no table and no question to the launcher. A random
//! identity from outside passes for a given rank's with a chance of one in 2⁶⁴.

/// Spreads the identities over all 64 bits, as random ones are.
const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;
const INVERSE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(STRIDE.wrapping_mul(INVERSE) == 1);

/// By default it has no rank.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Roster {
    pub seed: u64,
    pub size: u32,
}

impl Roster {
    pub fn id_of(self, rank: u32) -> u64 {
        self.seed.wrapping_add(STRIDE.wrapping_mul(rank.into()))
    }

    pub fn rank_of(self, id: u64) -> Option<u32> {
        let rank = id.wrapping_sub(self.seed).wrapping_mul(INVERSE);
        (rank < self.size.into()).then_some(rank as u32)
    }
}
