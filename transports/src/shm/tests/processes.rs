//! What a killed process leaves in a segment is taken back.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use super::*;

/// A forked process that has run its body, and waits to be killed.
pub struct Victim(libc::pid_t);

impl Victim {
    /// Also gives the address of the endpoint that `body` is lent.
    fn new(body: impl FnOnce(&mut Shm)) -> (Self, Address) {
        Self::after(|| (), body, |_| std::thread::sleep(std::time::Duration::from_secs(120)))
    }

    /// The same, with something to do before the endpoint opens, and in place of the wait.
    pub(in crate::shm) fn after(
        prepare: impl FnOnce(),
        body: impl FnOnce(&mut Shm),
        wait: impl FnOnce(&mut Shm),
    ) -> (Self, Address) {
        let (mut here, mut there) = UnixStream::pair().unwrap();
        // SAFETY: the child takes no lock but the allocator's, and never returns.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                prepare();
                let mut shm = open(CONFIG);
                shm.set_introduction(&[1]);
                body(&mut shm);
                there.write_all(shm.address()).unwrap();
                wait(&mut shm);
            }));
            // SAFETY: a system call with no pointer.
            unsafe { libc::_exit(1) };
        }
        assert!(pid > 0);
        drop(there);
        let (victim, mut address) = (Self(pid), Address::new_zeroed());
        here.read_exact(address.as_mut_bytes()).unwrap();
        (victim, address)
    }

    /// Leaves a zombie, as a launcher that is slow to reap does.
    fn kill(&self) {
        let (pid, flags) = (self.0, libc::WEXITED | libc::WNOWAIT);
        // SAFETY: the process is this one's child, and the pointer is to a temporary.
        unsafe {
            libc::kill(pid, libc::SIGKILL);
            assert_eq!(libc::waitid(libc::P_PID, pid as _, &mut std::mem::zeroed(), flags), 0);
        }
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        self.kill();
        // SAFETY: the process is this one's child.
        unsafe { libc::waitpid(self.0, &mut 0, 0) };
    }
}

fn take_large_ring(sender: &mut Shm, owner: &Shm) {
    let link = sender.connect(PeerId(0), owner.address()).id;
    send_long(sender.links.outbound(link).unwrap());
}

#[test]
fn the_slot_and_ring_of_a_killed_sender_are_freed_after_its_frames() {
    let mut owner = open(CONFIG);
    let (victim, address) = Victim::new(|shm| take_large_ring(shm, &owner));
    owner.connect(PeerId(1), address.as_bytes());
    assert_eq!(held(&owner), (1, 1));
    victim.kill();
    let seen = check(&mut owner);
    assert_eq!((seen.frames, seen.lost), (vec![(1, 0)], vec![(1, Fault::Died)]));
    assert_eq!(held(&owner), (0, 0));
}

#[test]
fn a_killed_peer_among_many_is_found() {
    let (mut owner, other) = (open(CONFIG), open(CONFIG));
    let (victim, address) = Victim::new(|_| ());
    owner.connect(PeerId(1), address.as_bytes());
    (2..50).for_each(|peer| _ = owner.connect(PeerId(peer), other.address()));
    assert_eq!(check(&mut owner).lost, []);
    victim.kill();
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(check(&mut owner).lost, [(1, Fault::Died)]);
}

#[test]
fn a_refused_slot_and_its_ring_are_freed_once_the_sender_is_reaped() {
    let mut owner = open(CONFIG);
    let (victim, address) = Victim::new(|shm| take_large_ring(shm, &owner));
    let link = owner.connect(PeerId(1), address.as_bytes()).id;
    owner.disconnect(link, Fault::Corrupt("nonsense"));
    drain(&mut owner);
    check(&mut owner);
    assert_eq!(held(&owner), (1, 1));
    drop(victim);
    check(&mut owner);
    assert_eq!(held(&owner), (0, 0));
}

#[test]
fn a_slot_that_was_claimed_and_never_opened_is_freed_once_its_sender_is_reaped() {
    let mut owner = open(CONFIG);
    let (victim, _) = Victim::new(|_| _ = slots::claim(owner.inbox.segment()));
    check(&mut owner);
    assert_eq!(held(&owner), (1, 0));
    drop(victim);
    check(&mut owner);
    assert_eq!(held(&owner), (0, 0));
}

#[test]
fn a_sender_killed_before_it_rang_is_found() {
    let mut owner = open(CONFIG);
    let (victim, _) = Victim::new(|shm| take_large_ring(shm, &owner));
    victim.kill();
    let segment_header = owner.inbox.header();
    segment_header.slots_used.store(0, SeqCst);
    segment_header.doorbells[0].store(0, SeqCst);
    assert_eq!(check(&mut owner).frames, [(1, 0)]);
}
