//! The programs that `why` is asked about, in the Rust API. The test binary is each rank.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use tagwire::{ANY_SOURCE, Job, ManyThreads, Peer};

pub const SECRET: &[u8] = b"the payload is private";
const LARGE: usize = 1 << 20;

fn compute() -> ! {
    loop {
        thread::park();
    }
}

fn word(round: usize, nth: usize) -> u32 {
    (round * 31 + nth) as u32
}

/// Checked traffic round a ring, until rank 0's input ends.
fn traffic(job: Job) {
    static STOP: AtomicBool = AtomicBool::new(false);
    if job.rank() == 0 {
        thread::spawn(|| {
            STOP.store(std::io::stdin().read_to_end(&mut Vec::new()).is_ok(), Relaxed)
        });
    }
    let world = job.endpoint().context(0);
    let [next, before] =
        [1, job.size() - 1].map(|by| job.peer((job.rank() + by) % job.size()).unwrap());
    for round in 0.. {
        let len = [2, 2, 2, 300, 2, 5000, 2, 100_000][round % 8];
        let (data, mut room) =
            (Vec::from_iter((0..len).map(|nth| word(round, nth))), vec![0u32; len]);
        let mut tag = STOP.load(Relaxed).into();
        if job.rank() > 0 {
            tag = world.recv(before, None, &mut room).unwrap().tag;
        }
        world.send(next, tag, &data).unwrap();
        if job.rank() == 0 {
            assert_eq!(world.recv(before, None, &mut room).unwrap().tag, tag);
        }
        assert!(room == data, "round {round}");
        if tag == 1 {
            println!("checked");
            return job.close().unwrap();
        }
    }
}

/// Each of two ranks waits for the other. Rank 0 has another thread, or none.
fn threads(job: &Job<ManyThreads>, other: Peer, scene: &str) {
    let wait = |tag| _ = job.endpoint().context(0).recv(other, tag, &mut [0u8]);
    thread::scope(|threads| {
        threads.spawn(|| if scene == "threads-wait" { wait(2) } else { compute() });
        wait(1);
    });
}

fn play(job: Job, scene: &str) {
    let (rank, peers) = (job.rank(), job.peers().unwrap());
    let (world, mut room) = (job.endpoint().context(3), [0u8; 64]);
    match (scene, rank) {
        ("traffic", _) => return traffic(job),
        ("threads-wait" | "threads-compute", _) => {
            threads(&job.into_shared(), peers[rank ^ 1], scene)
        }
        ("tag", 0) => {
            world.send(peers[1], 8, SECRET).unwrap();
            _ = world.probe(peers[1], 9);
        }
        ("tag", 1) => _ = world.recv(peers[0], 7, &mut room),
        ("tag", _) => _ = world.recv(ANY_SOURCE, None, &mut room),
        ("sends", _) => _ = world.send(peers[rank ^ 1], 1, vec![0u8; LARGE]),
        ("any" | "all" | "poll", 0 | 1) => {
            let mut requests =
                [rank ^ 1, 2].map(|from| world.irecv(peers[from], 1, vec![0u8]).unwrap());
            match scene {
                "any" => _ = tagwire::wait_any(&mut requests),
                "all" => _ = tagwire::wait_all(&mut requests),
                _ => {
                    while requests[0].test() == Ok(None) {
                        thread::sleep(Duration::from_millis(1));
                    }
                }
            }
        }
        ("last", _) if rank < job.size() - 1 => _ = world.recv(peers[job.size() - 1], 1, &mut room),
        ("slow", 0) => loop {
            thread::sleep(Duration::from_millis(50));
            peers[1..].iter().for_each(|&peer| world.send(peer, 1, &[0u8; 64]).unwrap());
        },
        ("slow", _) => while world.recv(peers[0], 1, &mut room).is_ok() {},
        _ => {}
    }
    compute()
}

/// Plays a rank, if this process was started as one. It runs before the test harness, whose own
/// thread would count as one that may send.
extern "C" fn play_if_rank() {
    if let Ok(scene) = env::var("WHY_SCENE") {
        let job = Job::join().unwrap();
        println!("{} {}", job.rank(), std::process::id());
        play(job, &scene);
        std::process::exit(0);
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static PLAY_IF_RANK: extern "C" fn() = play_if_rank;
