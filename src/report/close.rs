//! The lines that `TAGWIRE_REPORT` prints at close.

use std::fmt::Write;

use super::words;
use crate::engine::{PeerState, Snapshot};
use crate::routes::{Fields, Value};

fn append(text: &mut String, fields: &Fields) {
    for (name, value) in fields {
        let _ = match value {
            Value::Number(number) => write!(text, " {name}={number}"),
            Value::Word(word) => write!(text, " {name}={word}"),
            Value::Text(sentence) => write!(text, " {name}=\"{sentence}\""),
        };
    }
}

/// A host's name as one word, if it is known.
fn host_field(name: &'static str, host: &str) -> Option<(&'static str, Value)> {
    (!host.is_empty()).then(|| (name, Value::Word(words::text(host).replace(' ', "_"))))
}

/// One line for each peer that was used, one for the endpoint, and those of its networks' parts.
pub(crate) fn write(snapshot: &Snapshot) -> String {
    let (mut prefix, mut text) = (format!("tagwire: pid={}", std::process::id()), String::new());
    let rank = snapshot.who.rank.map(|it| ("rank", Value::Number(it.into())));
    append(&mut prefix, &rank.into_iter().chain(host_field("host", &snapshot.who.host)).collect());
    for PeerState { number, host, transport, reason, counts: it, network, .. } in &snapshot.peers {
        let _ = write!(
            text,
            "{prefix} peer={} transport={} why=\"{reason}\" sent={} sent_bytes={} received={} \
             received_bytes={} frames={} coalesced={} offered={} fetched={}",
            number.map_or("other".into(), |it| it.to_string()),
            transport.unwrap_or("none"),
            it.sent,
            it.sent_bytes,
            it.received,
            it.received_bytes,
            it.frames,
            it.coalesced,
            it.offered,
            it.fetched,
        );
        append(&mut text, network);
        append(&mut text, &host_field("peer_host", host).into_iter().collect());
        text.push('\n');
    }
    let _ = write!(text, "{prefix} unexpected_peak={}", snapshot.unexpected_peak);
    snapshot.networks.iter().rev().for_each(|network| append(&mut text, &network.totals));
    text.push('\n');
    for part in snapshot.networks.iter().flat_map(|network| &network.parts) {
        text += &prefix;
        append(&mut text, part);
        text.push('\n');
    }
    text
}
