//! What the conformance suite cannot see: slots, rings and doorbells, and damage to them.

mod damage;
mod mapping;
pub(super) mod processes;
mod relay;

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;

use super::frame::{JUMP, Tag};
use super::layout::LARGE_RINGS;
use super::outbound::Outbound;
use super::ring::Words;
use super::slots::State;
use super::*;

pub(super) const CONFIG: Config =
    Config { id: 0, credits: 64, single_copy: false, huge_pages: true, long_frames: true };

pub(super) fn open(config: Config) -> Shm {
    Shm::open(Config { id: getrandom::u64().unwrap(), ..config }).unwrap()
}

/// Peers introduce themselves by their number.
#[derive(Default)]
pub(super) struct Seen {
    pub frames: Vec<(u32, u64)>,
    pub lost: Vec<(u32, Fault)>,
}

impl Sink for Seen {
    fn introduce(&mut self, address: &[u8]) -> Option<PeerId> {
        Some(PeerId(address[0].into()))
    }

    fn frame(&mut self, from: PeerId, header: Header, _: &[u8]) -> ControlFlow<()> {
        self.frames.push((from.0, header.bits));
        ControlFlow::Continue(())
    }

    fn fetched(&mut self, _: u32, _: bool) {
        panic!("nothing is fetched");
    }

    fn lost(&mut self, peer: PeerId, fault: Fault) {
        self.lost.push((peer.0, fault));
    }
}

fn header(bits: u64) -> Header {
    Header { bits, ..Header::default() }
}

/// A sender with no segment of its own.
fn attached(owner: &Shm, number: u8) -> Outbound {
    let (name, spares) = (owner.address.name(), owner.contacts.spares());
    Outbound::open(&owner.segment_file, name, spares, &[number], CONFIG.credits).unwrap()
}

/// A whole peer, linked both ways, and its link to the owner.
fn linked(owner: &mut Shm, number: u8) -> (Shm, LinkId) {
    let mut peer = open(CONFIG);
    peer.set_introduction(&[number]);
    let link = peer.connect(PeerId(0), owner.address()).id;
    owner.connect(PeerId(number.into()), peer.address());
    (peer, link)
}

/// Polls often enough to look at every slot.
fn drain(owner: &mut Shm) -> Seen {
    let mut seen = Seen::default();
    (0..600).for_each(|_| _ = owner.poll(&mut seen));
    seen
}

/// The same, after a check of the peers.
fn check(owner: &mut Shm) -> Seen {
    owner.check_peers();
    drain(owner)
}

/// How many slots and large rings are taken.
fn held(owner: &Shm) -> (usize, usize) {
    let segment_header = owner.inbox.header();
    let slots = segment_header.slots.iter().filter(|slot| slot.get().0 != State::Free);
    (
        slots.count(),
        segment_header.large_rings.iter().filter(|ring| ring.load(Relaxed) != 0).count(),
    )
}

/// Sends as long a frame as the sender's ring takes, and gives that length.
fn send_long(sender: &mut Outbound) -> usize {
    let mut len = 0;
    assert!(sender.send_with(Lane::Data, 8192, |room| {
        len = room.len();
        (header(0), len)
    }));
    len
}

#[test]
fn a_corrupt_stamp_or_jump_loses_only_its_sender() {
    let jump = |to| Tag::new(JUMP, 0, to);
    let too_long = Tag::new(1, 0, 1 << 20);
    for tag in [too_long, Tag::new(0xF0, 0, 0), jump(0), jump(1), jump(LARGE_RINGS + 1)] {
        let mut owner = open(CONFIG);
        let (mut bad, mut good) = (attached(&owner, 1), attached(&owner, 2));
        assert!(bad.send(header(7), &[]));
        let ring = owner.inbox.segment().ring(0, None);
        let lap = ring.load_stamp(0, Relaxed) & 3 << 30;
        ring.store_stamp(1, lap | tag.0, SeqCst);
        let seen = drain(&mut owner);
        assert_eq!(seen.frames, [(1, 7)]);
        assert!(matches!(seen.lost[..], [(1, Fault::Corrupt(_))]), "{:?}", seen.lost);
        assert!(bad.refusal().is_some() && good.send(header(8), &[]));
        assert_eq!(drain(&mut owner).frames, [(2, 8)]);
    }
}

