//! Who gets a descriptor, and what becomes of a request whose owner does not answer.

use std::time::{Duration, Instant};

use super::*;
use crate::shm::Shm;
use crate::shm::address::Address;
use crate::shm::tests::processes::Victim;
use crate::shm::tests::{CONFIG, Seen, open};
use crate::{Fault, Header, LinkId, PeerId, Transport};

/// An address that `/proc` is of no use for.
fn hidden(owner: &Shm) -> Address {
    let mut address = owner.address;
    address.part.fd = u16::MAX.into();
    address
}

fn ask(owner: &Shm) -> (Shm, LinkId) {
    let mut peer = open(CONFIG);
    peer.set_introduction(&[1]);
    let link = peer.connect(PeerId(0), hidden(owner).as_bytes()).id;
    (peer, link)
}

/// Polls until something holds.
fn until(shm: &mut Shm, mut holds: impl FnMut(&mut Shm, &Seen) -> bool) -> Seen {
    let (mut seen, start) = (Seen::default(), Instant::now());
    while !holds(shm, &seen) {
        assert!(start.elapsed() < Duration::from_secs(60));
        shm.poll(&mut seen);
    }
    seen
}

fn is_readable(descriptor: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], 0u8).unwrap() == 1
}

#[test]
fn a_request_wakes_the_owner_and_its_answer_the_peer() {
    let mut owner = open(CONFIG);
    let (mut peer, link) = ask(&owner);
    assert!(!peer.send(link, Header::default(), &[]) && peer.undelivered_at(link).is_some());
    assert!(is_readable(owner.contact_descriptor()) && peer.arm_contacts() == Duration::MAX);
    assert_eq!(owner.arm_contacts(), Duration::ZERO);
    assert!(is_readable(peer.contact_descriptor()) && !is_readable(owner.contact_descriptor()));
    until(&mut peer, |peer, _| peer.send(link, Header { bits: 7, ..Header::default() }, &[]));
    assert_eq!(until(&mut owner, |_, seen| !seen.frames.is_empty()).frames, [(1, 7)]);
}

#[test]
fn an_owner_that_ends_without_answering_is_gone() {
    for shuts_down in [false, true] {
        let mut owner = Some(open(CONFIG));
        let (mut peer, _) = ask(owner.as_ref().unwrap());
        if shuts_down {
            owner.as_mut().unwrap().shut_down()
        } else {
            drop(owner.take())
        }
        assert_eq!(until(&mut peer, |_, seen| !seen.lost.is_empty()).lost, [(0, Fault::Gone)]);
    }
}

#[test]
fn an_owner_that_has_sent_frames_and_ends_without_answering_has_closed_or_died() {
    for (shuts_down, fault) in [(false, Fault::Died), (true, Fault::Closed)] {
        let mut owner = open(CONFIG);
        owner.set_introduction(&[0]);
        let (mut peer, _) = ask(&owner);
        let link = owner.connect(PeerId(1), peer.address()).id;
        assert!(owner.send(link, Header::default(), &[]));
        until(&mut peer, |_, seen| !seen.frames.is_empty());
        if shuts_down {
            owner.shut_down();
        }
        drop(owner);
        assert_eq!(until(&mut peer, |_, seen| !seen.lost.is_empty()).lost, [(0, fault)]);
    }
}

#[test]
fn only_a_request_with_the_password_gets_the_file_however_late_it_comes() {
    let mut owner = open(CONFIG);
    let right = Request { password: owner.address.password(), is_for_heap: 0 };
    let wrong = Request { password: owner.address.name().0, is_for_heap: 0 };
    let longer = [right.as_bytes(), &[0]].concat();
    for request in [right.as_bytes(), wrong.as_bytes(), &right.as_bytes()[..8], &longer, &[]] {
        let connection = Socket::connect(owner.address.name()).unwrap();
        owner.arm_contacts();
        connection.send(request, None).unwrap();
        owner.arm_contacts();
        assert!(is_readable(connection.as_fd()));
        assert_eq!(connection.peek_file().is_ok(), request == right.as_bytes(), "{request:?}");
    }
}

#[test]
fn connections_that_send_nothing_hold_nobody_up() {
    let mut owner = open(CONFIG);
    let silent: Vec<_> = (0..100).map(|_| Socket::connect(owner.address.name()).unwrap()).collect();
    let (mut peer, link) = ask(&owner);
    until(&mut peer, |peer, _| {
        owner.poll(&mut Seen::default());
        peer.send(link, Header::default(), &[])
    });
    assert_eq!(silent.iter().filter(|it| !is_readable(it.as_fd())).count(), 64);
}

#[test]
fn a_listener_that_is_not_the_process_in_the_address_is_told_nothing() {
    let (owner, mut peer) = (open(CONFIG), open(CONFIG));
    let mut address = hidden(&owner);
    address.id = (!address.id.get()).into();
    address.as_mut_bytes()[16] ^= 1;
    let squatter = Socket::listen(address.name()).unwrap();
    peer.connect(PeerId(0), address.as_bytes());
    let lost = until(&mut peer, |_, seen| !seen.lost.is_empty()).lost;
    assert!(lost[0].1.to_string().contains("another PID namespace"), "{lost:?}");
    assert!(!matches!(squatter.accept().unwrap().receive(&mut [0; 16]), Ok(1..)));
}

#[test]
fn another_user_gets_nothing_even_with_the_password_and_ids_that_look_the_same() {
    if !geteuid().is_root() {
        let note = b"skipped: it needs root, with the right to change user\n";
        return io::Write::write_all(&mut io::stderr(), note).unwrap();
    }
    // In a user namespace with no map, every user has the same id.
    for namespace in [0, libc::CLONE_NEWUSER] {
        // SAFETY: system calls with no pointer. Where the last is refused, the first case repeats.
        let prepare = || unsafe {
            assert_eq!((libc::setgid(65534), libc::setuid(65534)), (0, 0));
            libc::unshare(namespace);
        };
        let serve = |owner: &mut Shm| {
            for _ in 0..60_000 {
                owner.arm_contacts();
                std::thread::sleep(Duration::from_millis(1));
            }
        };
        let (_owner, address) = Victim::after(prepare, |_| (), serve);
        let connection = Socket::connect(address.name()).unwrap();
        let request = Request { password: address.password(), is_for_heap: 0 };
        // The owner may have hung up already.
        let _ = connection.send(request.as_bytes(), None);
        while !is_readable(connection.as_fd()) {
            std::thread::sleep(Duration::from_millis(1));
        }
        assert!(connection.peek_file().is_err(), "{namespace}");
    }
}
