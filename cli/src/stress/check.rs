//! Judges what one rank received in one step: content, order and single delivery.
//!
//! Order is that of matching, as in MPI: of two messages from one rank, the first goes to the
//! receive that was posted first. Receives may complete in any order.

use std::fmt;

use super::plan::{MessageSpec, PlannedMessage};

/// Content is drawn in words of eight bytes, so it is the same in chunks of a multiple of that.
const CHUNK: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Length {
        got: usize,
        sent: usize,
    },
    Corrupted {
        at: usize,
    },
    Reordered,
    Duplicated,
    Lost,
    /// Nobody was to send it now, or it came from another peer than its word says.
    Stray,
}

pub struct Finding(pub PlannedMessage, pub Flaw);

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PlannedMessage { from, step, index, .. } = self.0;
        write!(f, "message {index} of step {step} from rank {from} ")?;
        match self.1 {
            Flaw::Length { got, sent } => write!(f, "has {got} bytes, but was sent with {sent}"),
            Flaw::Corrupted { at } => write!(f, "is corrupted at byte {at}"),
            Flaw::Reordered => f.write_str("was matched after one that was sent later"),
            Flaw::Duplicated => f.write_str("was delivered twice"),
            Flaw::Lost => f.write_str("never came"),
            Flaw::Stray => f.write_str("was not due: it is a duplicate, or wrongly labelled"),
        }
    }
}

/// Checks the `stored` start of a message that came with `len` bytes.
pub fn content(mut spec: MessageSpec, len: usize, stored: &[u8]) -> Result<(), Flaw> {
    if len != spec.len {
        return Err(Flaw::Length { got: len, sent: spec.len });
    }
    let mut sent = [0; CHUNK];
    for (start, stored) in (0..).step_by(CHUNK).zip(stored.chunks(CHUNK)) {
        let sent = &mut sent[..CHUNK.min(len - start)];
        spec.content.fill(sent);
        if !sent.starts_with(stored) {
            let sound = sent.iter().zip(stored).take_while(|(a, b)| a == b).count();
            return Err(Flaw::Corrupted { at: start + sound });
        }
    }
    Ok(())
}

#[derive(Default)]
pub struct Checker {
    /// Sorted by sender and index.
    due: Vec<PlannedMessage>,
    /// For each of those, the number of the receive that took it.
    taken_by: Vec<Option<u32>>,
}

impl Checker {
    pub fn new(due: Vec<PlannedMessage>) -> Self {
        Self { taken_by: vec![None; due.len()], due }
    }

    pub fn due(&self) -> &[PlannedMessage] {
        &self.due
    }

    /// Notes that the step's receive with this number took a message.
    pub fn enter(&mut self, planned: PlannedMessage, receive: u32) -> Result<(), Flaw> {
        let key = |it: &PlannedMessage| (it.step, it.from, it.index);
        let at = self.due.binary_search_by_key(&key(&planned), key).or(Err(Flaw::Stray))?;
        self.taken_by[at].replace(receive).map_or(Ok(()), |_| Err(Flaw::Duplicated))
    }

    /// What is missing or out of order so far.
    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.due.iter().enumerate().filter_map(|(at, &planned)| {
            let next = self.due.get(at + 1).filter(|next| next.from == planned.from);
            match (self.taken_by[at], next.and_then(|_| self.taken_by[at + 1])) {
                (None, _) => Some(Finding(planned, Flaw::Lost)),
                (Some(this), Some(next)) if next < this => Some(Finding(planned, Flaw::Reordered)),
                _ => None,
            }
        })
    }
}
