//! The parts that need no socket: the parsers, and what is kept of a stream.

use fastrand::Rng;
use zerocopy::IntoBytes;

use super::outgoing::Outgoing;
use super::wire::{Hello, Item, MAX_FRAME, Parser, Record};
use crate::Header;

fn noise(random: &mut Rng, len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| random.u8(..)).take(len).collect()
}

/// Each record with all of its payload, and how the stream ends, if it is fed in these cuts.
fn parse(mut bytes: &[u8], mut cut: impl FnMut() -> usize) -> (Vec<(Record, Vec<u8>)>, bool) {
    let (mut parser, mut found) = (Parser::default(), Vec::<(Record, Vec<u8>)>::new());
    while let Some(next) = bytes.split_off(..cut().min(bytes.len())).filter(|it| !it.is_empty()) {
        let fed = parser.feed::<&str>(next, |item| {
            match item {
                Item::Record(record, payload) => found.push((record, payload.to_vec())),
                Item::Data(data) => found.last_mut().unwrap().1.extend(data),
            }
            Ok(())
        });
        if fed.is_err() {
            return (found, false);
        }
    }
    (found, true)
}

#[test]
fn a_stream_reads_the_same_however_it_is_cut_or_damaged() {
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        let record = |_| {
            let kind = [1, Record::CHUNK, Record::ACK][random.usize(..3)];
            let len = random.usize(..=MAX_FRAME) >> random.u8(..20);
            let header = Header { kind, word: random.u32(..), bits: random.u64(..) };
            (Record::new(header, len, random.bool(), random.u64(..)), noise(&mut random, len))
        };
        let records: Vec<_> = (0..8).map(record).collect();
        let encode = |(record, payload): &(Record, Vec<u8>)| [record.as_bytes(), payload].concat();
        let mut bytes: Vec<_> = records.iter().flat_map(encode).collect();
        assert!(parse(&bytes, || 1 << random.u8(..12)) == (records, true));
        bytes[random.usize(..4)] = random.u8(..);
        assert!(parse(&bytes, || 1 << random.u8(..12)) == parse(&bytes, || usize::MAX));
    }
}

#[test]
fn a_hello_is_awaited_until_it_is_whole_and_anything_else_is_refused_at_once() {
    let bytes = Hello::new(Hello::OPEN, 1, 2).encode([b"own", b"whole"]);
    assert!((0..bytes.len()).all(|len| matches!(Hello::parse(&bytes[..len]), Ok(None))));
    let bytes = [&bytes[..], b"rest"].concat();
    let greeting = Hello::parse(&bytes).unwrap().unwrap();
    assert_eq!((greeting.addresses, greeting.rest), ([&b"own"[..], b"whole"], &b"rest"[..]));
    Hello::parse(b"G").unwrap_err();
}

#[test]
fn the_stream_can_be_taken_up_at_any_byte_that_is_not_acknowledged() {
    let mut random = Rng::with_seed(1);
    let (mut outgoing, mut all, mut lent) = (Outgoing::default(), Vec::new(), Vec::new());
    for exposure in 0..3000 {
        let len = random.usize(1..100);
        let data = noise(&mut random, len);
        all.extend_from_slice(&data);
        if random.bool() {
            outgoing.room(len + 3)[..len].copy_from_slice(&data);
            outgoing.commit(len);
        } else {
            // SAFETY: it is kept unchanged until it is given back.
            unsafe { outgoing.lend(exposure, &data[..]) };
            lent.push((exposure, data));
        }
        match random.u8(..8) {
            0 => outgoing.acknowledge(random.u64(outgoing.acked()..=outgoing.end())).unwrap(),
            1 => outgoing.trim(),
            2 => {
                for (exposure, mut data) in lent.drain(..) {
                    outgoing.give_back(exposure);
                    data.fill(0);
                }
            }
            _ => {}
        }
        let from = random.u64(outgoing.acked().saturating_sub(5000)..=outgoing.end());
        let found = outgoing.from(from).collect::<Vec<_>>().concat();
        let kept = from.max(outgoing.acked()) as usize;
        assert!(found.len() == all.len() - from as usize && found.ends_with(&all[kept..]));
    }
    outgoing.acknowledge(outgoing.end() + 1).unwrap_err();
}
