//! Counts the calls to the transport while many peers are held up.

use tagwire_transports::{Link, LinkId};

use super::*;

const SIZES: [u32; 2] = [100, 3000];

/// A side that has sent one message to each of so many peers, flushing after each.
fn sent_to(peers: u32, room: Room) -> Side {
    let mut side = Side::new(0, &mut Rng::with_seed(1));
    side.mock.room = room;
    for peer in (0..peers).map(PeerId) {
        side.send_to(peer, 8, false);
        flush(&mut side, Retry::Few);
    }
    side
}

/// Gives how many frames it tried. No peer has any eager credit to begin with.
fn flush(side: &mut Side, retry: Retry) -> u32 {
    let before = side.mock.tries;
    let link = Link { id: LinkId(0), eager_limit: 1500, arrival: None };
    side.protocol.flush(&mut side.mock, retry, |_, _| (link, 0));
    side.mock.tries - before
}

#[test]
fn a_send_tries_a_few_frames_however_many_peers_are_held_up() {
    for peers in SIZES {
        for room in [Room::Own(0), Room::Shared(0)] {
            let tries = sent_to(peers, room).mock.tries;
            assert!((peers..=5 * peers).contains(&tries), "{tries} tries for {peers} sends");
        }
    }
}

#[test]
fn shared_room_goes_to_each_peer_at_the_cost_of_one_refusal() {
    for peers in SIZES {
        let mut side = sent_to(peers, Room::Shared(0));
        for _ in 1..peers {
            side.mock.room = Room::Shared(1);
            assert_eq!(flush(&mut side, Retry::All), 2);
        }
        assert_eq!(side.mock.sent.len() as u32, peers - 1);
    }
}

#[test]
fn every_refused_peer_gets_its_turn_and_all_do_on_request() {
    let mut side = sent_to(100, Room::Own(0));
    assert_eq!(flush(&mut side, Retry::All), 100);
    side.mock.room = Room::Own(100);
    (0..25).for_each(|_| assert_eq!(flush(&mut side, Retry::Few), 4));
    assert!(side.mock.sent.len() == 100 && !side.protocol.wants_flush());
}

#[test]
fn a_peer_that_owes_an_answer_about_credit_is_not_visited() {
    let side = sent_to(100, Room::Own(1000));
    assert!(side.protocol.is_held_up(PEER) && !side.protocol.wants_flush());
}
