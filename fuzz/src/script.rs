//! Reading an input as choices, and the damage that it asks for.

use std::cell::Cell;
use std::collections::VecDeque;

thread_local! {
    /// How many messages have met an [`Ambush`] on this thread.
    pub static AMBUSHED: Cell<usize> = const { Cell::new(0) };
}

/// What is left of an input. After its end it gives zeroes.
pub struct Script<'a>(pub &'a [u8]);

impl<'a> Script<'a> {
    pub fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    /// At most so many.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        self.0.split_off(..most.min(self.0.len())).unwrap_or_default()
    }

    pub fn byte(&mut self) -> u8 {
        self.bytes(1).first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub fn short(&mut self) -> usize {
        u16::from_le_bytes([self.byte(), self.byte()]).into()
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Up to 31 bytes.
    pub fn few(&mut self) -> &'a [u8] {
        let len = self.byte() % 32;
        self.bytes(len.into())
    }
}

#[derive(Clone, Copy)]
enum Change {
    /// Keeps a number near its true value, whatever that is in this run.
    Add,
    Overwrite,
    /// Ends the message with the bytes.
    Cut,
    Insert,
}

/// One change to a message.
pub struct Damage {
    change: Change,
    at: usize,
    bytes: Vec<u8>,
}

impl Damage {
    pub fn read(script: &mut Script) -> Self {
        let change = script.pick(&[Change::Add, Change::Overwrite, Change::Cut, Change::Insert]);
        Self { change, at: script.byte().into(), bytes: script.few().into() }
    }

    pub fn apply(&self, message: &mut Vec<u8>) {
        let at = self.at % (message.len() + 1);
        let pairs = message[at..].iter_mut().zip(&self.bytes);
        match self.change {
            Change::Add => pairs.for_each(|(byte, more)| *byte = byte.wrapping_add(*more)),
            Change::Overwrite => pairs.for_each(|(byte, new)| *byte = *new),
            Change::Cut => drop(message.splice(at.., self.bytes.iter().copied())),
            Change::Insert => drop(message.splice(at..at, self.bytes.iter().copied())),
        }
    }
}

/// The damage that waits for messages to come: each with how many it lets pass first.
#[derive(Default)]
pub struct Ambush(VecDeque<(u8, Damage)>);

impl Ambush {
    pub fn add(&mut self, script: &mut Script) {
        self.0.push_back((script.byte() % 16, Damage::read(script)));
    }

    /// Lets a message pass, changed or not.
    pub fn pass(&mut self, message: &mut Vec<u8>) {
        while let Some((_, damage)) = self.0.pop_front_if(|(spared, _)| *spared == 0) {
            damage.apply(message);
            AMBUSHED.set(AMBUSHED.get() + 1);
        }
        self.0.front_mut().into_iter().for_each(|(spared, _)| *spared -= 1);
    }
}
