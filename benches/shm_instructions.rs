//! Counts the instructions of a message over shared memory, from the Rust API's calls down, by
//! running itself under callgrind once for each figure.
//!
//! Load does not change a count. One thread drives both endpoints and waits only for what has
//! arrived, and the clock moves only with the messages. It makes only public calls, so that the
//! same file can count another release.

use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use tagwire::{Endpoint, Peer, Settings};

/// Enough to span the periodic work, such as returning credit. As many again warm up.
const MESSAGES: usize = 4096;
const TAG: i32 = 1;
const MESSAGE_NS: i64 = 1000;
const CLOCK_READ_NS: i64 = 20;
static PAYLOAD: [u8; 4096] = [7; 4096];
static NOW_NS: AtomicI64 = AtomicI64::new(1_000_000_000);

fn advance_clock(nanos: i64) -> i64 {
    let now = NOW_NS.load(Relaxed) + nanos;
    NOW_NS.store(now, Relaxed);
    now
}

/// Takes the place of libc's. Under callgrind, the real clock would fire timers far too often.
///
/// # Safety
/// `time` is valid for a write.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(_: libc::clockid_t, time: *mut libc::timespec) -> libc::c_int {
    let now = advance_clock(CLOCK_READ_NS);
    let now = libc::timespec { tv_sec: now / 1_000_000_000, tv_nsec: now % 1_000_000_000 };
    // SAFETY: the caller's promise.
    unsafe { time.write(now) };
    0
}

/// Callgrind counts only within this function.
#[inline(never)]
fn counted(calls: &mut dyn FnMut()) {
    calls();
    // A tail call would leave the function early.
    black_box(());
}

/// Both ways run the same machine code, since the optimiser cannot see into `calls`.
fn count_if(condition: bool, calls: &mut dyn FnMut()) {
    let calls = black_box(calls);
    if condition { counted(calls) } else { calls() }
}

/// An endpoint, and the other one as its peer.
struct End {
    endpoint: Endpoint,
    peer: Peer,
}

fn connect() -> [End; 2] {
    let settings = Settings::default().set("transports", "shm").unwrap();
    let [a, b] = [(); 2].map(|()| Endpoint::open_with(&settings).unwrap());
    let (b_at_a, a_at_b) = (a.add_peer(b.address()).unwrap(), b.add_peer(a.address()).unwrap());
    [End { endpoint: a, peer: b_at_a }, End { endpoint: b, peer: a_at_b }]
}

/// `send`, then `recv`.
fn move_blocking(from: &End, to: &End, data: &'static [u8], room: &mut [u8], figure: &str) {
    let (sender, receiver) = (from.endpoint.context(0), to.endpoint.context(0));
    count_if(figure == "send", &mut || sender.send(from.peer, TAG, data).unwrap());
    count_if(figure == "receive", &mut || _ = receiver.recv(to.peer, TAG, &mut *room).unwrap());
}

/// `irecv`, then `isend` and its `wait`, then the receive's `wait`.
fn move_nonblocking(from: &End, to: &End, data: &'static [u8], room: &mut [u8], figure: &str) {
    let sender = from.endpoint.context(0);
    to.endpoint.context(0).scope(|receiver| {
        let (mut room, mut request) = (Some(room), None);
        count_if(figure == "receive", &mut || {
            request = Some(receiver.irecv(to.peer, TAG, room.take().unwrap()).unwrap());
        });
        count_if(figure == "send", &mut || {
            sender.isend(from.peer, TAG, data).unwrap().wait().unwrap();
        });
        count_if(figure == "receive", &mut || _ = request.take().unwrap().wait().unwrap());
    });
}

fn run(len: usize, calls: &str, figure: &str) {
    let ends = connect();
    let (data, mut room) = (&PAYLOAD[..len], vec![0; len]);
    let move_one = if calls == "blocking" { move_blocking } else { move_nonblocking };
    for figure in ["warm-up", figure] {
        for message in 0..MESSAGES {
            room.fill(0);
            move_one(&ends[message % 2], &ends[1 - message % 2], data, &mut room, figure);
            assert!(room == data, "a message has the wrong payload");
            advance_clock(MESSAGE_NS);
        }
    }
    while ends[0].endpoint.progress() {}
    for _ in 0..MESSAGES {
        count_if(figure == "empty poll", &mut || assert!(!ends[0].endpoint.progress()));
    }
}

/// The instructions for each message.
fn measure(len: usize, calls: &str, figure: &str) -> f64 {
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--toggle-collect=*::counted", "--callgrind-out-file=/dev/null"])
        .arg(std::env::current_exe().unwrap())
        .args(["run", &len.to_string(), calls, figure])
        // Callgrind counts `rep movsb` once for each byte.
        .env("GLIBC_TUNABLES", "glibc.cpu.x86_rep_movsb_threshold=0x1000000")
        .output()
        .expect("valgrind could not be started; install it");
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "the run with {calls} calls of {len} bytes failed\n{log}");
    let total = log.lines().find_map(|line| line.split_once("Collected :")?.1.trim().parse().ok());
    let total: u64 = total.expect("callgrind gave no total");
    assert!(total > 0, "the program lacks its symbols");
    total as f64 / MESSAGES as f64
}

fn main() {
    if let [_, verb, len, calls, figure] = &std::env::args().collect::<Vec<_>>()[..]
        && verb == "run"
    {
        return run(len.parse().unwrap(), calls, figure);
    }
    println!("Instructions for each message over shared memory, through the Rust API");
    println!("{:18}{:>10}{:>10}", "", "send", "receive");
    for (size, len) in [("8 B", 8), ("4 KiB", PAYLOAD.len())] {
        for calls in ["blocking", "nonblocking"] {
            let [send, receive] = ["send", "receive"].map(|figure| measure(len, calls, figure));
            println!("{:18}{send:10.1}{receive:10.1}", format!("{size} {calls}"));
        }
    }
    println!("{:28}{:10.1}", "empty poll", measure(8, "blocking", "empty poll"));
}
