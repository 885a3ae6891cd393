//! `tagwire stress`, and through it the engine under faults.

use std::fs;

use serde_json::Value;

use crate::support::{TAGWIRE, job, run, tagwire};

const PATTERNS: [&str; 6] = ["alltoall", "stencil", "ring", "incast", "random", "shifting"];

/// The figures of a run that passes, without those of the wall clock.
#[track_caller]
fn figures(args: &str) -> Value {
    let finished = run(&mut tagwire(&format!("stress --json {args}")));
    assert_eq!(finished.status, Some(0), "tagwire stress {args}\n{}", finished.stderr);
    let mut object: Value = serde_json::from_str(&finished.ok()).unwrap();
    object.as_object_mut().unwrap().retain(|key, _| !key.starts_with("wall_"));
    assert_eq!(object["errors"], 0);
    object
}

fn number(figures: &Value, key: &str) -> u64 {
    figures[key].as_u64().unwrap_or_else(|| panic!("no {key} in {figures}"))
}

/// Small jobs with tight caps on a bad fabric.
fn sweep(seeds: u64) {
    let mut totals = ["messages", "evictions", "retransmits", "rendezvous"].map(|key| (key, 0));
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let transports = ["all", "rc,ud", "xrc,ud", "rc", "xrc", "rc,xrc", "ud"][seed as usize % 7];
        let (pattern, cap) = (PATTERNS[seed as usize % 6], random.u64(1..=4));
        let [ranks, per_node, burst, loss, reorder, refusal] =
            [2..=9, 1..=3, 2..=12, 0..=10, 0..=20, 0..=20].map(|range| random.u32(range));
        let figures = figures(&format!(
            "--seed {seed} --pattern {pattern} --transports {transports} --max-connections {cap} \
             --ranks {ranks} --ranks-per-node {per_node} --burst {burst} --loss {loss}% \
             --reorder {reorder}% --refuse-qps {refusal}%"
        ));
        assert!(number(&figures, "peak_connections") <= cap);
        totals.iter_mut().for_each(|(key, total)| *total += number(&figures, key));
    }
    println!("{seeds} seeds: {totals:?}");
    assert!(totals.iter().all(|&(_, total)| total > 0), "{totals:?}");
}

#[test]
fn every_pattern_on_every_set_of_transports_survives_a_bad_fabric() {
    sweep(42);
}

#[test]
#[ignore = "make stress-seeds runs it"]
fn a_thousand_seeds_survive_a_bad_fabric() {
    sweep(1000);
}

#[test]
fn a_seed_replays_a_run_exactly() {
    for transports in ["all", "rc,ud", "rc", "xrc"] {
        let args = format!(
            "--ranks 12 --ranks-per-node 2 --transports {transports} --max-connections 3 \
             --loss 5% --reorder 5% --refuse-qps 5%"
        );
        let [first, again, other] = [7, 7, 8].map(|seed| figures(&format!("{args} --seed {seed}")));
        assert_eq!(first, again);
        assert_ne!(first["simulated_seconds"], other["simulated_seconds"]);
    }
}

#[test]
fn the_figures_follow_the_transports_and_the_cap() {
    let job = |more: &str| figures(&format!("--ranks 8 --burst 1 --rounds 20 {more}"));
    let (ud, roomy) = (job("--transports ud --loss 0.05"), job("--transports rc"));
    let tight = job("--transports rc --max-connections 2");
    for figures in [&ud, &roomy, &tight] {
        assert_eq!(
            (number(figures, "messages"), &figures["simulated"]),
            (8 * 7 * 20, &true.into())
        );
        assert!((8..=64).contains(&number(figures, "bytes_per_peer")));
        let kinds = ["unexpected", "wildcards", "rendezvous", "pinned_bytes", "queue_pair_bytes"];
        assert!(kinds.iter().all(|key| number(figures, key) > 0), "{figures}");
    }
    assert_eq!([&ud, &roomy, &tight].map(|it| number(it, "peak_connections")), [0, 7, 2]);
    assert_eq!([&ud, &roomy, &tight].map(|it| number(it, "evictions") > 0), [false, false, true]);
    assert!(number(&ud, "retransmits") > 0);
}

#[test]
fn a_stall_is_described_and_fails() {
    let finished = run(&mut tagwire("stress --ranks 3 --pattern ring --loss 100% --json"));
    finished.fails(1, "stalled: nothing completed");
    finished.fails(1, "message 0 of step 0 from rank 2 never came");
    assert_eq!(serde_json::from_str::<Value>(&finished.stdout).unwrap()["errors"], 1);
}

