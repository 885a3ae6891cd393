//! Two engines that do what a script says, while something damages the traffic between them.

use std::time::Duration;

use tagwire::Settings;
use tagwire::raw::{Engine, Outcome, Pattern, PeerId, Receive, Send, Source, Target};

use crate::clock;
use crate::script::Script;

/// One for each way of travelling.
const LENGTHS: [usize; 8] = [0, 8, 100, 1500, 5000, 20_000, 70_000, 300_000];
const PAUSES: [Duration; 4] = [
    Duration::from_micros(10),
    Duration::from_millis(1),
    Duration::from_millis(30),
    Duration::from_secs(3),
];
/// These bound the time of a run.
const MOST_OPERATIONS: usize = 24;
const MOST_STEPS: usize = 100;
const GUARD: [u8; 64] = [0xEE; 64];
static DATA: [u8; LENGTHS[7]] = [1; _];

/// What carries the traffic.
pub trait Wire {
    /// Does some damage, or plans it.
    fn damage(&mut self, script: &mut Script);

    fn pass_time(&mut self, time: Duration) {
        clock::advance(time);
    }
}

pub fn settings(changes: &[(&str, &str)]) -> Settings {
    let change = |settings: Settings, &(name, value): &(&str, &str)| settings.set(name, value);
    changes.iter().try_fold(Settings::default(), change).unwrap()
}

struct Operation {
    /// A receive's room between guards.
    room: Vec<u8>,
    has_ended: bool,
}

struct Side {
    /// Dropped before the rooms.
    engine: Engine,
    peer: PeerId,
    /// By token.
    operations: Vec<Operation>,
    is_closing: bool,
    successes: usize,
}

impl Side {
    fn may_start(&self) -> bool {
        !self.is_closing && self.operations.len() < MOST_OPERATIONS
    }

    fn add(&mut self, room: Vec<u8>) -> u64 {
        self.operations.push(Operation { room, has_ended: false });
        self.operations.len() as u64 - 1
    }

    fn send(&mut self, len: usize, synchronous: bool) {
        // SAFETY: the data is static, and no length is beyond it.
        let source = unsafe { Source::new(DATA.as_ptr(), len, None) };
        let (token, peer) = (self.add(Vec::new()), self.peer);
        let send = Send { source, bits: 0, token, peer, word: 0, synchronous, awaited: false };
        if let Some(completion) = self.engine.start_send(send).unwrap() {
            self.end(completion.token, completion.outcome);
        }
    }

    fn receive(&mut self, len: usize) {
        let mut room = vec![GUARD[0]; len + 2 * GUARD.len()];
        // SAFETY: the room is left alone until the engine has shut down.
        let target = unsafe { Target::new(room.as_mut_ptr().add(GUARD.len()), len, None) };
        let (token, anything) = (self.add(room), Pattern { source: None, bits: 0, ignore: !0 });
        self.engine.recv(anything, Receive { target, token }).unwrap();
    }

    fn poll(&mut self) {
        if self.is_closing {
            let _ = self.engine.close_step();
        } else {
            self.engine.progress();
        }
        while let Some(completion) = self.engine.pop_completion() {
            self.end(completion.token, completion.outcome);
        }
    }

    fn end(&mut self, token: u64, outcome: Outcome) {
        let has_ended = &mut self.operations[token as usize].has_ended;
        assert!(!std::mem::replace(has_ended, true), "operation {token} has ended twice");
        self.successes += usize::from(outcome == Outcome::Done);
    }

    fn finish(mut self) -> usize {
        if self.engine.is_open() {
            self.engine.report();
        }
        self.engine.shut_down();
        for Operation { room, .. } in self.operations.iter().filter(|it| !it.room.is_empty()) {
            assert!(room.starts_with(&GUARD) && room.ends_with(&GUARD), "a write beside a buffer");
        }
        self.successes
    }
}

/// Says how many sends and receives have succeeded.
pub fn run(engines: [Engine; 2], wire: &mut impl Wire, script: &mut Script) -> usize {
    let mut others = [1, 0].map(|other| engines[other].address().to_vec()).into_iter();
    let mut sides = engines.map(|mut engine| {
        let peer = engine.add_peer(&others.next().unwrap()).unwrap();
        Side { engine, peer, operations: Vec::new(), is_closing: false, successes: 0 }
    });
    for _ in 0..MOST_STEPS {
        let step = script.byte();
        let side = &mut sides[usize::from(step % 2)];
        match step / 2 % 16 {
            _ if script.is_over() => break,
            0..3 if side.may_start() => side.send(script.pick(&LENGTHS), script.flag()),
            3..6 if side.may_start() => side.receive(script.pick(&LENGTHS)),
            6..10 => wire.damage(script),
            10 => side.poll(),
            11 if !side.is_closing => _ = side.engine.cancel_send(side.peer, script.byte().into()),
            12 if side.engine.is_open() => _ = side.engine.arm(),
            13 if step > 200 => side.is_closing = true,
            _ => talk(&mut sides, wire, script.pick(&PAUSES), 3),
        }
    }
    PAUSES.into_iter().for_each(|pause| talk(&mut sides, wire, pause, 12));
    sides.map(Side::finish).iter().sum()
}

fn talk(sides: &mut [Side; 2], wire: &mut impl Wire, pause: Duration, rounds: usize) {
    for _ in 0..rounds {
        sides.iter_mut().for_each(Side::poll);
        wire.pass_time(pause);
    }
}
