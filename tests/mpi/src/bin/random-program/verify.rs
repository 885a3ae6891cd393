//! Holds what a rank received in a round against MPI's rules, and writes the round's transcript.
//!
//! Which of several racing senders a wildcard gets is open. So the transcript is ordered by
//! message, and names the receive only where MPI fixes it.

use std::collections::BTreeMap;

use tagwire_mpi_tests::plan::{Arrangement, Message, Receive, Round};

use crate::{
    buffer::{Buffer, payload},
    library::{ERR_IN_STATUS, ERR_TRUNCATE, End, SUCCESS, Status, note, on_libfabric},
};

/// No transport's fragment is longer, nor any eager message.
const FRAGMENT: usize = 64 << 10;

/// How one receive ended.
pub struct Outcome {
    pub end: End,
    pub probed: Option<Status>,
    /// As it was at completion.
    pub buffer: Buffer,
}

/// `outcomes` is keyed by receive.
pub fn transcript(
    round: &Round,
    outcomes: &BTreeMap<usize, Outcome>,
) -> Result<Vec<String>, String> {
    let mut lines = Vec::new();
    let mut taken = BTreeMap::new();
    let source = |it: &Message| round.communicators[it.communicator].rank_of(it.from);
    for (id, Outcome { end, probed, buffer }) in outcomes {
        let receive = &round.receives[*id];
        let wrong = |what: &str| format!("receive {id}, {receive:?}, ended as {end:?}: {what}");
        let holds = |payload: &[u8]| match buffer.differs_from(payload) {
            Some(offset) => Err(wrong(&format!("its buffer is wrong from offset {offset}"))),
            None => Ok(()),
        };
        // A call for several requests that gives no statuses can only say that one has failed.
        let failed =
            end.error == ERR_TRUNCATE || end.error == ERR_IN_STATUS && end.status.is_none();
        if !if receive.truncates { failed } else { end.error == SUCCESS } {
            return Err(wrong("that is the wrong error class"));
        }
        if end.status.is_some_and(|status| status.cancelled != receive.candidates.is_empty()) {
            return Err(wrong("only a receive that nothing matches is to end as cancelled"));
        }
        if receive.candidates.is_empty() {
            holds(&[])?;
            // MPI leaves the rest of its status open, and those layers leave it to chance.
            let end = End { status: end.status.filter(|_| !on_libfabric()), ..*end };
            lines.push(format!("receive {id} cancelled, {end:?}"));
            continue;
        }

        // No overtaking: it must be the oldest message of that sender that is still to be had.
        let (number, message) = (receive.candidates.iter())
            .filter(|number| !taken.contains_key(*number))
            .map(|&number| (number, &round.messages[number]))
            .find(|(_, message)| end.status.is_none_or(|status| status.source == source(message)))
            .ok_or_else(|| wrong("nothing of that source is due"))?;
        let (tag, size) = (message.tag, message.size as i32);
        let due = Status { source: source(message), tag, size, cancelled: false };
        // MPI leaves a truncated receive's count open, so only the transcript has it.
        let got = end.status.map(|it| if receive.truncates { Status { size, ..it } } else { it });
        if [got, *probed].iter().flatten().any(|&status| status != due) {
            return Err(wrong(&format!("it probed {probed:?}, and {message:?} was due")));
        }
        holds(&payload(message)).map_err(|error| format!("{error}, for {message:?}"))?;
        note_kind(message, receive);

        let mut line = format!("message {number}");
        line += &match receive.candidates.len() {
            1 => format!(" in receive {id}, {end:?}"),
            _ => format!(" {:?}", end.status),
        };
        taken.insert(number, line);
    }
    lines.extend(taken.into_values());
    Ok(lines)
}

fn note_kind(message: &Message, receive: &Receive) {
    if message.from == message.to {
        return;
    }
    let size = if message.size > FRAGMENT { "large" } else { "small" };
    if receive.truncates {
        note(format!("{size} truncation"));
    }
    for layout in [&message.layout, &receive.layout] {
        let is_alone = layout.has_predefined_record() && layout.arrangement == Arrangement::Array;
        let form = if is_alone { "alone" } else { "in a derived type" };
        layout.record.iter().for_each(|field| note(format!("{size} {} {form}", field.name)));
    }
}
