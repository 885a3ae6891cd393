//! What the program says about transports on any host, with or without RDMA.

use serde_json::{Value, json};

use crate::support::{TAGWIRE, TWO_HOSTS, command, run, tagwire};

/// The rest of the line of `tagwire info` that starts with this word, singly spaced.
#[track_caller]
pub fn row(info: &str, name: &str) -> String {
    let words = info.lines().map(str::split_whitespace).find(|it| it.clone().next() == Some(name));
    words.unwrap_or_else(|| panic!("no {name} in:\n{info}")).skip(1).collect::<Vec<_>>().join(" ")
}

#[test]
fn info_gives_each_transport_with_the_reason_if_it_is_unusable() {
    let info =
        run(tagwire("info").env("TAGWIRE_TRANSPORTS", "SHM, udp").env("TAGWIRE_DEVICES", "LO"))
            .ok();
    assert_eq!(row(&info, "shm"), "usable within this host");
    for name in ["xrc", "rc", "ud", "tcp"] {
        assert_eq!(row(&info, name), "unusable: TAGWIRE_TRANSPORTS is shm,udp here");
    }
    let udp = row(&info, "udp");
    assert!(udp.starts_with("usable on lo, with a buffer of "), "{udp}");
    assert_eq!(row(&info, "lo"), "127.0.0.1/8 65535 up");
}

#[test]
fn info_is_a_health_check_of_the_transports_that_are_listed() {
    // With this list no RDMA port is usable, whatever the host has.
    let info = |transports, args| {
        run(tagwire(args).envs([("TAGWIRE_TRANSPORTS", transports), ("TAGWIRE_DEVICES", "lo")]))
    };
    for (transports, problem) in [
        ("all", None),
        ("^tcp", None),
        ("shm, udp", None),
        ("shm,RC", Some("asks for rc, which is unusable")),
        ("shm,rc,xrc,ud,udp,tcp", Some("asks for rc")),
        ("^shm,udp,tcp", Some("no transport is usable")),
        ("sctp", Some("TAGWIRE_TRANSPORTS cannot be")),
    ] {
        let (text, json) = (info(transports, "info"), info(transports, "info --json"));
        let object: Value = serde_json::from_str(&json.stdout).unwrap();
        assert_eq!(object["ok"], problem.is_none(), "{object:#}");
        let Some(problem) = problem else {
            assert_eq!(row(&text.ok(), "shm"), "usable within this host");
            assert_eq!(
                object["transports"][0],
                json!({"name": "shm", "usable": true, "where": "within this host"})
            );
            assert!(object["transports"][1]["reason"].is_string() && json.status == Some(0));
            assert_eq!(
                object["settings"]["TAGWIRE_DEVICES"],
                json!({"value": "lo", "default": "auto"})
            );
            continue;
        };
        [text, json].iter().for_each(|it| it.fails(1, problem));
        assert!(object["problems"][0].as_str().unwrap().contains(problem), "{object:#}");
    }
}

#[test]
fn udp_or_tcp_alone_carries_a_job_on_loopback() {
    for (transport, progress) in
        ["udp", "tcp"].iter().flat_map(|it| [(it, "calls"), (it, "thread")])
    {
        let mut bench = tagwire("bench latency --sizes 8,60K,3M --iterations 5 --validate");
        bench.envs([("TAGWIRE_TRANSPORTS", *transport), ("TAGWIRE_DEVICES", "lo")]);
        bench.envs([("TAGWIRE_REPORT", "1"), ("TAGWIRE_PREFER", "cpu")]);
        let job = run(bench.env("TAGWIRE_PROGRESS", progress));
        assert_eq!(job.status, Some(0), "{job:#?}");
        let own =
            [format!(" transport={transport} why=\"not shm, "), format!(" {transport}_foreign=")];
        for part in [&own[0], &own[1], " address=127.0.0.1:"] {
            assert_eq!(job.stderr.matches(part).count(), 2, "{job:#?}");
        }
    }
}

#[test]
fn a_list_of_unknown_interfaces_is_refused_with_those_that_there_are() {
    let info = |list| {
        run(tagwire("info").envs([("TAGWIRE_TRANSPORTS", "udp"), ("TAGWIRE_DEVICES", list)]))
    };
    info("nonesuch, no*")
        .fails(1, "names nonesuch, which this host lacks; its network interfaces are: lo");
    let info = info("nonesuch, 127.0.0.0/8").ok();
    assert!(row(&info, "udp").starts_with("usable on lo,"), "{info}");
    assert_eq!(row(&info, "Left"), "out: TAGWIRE_DEVICES names nonesuch, which this host lacks");
}

/// Where the ranks of a job on the left test host listen.
fn listeners(settings: &[(&str, &str)]) -> Vec<String> {
    const SCRIPT: &str = r#""$0" bench latency --sizes 8 --iterations 100000000 >/dev/null & job=$!
        until [ "$(ss -Hlnu | wc -l)" = 2 ]; do kill -0 $job || exit; sleep 0.01; done
        ss -Hlntu | awk '{ print $5 }'; kill $job; wait $job 2>/dev/null; true"#;
    let mut hosts = command(TWO_HOSTS);
    hosts.args(["sh", "-c", SCRIPT, TAGWIRE]).envs(settings.iter().copied());
    let finished = run(hosts.env("TAGWIRE_PREFER", "cpu"));
    assert_eq!(finished.status, Some(0), "{finished:#?}");
    let mut places: Vec<_> = finished.stdout.lines().map(String::from).collect();
    places.sort();
    places.dedup();
    places
}

#[test]
fn a_job_on_one_host_listens_outside_only_where_it_is_told_to() {
    let places = listeners(&[]);
    assert!(
        places.len() >= 2 && places.iter().all(|it| it.starts_with("127.0.0.1:")),
        "{places:?}"
    );
    let places = listeners(&[("TAGWIRE_DEVICES", "d?ta*"), ("TAGWIRE_PORTS", "5000-5001")]);
    assert_eq!(places, ["10.1.0.1:5000", "10.1.0.1:5001"]);
}

#[test]
fn an_unknown_device_is_refused_with_those_that_there_are() {
    for args in ["info", "bench latency --sizes 8"] {
        run(tagwire(args).env("TAGWIRE_DEVICES", "Nonesuch : 1"))
            .fails(1, "TAGWIRE_DEVICES names nonesuch:1, but this host's RDMA ports are: ");
    }
}

#[test]
fn a_host_without_libibverbs_runs_shared_memory_without_a_word() {
    // The loader stops at the first file of the name, and this one is no library.
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libibverbs.so.1"), "").unwrap();
    let without = |args| {
        let mut command = tagwire(args);
        command.env("LD_LIBRARY_PATH", folder.path());
        command
    };
    const BENCH: &str = "bench latency --sizes 8 --iterations 5 --validate";
    run(&mut without(BENCH)).ok();
    assert!(row(&run(&mut without("info")).ok(), "rc").contains("is not installed"));
    run(without(BENCH).env("TAGWIRE_TRANSPORTS", "^shm,udp,tcp"))
        .fails(1, "here; rc, xrc, ud: libibverbs (rdma-core 35 or later) is not installed");
}
