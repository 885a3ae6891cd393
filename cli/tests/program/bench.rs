//! `tagwire bench`: its tables, JSON and plots, its validation, and what it refuses.

use serde_json::{Value, json};

use crate::support::{TAGWIRE, job, run, tagwire};

const NAMES: [&str; 8] =
    ["latency", "bw", "bibw", "mbw-mr", "multi-lat", "latency-mt", "overlap", "matching"];

/// Checks the layout of a table, and gives its first column.
fn sizes(table: &str, columns: usize) -> Vec<usize> {
    assert!(table.starts_with('#'), "{table}");
    let rows = table.lines().skip_while(|line| line.starts_with('#'));
    rows.map(|row| {
        let cells: Vec<_> = row.split_whitespace().collect();
        assert_eq!(cells.len(), columns, "{table}");
        assert!(cells.iter().all(|cell| cell.parse::<f64>().unwrap().is_finite()), "{table}");
        cells[0].parse().unwrap()
    })
    .collect()
}

#[test]
fn every_benchmark_prints_a_row_for_each_size() {
    for name in NAMES {
        let mut bench = tagwire(&format!("bench {name} --iterations 2 --sizes"));
        let table = run(bench.arg("1:4, 1 kib")).ok();
        let columns = match name {
            "overlap" => 7,
            "mbw-mr" => 5,
            _ => 4,
        };
        assert_eq!(sizes(&table, columns), [1, 2, 4, 1024]);
    }
}

#[test]
fn messages_of_all_sizes_pass_validation() {
    for name in [
        "latency",
        "bw",
        "BiBW",
        "bibw --alloc",
        "multi-lat -n 4",
        "mbw-mr -n 6",
        "mbw-mr -n 4 --threads 3",
        "latency-mt --threads 3",
        "overlap",
    ] {
        let args = format!("bench {name} --validate --iterations 2 --sizes 0,1,13,4K,70001,1M");
        assert_eq!(run(&mut tagwire(&args)).ok().lines().count(), 3 + 6);
    }
}

#[test]
fn matching_passes_validation_in_both_queues_under_every_wildcard() {
    for queue in ["posted", "Unexpected"] {
        for wildcard in ["none", "source", "TAG", "both"] {
            let options = format!("--queue {queue} --wildcard {wildcard} --sizes 1,5000");
            let args = format!("bench matching --validate --iterations 2 {options}");
            assert_eq!(sizes(&run(&mut tagwire(&args)).ok(), 4), [1, 5000]);
        }
    }
}

#[test]
fn validation_fails_when_the_sender_does_not_write_the_pattern() {
    for name in NAMES {
        let receiver = if name == "matching" { 0 } else { 1 };
        let script = format!(
            "[ $PMI_RANK = {receiver} ] && check=--validate
             exec \"$0\" bench {name} --sizes 100 --iterations 2 $check"
        );
        run(job(2, &script).arg(TAGWIRE)).fails(1, "validation failed: message 0 of");
    }
}

#[test]
fn json_has_osus_iteration_counts_and_megabytes() {
    let output = run(&mut tagwire("bench mbw-mr --sizes 8K,8193 --json")).ok();
    let report: Value = serde_json::from_str(&output).unwrap();
    assert_eq!((&report["benchmark"], &report["window"]), (&"mbw-mr".into(), &64.into()));
    assert_eq!(report["results"].as_array().unwrap().len(), 2);
    for (row, expected) in [(8192.0, 100.0), (8193.0, 20.0)].into_iter().enumerate() {
        let number = |key: &str| report["results"][row][key].as_f64().unwrap();
        assert_eq!((number("size"), number("iterations")), expected);
        let megabyte = number("messages_per_s") * number("size") / number("bandwidth_mb_s");
        assert_eq!(megabyte.round(), 1e6);
    }
}

#[test]
fn every_benchmark_gives_percentiles_and_says_what_carried_it() {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for (name, transport, device) in NAMES
        .map(|name| (name, "shm", None))
        .into_iter()
        .chain([("mbw-mr --threads 2", "shm", None), ("latency", "udp", Some("lo"))])
    {
        let mut bench = tagwire(&format!("bench {name} --sizes 64 --iterations 1 --json"));
        let report: Value =
            serde_json::from_str(&run(bench.env("TAGWIRE_TRANSPORTS", transport)).ok()).unwrap();
        let row = report["results"][0].as_object().unwrap();
        assert_eq!([&report["transport"], &row["transport"]], [&json!([transport]); 2]);
        assert_eq!(
            (&report["device"], &report["hosts"]),
            (&json!(device.as_slice()), &json!([host.trim()]))
        );
        // Of one iteration, all three are the same, as far as the histogram tells.
        let figure = |keys: &[&str]| keys.iter().find_map(|&key| row.get(key)?.as_f64()).unwrap();
        let mean = figure(&["latency_us", "bandwidth_mb_s", "transfer_us", "message_us"]);
        for keys in [["median_us", "median_mb_s"], ["p99_us", "p99_mb_s"]] {
            assert!(
                name.contains("threads") || (figure(&keys) / mean - 1.0).abs() < 0.005,
                "{report:#}"
            );
        }
    }
}

