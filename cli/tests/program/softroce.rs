//! The program and the public API on a real libibverbs device, in one boot of the guest.

use std::fs;
use std::process::Command;

use tagwire::{Endpoint, Settings};

use crate::choosing::row;
use crate::guest;
use crate::support::{Finished, TAGWIRE, command, run, tagwire};

const SHORT: &str = "bench latency --sizes 8,1M --iterations 3 --validate";

#[test]
fn the_program_works_on_soft_roce() {
    guest::run(&[
        "softroce::info_shows_the_port_and_why_xrc_is_unusable",
        "softroce::with_no_setting_neighbours_share_memory_and_others_use_rc",
        "softroce::devices_and_gids_are_chosen_by_their_settings",
        "softroce::an_ordinary_user_moves_64_mib_under_an_8_mib_memlock_limit",
        "softroce::too_low_a_memlock_limit_gives_the_limit_the_need_and_the_remedy",
        "softroce::a_lost_peer_is_named_with_its_process_host_and_transport",
        "sleeping::a_blocked_receive_sleeps_until_its_message_comes",
        "sleeping::the_progress_thread_connects_and_moves_a_rendezvous_with_no_call",
        "sleeping::the_progress_thread_resends_with_no_call_after_the_first_arp_packets_are_lost",
        "sleeping::threads_that_sleep_on_one_endpoint_each_get_their_messages",
        "sleeping::a_killed_peer_fails_the_requests_of_a_sleeper",
        "two_devices::ports_and_groups_work_between_devices",
    ]);
}

/// The program as `nobody`, from a copy that this user can reach.
pub fn limited(memlock: u64, args: &str) -> Command {
    guest::assert_inside();
    if !fs::exists("/run/tagwire").unwrap() {
        fs::copy(TAGWIRE, "/run/tagwire").unwrap();
        // This is udev's work on a host.
        run(command("sh").args(["-c", "chmod a+rw /dev/infiniband/uverbs*"])).ok();
    }
    let mut command = command("prlimit");
    command.arg(format!("--memlock={memlock}")).current_dir("/");
    command.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "/run/tagwire"]);
    command.args(args.split_whitespace());
    command
}

/// Runs a job of two ranks, checks that both used `transport`, and gives their report.
#[track_caller]
fn report(command: &mut Command, transport: &str) -> String {
    let Finished { status, stderr, .. } = run(command.env("TAGWIRE_REPORT", "1"));
    assert_eq!(status, Some(0), "{stderr}");
    assert_eq!(stderr.matches(&format!(" transport={transport} ")).count(), 2, "{stderr}");
    assert!(stderr.lines().all(|line| line.starts_with("tagwire: pid=")), "{stderr}");
    stderr
}

