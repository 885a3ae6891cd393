//! How much of a peer's segment a sender maps.

use super::*;

/// The bytes of an endpoint's segment that this process maps, besides the owner's own mapping.
fn mapped(owner: &Shm) -> usize {
    let (maps, name) = (std::fs::read_to_string("/proc/self/maps").unwrap(), owner.address.name());
    let len = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|it| usize::from_str_radix(it, 16).unwrap());
        ends.next().unwrap().abs_diff(ends.next().unwrap())
    };
    let all: usize = maps.lines().filter(|it| it.contains(&name.to_string())).map(len).sum();
    all - layout::slot_at(owner.inbox.segment().slots())
}

#[test]
fn a_sender_maps_the_header_and_its_slot_and_then_only_the_rings_that_it_gets() {
    let (mut owner, page) = (open(CONFIG), crate::page_size());
    let mut sender = attached(&owner, 1);
    assert!(sender.send(header(1), &[]));
    let quiet = mapped(&owner);
    assert!((1..=(40 << 10) + 3 * page).contains(&quiet), "{quiet}");
    // Each time, the rings before are taken.
    for ring in 0..LARGE_RINGS {
        let before = mapped(&owner);
        assert_eq!(send_long(&mut sender), 8192);
        let len = layout::large_ring_at(ring + 1) - layout::large_ring_at(ring);
        assert!((len..len + 2 * page).contains(&(mapped(&owner) - before)), "ring {ring}");
        assert_eq!(drain(&mut owner).frames.last(), Some(&(1, 0)));
        owner.inbox.header().large_ring_wanted.store(1, SeqCst);
        (0..2).for_each(|_| sender.tidy());
        drain(&mut owner);
        owner.inbox.header().large_rings[ring].store(u32::MAX, SeqCst);
    }
    drop(sender);
    assert_eq!(mapped(&owner), 0);
}

#[test]
fn only_a_few_peers_that_are_often_waited_for_get_an_overview() {
    let mut waiter = open(CONFIG);
    let peers: Vec<_> = (0..20).map(|number| linked(&mut waiter, number).0).collect();
    let overviews_after = |waits| {
        for peer in 0..peers.len() {
            (0..waits).for_each(|_| drop(waiter.ring_signs(Some(PeerId(peer as u32)))));
        }
        peers.iter().filter(|peer| mapped(peer) > 1 << 20).count()
    };
    assert_eq!((overviews_after(10), overviews_after(300)), (0, 16));
}
