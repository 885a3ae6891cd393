//! What the program says about transports on any host, with or without RDMA.

use crate::support::{run, tagwire};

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
    for name in ["xrc", "rc", "ud"] {
        assert_eq!(row(&info, name), "unusable: TAGWIRE_TRANSPORTS is shm,udp here");
    }
    let udp = row(&info, "udp");
    assert!(udp.starts_with("usable on lo, with a buffer of "), "{udp}");
    assert_eq!(row(&info, "lo"), "127.0.0.1/8 65535 up");
}

#[test]
fn udp_alone_carries_a_job_on_loopback() {
    for progress in ["calls", "thread"] {
        let mut bench = tagwire("bench latency --sizes 8,60K,3M --iterations 5 --validate");
        bench.envs([("TAGWIRE_TRANSPORTS", "udp"), ("TAGWIRE_DEVICES", "lo")]);
        bench.envs([("TAGWIRE_REPORT", "1"), ("TAGWIRE_PREFER", "cpu")]);
        let job = run(bench.env("TAGWIRE_PROGRESS", progress));
        assert_eq!(job.status, Some(0), "{job:#?}");
        for part in [" transport=udp why=\"not shm, ", " address=127.0.0.1:", " udp_foreign="] {
            assert_eq!(job.stderr.matches(part).count(), 2, "{job:#?}");
        }
    }
}

#[test]
fn an_unknown_interface_is_refused_with_those_that_there_are() {
    run(tagwire("info").envs([("TAGWIRE_TRANSPORTS", "udp"), ("TAGWIRE_DEVICES", "lo, nonesuch")]))
        .fails(1, "names nonesuch, which this host lacks; its network interfaces are: lo");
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
    run(without(BENCH).env("TAGWIRE_TRANSPORTS", "^shm,udp"))
        .fails(1, "here; rc, xrc, ud: libibverbs (rdma-core 35 or later) is not installed");
}
