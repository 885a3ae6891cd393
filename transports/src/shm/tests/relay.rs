//! An offered message arrives whole whoever copies it, and a piece that is out of place is refused.

use super::*;

const LEN: usize = (3 << 20) + 5;

#[derive(Default)]
struct Ends {
    fetched: Option<bool>,
    lost: Option<Fault>,
}

impl Sink for Ends {
    fn introduce(&mut self, _: &[u8]) -> Option<PeerId> {
        Some(PeerId(0))
    }

    fn frame(&mut self, _: PeerId, _: Header, _: &[u8]) -> ControlFlow<()> {
        panic!("the transport's own frames are all that is sent");
    }

    fn fetched(&mut self, _: u32, complete: bool) {
        assert_eq!(self.fetched.replace(complete), None);
    }

    fn lost(&mut self, _: PeerId, fault: Fault) {
        self.lost = Some(fault);
    }
}

/// Starts a fetch that is to be relayed, lets the sender `act`, and then polls only the receiver.
fn fetch_after(act: impl FnOnce(&mut Shm, LinkId, &mut Shm, &mut Ends)) -> (Ends, bool) {
    let data: Vec<u8> = (0..LEN).map(|at| (at % 251) as u8).collect();
    let (mut room, mut ends) = (vec![0u8; LEN], Ends::default());
    let [mut sender, mut receiver] = [(); 2].map(|()| open(Config { single_copy: true, ..CONFIG }));
    let out = sender.connect(PeerId(0), receiver.address()).id;
    let back = receiver.connect(PeerId(0), sender.address()).id;
    // SAFETY: the buffers outlive both ends, and are not used until the fetch has been reported.
    unsafe {
        let handle = sender.expose(out, data.as_ptr(), LEN).unwrap();
        assert!(receiver.fetch(back, handle, room.as_mut_ptr(), LEN, 0));
    }
    act(&mut sender, out, &mut receiver, &mut ends);
    let start = std::time::Instant::now();
    while ends.fetched.is_none() {
        assert!(start.elapsed().as_secs() < 60, "the fetch never ends");
        receiver.poll(&mut ends);
    }
    (ends, room == data)
}

#[test]
fn the_receiver_reads_whatever_the_sender_leaves() {
    for polls in [0, 1, 3, 100] {
        let (ends, is_whole) = fetch_after(|sender, out, _, _| {
            (0..polls).for_each(|_| _ = sender.poll(&mut Ends::default()));
            // One frame is the move to a large ring.
            assert_eq!(sender.links.outbound(out).unwrap().frames() > 1, polls > 0);
        });
        assert!(ends.fetched == Some(true) && is_whole, "after {polls} polls");
    }
}

#[test]
fn both_sides_may_copy_in_turn() {
    let (ends, is_whole) = fetch_after(|sender, _, receiver, ends| {
        for _ in 0..1000 {
            sender.poll(&mut Ends::default());
            receiver.poll(ends);
        }
    });
    assert!(ends.fetched == Some(true) && is_whole);
}

#[test]
fn a_piece_that_is_out_of_place_loses_its_sender() {
    let last = (LEN / 4096) as u64;
    for (unit, len) in [(last, 6), (last - 1, 5), (last + 1, 0), (1 << 16 | last, 5), (0, 64)] {
        let (ends, _) = fetch_after(|sender, out, receiver, ends| {
            let header = Header { kind: frame::PIECE, word: 1, bits: unit };
            assert!(sender.send(out, header, &vec![0; len]));
            (0..10).for_each(|_| _ = receiver.poll(ends));
        });
        assert!(matches!(ends.lost, Some(Fault::Corrupt(_))), "{len} bytes at {unit}");
    }
}