#[test]
fn what_a_frame_wrote_beyond_its_length_never_passes_for_a_stamp() {
    for (room, lap) in [(1000, 0x40), (1000, 0x80), (8192, 0x40), (8192, 0x80)] {
        let mut owner = open(CONFIG);
        let mut sender = attached(&owner, 1);
        send_long(&mut sender);
        let mut seen = drain(&mut owner);
        // After a lap of these, every line has begun a frame.
        let mut send_short = |sender: &mut Outbound, count| {
            for _ in 0..count {
                assert!(sender.send(header(1), &[]));
                (0..2).for_each(|_| _ = owner.poll(&mut seen));
            }
        };
        send_short(&mut sender, 9000);
        assert!(sender.send_with(Lane::Data, room, |room| {
            room.as_chunks_mut().0.fill([1, 0, 0, lap]);
            (header(1), 0)
        }));
        send_short(&mut sender, 200);
        assert_eq!(seen.frames[1..], [(1, 1); 9201]);
        assert!(seen.lost.is_empty(), "{:?}", seen.lost);
    }
}

#[test]
fn a_waiter_is_next_once_its_source_has_a_frame_on_another_cpu() {
    let mut middle = open(CONFIG);
    middle.set_introduction(&[0]);
    let ((mut first, link), (mut last, _)) = (linked(&mut middle, 1), linked(&mut middle, 2));
    drain(&mut middle);
    drain(&mut last);
    (0..links::WAITS_FOR_OVERVIEW).for_each(|_| drop(last.ring_signs(Some(PeerId(0)))));
    let waits = last.ring_signs(Some(PeerId(0))).unwrap();
    assert!(!waits.is_next(1), "its source does not wait");
    middle.ring_signs(Some(PeerId(1))).unwrap().is_next(0);
    assert!(!waits.is_next(1), "its source has nothing");
    assert!(first.send(link, header(7), &[]));
    assert!(waits.is_next(1) && !waits.is_next(0) && !waits.has_news());
    middle.inbox.header().awaited.0.store(u64::MAX, Relaxed);
    assert!(!waits.is_next(1), "a hint that points outside the segment");
}

#[test]
fn large_rings_pass_from_idle_senders_to_busy_ones() {
    let mut owner = open(CONFIG);
    let mut idle: Vec<_> = (0..LARGE_RINGS).map(|number| attached(&owner, number as u8)).collect();
    let mut busy = attached(&owner, 100);
    let large = idle.iter_mut().map(send_long).min().unwrap();
    assert!(send_long(&mut busy) < large);
    assert_eq!(drain(&mut owner).frames.len(), LARGE_RINGS + 1);

    idle[3].tidy();
    drain(&mut owner);
    assert!(send_long(&mut busy) < large, "a ring that was just used is kept");
    idle[3].tidy();
    drain(&mut owner);
    assert_eq!(send_long(&mut busy), large);
    assert!(send_long(&mut idle[3]) < large);
    let mut frames = drain(&mut owner).frames;
    frames.sort_unstable();
    assert_eq!(frames, [(3, 0), (100, 0)]);
}

#[test]
fn the_slot_and_ring_of_a_closed_sender_are_used_again() {
    let mut owner = open(CONFIG);
    for number in 1..20 {
        let (mut peer, link) = linked(&mut owner, number);
        // Fewer each time, so that old frames lie beyond the new ones.
        let count = 25 - u64::from(number);
        (0..count).for_each(|bits| assert!(peer.send(link, header(bits), &[])));
        send_long(peer.links.outbound(link).unwrap());
        peer.shut_down();
        owner.check_peers();
        let seen = drain(&mut owner);
        let sent: Vec<_> = (0..count).chain([0]).map(|bits| (number.into(), bits)).collect();
        assert_eq!((seen.frames, seen.lost), (sent, vec![(number.into(), Fault::Closed)]));
        assert_eq!(owner.inbox.header().slots_used.load(Relaxed), 1);
        assert_eq!(held(&owner), (0, 0));
    }
}

#[test]
fn a_frame_that_missed_the_doorbell_is_found() {
    let mut owner = open(CONFIG);
    let mut senders: Vec<_> = (0..40).map(|number| attached(&owner, number)).collect();
    drain(&mut owner);
    let mut missed = 0;
    for (number, sender) in senders.iter_mut().enumerate() {
        assert!(sender.send(header(5), &[]));
        missed += owner.inbox.header().doorbell.0.swap(0, SeqCst);
        owner.inbox.header().doorbells[number].store(0, SeqCst);
        assert_eq!(drain(&mut owner).frames, [(number as u32, 5)]);
    }
    assert!(missed >= 20, "only {missed} senders were parked");
}

