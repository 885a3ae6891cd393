//! Pauses between steps, in which a helper thread takes over. `MPI_TEST_PAUSES` gives their seed.

use std::cell::RefCell;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;

thread_local! {
    static RANDOM: RefCell<Option<Option<Rng>>> = const { RefCell::new(None) };
}

/// Most are just long enough for a peer to wake the helper, so the next step meets it at work.
pub fn maybe_pause(rank: usize) {
    let seeded = || {
        let seed: u64 = env::var("MPI_TEST_PAUSES").ok()?.parse().expect("a seed");
        Some(Rng::with_seed(seed + rank as u64))
    };
    let micros = RANDOM.with_borrow_mut(|random| {
        let random = random.get_or_insert_with(seeded).as_mut()?;
        match random.u32(..400) {
            0 => Some(random.u64(..70_000)),
            1..50 => Some(random.u64(..1500)),
            _ => None,
        }
    });
    micros.into_iter().for_each(|micros| thread::sleep(Duration::from_micros(micros)));
}
