//! Wire forms and encodings.

use std::time::Duration;

use tagwire_transports::rdma::device::*;

#[test]
fn arbitrary_bytes_are_refused_or_read_back_unchanged() {
    let mut dice = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..10_000 {
        let mut bytes = vec![0; dice.usize(0..24)];
        dice.fill(&mut bytes);
        // The highest LIDs stand for the other links.
        bytes.iter_mut().take(2).for_each(|lid| *lid |= 0xfe);
        if let Some(address) = PortAddress::from_bytes(&bytes) {
            assert_eq!(address.to_bytes()[..], bytes);
            accepted += 1;
        }
    }
    assert!((300..500).contains(&accepted), "{accepted}");
}

#[test]
fn codes_stand_for_what_infiniband_says() {
    let sizes = (0..7).map(|code| Mtu::from_code(code).map_or(0, Mtu::bytes));
    assert_eq!(Vec::from_iter(sizes), [0, 256, 512, 1024, 2048, 4096, 0]);
    let wait = |rnr_timer| Retry { rnr_timer, ..Retry::default() }.rnr_delay().as_micros();
    assert_eq!([0, 1, 2, 3, 5, 12, 31].map(wait), [655_360, 10, 20, 30, 60, 640, 491_520]);
    assert_eq!(Retry::default().ack_timeout(), Some(Duration::from_nanos(67_108_864)));
}
