//! The table of `--watch`.

use tagwire::raw::why::{Diagnosis, Rank, count, size, text};

use super::json::state;
use crate::info::table;

const HEADINGS: [&str; 13] = [
    "RANK",
    "HOST",
    "STATE",
    "WAITING",
    "FOR",
    "SENT/S",
    "BYTES/S",
    "RECEIVED/S",
    "POSTED",
    "SENDS",
    "UNMATCHED",
    "RESENDS",
    "TRANSPORT",
];
const MOST_ROWS: usize = 32;

/// Its rank, or else its process.
pub fn label(rank: &Rank) -> String {
    rank.who.rank.map_or_else(|| format!("pid {}", rank.who.pid), |it| it.to_string())
}

fn row(diagnosis: &Diagnosis, rank: &Rank) -> [String; HEADINGS.len()] {
    let mut cells = vec![label(rank), text(&rank.who.host), state(rank.state).into()];
    if let Some(it) = &rank.figures {
        let awaited = it.most_for.or(rank.waits_for.first().copied());
        cells.push(format!("{:.0}%", 100.0 * it.waiting));
        cells.push(awaited.map(|it| label(&diagnosis.ranks[it])).unwrap_or_default());
        cells.extend([count(it.send_rate), size(it.byte_rate), count(it.receive_rate)]);
        cells.extend([it.receives, it.sends, it.unmatched, it.resends].map(|it| it.to_string()));
        cells.push(Vec::from_iter(it.transports.iter().map(|it| text(it))).join(","));
    }
    std::array::from_fn(|nth| {
        cells.get(nth).filter(|it| !it.is_empty()).map_or("-".into(), String::clone)
    })
}

/// Of many ranks it shows those that wait least, since the others wait for them.
pub fn of(diagnosis: &Diagnosis) -> String {
    let all = &diagnosis.ranks;
    let waiting = |&index: &usize| all[index].figures.as_ref().map_or(-1.0, |it| it.waiting);
    let mut shown: Vec<_> = (0..all.len()).collect();
    shown.sort_by(|a, b| waiting(a).total_cmp(&waiting(b)));
    shown.truncate(MOST_ROWS);
    shown.sort_unstable();
    let rows = table(HEADINGS, shown.iter().map(|&it| row(diagnosis, &all[it])));
    match all.len() - shown.len() {
        0 => rows,
        more => format!("{rows}and {more} more, which wait no less\n"),
    }
}
