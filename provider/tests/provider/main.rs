//! The provider under libfabric itself: the C cases of `tests/rules`, and `fi_pingpong`.
//!
//! Each run has a network namespace of its own, which takes root or user namespaces.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

type Variables<'a> = &'a [(&'a str, &'a str)];

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
const MOCK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mlx5-mock/run");
const ONE_PROCESS: [&str; 2] = ["messages", "multi"];
const INJECTS: [&str; 2] =
    ["injects_arrive_with_no_later_call", "last_inject_can_be_received_first"];

/// Has the provider under the name that libfabric looks for, and the program `rules`.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("provider");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    let built = env::current_exe().unwrap().with_file_name("libtagwire_fi.so");
    std::os::unix::fs::symlink(built, folder.join("libtagwire-fi.so")).unwrap();
    let files = fs::read_dir(format!("{TESTS}/rules")).unwrap().map(|it| it.unwrap().path());
    let compiled = Command::new("cc")
        .args(["-Wall", "-Wextra", "-Werror", "-pthread", "-o"])
        .arg(folder.join("rules"))
        .args(files.filter(|it| it.extension().is_some_and(|it| it == "c")))
        .arg("-lfabric")
        .status();
    assert!(compiled.unwrap().success(), "the cases do not compile; install libfabric-dev");
    folder
});

/// Whether a command succeeded, and all that it printed.
fn attempt(variables: Variables, command: &[&str]) -> (bool, String) {
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-c"])
        .arg(
            r#"PATH=$PATH:/usr/sbin:/sbin && ip link set lo up && exec timeout ${LIMIT:-120} "$@""#,
        )
        .arg("sh")
        .args(command)
        .current_dir(&*FOLDER)
        .env("FI_PROVIDER_PATH", &*FOLDER)
        .env("MOCK_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("mlx5-mock"))
        .envs([
            ("FI_PROVIDER", "tagwire"),
            ("TAGWIRE_REPORT", "1"),
            ("MOCK_UNLIMITED_MEMLOCK", "1"),
        ])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success(), printed)
}

fn run(variables: Variables, command: &[&str]) -> String {
    let (has_passed, printed) = attempt(variables, command);
    assert!(has_passed, "{command:?} with {variables:?}:\n{printed}");
    printed
}

fn rules(variables: Variables, cases: &[&str]) -> String {
    run(variables, &[&["./rules"], cases].concat())
}

/// Checks by the closing reports that this transport carried messages, and that no other did.
fn was_carried_by(transport: &str, printed: &str) {
    let used = printed.lines().filter(|line| !line.contains(" received=0 "));
    let used = used.filter_map(|line| line.split(' ').find_map(|it| it.strip_prefix("transport=")));
    let used: Vec<_> = used.filter(|&it| it != "self").collect();
    assert!(!used.is_empty() && used.iter().all(|&it| it == transport), "{printed}");
}

#[test]
fn objects_follow_the_manual() {
    rules(&[], &["objects"]);
}

#[test]
fn messages_follow_the_manual_on_shared_memory() {
    was_carried_by("shm", &rules(&[], &[&ONE_PROCESS[..], &["processes"]].concat()));
}

#[test]
fn messages_follow_the_manual_on_udp_and_tcp() {
    for transport in ["udp", "tcp"] {
        let variables = [("TAGWIRE_TRANSPORTS", transport), ("TAGWIRE_DEVICES", "lo")];
        was_carried_by(transport, &rules(&variables, &[ONE_PROCESS, INJECTS].concat()));
    }
}

#[test]
fn messages_follow_the_manual_on_the_mlx5_mock() {
    // A name holds one port. Peers have to ask for two.
    for (transport, ports) in [("rc", "ib"), ("ud", "ib"), ("xrc", "ib,ib")] {
        let command = [&[MOCK, "--ports", ports, "./rules"][..], &ONE_PROCESS].concat();
        let printed = run(&[("TAGWIRE_TRANSPORTS", transport)], &command);
        was_carried_by(transport, &printed);
        assert_eq!(printed.contains(" udp_port="), ports != "ib", "{printed}");
    }
}

#[test]
fn names_work_where_the_settings_leave_shared_memory_and_rdma_but_no_ip() {
    for setting in [("TAGWIRE_TRANSPORTS", "shm,rc"), ("TAGWIRE_DEVICES", "mlx5_0")] {
        was_carried_by("shm", &run(&[setting], &[MOCK, "--ports", "ib", "./rules", "multi"]));
    }
}

#[test]
fn injects_need_no_helper_thread() {
    rules(&[("TAGWIRE_PROGRESS", "calls")], &[ONE_PROCESS, INJECTS].concat());
}

#[test]
fn injects_outlast_a_budget_that_may_not_grow() {
    rules(&[("TAGWIRE_UNEXPECTED_LIMIT", "8M")], &INJECTS[1..]);
}

#[test]
fn a_bad_setting_fails_the_endpoint_and_is_named() {
    let (has_passed, printed) = attempt(&[("TAGWIRE_TRANSPORTS", "pigeon")], &["./rules", "multi"]);
    assert!(!has_passed && printed.contains("false: (fi_endpoint("), "{printed}");
    assert!(printed.contains("tagwire: ") && printed.contains("TAGWIRE_TRANSPORTS"), "{printed}");
}

#[test]
fn fi_pingpong_gets_its_data_back() {
    for (transport, kind) in [("shm", "tagged"), ("shm", "msg"), ("udp", "tagged"), ("tcp", "msg")]
    {
        let variables = [("TAGWIRE_TRANSPORTS", transport), ("TAGWIRE_DEVICES", "lo")];
        let printed = run(&variables, &[&format!("{TESTS}/pingpong"), "-m", kind, "-I", "3"]);
        assert!(printed.lines().any(|line| line.starts_with("1m ")), "{printed}");
        was_carried_by(transport, &printed);
    }
}
