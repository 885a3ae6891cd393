//! Records that are damaged or made up, between two protocols on a mock transport.

#[path = "../../rendezvous/tests/protocol/side.rs"]
#[expect(dead_code, reason = "the protocol's own tests use the rest")]
mod side;

use tagwire_transports::Header;

use self::side::{LONGEST, PEER, Side};
use crate::script::{Ambush, Script};

/// A frame as one string of bytes, and back.
fn join((Header { kind, word, bits }, payload): (Header, Vec<u8>)) -> Vec<u8> {
    [&[kind][..], &word.to_le_bytes(), &bits.to_le_bytes(), &payload].concat()
}

fn split(frame: &[u8]) -> Option<(Header, Vec<u8>)> {
    let (&kind, rest) = frame.split_first()?;
    let (&word, rest) = rest.split_first_chunk()?;
    let (&bits, payload) = rest.split_first_chunk()?;
    let (word, bits) = (u32::from_le_bytes(word), u64::from_le_bytes(bits));
    Some((Header { kind: kind % Header::RESERVED, word, bits }, payload.to_vec()))
}

pub fn run(script: &mut Script) -> usize {
    let random = &mut fastrand::Rng::with_seed(script.byte().into());
    let limit = script.pick(&[1 << 20, 8 << 10, 4 << 10, 0]);
    let (mut sides, mut ambush) = ([(); 2].map(|()| Side::new(limit, random)), Ambush::default());
    while !script.is_over() {
        let step = script.byte();
        sides.swap(0, usize::from(step % 2));
        let [side, other] = &mut sides;
        match step / 2 % 16 {
            0..3 => side.send_to(PEER, script.short() % LONGEST, script.flag()),
            3..6 => side.receive(script.short() % LONGEST),
            6..8 => ambush.add(script),
            8..10 => {
                let len = script.byte();
                split(script.bytes(len.into())).into_iter().for_each(|frame| side.take(frame));
            }
            10 => side.drop_oldest(),
            11 => _ = side.protocol.cancel_send(PEER, script.byte().into()),
            _ => {
                for mut frame in other.mock.sent.drain(..).map(join) {
                    ambush.pass(&mut frame);
                    split(&frame).into_iter().for_each(|frame| side.take(frame));
                }
                side.step(limit);
            }
        }
    }
    sides.map(|side| side.end(limit)).iter().sum()
}
