//! Addresses that are damaged, and have the right checksum even so.

use std::time::Duration;

use tagwire::raw::rdma::device::sim::Fabric;
use tagwire::raw::{Engine, Pattern};

use crate::conversation::settings;
use crate::script::{Damage, Script};
use crate::{clock, rdma};

/// Damages all but the last two bytes, and then has those fit.
fn forge(address: &[u8], script: &mut Script) -> Vec<u8> {
    let mut body = address[..address.len() - 2].to_vec();
    (0..script.byte() % 8).for_each(|_| Damage::read(script).apply(&mut body));
    let mut checksum = 1u16;
    body.iter().for_each(|&byte| checksum = checksum.wrapping_mul(251).wrapping_add(byte.into()));
    [&body[..], &checksum.to_le_bytes()].concat()
}

/// Says how many addresses were accepted.
pub fn run(script: &mut Script) -> usize {
    let fabric = Fabric::new(1);
    let mut engines = match script.pick(&[None, None, Some("^shm,rc,xrc,ud"), Some("^rc,xrc,ud")]) {
        None => rdma::open(&fabric, script),
        Some(transports) => {
            let settings = settings(&[("transports", transports), ("devices", "lo")]);
            [(); 2].map(|()| Engine::open(&settings).unwrap())
        }
    };
    let mut accepted = usize::from(engines[0].add_peer(script.0).is_ok());
    for _ in 0..4 {
        let address = forge(engines[usize::from(script.byte() > 0)].address(), script);
        if let Ok(peer) = engines[0].add_peer(&address) {
            // This connects to it.
            let _ = engines[0].probe(Pattern { source: Some(peer.0), bits: 0, ignore: 0 });
            accepted += 1;
        }
    }
    for pause in [0, 1, 1, 300, 20_000].map(Duration::from_millis) {
        clock::advance(pause);
        fabric.advance(pause);
        engines.iter_mut().for_each(|engine| _ = engine.progress());
    }
    while engines[0].take_lost_peer().is_some() {}
    engines[0].report();
    accepted
}
