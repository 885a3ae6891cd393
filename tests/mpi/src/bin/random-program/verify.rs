//! Holds what a rank received in a round against MPI's rules, and writes the round's transcript.
//!
//! Which of several racing senders a wildcard gets is open. So the transcript is ordered by
//! message, and names the receive only where MPI fixes it.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
};

use mpi::{Count, Rank, Tag, point_to_point::Status, traits::Equivalence};
use tagwire_mpi_tests::plan::Round;

use crate::buffer::{image, payload};

/// What a status says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    source: Rank,
    tag: Tag,
    size: Count,
}

impl From<Status> for Envelope {
    fn from(status: Status) -> Self {
        let size = status.count(u8::equivalent_datatype());
        Self { source: status.source_rank(), tag: status.tag(), size }
    }
}

/// How one receive ended.
pub struct Outcome {
    /// `None` if it was cancelled.
    pub envelope: Option<Envelope>,
    pub probed: Option<Envelope>,
    /// The buffer as it was at completion.
    pub memory: Vec<u8>,
}

/// `outcomes` is keyed by receive. `rank_in` turns a communicator and a world rank into its rank.
pub fn transcript(
    round: &Round,
    outcomes: &BTreeMap<usize, Outcome>,
    rank_in: impl Fn(usize, usize) -> Rank,
) -> Result<Vec<String>, String> {
    let mut lines = Vec::new();
    let mut taken = BTreeMap::new();
    for (id, outcome) in outcomes {
        let receive = &round.receives[*id];
        let wrong = |what: String| format!("receive {id}, {receive:?}: {what}");
        let holds = |payload: &[u8]| {
            let expected = image(receive.layout, receive.capacity, payload);
            if expected == outcome.memory {
                return Ok(());
            }
            let first = expected.iter().zip(&outcome.memory).take_while(|(a, b)| a == b).count();
            Err(wrong(format!("got {:?}, wrong from offset {first}", outcome.envelope)))
        };
        let Some(envelope) = outcome.envelope else {
            if !receive.candidates.is_empty() {
                return Err(wrong("cancelled unasked".into()));
            }
            holds(&[])?;
            lines.push(format!("receive {id} cancelled"));
            continue;
        };
        if outcome.probed.is_some_and(|probed| probed != envelope) {
            return Err(wrong(format!("probed {:?} but got {envelope:?}", outcome.probed)));
        }

        // No overtaking: it must be the oldest message of that sender that is still to be had.
        let (number, message) = (receive.candidates.iter())
            .filter(|number| !taken.contains_key(*number))
            .map(|&number| (number, &round.messages[number]))
            .find(|(_, message)| rank_in(message.communicator, message.from) == envelope.source)
            .ok_or_else(|| wrong(format!("got {envelope:?}, but nothing of that source is due")))?;
        if (envelope.tag, envelope.size as usize) != (message.tag, message.size) {
            return Err(wrong(format!("got {envelope:?} in place of {message:?}")));
        }
        holds(&payload(message))?;

        let mut line = format!("message {number} {envelope:?}");
        if receive.candidates.len() == 1 {
            let mut digest = DefaultHasher::new();
            digest.write(&outcome.memory);
            line += &format!(" in receive {id}, memory {:016x}", digest.finish());
        }
        taken.insert(number, line);
    }
    lines.extend(taken.into_values());
    Ok(lines)
}
