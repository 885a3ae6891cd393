//! Peers that are added by their names.

use tagwire::Error;

use crate::common::{Changes, host, open, ranks};
use crate::swap;

const DEFAULT: Changes = &[("transports", "shm,udp,tcp"), ("devices", "lo")];
const UDP: Changes = &[("transports", "udp"), ("devices", "lo")];
const TCP: Changes = &[("transports", "tcp"), ("devices", "lo")];

#[test]
fn a_name_reaches_its_endpoint_by_the_best_transport() {
    let logs = ranks::run(2, |rank| {
        for changes in [DEFAULT, host::SHM, UDP, TCP, [DEFAULT, TCP][rank.index]] {
            let endpoint = open(&[changes, &[("report", "on")]].concat());
            let names = rank.exchange(&endpoint.name().unwrap());
            let [own, other] =
                [rank.index, 1 - rank.index].map(|nth| endpoint.add_peer(&names[nth]).unwrap());
            swap(&endpoint, other, 1);
            rank.barrier();
            swap(&endpoint, own, 2);
            let addresses = rank.exchange(endpoint.address());
            assert_eq!(endpoint.add_peer(&addresses[1 - rank.index]), Ok(other));
            endpoint.close().unwrap();
        }
    });
    for log in logs {
        let used = log.split(' ').filter_map(|word| word.strip_prefix("transport="));
        assert!(used.filter(|&it| it != "self").eq(["shm", "shm", "udp", "tcp", "tcp"]), "{log}");
    }
}

#[test]
fn a_peer_that_sends_first_is_the_one_that_was_named() {
    let [first, second] = [(); 2].map(|()| open(DEFAULT));
    let named = first.add_peer(&second.name().unwrap()).unwrap();
    let back = second.add_peer(&first.name().unwrap()).unwrap();
    second.context(0).send(back, 1, b"x").unwrap();
    assert_eq!(first.context(0).recv(None, 1, &mut [0u8]).unwrap().source, named);
    first.context(0).send(named, 1, b"y").unwrap();
    second.context(0).recv(back, 1, &mut [0u8]).unwrap();
}

#[test]
fn a_name_whose_endpoint_has_closed_is_lost_and_one_that_is_asked_can_be_removed() {
    for changes in [DEFAULT, UDP, TCP] {
        let (ours, theirs) = (open(changes), open(changes));
        let gone = ours.add_peer(&theirs.name().unwrap()).unwrap();
        theirs.close().unwrap();
        let error = ours.context(0).ssend(gone, 1, b"x").unwrap_err().to_string();
        assert!(error.contains("before the first contact") && error.contains("tried "), "{error}");

        let busy = open(&[changes, &[("progress", "calls")]].concat());
        let asked = ours.add_peer(&busy.name().unwrap()).unwrap();
        let mut send = ours.context(0).isend(asked, 1, vec![0u8]).unwrap();
        ours.remove_peer(asked).unwrap();
        assert!(matches!(send.wait(), Err(Error::PeerLost { .. })));
        drop(send);
        ours.close().unwrap();
    }
}

#[test]
fn a_name_that_is_damaged_or_cannot_be_looked_up_is_refused() {
    let (endpoint, name) = (open(UDP), open(TCP).name().unwrap());
    for at in 0..name.len() {
        let mut damaged = name;
        damaged[at] ^= 0x10;
        for bytes in [&damaged[..], &name[..at]] {
            assert!(matches!(endpoint.add_peer(bytes), Err(Error::Address(_))), "{at}");
        }
    }
    for endpoint in [endpoint, open(host::SHM)] {
        let error = endpoint.add_peer(&name).unwrap_err().to_string();
        assert!(error.contains("has to be looked up over udp or tcp"), "{error}");
    }
}