#[test]
fn input_means_the_same_in_any_case_or_spacing() {
    let plain = "stress --ranks 4 --pattern alltoall --transports rc,ud --loss 0.05";
    let mut odd = tagwire("STRESS");
    odd.args([
        "--ranks",
        " 4",
        "--pattern",
        "All-To-All ",
        "--transports",
        "UD, Rc",
        "--loss",
        "5 %",
    ]);
    let [plain, odd] = [tagwire(plain), odd].map(|mut command| run(&mut command).ok());
    assert!(plain.starts_with("alltoall on 4 simulated ranks"), "{plain}");
    assert_eq!(plain.split("wall time").next(), odd.split("wall time").next());
}

#[test]
fn what_cannot_be_done_is_refused_with_the_reason() {
    for (args, status, complaint) in [
        ("--ranks 1", 2, "from 2 to 32768"),
        ("--ranks 4097", 1, "at most 4096"),
        ("--real --ranks 1025", 1, "1024"),
        ("--real --loss 1%", 2, "cannot be used with"),
        ("--duration 1h", 2, "--real"),
        ("--real --duration 1h --rounds 2", 2, "cannot be used with"),
        ("--real --duration 1:00", 2, "hours or minutes"),
        ("--real --duration 0", 2, "such as 30s"),
        ("--real --duration 366d", 2, "up to 365 days"),
        ("--real --largest 1K", 2, "from 96K"),
        ("--loss 5", 2, "0.05 or 5%"),
        ("--loss NaN", 2, "0.05 or 5%"),
        ("--pattern star", 2, "alltoall, stencil, ring"),
        ("--max-connections 0", 1, "--max-connections"),
        ("--transports sctp", 1, "rc,xrc,ud"),
        ("--transports shm", 1, "see --real"),
        ("--plot chart.png", 2, ".svg"),
        ("--plot /dev/null/chart.svg", 1, "cannot write"),
    ] {
        run(&mut tagwire(&format!("stress {args}"))).fails(status, complaint);
    }
}

#[test]
fn plots_are_labelled_as_simulated() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("plot.svg");
    let plot = |args: &str| {
        let output = run(tagwire(args).arg("--plot").arg(&file)).ok();
        (output, fs::read_to_string(&file).unwrap())
    };
    let (_, svg) = plot("stress --ranks 4");
    assert!(
        svg.starts_with("<svg") && svg.contains("simulated ranks") && svg.contains("<polyline")
    );
    let (table, svg) = plot("stress --scaling --ranks 32 --rounds 1");
    for name in ["uncapped RC", "cached RC", "XRC", "UD", "hybrid"] {
        assert!(table.contains(&format!("| {name} | 16 |")) && svg.contains(name), "{table}");
    }
    assert!(svg.contains("Simulated") && table.contains("| uncapped RC | 32 | 31 |"), "{table}");
}

#[test]
fn real_processes_exchange_the_same_messages() {
    for pattern in PATTERNS {
        let args = format!("--ranks 3 --rounds 8 --pattern {pattern}");
        let (real, simulated) = (figures(&format!("{args} --real --largest 96K")), figures(&args));
        assert_eq!(real["simulated"], false);
        for key in ["messages", "bytes", "wildcards"] {
            assert_eq!(number(&real, key), number(&simulated, key), "{pattern}");
        }
    }
}

#[test]
fn a_real_run_lasts_as_long_as_it_is_told_and_has_rendezvous_sizes() {
    let output = run(tagwire("stress --real --json -n 3 --duration").arg(" 0.5 S")).ok();
    let figures: Value = serde_json::from_str(&output).unwrap();
    assert!(figures["wall_seconds"].as_f64().unwrap() >= 0.5);
    assert!((256 << 10..=2 << 20).contains(&number(&figures, "largest_message")), "{figures:#}");
    // Each round has one to four messages for each of the six pairs.
    let pairs = 6 * number(&figures, "rounds");
    assert!((pairs..=4 * pairs).contains(&number(&figures, "messages")), "{figures:#}");
    assert_eq!(figures["hosts"][0]["messages"], figures["messages"]);
}

#[test]
fn a_long_run_that_is_told_to_end_gives_its_report() {
    // TERM is bit 14 of the signals that a process catches.
    let script = r#"[ $PMI_RANK = 0 ] || exec "$0" "$@"
        "$0" "$@" &
        until [ /proc/$!/exe -ef "$0" ] && (( 0x$(sed -n 's/^SigCgt:\s*//p' /proc/$!/status) >> 14 & 1 ))
        do sleep 0.01; done
        kill $!; wait $!"#;
    let args = [TAGWIRE, "stress", "--real", "--duration", "1d", "--json"];
    let finished = run(job(2, script).args(args));
    finished.fails(1, "before its --duration");
    let figures: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert!(number(&figures, "messages") > 0 && figures["errors"] == 0, "{figures:#}");
}
