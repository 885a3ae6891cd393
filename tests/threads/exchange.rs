//! Messages each way between rank 0, which blocks, and rank 1, which makes no call.

use std::thread;
use std::time::Duration;

use tagwire::wait_all;

use crate::common::{Changes, data, ranks};

pub struct Exchange<'a> {
    /// Each rank's `TAGWIRE_PROGRESS`.
    pub progress: [&'static str; 2],
    /// How long rank 1 has been away when rank 0 starts.
    pub absence: Duration,
    pub changes: Changes<'a>,
    pub count: usize,
    pub len: usize,
}

impl Exchange<'_> {
    pub fn needs_no_call(self) {
        let Self { progress, absence, changes, count, len } = self;
        ranks::run(2, |rank| {
            let progress = ("progress", progress[rank.index]);
            let (endpoint, peers) = rank.connect(&[changes, &[progress]].concat());
            let (world, other) = (endpoint.context(0), peers[1 - rank.index]);
            if rank.index == 0 {
                rank.barrier();
                thread::sleep(absence);
                (0..count).for_each(|id| world.ssend(other, 1, data(id, len)).unwrap());
                for id in 0..count {
                    let mut room = vec![0u8; len];
                    world.recv(other, 2, &mut room).unwrap();
                    assert!(room == data(id, len));
                }
                return rank.barrier();
            }
            // Its first call finds the helper asleep with no timer.
            thread::sleep(absence);
            let receive = |_| world.irecv(other, 1, vec![0u8; len]).unwrap();
            let receives: Vec<_> = (0..count).map(receive).collect();
            let send = |id| world.isend(other, 2, data(id, len)).unwrap();
            let mut sends: Vec<_> = (0..count).map(send).collect();
            rank.barrier();
            rank.barrier();
            wait_all(&mut sends).unwrap();
            for (id, receive) in receives.into_iter().enumerate() {
                assert!(receive.into_buffer() == data(id, len));
            }
        });
    }
}
