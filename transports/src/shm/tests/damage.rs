//! A damaged word or address is reported, and not acted on.

use super::*;

const DIRECT: Config = Config { single_copy: true, ..CONFIG };

#[test]
fn a_damaged_header_slot_or_position_is_reported_to_the_sender() {
    let damages: [fn(&Shm); 3] = [
        |owner| owner.inbox.header().closed.store(1, SeqCst),
        |owner| owner.inbox.header().slots[0].set(State::Free),
        |owner| {
            let segment = owner.inbox.segment().clone();
            segment.ring(0, None).store_position(1 << 20, SeqCst);
        },
    ];
    for damage in damages {
        let mut owner = open(CONFIG);
        owner.set_introduction(&[0]);
        let (mut peer, _) = linked(&mut owner, 1);
        damage(&owner);
        let lost = check(&mut peer).lost;
        assert!(matches!(lost[..], [(0, Fault::Corrupt(_))]), "{lost:?}");
    }
}

#[test]
fn an_identity_or_host_with_any_bit_flipped_reaches_no_segment() {
    let (owner, mut sender) = (open(CONFIG), open(CONFIG));
    // A wrong descriptor only makes it ask, and another process's number could be a thread's here.
    let bits = 0..8 * (size_of::<u64>() + size_of::<address::Host>());
    for bit in bits {
        let mut address = owner.address().to_vec();
        address[bit / 8] ^= 1 << (bit % 8);
        let link = sender.connect(PeerId(bit as u32), &address).id;
        assert!(!sender.send(link, header(0), &[]), "bit {bit}");
        assert_eq!(drain(&mut sender).lost.len(), 1);
    }
    assert_eq!(held(&owner), (0, 0));
}

#[test]
fn an_offer_or_a_request_for_help_with_any_bit_flipped_is_refused() {
    let (mut receiver, mut sender) = (open(DIRECT), open(DIRECT));
    let (data, mut room) = (vec![7u8; 1 << 16], vec![0u8; 1 << 16]);
    let out = sender.connect(PeerId(0), receiver.address()).id;
    let back = receiver.connect(PeerId(1), sender.address()).id;
    // SAFETY: neither side is polled, so nothing is copied.
    let handle = unsafe { sender.expose(out, data.as_ptr(), data.len()) }.unwrap();
    // SAFETY: as above.
    assert!(unsafe { receiver.fetch(back, handle, room.as_mut_ptr(), room.len(), 0) });

    let ring = sender.inbox.segment().ring(0, None);
    let tag = Tag(ring.load_stamp(0, SeqCst) & !(3 << 30));
    // SAFETY: the request is the ring's first frame, and nobody releases it.
    let request = unsafe { frame::read(&ring, 0, tag) }.unwrap().1;
    for bit in 0..8 * request.len() {
        let mut damaged = request.to_vec();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(!sender.control_sink.copy_helper.accept(PeerId(0), &damaged), "bit {bit}");
    }
    assert!(sender.control_sink.copy_helper.accept(PeerId(0), request));

    for bit in (0..128).rev() {
        let mut damaged = handle;
        damaged.0[bit / 8] ^= 1 << (bit % 8);
        assert!(!direct::is_sound(damaged), "bit {bit}");
        // SAFETY: as above.
        assert!(!unsafe { receiver.fetch(back, damaged, room.as_mut_ptr(), room.len(), 1) });
    }
    assert!(matches!(receiver.links.next_lost(|_| false), Some((_, Fault::Corrupt(_)))));
}

#[test]
fn an_offset_beyond_a_heap_loses_its_peer_and_is_not_followed() {
    use crate::shm::heap::windows::Direction;

    for direction in [Direction::FromPeer, Direction::ToPeer] {
        for at in [(16 << 20) - 100, 16 << 20, 1 << 40, u64::MAX] {
            let (mut owner, heap) = (open(CONFIG), Heap::new());
            owner.share(&heap);
            let (_block, mut bytes) = (heap.alloc(4096).unwrap(), [0u8; 4096]);
            let (mut peer, link) = linked(&mut owner, 1);
            let start = bytes.as_mut_ptr().expose_provenance();
            // SAFETY: the range is that of `bytes`.
            let mut copy = |at| unsafe {
                peer.windows.copy((&mut peer.links, link), direction, start..start + 4096, at)
            };
            assert!(copy(0) && !copy(at), "{at}");
            assert!(matches!(peer.links.next_lost(|_| false), Some((_, Fault::Corrupt(_)))));
        }
    }
}