pub fn counts(report: &str, field: &str) -> Vec<u64> {
    let values =
        report.split_whitespace().filter_map(|it| it.strip_prefix(field)?.strip_prefix('='));
    values.map(|value| value.parse().unwrap()).collect()
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn info_shows_the_port_and_why_xrc_is_unusable() {
    let info = run(&mut tagwire("info")).ok();
    assert_eq!(row(&info, "xrc"), "unusable: on rxe0:1, the adapter has no XRC");
    assert_eq!([row(&info, "rc"), row(&info, "ud")], ["usable on rxe0:1"; 2]);
    let port = row(&info, "rxe0:1");
    assert!(port.starts_with("Ethernet 4096 "), "{port}");
    assert!(port.ends_with(" Gb/s - 192.0.2.1 (RoCE v2, GID 1) no active"), "{port}");
    let info = run(&mut limited(8 << 20, "info")).ok();
    assert_eq!(row(&info, "Registration"), "cache: up to 2048 KiB");
    run(tagwire(SHORT).env("TAGWIRE_TRANSPORTS", "xrc")).fails(1, "xrc: the adapter has no XRC");
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn with_no_setting_neighbours_share_memory_and_others_use_rc() {
    let packets = || guest::counter(guest::DEVICE, "sent_pkts");
    let before = packets();
    report(&mut tagwire(SHORT), "shm");
    assert_eq!(packets(), before);

    let mut apart = tagwire("run -n 2 unshare --pid --fork");
    let report = report(apart.arg(TAGWIRE).args(SHORT.split(' ')), "rc");
    assert!(
        report.contains("not shm: the peer is in another PID or network namespace\""),
        "{report}"
    );
    assert!(packets() > before + 2 * 3 * 256);
    assert!(matches!(counts(&report, "cache_hits")[..], [(1..), (1..)]), "{report}");
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn devices_and_gids_are_chosen_by_their_settings() {
    let with = |name, value| run(tagwire("info").env(name, value));
    assert_eq!(row(&with("TAGWIRE_DEVICES", " RXE0 : 1 ").ok(), "rc"), "usable on rxe0:1");
    for unknown in ["mlx5_0", "rxe0:2", "rxe6, rxe7"] {
        with("TAGWIRE_DEVICES", unknown)
            .fails(1, "this host's RDMA ports are: rxe0:1; its network");
    }
    assert_eq!(row(&with("TAGWIRE_GID_INDEX", "1").ok(), "rc"), "usable on rxe0:1");
    let rc = row(&with("TAGWIRE_GID_INDEX", "9").ok(), "rc");
    assert!(rc.ends_with("no GID at index 9 (TAGWIRE_GID_INDEX is 9)"), "{rc}");
    assert_eq!(
        row(&with("TAGWIRE_PIN_BUDGET", "3m").ok(), "Registration"),
        "cache: up to 3072 KiB"
    );
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn an_ordinary_user_moves_64_mib_under_an_8_mib_memlock_limit() {
    for transport in ["rc", "ud"] {
        let mut bench = limited(8 << 20, "bench latency --sizes 64M --iterations 1 --validate");
        let report = report(bench.env("TAGWIRE_TRANSPORTS", transport), transport);
        assert_eq!(counts(&report, "fetched"), [2, 2], "{report}");
        assert!(matches!(counts(&report, "cache_evictions")[..], [(1..), (1..)]), "{report}");
    }
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn too_low_a_memlock_limit_gives_the_limit_the_need_and_the_remedy() {
    let low = |args| limited(65536, args);
    let says_it_once = |text: &str| {
        for part in ["rxe0:1 needs ", "the memlock limit is 65536 bytes", "`ulimit -l`"] {
            assert_eq!(text.matches(part).count(), 1, "{text}");
        }
    };
    says_it_once(&row(&run(&mut low("info")).ok(), "rc"));

    let warned = run(&mut low(SHORT));
    assert_eq!((warned.status, warned.stderr.lines().count()), (Some(0), 2), "{warned:#?}");
    warned.stderr.lines().for_each(says_it_once);

    let script = format!("[ $PMI_RANK = 0 ] || TAGWIRE_TRANSPORTS=shm; exec /run/tagwire {SHORT}");
    let fatal = run(low("run -n 2 sh -c").arg(script).env("TAGWIRE_TRANSPORTS", "rc,ud"));
    fatal.fails(1, "cannot open an endpoint");
    says_it_once(&fatal.stderr);

    // The ranks are apart and one of them has the low limit. Either may be the first to fail.
    let script =
        format!("[ $PMI_RANK = 0 ] || ulimit -l 64; exec unshare -Upf /run/tagwire {SHORT}");
    let apart =
        run(limited(8 << 20, "run -n 2 bash -c").arg(script).env("TAGWIRE_TRANSPORTS", "^udp,tcp"));
    let mut errors =
        apart.stderr.lines().filter(|it| it.contains("no transport reaches")).peekable();
    assert!(apart.status == Some(1) && errors.peek().is_some(), "{apart:#?}");
    for error in errors {
        match error.contains("the peer: rank 0: ") {
            true => says_it_once(error),
            false => assert!(error.contains("rc: the peer has no usable RDMA port"), "{error}"),
        }
    }
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_lost_peer_is_named_with_its_process_host_and_transport() {
    for transport in ["rc", "ud"] {
        let settings = Settings::default().set("transports", transport).unwrap();
        let settings = settings.set("peer-timeout", "1 s").unwrap();
        let [ours, theirs] = [(); 2].map(|()| Endpoint::open_with(&settings).unwrap());
        let peer = ours.add_peer(theirs.address()).unwrap();
        drop(theirs);
        let error = ours.context(0).recv(peer, 0, &mut [0u8]).unwrap_err().to_string();
        let pid = std::process::id();
        let start = format!("peer 0 (process {pid} on softroce, over {transport}) is lost: ");
        assert!(error.starts_with(&start), "{error}");
    }
}
