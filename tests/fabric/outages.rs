//! The fabric is cut at every step of a transfer, for longer than an adapter retries. Every rank
//! sleeps whenever it may.

use std::time::Duration;

use tagwire::raw::rdma::device::sim::{Faults, NodeId};

use crate::failover::{finish, start};
use crate::rails::{acquaint, hosts, port};
use crate::world::*;

/// The transports, and the ports of each host.
const SCENES: [(&str, usize); 7] =
    [("rc", 1), ("xrc", 1), (HYBRID, 1), ("xrc,ud", 1), ("rc", 2), ("xrc", 2), (HYBRID, 2)];
const SIZES: [usize; 6] = [8, 100_000, 3000, 700, 600_000, 16_000];

#[derive(Clone, Copy, Debug)]
enum Outage {
    /// Nothing gets through for a time.
    Total,
    /// UD gets through, and no connection does.
    Connections,
}

impl Outage {
    fn set(self, world: &World, nodes: &[Vec<NodeId>], is_out: bool) {
        for (a, b) in nodes[0].iter().flat_map(|&a| nodes[1].iter().map(move |&b| (a, b))) {
            match (self, is_out) {
                (Self::Total, true) => world.fabric.cut(a, b),
                (Self::Total, false) => world.fabric.mend(a, b),
                (Self::Connections, _) => {
                    let reliable_loss = f64::from(u8::from(is_out));
                    world.fabric.set_faults(Faults { reliable_loss, ..Faults::default() });
                }
            }
        }
    }
}

/// Runs `rest` after an outage has begun at each step of a batch of letters.
fn at_every_step(rest: impl Fn(&mut World, &dyn Fn(&World), Outage, Vec<(Letter, Op, Op)>)) {
    for (transports, ports) in SCENES {
        for steps in 0.. {
            let outage = [Outage::Total, Outage::Connections][(steps + ports) % 2];
            println!("{transports} on {ports} ports: {outage:?} after {steps} steps");
            let setup = Setup::over(transports).set("peer-timeout", "off").set("credits", "8");
            let two = [port(100), port(100)];
            let (mut world, nodes) = hosts(steps as u64, &[&two[..ports]; 2], &setup);
            (world.rest, world.longest_step) = (Rest::Sleep, 15);
            acquaint(&mut world, 0, 1);
            (0..2).for_each(|from| world.transfer(Letter::plain(from, 1 - from, 200_000)));
            let letters = start(&mut world, &SIZES, 6);
            (0..steps).for_each(|_| world.step());
            if letters.iter().all(|it| world.has_ended(it.1) && world.has_ended(it.2)) {
                assert!(steps > 10);
                break;
            }
            outage.set(&world, &nodes, true);
            rest(&mut world, &|world| outage.set(world, &nodes, false), outage, letters);
        }
    }
}

fn reads(world: &World) -> u64 {
    world.fabric.counters().rc.reads + world.fabric.counters().xrc.reads
}

#[test]
fn nothing_is_lost_or_doubled_and_connections_come_back() {
    at_every_step(|world, mend, outage, letters| {
        world.idle(Duration::from_secs(10));
        if let Outage::Total = outage {
            mend(world);
        }
        finish(world, letters);
        mend(world);
        for _ in 0..3 {
            let later = start(world, &[100_000, 8, 100_000], 3);
            finish(world, later);
            world.idle(Duration::from_secs(1));
        }
        let before = reads(world);
        world.transfer(Letter::plain(0, 1, 100_000));
        assert!(reads(world) > before);
    });
}

#[test]
fn a_close_during_the_outage_delivers_all_that_was_sent() {
    at_every_step(|world, mend, outage, mut letters| {
        letters.retain(|it| it.0.from == 0);
        world.ranks[0].close();
        world.idle(Duration::from_secs(10));
        if let Outage::Total = outage {
            mend(world);
        }
        finish(world, letters);
        world.until(|world| !world.ranks[0].engine.is_open());
        assert!(world.fabric.now() < Duration::from_secs(40), "{:?}", world.fabric.now());
    });
}
