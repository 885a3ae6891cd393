//! Counts the instructions of an 8-byte message over RC and UD, from the engine's calls down to the
//! device's, by running itself under callgrind on the simulated fabric.
//!
//! Callgrind names each function with all its callers. An instruction counts for the `counted_`
//! function in that chain, if the chain passes through `measured` and not through the device.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tagwire::Settings;
use tagwire::raw::rdma::device::sim::{Fabric, NodeConfig};
use tagwire::raw::rdma::port::Pools;
use tagwire::raw::registration::{Cache, ManualWatcher};
use tagwire::raw::{Engine, Outcome, Pattern, PeerId, Receive, Send, Simulated, Source, Target};

const MESSAGES: usize = 2560;
const WINDOW: usize = 64;
/// The time between polls, which is enough for a packet to cross the fabric.
const STEP: Duration = Duration::from_micros(2);
const PEER: PeerId = PeerId(0);
const DEVICE: &str = "::Device>::";
static PAYLOAD: [u8; 8] = *b"8 bytes.";

fn open(fabric: &Fabric, qp_type: &str, id: u64) -> Engine {
    let stepper = fabric.clone();
    let host = Simulated {
        id,
        // Hidden from the optimiser, so that no call to it is inlined.
        device: black_box(Box::new(fabric.open(fabric.add_node(NodeConfig::default())))),
        pins: Box::new(Cache::with_watcher(0, ManualWatcher::new().0)),
        pools: Pools::default(),
        pause: Box::new(move || _ = stepper.step()),
    };
    Engine::open_simulated(&Settings::default().set("transports", qp_type).unwrap(), [host])
        .unwrap()
}

#[inline(never)]
fn counted_send(engine: &mut Engine, count: usize) {
    for _ in 0..count {
        let data = black_box(&PAYLOAD[..]);
        // SAFETY: the bytes are static.
        let source = unsafe { Source::new(data.as_ptr(), data.len(), None) };
        let (synchronous, awaited) = (false, false);
        let send = Send { source, bits: 0, token: 0, peer: PEER, word: 0, synchronous, awaited };
        engine.start_send(send).unwrap();
    }
}

#[inline(never)]
fn counted_send_poll(engine: &mut Engine) {
    engine.progress();
    while engine.pop_completion().is_some() {}
}

/// # Safety
/// The buffers stay, unused, until their receives have completed.
#[inline(never)]
unsafe fn counted_receive(engine: &mut Engine, buffers: &mut [[u8; 8]]) {
    for buffer in buffers {
        // SAFETY: the caller keeps the buffer.
        let target = unsafe { Target::new(buffer.as_mut_ptr(), buffer.len(), None) };
        let pattern = Pattern { source: Some(PEER.0), bits: 0, ignore: 0 };
        engine.recv(pattern, Receive { target, token: 1 }).unwrap();
    }
}

/// Says how many receives have completed.
#[inline(never)]
fn counted_receive_poll(engine: &mut Engine) -> usize {
    engine.progress();
    let completions = std::iter::from_fn(|| engine.pop_completion());
    completions.filter(|done| done.token == 1 && done.outcome == Outcome::Done).count()
}

#[inline(never)]
fn counted_empty_poll(engine: &mut Engine) -> bool {
    engine.progress()
}

/// Sends messages `window` at a time. With a window of one, the two ends take turns.
fn exchange(fabric: &Fabric, engines: &mut [Engine; 2], window: usize) {
    let [mut from, mut to] = engines.each_mut();
    for _ in 0..MESSAGES / window {
        let (mut buffers, mut received) = (vec![[0; 8]; window], 0);
        // SAFETY: no engine is polled again unless every receive completes in the loop below.
        unsafe { counted_receive(to, &mut buffers) };
        counted_send(from, window);
        for step in 0.. {
            assert!(step < 100_000, "the messages have not arrived");
            fabric.advance(STEP);
            received += counted_receive_poll(to);
            if window > 1 || received == 0 {
                counted_send_poll(from);
            }
            if received == window {
                break;
            }
        }
        assert!(buffers.iter().all(|buffer| *buffer == PAYLOAD));
        if window == 1 {
            std::mem::swap(&mut from, &mut to);
        }
    }
}

