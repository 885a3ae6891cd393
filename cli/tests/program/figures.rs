//! Each figure of `tagwire stress` moves where it has a meaning, and says so where it has none.

use std::process::Command;

use serde_json::Value;

use crate::softroce::counts;
use crate::support::{TAGWIRE, TWO_HOSTS, command, run, tagwire};

const EVERYWHERE: &str = "messages bytes unexpected wildcards rendezvous bytes_per_peer";
const RDMA: &str = "rc_frames xrc_frames ud_frames peak_queue_pairs pinned_bytes failovers";
const CONNECTED: &str = "promotions evictions peak_connections adapter_retries";

/// Runs `stress`, and checks which figures are above zero, and all that are called inapplicable.
#[track_caller]
pub fn check(stress: &mut Command, moved: &str, inapplicable: &str) -> (Value, String) {
    let finished = run(stress.arg("--json").env("TAGWIRE_REPORT", "1"));
    assert_eq!(finished.status, Some(0), "{finished:#?}");
    let figures: Value = serde_json::from_str(&finished.stdout).unwrap();
    for key in EVERYWHERE.split(' ').chain(moved.split_whitespace()) {
        assert!(figures[key].as_u64().is_some_and(|it| it > 0), "{key} in {figures:#}");
    }
    let mut keys = Vec::from_iter(inapplicable.split_whitespace());
    keys.sort_unstable();
    assert_eq!(figures["not_applicable"], Value::from(keys));
    (figures, finished.stderr)
}

fn line<'a>(text: &'a str, name: &str) -> &'a str {
    text.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap().trim()
}

#[test]
fn shared_memory_has_no_figures_of_a_network() {
    let stress = || {
        let mut stress = tagwire("stress --real --ranks 3 --transports shm");
        stress.env("TAGWIRE_EAGER_LIMIT", "4K");
        stress
    };
    check(&mut stress(), "", &format!("retransmits resends udp_packets {RDMA} {CONNECTED}"));
    let text = run(&mut stress()).ok();
    for name in ["retransmits", "RDMA frames", "udp packets", "connections", "pinned per rank"] {
        assert!(line(&text, name).starts_with("n/a: "), "{text}");
    }
}

#[test]
fn a_lossy_udp_link_does_not_pass_as_clean() {
    let stress = || {
        let mut hosts = command(TWO_HOSTS);
        let ranks = r#"[ $PMI_RANK = 0 ] || set -- /run/two-hosts --on right "$@"; exec "$@""#;
        hosts.args(["--loss", "10", TAGWIRE, "run", "-n", "2", "bash", "-c", ranks, "bash"]);
        hosts.args([TAGWIRE, "stress", "--real", "--transports", "udp", "--burst", "32"]);
        hosts.env("TAGWIRE_DEVICES", "data0");
        hosts
    };
    let (figures, report) =
        check(&mut stress(), "retransmits resends udp_packets", &format!("{RDMA} {CONNECTED}"));
    assert!(counts(&report, "resends").iter().sum::<u64>() >= figures["resends"].as_u64().unwrap());
    let text = run(&mut stress()).ok();
    assert!(line(&text, "retransmits").parse::<u64>().unwrap() > 0, "{text}");
}

#[test]
fn a_lossy_fabric_does_not_pass_as_clean_on_any_qp_type() {
    let stress = |transports: &str, loss: u32| {
        tagwire(&format!(
            "stress --ranks 6 --ranks-per-node 1 --rounds 8 --max-connections 3 \
             --transports {transports} --loss {loss}%"
        ))
    };
    let moved = "retransmits peak_queue_pairs pinned_bytes";
    let inapplicable = format!("udp_packets failovers {CONNECTED}");
    check(&mut stress("ud", 2), &format!("{moved} resends ud_frames"), &inapplicable);
    for qp_type in ["rc", "xrc"] {
        let moved = format!("{moved} {qp_type}_frames {CONNECTED}");
        let (figures, report) = check(&mut stress(qp_type, 2), &moved, "udp_packets failovers");
        assert!(figures["retransmits"].as_u64() > figures["resends"].as_u64());
        assert!(counts(&report, "adapter_retries").iter().any(|&count| count > 0), "{report}");
        let clean = run(&mut stress(qp_type, 0)).ok();
        assert_eq!(line(&clean, "retransmits"), "0 (0 datagrams, 0 by the adapter)");
    }
}
