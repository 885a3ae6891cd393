//! Stray writes to a segment cause no crash, and no access outside the buffers that were given.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tagwire::Error;

use crate::common::{SIZES, host, ranks};

const SEEDS: u64 = 200;
const GUARD: usize = 4096;

/// Unwinding with this shuts an endpoint down without waiting.
struct Stop;

/// Overwrites a few bytes next to some that are in use, which here means not zero.
fn scribble(segment: &File, random: &mut fastrand::Rng) {
    let mut bytes = vec![0; segment.metadata().unwrap().blocks() as usize * 512];
    segment.read_exact_at(&mut bytes, 0).unwrap();
    // Payload is one repeated byte, so that headers and control words get the damage.
    let is_target = |word: &[u8; 8]| *word != [0; 8] && *word != [0x5A; 8];
    let words = bytes.as_chunks().0.iter().enumerate();
    let used: Vec<_> = words.filter(|it| is_target(it.1)).map(|it| 8 * it.0).collect();
    for _ in 0..random.u32(1..8) {
        let at = used[random.usize(..used.len())] + random.usize(..8) + 64 * random.usize(..2);
        let junk = random.u64(..).to_le_bytes();
        segment.write_all_at(&junk[..random.usize(1..=8)], at as u64).unwrap();
    }
}

#[test]
fn seeded_scribbling_gives_errors_and_no_wild_access() {
    let logs = ranks::run(2, |rank| {
        let mut errors = 0;
        for seed in 0..SEEDS {
            let mut random = fastrand::Rng::with_seed(2 * seed + rank.index as u64);
            let copy = ("single-copy", if seed % 4 == 0 { "off" } else { "on" });
            let (endpoint, peers) = rank.connect(&[host::SHM[0], copy]);
            let segment =
                File::options().read(true).write(true).open(&host::segments()[0]).unwrap();
            let other = peers[1 - rank.index];
            let out = vec![0x5Au8; SIZES[4]];
            let mut rooms = SIZES.map(|len| vec![0xEEu8; len + 2 * GUARD]);
            // Damage can also hide a frame, and then only a shutdown ends the wait for it.
            let unwound = catch_unwind(AssertUnwindSafe(|| {
                let endpoint = endpoint;
                endpoint.context(0).scope(|world| {
                    let mut requests: Vec<Box<dyn FnMut() -> Option<Error>>> = Vec::new();
                    for (room, len) in rooms.iter_mut().zip(SIZES) {
                        let send = world.isend(other, 1, &out[..len]);
                        let receive = world.irecv(other, 1, &mut room[GUARD..][..len]);
                        let (mut send, mut receive) = (send.unwrap(), receive.unwrap());
                        requests.push(Box::new(move || send.test().and(receive.test()).err()));
                    }
                    for round in 0..4 {
                        rank.barrier();
                        if round == seed % 3 {
                            scribble(&segment, &mut random);
                        }
                        let failed = requests.iter_mut().filter_map(|test| test());
                        errors +=
                            failed.filter(|it| it.to_string().contains("stray")).count().min(1);
                    }
                    resume_unwind(Box::new(Stop));
                })
            }));
            assert!(unwound.is_err_and(|why| why.is::<Stop>()), "seed {seed}");
            rank.barrier();
            for room in &rooms {
                let guards = [&room[..GUARD], &room[room.len() - GUARD..]];
                assert!(guards == [&[0xEE; GUARD]; 2], "seed {seed}");
            }
            assert!(out.iter().all(|&byte| byte == 0x5A), "seed {seed}");
        }
        assert!(errors > 0, "the damage never hit anything");
        eprint!("{errors}");
    });
    host::note(&format!("rounds with an error, by rank: {logs:?}"));
}