#[inline(never)]
fn measured(fabric: &Fabric, engines: &mut [Engine; 2], window: usize) {
    exchange(fabric, engines, window);
    for _ in 0..1000 {
        fabric.advance(STEP);
        engines.iter_mut().for_each(|engine| _ = engine.progress());
    }
    for _ in 0..MESSAGES {
        assert!(!counted_empty_poll(&mut engines[0]));
    }
}

fn run(qp_type: &str, window: usize) {
    let fabric = Fabric::new(1);
    let mut engines = [1, 2].map(|id| open(&fabric, qp_type, id));
    for side in 0..2 {
        let address = engines[1 - side].address().to_vec();
        assert_eq!(engines[side].add_peer(&address).unwrap(), PEER);
    }
    exchange(&fabric, &mut engines, window);
    measured(&fabric, &mut engines, window);
}

/// The instructions and the clock reads, for each message, under the functions named `counted`.
fn tally(profile: &str, counted: &str) -> (f64, f64) {
    let (mut instructions, mut clock_reads) = (0, 0);
    let (mut counts, mut calls_clock) = (false, false);
    let number = |line: &str, nth| line.split(' ').nth(nth).unwrap().parse::<u64>().unwrap();
    let mut lines = profile.lines();
    while let Some(line) = lines.next() {
        if let Some(chain) = line.strip_prefix("fn=") {
            counts =
                chain.contains(counted) && chain.contains("::measured") && !chain.contains(DEVICE);
        } else if let Some(chain) = line.strip_prefix("cfn=") {
            calls_clock = chain.split_once(DEVICE).is_some_and(|it| it.1.starts_with("now'"));
        } else if let Some(call) = line.strip_prefix("calls=") {
            clock_reads += if counts && calls_clock { number(call, 0) } else { 0 };
            // The callee's cost, which is also listed under its own name.
            lines.next();
        } else if counts && line.starts_with(|first: char| first.is_ascii_digit()) {
            instructions += number(line, 2);
        }
    }
    assert!(instructions > 0 && profile.contains(DEVICE), "the program lacks its symbols");
    (instructions as f64 / MESSAGES as f64, clock_reads as f64 / MESSAGES as f64)
}

fn profile(qp_type: &str, window: usize) -> String {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("callgrind.{qp_type}.{window}"));
    let status = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", "--separate-callers=64", "--dump-instr=yes"])
        .args(["--compress-strings=no", "--compress-pos=no"])
        .arg(format!("--callgrind-out-file={}", file.display()))
        .arg(std::env::current_exe().unwrap())
        .args(["run", qp_type, &window.to_string()])
        .status()
        .expect("valgrind could not be started; install it");
    assert!(status.success(), "the run over {qp_type} failed");
    std::fs::read_to_string(file).unwrap()
}

fn main() {
    if let [_, verb, qp_type, window] = &std::env::args().collect::<Vec<_>>()[..]
        && verb == "run"
    {
        return run(qp_type, window.parse().unwrap());
    }
    println!("Instructions (and clock reads) for each 8-byte message, outside the device");
    println!("{:16}{:>14}{:>14}{:>14}", "", "send", "receive", "empty poll");
    for qp_type in ["rc", "ud"] {
        for (name, window) in [("ping-pong", 1), ("window of 64", WINDOW)] {
            let profile = profile(qp_type, window);
            print!("{qp_type} {name:13}");
            for counted in ["::counted_send", "::counted_receive", "::counted_empty_poll"] {
                let (instructions, clock_reads) = tally(&profile, counted);
                print!("{instructions:7.0} ({clock_reads:.2})");
            }
            println!();
        }
    }
}
