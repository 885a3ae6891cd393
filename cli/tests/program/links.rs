//! The tools that qualify a cluster, on four hosts that are network namespaces.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{TAGWIRE, TWO_HOSTS, command, run, tagwire};

/// Joins `n0` to `n3` by a switch. The last has a name that is not made for a file of markup.
const HOSTS: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    ip link add switch type bridge && ip link set switch up
    for n in 0 1 2 3; do
        ip netns add n$n
        ip link add port$n up master switch type veth peer name net0 netns n$n
        ip -n n$n address add 10.9.0.1$n/24 dev net0
        ip -n n$n link set net0 up gso_max_segs 1
        ip -n n$n link set lo up
    done"#;
/// Each rank goes to the host of its number, counted round.
const RANK: &str = r#"n=$((PMI_RANK % 4)); eval "$EACH"
    rename="python3 -c 'import socket; socket.sethostname(\"n<3>\")'"
    exec /run/two-hosts --on n$n "[ $n != 3 ] || $rename; exec $*""#;

/// A job of so many ranks that run these arguments, after `change` has been made to the network.
fn on_four_hosts(change: &str, ranks: usize, args: &str) -> Command {
    let job = format!(r#"exec "$0" run -n {ranks} --bind none bash -c "$1" bash '"$T"' {args}"#);
    let mut hosts = command(TWO_HOSTS);
    hosts.args(["bash", "-ec", &format!("{HOSTS}\n{change}\n{job}"), TAGWIRE, RANK]);
    hosts.envs([("T", TAGWIRE), ("TAGWIRE_DEVICES", "net0"), ("TAGWIRE_PREFER", "cpu")]);
    hosts
}

/// A token bucket keeps a message on the slow link for a second, however the machine is loaded. The
/// others would have to take most of one, at best, for it to pass. They may be named beside it.
#[test]
fn one_slowed_link_among_four_hosts_is_named_and_drawn() {
    const DETOUR: &str = "
        ip -n n1 link add slow type veth peer name slow netns n2
        for ends in '1 2' '2 1'; do
            read -r here there <<<$ends
            ip -n n$here link set slow up gso_max_segs 1
            ip -n n$here route add 10.9.0.1$there dev slow src 10.9.0.1$here
        done
        tc -n n2 qdisc add dev slow root tbf rate 1mbit burst 4k limit 256k";
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("links.svg");
    let args =
        format!("bench links --sizes 8,128K --iterations 20 --json --plot {}", file.display());
    let found: Value =
        serde_json::from_str(&run(&mut on_four_hosts(DETOUR, 6, &args)).ok()).unwrap();
    assert_eq!(found["hosts"], json!(["n0", "n1", "n2", "n<3>"]));
    assert_eq!(found["device"], json!(["net0"]));
    for (a, b) in (0..4).flat_map(|a| (0..4).map(move |b| (a, b))) {
        for key in ["latency_us", "p99_us", "bandwidth_mb_s"] {
            assert_eq!(found[key][a][b].as_f64().is_some_and(|it| it > 0.0), a != b, "{found}");
        }
    }
    assert!(found["bandwidth_mb_s"][2][1].as_f64().unwrap() < 0.135, "{found}");
    let mut outliers = found["outliers"].as_array().unwrap().iter();
    assert!(outliers.any(|it| it["hosts"] == json!(["n1", "n2"])), "{found}");
    let svg = std::fs::read_to_string(file).unwrap();
    assert_eq!(svg.lines().filter(|&line| line == "n&lt;3&gt;").count(), 4, "{svg}");
}

#[test]
fn a_link_that_carries_nothing_is_named_and_the_others_are_timed() {
    let mut job = on_four_hosts("", 4, "bench links --sizes 1K --iterations 5");
    job.env(
        "EACH",
        "case $n in 0) export TAGWIRE_TRANSPORTS=udp ;; 2) export TAGWIRE_TRANSPORTS=tcp ;; esac",
    );
    let finished = run(&mut job);
    finished.fails(1, "links that carry nothing: 1");
    let text = finished.stdout;
    assert!(text.contains("n0 - n2, which carries nothing: at n0, no transport reaches"), "{text}");
    assert!(
        text.contains("# transport: tcp, udp, device: net0, hosts: n0, n1, n2, n<3>\n"),
        "{text}"
    );
    let timed = text.lines().filter(|it| it.starts_with('n') && it.ends_with('p'));
    assert_eq!(timed.count(), 5, "{text}");
}

#[test]
fn links_says_what_it_needs() {
    run(&mut tagwire("bench links")).fails(1, "links needs a launcher");
    run(&mut tagwire("bench links --sizes 1:8")).fails(1, "links takes two sizes");
    run(tagwire("run -n 3").args([TAGWIRE, "bench", "links"])).fails(1, "all ranks are on");
}

#[test]
fn a_benchmark_between_hosts_names_them_and_what_joins_them() {
    let mut job = on_four_hosts("", 2, "bench latency --sizes 8 --iterations 5");
    let table = run(job.env("TAGWIRE_TRANSPORTS", "shm,tcp")).ok();
    assert!(table.contains("\n# transport: tcp, device: net0, hosts: n0, n1\n"), "{table}");
}

/// Drops every tenth packet of this protocol that comes to `n2`.
fn loss_of(protocol: &str) -> String {
    format!(
        "ip netns exec n2 nft 'add table inet loss
        add chain inet loss in {{ type filter hook input priority 0; }}
        add rule inet loss in meta l4proto {protocol} numgen inc mod 10 == 0 drop'"
    )
}

/// Every tenth datagram is dropped, so the least run loses hundreds, and a queue that overflows on
/// a loaded machine loses few beside those.
#[test]
fn stress_shows_at_which_host_packets_are_lost() {
    let args = "stress --real --transports shm,udp --duration 0.2s --largest 512K --json";
    let found: Value =
        serde_json::from_str(&run(&mut on_four_hosts(&loss_of("udp"), 5, args)).ok()).unwrap();
    let hosts = found["hosts"].as_array().unwrap();
    let all = |key: &str| Vec::from_iter(hosts.iter().map(|it| it[key].as_u64().unwrap()));
    assert_eq!((&hosts[2]["host"], all("ranks")), (&json!("n2"), vec![2, 1, 1, 1]));
    assert!(all("drops")[2] >= 20, "{found:#}");
    assert!([0, 1, 3].iter().all(|&host| all("resends")[host] > 0), "{found:#}");
    for key in ["messages", "resends", "errors"] {
        assert_eq!(found[key], all(key).iter().sum::<u64>(), "{found:#}");
    }
}

#[test]
fn stress_shows_the_kernels_retries_over_tcp() {
    let args = "stress --real --transports tcp --rounds 4 --burst 32 --largest 96K --json";
    let found: Value =
        serde_json::from_str(&run(&mut on_four_hosts(&loss_of("tcp"), 3, args)).ok()).unwrap();
    for partner in [0, 1] {
        assert!(found["hosts"][partner]["tcp_retries"].as_u64().unwrap() > 0, "{found:#}");
    }
}
