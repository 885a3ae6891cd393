//! Damage to the datagrams of a simulated fabric, which also set up connections and transfers.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use tagwire::raw::rdma::device::sim::{Datagram, Fabric, NodeConfig};
use tagwire::raw::rdma::port::Pools;
use tagwire::raw::registration::{Cache, ManualWatcher};
use tagwire::raw::{Engine, Simulated};

use crate::conversation::{self, Wire, settings};
use crate::script::{Ambush, Script};

/// Two engines on one fabric, with the transports and the number of ports that the script picks.
pub fn open(fabric: &Fabric, script: &mut Script) -> [Engine; 2] {
    let transports = script.pick(&["ud", "rc", "xrc", "rc,xrc,ud"]);
    let (settings, ports) = (settings(&[("transports", transports)]), script.pick(&[1, 2]));
    let port = |_| {
        let (device, stepper) =
            (fabric.open(fabric.add_node(NodeConfig::default())), fabric.clone());
        Simulated {
            id: 0x100 + u64::from(device.rank().0),
            device: Box::new(device),
            pins: Box::new(Cache::with_watcher(1 << 20, ManualWatcher::new().0)),
            pools: Pools::SMALL,
            pause: Box::new(move || _ = stepper.step()),
        }
    };
    [(); 2].map(|()| Engine::open_simulated(&settings, (0..ports).map(port)).unwrap())
}

/// Holds up every datagram, and delivers it when time next passes.
struct Switch {
    fabric: Fabric,
    held: Receiver<Datagram>,
    ambush: Ambush,
}

impl Wire for Switch {
    fn damage(&mut self, script: &mut Script) {
        self.ambush.add(script);
    }

    fn pass_time(&mut self, time: Duration) {
        self.fabric.advance(time);
        for mut datagram in self.held.try_iter() {
            self.ambush.pass(&mut datagram.payload);
            self.fabric.inject(&datagram);
        }
    }
}

pub fn run(script: &mut Script) -> usize {
    let (fabric, (hold, held)) = (Fabric::new(1), channel());
    let engines = open(&fabric, script);
    fabric.lose_if(move |datagram| hold.send(datagram.clone()).is_ok());
    conversation::run(engines, &mut Switch { fabric, held, ambush: Ambush::default() }, script)
}
