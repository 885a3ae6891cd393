//! The conformance suite over shared memory.

mod conformance;

use tagwire_transports::shm::{Config, Shm};

#[derive(Default)]
struct Host;

impl conformance::Rig for Host {
    type Transport = Shm;

    fn open(&mut self, credits: u32) -> (Shm, Vec<u8>) {
        let shm = Shm::open(Config {
            id: getrandom::u64().unwrap(),
            credits,
            single_copy: true,
            huge_pages: true,
            long_frames: true,
        })
        .unwrap();
        let address = shm.address().to_vec();
        (shm, address)
    }

    fn step(&mut self, idle: bool) {
        if idle {
            std::thread::yield_now();
        }
    }
}

conformance!(Host);
