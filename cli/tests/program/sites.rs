//! Adapters and sites as they are found: partitions, classes, slow or unfit ports, and limits on
//! pinning. The jobs run on the mlx5 mock.

use std::path::Path;
use std::process::Command;

use crate::support::{Finished, TAGWIRE, command, run};

const MOCK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mlx5-mock/run");
const JOB: &str = "$T bench latency --sizes 8,64K --iterations 20 --validate";

/// A script on these ports. It finds the program as `$T`, and the adapters' folder as `$SYS`.
fn on_mock(ports: &str, variables: &str, script: &str) -> Command {
    let mut command = command(MOCK);
    let script = format!("SYS=$MOCK_ROOT/sys/class/infiniband; {script}");
    command.args(["--ports", ports, "bash", "-ec", &script]).env("T", TAGWIRE);
    command.env("MOCK_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("mlx5-mock"));
    command.envs([("TAGWIRE_TRANSPORTS", "^shm"), ("TAGWIRE_PREFER", "cpu")]);
    command.envs([("TAGWIRE_REPORT", "1"), ("MOCK_UNLIMITED_MEMLOCK", "1")]);
    // The mock lays out its P_Keys before the script runs.
    command.envs(variables.split(' ').filter_map(|it| it.split_once('=')));
    command
}

/// What a job that succeeded has printed to stderr.
#[track_caller]
fn log_of(ports: &str, variables: &str, script: &str) -> String {
    let Finished { status, stderr, .. } = run(&mut on_mock(ports, variables, script));
    assert_eq!(status, Some(0), "{stderr}");
    stderr
}

/// Checks that each of two ranks gave one warning, and that it has `part`.
#[track_caller]
fn assert_warned(log: &str, part: &str) {
    let warnings: Vec<_> = log.lines().filter(|it| it.starts_with("tagwire: warning")).collect();
    assert!(warnings.len() == 2 && warnings.iter().all(|it| it.contains(part)), "{log}");
}

/// Checks every request of a job, with the direct path's test, and that `qp_type` had some.
#[track_caller]
fn assert_all_requests(log: &str, marks: &str, qp_type: &str) {
    let mut requests = log.lines().filter(|line| line.contains(": wqe "));
    assert_eq!(requests.find(|line| !line.contains(marks)), None);
    assert!(log.contains(&format!("{marks} {qp_type} ")) && !log.contains("warning"), "{log}");
}

#[test]
fn every_request_has_the_partition_level_and_class_on_both_paths() {
    let site = "MOCK_LOG=2 MOCK_PKEYS=0x7fff,0x8003,0x8001 TAGWIRE_SL=0x3";
    for (qp_type, mlx5) in [("rc", "on"), ("xrc", "on"), ("ud", "on"), ("rc", "off")] {
        let site = format!("{site} TAGWIRE_TRANSPORTS={qp_type} TAGWIRE_MLX5={mlx5}");
        let log = log_of("ib", &format!("{site} TAGWIRE_PKEY=8001"), JOB);
        assert_all_requests(&log, "pkey=0x8001 sl=3 traffic_class=0", qp_type);
        let log = log_of("eth", &format!("{site} TAGWIRE_TRAFFIC_CLASS=0x6a"), JOB);
        assert_all_requests(&log, "pkey=0x8003 sl=3 traffic_class=106", qp_type);
    }
}

#[test]
fn roce_takes_the_class_that_its_port_is_configured_with() {
    let put = |folder, file, text| format!("mkdir -p {folder}; echo {text} >{folder}/{file}; ");
    let cm = put("$MOCK_ROOT/sys/kernel/config/rdma_cm/mlx5_0/ports/1", "default_roce_tos", "162");
    let driver = |text| put("$SYS/mlx5_0/tc/1", "traffic_class", text);
    for (setting, set_up, class) in [
        ("auto", driver("src_ip=192.0.2.1,tclass=8") + &cm, 162),
        ("auto", driver("Global tclass=106") + &cm, 106),
        ("0", driver("Global tclass=106"), 0),
    ] {
        let log =
            log_of("eth", &format!("MOCK_LOG=2 TAGWIRE_TRAFFIC_CLASS={setting}"), &(set_up + JOB));
        assert_all_requests(&log, &format!("traffic_class={class}"), "rc");
    }
}

#[test]
fn tables_in_different_orders_meet_or_say_why_not() {
    // Each rank has its own adapter, and the second one's table is the other way round.
    let job = |[first, second]: [&str; 2], pkey| {
        let script = format!(
            "echo {second} >$SYS/mlx5_1/ports/1/pkeys/0; echo {first} >$SYS/mlx5_1/ports/1/pkeys/1
             $T run -n 2 bash -c '[ $PMI_RANK = 0 ] || export MOCK_PKEYS={second},{first}
                                  TAGWIRE_DEVICES=lo,mlx5_$PMI_RANK exec {JOB}'"
        );
        log_of("ib,ib", &format!("MOCK_PKEYS={first},{second} TAGWIRE_PKEY={pkey}"), &script)
    };
    for log in [job(["0x7fff", "0x8003"], "auto"), job(["0xffff", "0x8003"], "3")] {
        assert!(log.matches(" transport=rc ").count() == 2 && !log.contains("warning"), "{log}");
    }
    assert_warned(&job(["0xffff", "0x8003"], "auto"), "both have in TAGWIRE_PKEY");
    assert_warned(&job(["0x7fff", "0x0003"], "3"), "both ports are limited members");
}

#[test]
fn a_port_without_shared_receive_queues_uses_ud() {
    let log = log_of("eth", "MOCK_NO_SRQ=1", JOB);
    assert_eq!(log.matches(" transport=ud ").count(), 2, "{log}");
    assert!(log.contains("no shared receive queues") && !log.contains("warning"), "{log}");
}

#[test]
fn an_active_adapter_that_goes_unused_is_named_once_with_the_reason() {
    let iwarp = "echo '4: RNIC' >$SYS/mlx5_0/node_type";
    let unlisted = "mkdir -p $SYS/new_0/ports/1; echo '4: ACTIVE' >$SYS/new_0/ports/1/state";
    for (ports, variables, set_up, reason) in [
        ("eth", "", iwarp, "RDMA is not used, which leaves"),
        ("eth,ib", "", iwarp, "uses only mlx5_1:1: mlx5_0:1 is unusable: it is iWARP"),
        ("ib", "", unlisted, "new_0 is active, but libibverbs does not list it"),
        ("ib", "TAGWIRE_PKEY=5", ":", "TAGWIRE_PKEY is 0x0005, but its P_Keys are: 0xffff"),
        ("ib,ib,ib,ib,ib", "", ":", ":1: an endpoint uses at most 4 ports"),
        ("eth,ib", "MOCK_SPEED=25,200", ":", "only mlx5_1:1: mlx5_0:1: it has 25 Gb/s, under half"),
    ] {
        assert_warned(&log_of(ports, variables, &format!("{set_up}; {JOB}")), reason);
    }
}

#[test]
fn the_fastest_port_comes_first_unless_ports_are_named() {
    for (variables, ports) in [
        ("MOCK_SPEED=100,200", "mlx5_1:1,mlx5_0:1"),
        ("MOCK_SPEED=200,100", "mlx5_0:1,mlx5_1:1"),
        ("MOCK_SPEED=25,200 TAGWIRE_DEVICES=mlx5_0,mlx5_1", "mlx5_0:1,mlx5_1:1"),
    ] {
        let log = log_of("eth,ib", variables, JOB);
        assert!(log.contains(&format!(" device={ports} ")) && !log.contains("warning"), "{log}");
    }
}

#[test]
fn without_userfaultfd_middle_sizes_are_copied() {
    for transports in ["rc", "ud"] {
        let site = format!("MOCK_NO_UFFD_WP=1 TAGWIRE_TRANSPORTS={transports}");
        let job = |size| format!("$T bench latency --sizes {size} --iterations 2 --validate");
        let (middle, large) = (log_of("ib", &site, &job("1M")), log_of("ib", &site, &job("2M")));
        assert_warned(&middle, "RDMA copies messages up to 1 MiB, and larger buffers are");
        assert_warned(&large, "because userfaultfd is unavailable");
        assert_eq!([middle, large].map(|log| log.matches(" cache_misses=0 ").count()), [2, 0]);
    }
}

#[test]
fn one_side_without_userfaultfd_is_enough_for_copying_on_any_number_of_rails() {
    let job = format!("$T run -n 2 bash -c 'MOCK_NO_UFFD_WP=$PMI_RANK exec {JOB}'");
    for ports in ["ib", "ib,ib"] {
        let log = log_of(ports, "", &job.replace("8,64K", "512K"));
        assert_eq!(log.matches(" fetched=0").count(), 2, "{log}");
        assert_eq!(log.matches("tagwire: warning").count(), 1, "{log}");
    }
}

#[test]
fn cap_ipc_lock_lifts_the_memlock_limit_except_in_a_user_namespace() {
    let is_able = "setpriv --bounding-set=-ipc_lock true && setpriv --inh-caps=+ipc_lock true \
                   && grep -q ' 0  *0 4294967295' /proc/self/uid_map && unshare -Ur true";
    if run(command("sh").args(["-c", is_able])).status != Some(0) {
        return eprintln!("skipped: it needs root, outside any user namespace");
    }
    for (wrapper, budget, ports) in
        [("", 4 << 20, 2), ("setpriv --bounding-set=-ipc_lock", 16, 1), ("unshare -Ur", 16, 1)]
    {
        let script = format!("ulimit -l 64; {wrapper} $T info");
        let info = run(&mut on_mock("ib,ib", "MOCK_UNLIMITED_MEMLOCK=0", &script)).ok();
        assert!(info.contains(&format!("cache: up to {budget} KiB")), "{wrapper}: {info}");
        assert_eq!(info.matches("Data path of").count(), ports, "{wrapper}: {info}");
    }
}
