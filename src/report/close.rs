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

/// A rank and its host under these names, as far as they are known.
fn place(names: [&'static str; 2], rank: Option<u32>, host: &str) -> Fields {
    let host = (!host.is_empty()).then(|| Value::Word(words::text(host).replace(' ', "_")));
    let values = [rank.map(|it| Value::Number(it.into())), host];
    names.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))).collect()
}

/// One line for each peer that was used, one for the endpoint, and those of its networks' parts.
pub(crate) fn write(snapshot: &Snapshot) -> String {
    let (prefix, mut text) = (format!("tagwire: pid={}", std::process::id()), String::new());
    let own = place(["rank", "host"], snapshot.who.rank, &snapshot.who.host);
    for PeerState { peer, rank, host, transport, reason, counts: it, network, .. } in
        &snapshot.peers
    {
        let _ = write!(
            text,
            "{prefix} peer={} transport={} why=\"{reason}\" sent={} sent_bytes={} received={} \
             received_bytes={} frames={} coalesced={} offered={} fetched={}",
            peer.0,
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
        append(&mut text, &place(["peer_rank", "peer_host"], *rank, host));
        append(&mut text, &own);
        text.push('\n');
    }
    let _ = write!(text, "{prefix} unexpected_peak={}", snapshot.unexpected_peak);
    snapshot.networks.iter().rev().for_each(|network| append(&mut text, &network.totals));
    append(&mut text, &own);
    text.push('\n');
    for part in snapshot.networks.iter().flat_map(|network| &network.parts) {
        text += &prefix;
        append(&mut text, part);
        text.push('\n');
    }
    text
}
