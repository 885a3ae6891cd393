//! Peers on one host that are killed, that only seem dead, that leave, or whose memory is damaged.

#[path = "../common/mod.rs"]
pub mod common;

mod alive;
mod closing;
mod damage;
mod killed;

use common::ranks::Rank;

/// Every rank's process number.
fn pids(rank: &Rank) -> Vec<libc::pid_t> {
    let all = rank.exchange(&std::process::id().to_le_bytes());
    all.into_iter().map(|pid| i32::from_le_bytes(pid.try_into().unwrap())).collect()
}
