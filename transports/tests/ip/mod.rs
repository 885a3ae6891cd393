//! tcp over real sockets, and the search for an address and a protocol that reach a peer.

mod hosts;
mod search;
mod tcp;

use std::time::Duration;

use tagwire_transports::{Header, Lane, Transport};

use crate::conformance::{Rig, World};

fn step(idle: bool) {
    if idle {
        std::thread::sleep(Duration::from_micros(20));
    }
}

fn numbered(number: u32) -> (Header, Vec<u8>) {
    let payload = vec![number as u8; (number as usize * 37) % 120];
    (Header { kind: 1, word: number, bits: 0 }, payload)
}

/// Has each pair's first send so many frames to its second, all starting before any is polled, and
/// checks that exactly those arrive.
fn exchange<R: Rig>(world: &mut World<R>, pairs: &[(usize, usize)], count: u32) {
    let mut sent = vec![0; pairs.len()];
    world.until("all is sent", |world| {
        for (&pair, next) in pairs.iter().zip(&mut sent) {
            for _ in 0..(count - *next).min(7) {
                let (header, payload) = numbered(*next);
                *next += u32::from(world.try_send(pair, Lane::Data, header, &payload).is_some());
            }
        }
        sent.iter().all(|&sent| sent == count)
    });
    for node in 0..world.nodes.len() {
        let senders = pairs.iter().filter(|pair| pair.1 == node).map(|pair| pair.0);
        world.await_frames(node, senders.clone().count() * count as usize);
        let frames = std::mem::take(&mut world.nodes[node].frames);
        for from in senders {
            let theirs = frames.iter().filter(|it| it.0 == from).map(|it| (it.1, it.2.clone()));
            assert!(theirs.eq((0..count).map(numbered)), "from {from} to {node}");
        }
    }
}

/// Has the second of each pair fetch `len` bytes from the first, all at once, and checks them.
fn fetch_all<R: Rig>(
    world: &mut World<R>,
    pairs: &[(usize, usize)],
    len: usize,
    mut meanwhile: impl FnMut(&mut World<R>),
) {
    let mut data = vec![0; len + pairs.len()];
    fastrand::Rng::with_seed(1).fill(&mut data);
    let mut rooms = vec![vec![0; len]; pairs.len()];
    let mut start = |(nth, (&(from, to), room)): (usize, (&(usize, usize), &mut Vec<u8>))| {
        let (sender, link) = world.link(from, to);
        // SAFETY: it lives until after the retraction.
        let handle = unsafe { sender.expose(link, data[nth..].as_ptr(), len) }.unwrap();
        let (receiver, link) = world.link(to, from);
        // SAFETY: it lives until after the report.
        assert!(unsafe { receiver.fetch(link, handle, room.as_mut_ptr(), len, nth as u32) });
        handle
    };
    let handles: Vec<_> = pairs.iter().zip(&mut rooms).enumerate().map(&mut start).collect();
    world.until("the fetches end", |world| {
        meanwhile(world);
        world.nodes.iter().map(|node| node.fetched.len()).sum::<usize>() == pairs.len()
    });
    assert!(world.nodes.iter_mut().flat_map(|node| node.fetched.drain(..)).all(|it| it.1));
    for (nth, (&(from, to), handle)) in pairs.iter().zip(handles).enumerate() {
        let (sender, link) = world.link(from, to);
        sender.retract(link, handle);
        assert!(rooms[nth] == data[nth..][..len], "from {from} to {to}");
    }
}

/// Polls for so long.
fn pass<R: Rig>(world: &mut World<R>, millis: u64) {
    let end = std::time::Instant::now() + Duration::from_millis(millis);
    world.until("time has passed", |_| std::time::Instant::now() > end);
}