#[test]
fn a_launcher_that_gives_no_job_is_refused_and_a_batch_script_is_not() {
    let under = |variables: &str, args: &str| {
        run(tagwire(args).envs(variables.split(' ').map(|it| it.split_once('=').unwrap())))
    };
    const STEP: &str = "SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2";
    const BENCH: &str = "bench latency --sizes 8 --iterations 1";
    for args in [BENCH, "bench links", "stress --real"] {
        under(STEP, args).fails(1, "--mpi=pmix");
    }
    for variables in
        ["SLURM_PROCID=1", "OMPI_COMM_WORLD_SIZE=2", "ALPS_APP_PE=0", "FLUX_JOB_SIZE=4"]
    {
        under(variables, BENCH).fails(1, "no way to find the others");
    }
    under("SLURM_PROCID=0 SLURM_NTASKS=64", BENCH).ok();
    under("SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_STEP_NUM_TASKS=1", BENCH).ok();
    run(tagwire("run -n 2").arg(TAGWIRE).args(BENCH.split(' ')).env("SLURM_PROCID", "1")).ok();
}

#[test]
fn json_names_the_threads_and_the_overlap() {
    let report = |name: &str| -> Value {
        let args = format!("bench {name} --sizes 1M --iterations 2 --json");
        serde_json::from_str(&run(tagwire(&args).env("TAGWIRE_PROGRESS", "thread")).ok()).unwrap()
    };
    assert_eq!(report("latency-mt")["threads"], 2);
    assert_eq!(report("mbw-mr --threads 4")["threads"], 4);
    let overlap = report("overlap");
    let number = |key: &str| overlap["results"][0][key].as_f64().unwrap();
    assert!((0.0..=100.0).contains(&number("overlap_percent")));
    assert!(number("compute_us") > number("transfer_us") && number("busy_send_us") > 0.0);
}

#[test]
fn a_plot_has_a_chart_for_each_column_and_a_dot_for_each_size_but_zero() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("plot.svg");
    for (args, dots, labels) in [
        (
            "latency --sizes 0,4K,1",
            6,
            &["Latency (us)", "Size", "1K", "median", "99th percentile"][..],
        ),
        ("latency --sizes 0", 0, &["Latency (us)"]),
        ("mbw-mr --sizes 8 --json", 4, &["Bandwidth (MB/s)", "Messages/s", "8"]),
        ("overlap --sizes 1:4", 18, &["Transfer (us)", "Overlap (%)", "Busy send (us)"]),
        ("matching --sizes 1,1K", 6, &["Time/message (us)", "Depth"]),
    ] {
        run(tagwire(&format!("bench {args} --iterations 2 --plot")).arg(&file)).ok();
        let svg = std::fs::read_to_string(&file).unwrap();
        assert_eq!(svg.matches("<circle").count(), dots, "{args}");
        for label in labels {
            assert!(svg.lines().any(|line| line == *label), "no {label} in {svg}");
        }
    }
    let unwritable = run(&mut tagwire("bench bw --plot /dev/null/plot.svg"));
    unwritable.fails(1, "cannot write /dev/null/plot.svg");
    assert_eq!(unwritable.stdout, "");
}

#[test]
fn under_a_launcher_it_uses_the_ranks_that_it_is_given() {
    let launched = |ranks: usize, args: &str| {
        run(tagwire(&format!("run -n {ranks}")).arg(TAGWIRE).args(args.split(' ')))
    };
    let table = launched(4, "bench multi-lat --sizes 8 --iterations 5").ok();
    assert!(table.contains("ranks: 4"), "{table}");
    assert_eq!(sizes(&table, 4), [8]);
    launched(3, "bench latency").fails(1, "exactly 2 ranks, not 3");
    launched(2, "bench mbw-mr -n 4").fails(1, "the launcher started 2");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for args in [
        "bench bw --sizes 8",
        "bench latency --sizes 8 --iterations 5 --json",
        "info",
        "completions zsh",
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        run(tagwire(args).stdout(writer)).ok();
    }
}

#[test]
fn bad_options_are_refused_before_any_rank_starts() {
    for (args, status, complaint) in [
        ("latency --sizes 4X", 2, "`4X` is not a size"),
        ("latency --iterations 0", 2, "from 1 to"),
        ("latency --plot chart.png", 2, "ends in .svg"),
        ("latency -n 4", 1, "exactly 2 ranks"),
        ("latency-mt --threads 0", 2, "from 1 to 256"),
        ("mbw-mr --threads 257", 2, "from 1 to 256"),
        ("mbw-mr -n 3", 1, "even number"),
        ("matching --sizes 0", 1, "from 1 to 1M"),
        ("matching --sizes 2M", 1, "from 1 to 1M"),
    ] {
        let finished = run(&mut tagwire(&format!("bench {args}")));
        finished.fails(status, complaint);
        assert_eq!(finished.stderr.matches(complaint).count(), 1);
    }
    run(tagwire("bench latency").env("PMI_RANK", "0")).fails(1, "PMI_FD is not set");
}
