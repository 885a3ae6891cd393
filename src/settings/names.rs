//! A setting's name as people type it, and the one that a slip stands for.

use super::{DECLARATIONS, PREFIX, unquote};

/// In capitals, with one `_` between words.
pub(super) fn normal(name: &str) -> String {
    let words = unquote(name).split(|c: char| c == '-' || c == '_' || c.is_whitespace());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_").to_ascii_uppercase()
}

/// The same without `TAGWIRE_`.
pub(super) fn short(name: &str) -> String {
    let normal = normal(name);
    normal.strip_prefix(PREFIX).unwrap_or(&normal).into()
}

/// The setting whose name is most like this one, and whether it is likely to have been meant.
pub(super) fn nearest(name: &str) -> (&'static str, bool) {
    let given = short(name);
    let judged = DECLARATIONS.iter().map(|it| {
        let known = &it.name[PREFIX.len()..];
        (it.name, is_slip_for(&given, known), strsim::jaro_winkler(&given, known))
    });
    let best = judged.max_by(|a, b| a.1.cmp(&b.1).then(a.2.total_cmp(&b.2)));
    best.map(|(name, is_near, _)| (name, is_near)).expect("there are settings")
}

/// A typo for each five letters, words left out or cut short, or words in front, as in UCX's
/// `NET_DEVICES`.
fn is_slip_for(given: &str, known: &str) -> bool {
    let [typed, meant] = [given, known].map(|it| it.replace('_', ""));
    let is_known = |word| known.split('_').any(|it| it.starts_with(word));
    strsim::damerau_levenshtein(&typed, &meant) <= meant.len() / 5
        || (typed.len() >= 5 && given.split('_').all(is_known))
        || given.ends_with(&format!("_{known}"))
}
