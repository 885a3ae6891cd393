//! Who may name what, as `docs/architecture.md` lays it down.

use std::path::Path;

use crate::tests::{files, read};

const NETWORKS: &[&str] = &["rdma", "udp", "ip", "tcp", "verbs", "xrc", "rails"];
const LOCK: &[&str] = &["try_briefly", "with_lock", "locked", "sleepers", "patience"];
const TRANSPORTS: &[&str] = &["tagwire_transports", "rdma", "udp", "shm", "routes"];
const QUEUES_AND_PROTOCOL: &[&str] =
    &["tagwire_matching", "queues", "protocol", "arrivals", "completion", "channel"];

/// The names in a file's code, in lower case, whole and cut at `_` and at capitals. Comments and
/// strings may speak of anything.
fn names(source: &str) -> Vec<String> {
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<Vec<_>>().join("\n").replace("\\\"", "").replace("'\"'", "");
    let code: Vec<_> = code.split('"').step_by(2).collect();
    let mut names = Vec::new();
    for name in code.join(" ").split(|c: char| !c.is_alphanumeric() && c != '_') {
        let mut parts = String::new();
        for (before, letter) in " ".chars().chain(name.chars()).zip(name.chars()) {
            parts.extend((before.is_lowercase() && letter.is_uppercase()).then_some('_'));
            parts.push(letter.to_ascii_lowercase());
        }
        names.extend(parts.split('_').chain([parts.as_str()]).map(String::from));
    }
    names
}

/// Each name that a file below `place` has and must not, but for those whose path has a part of `but`.
fn breaches(place: &str, but: &[&str], forbidden: &[&str]) -> Vec<String> {
    let all =
        if place.ends_with(".rs") { vec![place.into()] } else { files(place.as_ref(), &["rs"]) };
    assert!(!all.is_empty(), "{place} has no source");
    let counts = |path: &Path| {
        let path = path.to_str().unwrap();
        !path.contains("test") && !but.iter().any(|it| path.contains(it))
    };
    let of_file = |path: &Path| {
        let names = names(&read(path));
        let found = forbidden.iter().filter(|&&word| names.iter().any(|name| name == word));
        found.map(|word| format!("{} names `{word}`", path.display())).collect::<Vec<_>>()
    };
    all.iter().filter(|path| counts(path)).flat_map(|path| of_file(path)).collect()
}

#[test]
fn no_part_names_what_is_not_its_business() {
    let rust_api = ["endpoint", "context", "operations", "request", "message", "group", "wait"];
    let mut found = Vec::new();
    let more = ["src/owned.rs", "src/tasks"].map(String::from);
    for file in rust_api.map(|name| format!("src/{name}.rs")).into_iter().chain(more) {
        found.extend(breaches(&file, &[], &[LOCK, &TRANSPORTS[1..]].concat()));
    }
    for (place, but, forbidden) in [
        ("capi/src", &[][..], &[LOCK, TRANSPORTS].concat()[..]),
        ("provider/src", &[], &[LOCK, TRANSPORTS].concat()),
        ("cli/src", &["stress", "info"], &[LOCK, TRANSPORTS].concat()),
        ("src/driver", &[], NETWORKS),
        ("src/engine", &[], NETWORKS),
        ("rendezvous/src", &["registration"], NETWORKS),
        ("src/routes", &[], QUEUES_AND_PROTOCOL),
        ("src/report", &[], QUEUES_AND_PROTOCOL),
        ("transports/src/shm", &[], NETWORKS),
        ("transports/src/ip", &[], &["shm", "rdma"]),
        ("transports/src/rdma", &[], &["shm", "udp"]),
    ] {
        found.extend(breaches(place, but, forbidden));
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_breach_is_found_in_code_and_not_in_words() {
    assert!(breaches("src/routes", &[], NETWORKS).contains(&"src/routes/ip.rs names `udp`".into()));
    let names = names("// rdma\nlet x = poll_udp(\"shm\", OwnQueues);");
    let has = |word| names.iter().any(|name| name == word);
    assert!(has("udp") && has("queues") && !has("rdma") && !has("shm"));
}

#[test]
fn only_compat_h_includes_open_mpis_internal_headers() {
    let includes = |path: &Path| {
        ["ompi", "opal"].iter().any(|it| read(path).contains(&format!("#include \"{it}")))
    };
    let found: Vec<_> =
        files("openmpi".as_ref(), &["c", "h"]).into_iter().filter(|it| includes(it)).collect();
    assert_eq!(found, [Path::new("openmpi/compat.h")]);
}
