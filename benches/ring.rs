//! The shared-memory ring between two threads, through the `Transport` trait.

use std::ops::ControlFlow;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use tagwire_transports::shm::{Config, Shm};
use tagwire_transports::{Fault, Header, LinkId, PeerId, Sink, Transport};

const WINDOW: u64 = 64;

/// Copies each payload out, as a receive would.
struct Arrived {
    frames: u64,
    room: Vec<u8>,
}

impl Sink for Arrived {
    fn introduce(&mut self, _: &[u8]) -> Option<PeerId> {
        Some(PeerId(0))
    }

    fn frame(&mut self, _: PeerId, _: Header, payload: &[u8]) -> ControlFlow<()> {
        self.room[..payload.len()].copy_from_slice(payload);
        self.frames += 1;
        ControlFlow::Continue(())
    }

    fn fetched(&mut self, _: u32, _: bool) {}

    fn lost(&mut self, _: PeerId, fault: Fault) {
        panic!("the other thread is lost: {fault}");
    }
}

struct Side {
    shm: Shm,
    link: LinkId,
    arrived: Arrived,
}

impl Side {
    fn pair() -> [Self; 2] {
        let ends = [(); 2].map(|()| {
            Shm::open(Config {
                id: fastrand::u64(..),
                credits: 2048,
                single_copy: false,
                huge_pages: true,
                long_frames: true,
            })
            .unwrap()
        });
        let mut others = [ends[1].address().to_vec(), ends[0].address().to_vec()].into_iter();
        ends.map(|mut shm| {
            shm.set_introduction(b"bench");
            let link = shm.connect(PeerId(0), &others.next().unwrap()).id;
            Self { shm, link, arrived: Arrived { frames: 0, room: vec![0; 1024] } }
        })
    }

    fn send(&mut self, count: u64, payload: &[u8]) {
        for _ in 0..count {
            while !self.shm.send(self.link, Header::default(), payload) {
                self.shm.poll(&mut self.arrived);
            }
        }
    }

    fn receive(&mut self, count: u64) {
        while self.arrived.frames < count {
            self.shm.poll(&mut self.arrived);
        }
        self.arrived.frames -= count;
    }
}

/// The time for `rounds` of `count` frames one way and a `reply` the other.
fn time(sides: &mut [Side; 2], rounds: u64, count: u64, payload: &[u8], reply: &[u8]) -> Duration {
    let [near, far] = sides;
    thread::scope(|threads| {
        threads.spawn(|| {
            far.send(1, &[]);
            for _ in 0..rounds {
                far.receive(count);
                far.send(1, reply);
            }
        });
        near.receive(1);
        let start = Instant::now();
        for _ in 0..rounds {
            near.send(count, payload);
            near.receive(1);
        }
        start.elapsed()
    })
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let (mut group, mut sides) = (criterion.benchmark_group("ring"), Side::pair());
    for len in [8, 1024] {
        let payload = &vec![1; len];
        group.throughput(Throughput::Elements(1));
        group.bench_function(BenchmarkId::new("one-way", len), |bencher| {
            bencher.iter_custom(|rounds| time(&mut sides, rounds, 1, payload, payload) / 2);
        });
        group.throughput(Throughput::Elements(WINDOW));
        group.bench_function(BenchmarkId::new("window", len), |bencher| {
            bencher.iter_custom(|rounds| time(&mut sides, rounds, WINDOW, payload, &[]));
        });
    }
    group.finish();
    criterion.final_summary();
}
