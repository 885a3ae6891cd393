//! Runs the ring's own code under loom, which tries every interleaving and weak-memory outcome.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU32, AtomicU64};
use loom::thread;

use super::{Consumer, FIRST_LAP, LAP_MASK, Producer, Words};
use crate::Lane;

const JUMP: u32 = 0x100;
/// A tag that no frame has: a consumer that sees it took payload for a stamp.
const PAYLOAD: u32 = 0x200;

/// Which ordering a faulty memory drops, to show that the model notices.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    RelaxedStamp,
    RelaxedPosition,
    NoClearing,
}

struct Line {
    stamp: AtomicU32,
    body: UnsafeCell<usize>,
}

// SAFETY: loom fails the model on any access to `body` that is not ordered.
unsafe impl Sync for Line {}

#[derive(Clone)]
struct Model {
    lines: Arc<[Line]>,
    position: Arc<AtomicU64>,
    flaw: Flaw,
}

impl Model {
    /// A ring full of leftovers that look like stamps of the first lap.
    fn new(lines: usize, position: &Arc<AtomicU64>, flaw: Flaw) -> Self {
        let stale = if flaw == Flaw::NoClearing { 0 } else { FIRST_LAP | PAYLOAD };
        let line = |_| Line { stamp: AtomicU32::new(stale), body: UnsafeCell::new(0) };
        Self { lines: (0..lines).map(line).collect(), position: position.clone(), flaw }
    }

    fn order(&self, flaw: Flaw, order: Ordering) -> Ordering {
        if self.flaw == flaw { Relaxed } else { order }
    }
}

impl Words for Model {
    fn lines(&self) -> u32 {
        self.lines.len() as u32
    }
    fn load_stamp(&self, line: u32, order: Ordering) -> u32 {
        self.lines[line as usize].stamp.load(order)
    }
    fn store_stamp(&self, line: u32, stamp: u32, order: Ordering) {
        if stamp != 0 || self.flaw != Flaw::NoClearing {
            self.lines[line as usize].stamp.store(stamp, self.order(Flaw::RelaxedStamp, order));
        }
    }
    fn load_position(&self, order: Ordering) -> u64 {
        self.position.load(order)
    }
    fn store_position(&self, position: u64, order: Ordering) {
        self.position.store(position, self.order(Flaw::RelaxedPosition, order));
    }
}

fn produce(producer: &mut Producer<Model>, number: usize, lines: u32) {
    let mut taken = None;
    if lines <= 2 && (lines == 1 || number.is_multiple_of(2)) {
        // A ring this small has no room for data, so the lines are reserved as for control.
        producer.clear_until =
            producer.reserve(lines, Lane::Control).map_or(0, |line| line + lines);
        taken = producer.take_lines(lines == 2);
    }
    let first = loop {
        match taken.map(|(line, _)| line).or_else(|| producer.reserve(lines, Lane::Control)) {
            Some(first) => break first,
            None => thread::yield_now(),
        }
    };
    let ring = producer.words().lines.clone();
    for (index, line) in ring[first as usize..][..lines as usize].iter().enumerate() {
        // SAFETY: the lines are reserved, which is what loom checks.
        line.body.with_mut(|body| unsafe { *body = number });
        if index > 0 {
            // The worst payload: a valid stamp of the next lap.
            line.stamp.store((producer.cursor.lap ^ LAP_MASK) | PAYLOAD, Relaxed);
        }
    }
    match taken {
        Some((line, lap)) => producer.words().store_stamp(line, lap | lines, Ordering::Release),
        None => producer.publish(lines, lines, lines),
    }
}

fn next(consumer: &mut Consumer<Model>) -> (u32, u32) {
    loop {
        match consumer.await_frame(|| false) {
            Some(frame) => return frame,
            None => thread::yield_now(),
        }
    }
}

/// Sends frames of these lengths through a ring of four lines; a length of 0 is a jump.
fn check(frames: &'static [u32], flaw: Flaw) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let position = Arc::new(AtomicU64::new(0));
        let [ring, other] = [(); 2].map(|()| Model::new(4, &position, flaw));
        let mut producer = Producer::new(ring.clone(), 8);
        let mut consumer = Consumer::new(ring, 8);
        let target = other.clone();
        let sender = thread::spawn(move || {
            for (number, &lines) in frames.iter().enumerate() {
                match lines {
                    0 => producer.jump(JUMP, target.clone()),
                    _ => produce(&mut producer, number + 1, lines),
                }
            }
        });
        for (number, &lines) in frames.iter().enumerate() {
            let (first, tag) = next(&mut consumer);
            assert_eq!(tag, if lines == 0 { JUMP } else { lines }, "a false stamp");
            for line in &consumer.words().lines[first as usize..][..lines as usize] {
                // SAFETY: the frame is published and not released, which is what loom checks.
                assert_eq!(line.body.with(|body| unsafe { *body }), number + 1);
            }
            match lines {
                0 => consumer.jump(other.clone()),
                1 | 2 => consumer.release_short(1, lines),
                _ => consumer.release(lines),
            }
        }
        sender.join().unwrap();
    });
}

const OVER_OLD_PAYLOAD: &[u32] = &[2, 2, 1, 1];

#[test]
fn old_payload_is_never_taken_for_a_frame() {
    check(OVER_OLD_PAYLOAD, Flaw::None);
}

#[test]
fn a_frame_that_would_wrap_starts_again_at_the_first_line() {
    check(&[1, 2, 2, 1], Flaw::None);
}

#[test]
fn order_holds_across_a_jump_into_a_used_ring() {
    check(&[2, 0, 1, 2, 1], Flaw::None);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_notices_a_relaxed_stamp() {
    check(OVER_OLD_PAYLOAD, Flaw::RelaxedStamp);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_notices_a_relaxed_position() {
    check(OVER_OLD_PAYLOAD, Flaw::RelaxedPosition);
}

#[test]
#[should_panic(expected = "a false stamp")]
fn the_model_notices_payload_left_in_a_stamps_place() {
    check(OVER_OLD_PAYLOAD, Flaw::NoClearing);
}
