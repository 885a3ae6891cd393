//! The hosts of a job: which ranks share one, and what to call each.

use std::collections::BTreeSet;
use std::fs;

use hashbrown::HashMap;

/// This host's name, and after a line break what tells it from another of that name. Ranks in two
/// network namespaces talk over a network, and so are on two hosts.
pub fn identity() -> String {
    let read = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
    let network = fs::read_link("/proc/self/ns/net").unwrap_or_default();
    let name = Some(printable(read("hostname").trim())).filter(|name| !name.is_empty());
    let name = name.unwrap_or("unnamed".into());
    format!("{name}\n{} {}", read("random/boot_id").trim(), network.display())
}

/// Text that can neither steer a terminal nor spoil an SVG file.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

pub struct Host {
    /// No other host of the job has it.
    pub name: String,
    /// In rising order.
    pub ranks: Vec<usize>,
}

/// Takes each rank's identity, and gives the hosts in the order of their first ranks.
pub fn group(identities: &[String]) -> Vec<Host> {
    let (mut hosts, mut places, mut namesakes) = (Vec::new(), HashMap::new(), HashMap::new());
    for (rank, identity) in identities.iter().enumerate() {
        let place = *places.entry(identity).or_insert_with(|| {
            let name = identity.lines().next().unwrap_or_default();
            let name = match namesakes.entry(name).and_modify(|count| *count += 1).or_insert(1) {
                1 => name.into(),
                nth => format!("{name}#{nth}"),
            };
            hosts.push(Host { name, ranks: Vec::new() });
            hosts.len() - 1
        });
        hosts[place].ranks.push(rank);
    }
    hosts
}

/// A few of these names in full, or else the first, the last and their number.
pub fn brief(names: &[impl AsRef<str>]) -> String {
    match &Vec::from_iter(names.iter().map(AsRef::as_ref))[..] {
        [] => "none".into(),
        [first, _, _, _, .., last] => format!("{first} ... {last} ({})", names.len()),
        few => few.join(", "),
    }
}

/// Each of these once, in order.
pub fn distinct<S: Ord>(names: impl IntoIterator<Item = S>) -> Vec<S> {
    BTreeSet::from_iter(names).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_that_share_a_name_stay_apart() {
        let hosts = group(&["a\n1", "b\n2", "a\n3", "a\n1"].map(String::from));
        let found = Vec::from_iter(hosts.iter().map(|it| (&it.name[..], &it.ranks[..])));
        assert_eq!(found, [("a", &[0, 3][..]), ("b", &[1]), ("a#2", &[2])]);
    }
}
