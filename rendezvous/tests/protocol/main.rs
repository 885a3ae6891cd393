//! Two protocols talk over a mock transport that damages frames and invents others. Whatever
//! arrives, nothing panics, no write leaves its buffer, and every operation completes once.

mod effort;
mod side;

use fastrand::Rng;
use tagwire_rendezvous::Retry;
use tagwire_transports::{Header, PeerId};

use self::side::{LONGEST, PEER, Room, Side};

fn number(random: &mut Rng) -> u64 {
    [random.u64(..4), random.u64(..5000), u64::MAX - random.u64(..4), random.u64(..)]
        [random.usize(..4)]
}

/// What arrives in place of a frame.
fn damage(
    random: &mut Rng,
    (mut header, mut payload): (Header, Vec<u8>),
) -> Vec<(Header, Vec<u8>)> {
    let len = payload.len();
    match random.u8(..9) {
        0 => return Vec::new(),
        1 => return vec![(header, payload); 2],
        2 => header.kind = random.u8(..28),
        3 => header.word = number(random) as u32,
        4 => header.bits = number(random),
        5 => payload.resize(random.usize(..len + 40), 0),
        // Lengths and numbers lie at either end.
        6 if len > 0 => payload[random.usize(..len.min(32))] = random.u8(..),
        7 if len > 0 => payload[len - 1 - random.usize(..len.min(8))] = random.u8(..),
        _ => {
            let (word, bits) = (number(random) as u32, number(random));
            header = Header { kind: random.u8(..28), word, bits };
            payload = (0..[0, 8, 32, 200][random.usize(..4)]).map(|_| random.u8(..)).collect();
        }
    }
    vec![(header, payload)]
}

/// Damages so many frames in a hundred; gives the successes, and whether a side objected.
fn converse(seed: u64, percent: u8) -> (usize, bool) {
    let random = &mut Rng::with_seed(seed);
    let limit = [0, 4 << 10, 8 << 10, 1 << 20][random.usize(..4)];
    let mut sides = [Side::new(limit, random), Side::new(limit, random)];
    for _ in 0..400 {
        sides.swap(0, random.usize(..2));
        let [side, other] = &mut sides;
        let len = random.usize(..=LONGEST) >> random.u8(..8);
        match random.u8(..8) {
            0 => side.send_to(PEER, len, random.bool()),
            1 => side.receive(if random.bool() { len } else { LONGEST }),
            2 if random.u8(..8) == 0 => side.drop_oldest(),
            2..5 => side.step(limit),
            _ => {
                for frame in other.mock.sent.drain(..other.mock.sent.len().min(3)) {
                    match random.u8(..100) < percent {
                        true => damage(random, frame).into_iter().for_each(|it| side.take(it)),
                        false => side.take(frame),
                    }
                }
            }
        }
    }
    let objected = sides.iter().any(|side| side.mock.fault.is_some());
    (sides.map(|side| side.end(limit)).iter().sum(), objected)
}

#[test]
fn sound_frames_are_never_objected_to() {
    for seed in 0..500 {
        let (successes, objected) = converse(seed, 0);
        assert!(successes > 0 && !objected, "seed {seed}");
    }
}

#[test]
fn damaged_frames_cost_the_peer_and_nothing_else() {
    for percent in [2, 10, 100] {
        let objections = (0..2000).filter(|&seed| converse(seed, percent).1).count();
        assert!(objections > 500, "{objections} objections at {percent}%");
    }
}

#[test]
fn a_long_message_that_lacks_credit_is_offered_and_gets_some_for_the_next() {
    // The first credit is a 128th of this, which is less than a message.
    const LIMIT: usize = 256 << 10;
    let random = &mut Rng::with_seed(1);
    let [mut sender, mut receiver] = [(); 2].map(|()| Side::new(LIMIT, random));
    (sender.mock.room, receiver.mock.room) = (Room::Own(u32::MAX), Room::Own(u32::MAX));
    sender.mock.always_prefers_frames = true;
    for has_credit in [false, true, true] {
        sender.send_to(PEER, LONGEST, false);
        sender.step(LIMIT);
        assert_eq!(sender.protocol.pop_completion().is_some(), has_credit);
        receiver.receive(LONGEST);
        for _ in 0..10 {
            sender.mock.sent.drain(..).for_each(|it| receiver.take(it));
            receiver.step(LIMIT);
            receiver.mock.sent.drain(..).for_each(|it| sender.take(it));
            sender.step(LIMIT);
        }
        assert_eq!(sender.protocol.pop_completion().is_some(), !has_credit);
        assert_eq!(receiver.protocol.pop_completion().map(|it| it.len), Some(LONGEST));
    }
}