#[test]
fn a_segment_with_255_senders_takes_at_most_4_mib() {
    let mut owner = open(CONFIG);
    let mut senders: Vec<_> = (0..255).map(|number| attached(&owner, number)).collect();
    for _ in 0..20 {
        senders.iter_mut().for_each(|sender| _ = send_long(sender));
        assert_eq!(drain(&mut owner).frames.len(), 255);
    }
    let bytes = owner.segment_file.metadata().unwrap().blocks() * 512;
    assert!((1 << 20..=4 << 20).contains(&bytes), "{bytes} bytes");
}

#[test]
fn a_sender_seen_halfway_through_its_close_loses_no_frame() {
    let mut owner = open(CONFIG);
    let (mut peer, link) = linked(&mut owner, 1);
    drain(&mut owner);
    assert!(peer.send(link, header(7), &[]));
    // It has hung up, and the owner's look at its segment header does not show it closed.
    peer.links.fail_all();
    owner.check_peers();
    let mut seen = Seen::default();
    owner.report_losses(&mut seen);
    assert_eq!((seen.frames, seen.lost), (vec![(1, 7)], vec![(1, Fault::Closed)]));
}

#[test]
fn a_closed_sender_that_cannot_be_connected_to_loses_no_frame() {
    let (mut owner, mut peer) = (open(CONFIG), open(CONFIG));
    peer.set_introduction(&[1]);
    let link = peer.connect(PeerId(0), owner.address()).id;
    drain(&mut owner);
    assert!(peer.send(link, header(7), &[]));
    peer.shut_down();
    // As when the kernel refuses a look at a process that is exiting.
    owner.connect(PeerId(1), &[]);
    let mut seen = Seen::default();
    owner.report_losses(&mut seen);
    assert_eq!((seen.frames, seen.lost), (vec![(1, 7)], vec![(1, Fault::Closed)]));
}

#[test]
fn a_refused_slot_and_its_ring_are_freed_once_the_sender_has_hung_up() {
    let mut owner = open(CONFIG);
    let (mut peer, link) = linked(&mut owner, 1);
    send_long(peer.links.outbound(link).unwrap());
    drain(&mut owner);
    owner.disconnect(LinkId(0), Fault::Corrupt("nonsense"));
    drain(&mut owner);
    check(&mut owner);
    assert_eq!(held(&owner), (1, 1), "the sender may still write");
    peer.check_peers();
    check(&mut owner);
    assert_eq!(held(&owner), (0, 0));
}

#[test]
fn a_senders_view_of_its_slot_prefers_the_owners_numa_node() {
    const MPOL_F_ADDR: usize = 2;
    let policy = |at: *mut u8, flags: usize| {
        let (mut mode, mut nodes) = (0, [0u64; 16]);
        // SAFETY: the kernel fills locals of the sizes given, and does not touch `at`.
        let result = unsafe {
            libc::syscall(
                libc::SYS_get_mempolicy,
                &raw mut mode,
                &raw mut nodes,
                1024usize,
                at,
                flags,
            )
        };
        (result == 0).then_some((mode, nodes))
    };
    if policy(std::ptr::null_mut(), 0).is_none() {
        let note = b"skipped: this kernel or container has no NUMA policies\n";
        return io::Write::write_all(&mut io::stderr(), note).unwrap();
    }
    let mut node = 0u32;
    // SAFETY: the pointers are to locals of the right types, and only this thread is pinned.
    unsafe {
        let mut cpus = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cpus), &cpus), 0);
        libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize);
    }
    let mut nodes = [0; 16];
    nodes[node as usize / 64] = 1 << (node % 64);
    let owner = open(CONFIG);
    let (name, spares) = (owner.address.name(), owner.contacts.spares());
    let view = Segment::attach(&owner.segment_file, name, spares).unwrap().unwrap();
    let last = layout::SENDER_SLOTS - 1;
    view.map_slot(&owner.segment_file, last).and(view.map_large_ring(0)).unwrap();
    for ring in [view.ring(last, Some(0)), view.ring(last, None)] {
        assert_eq!(policy(ring.line(0), MPOL_F_ADDR), Some((libc::MPOL_PREFERRED, nodes)));
    }
}
