//! `scripts/hardware-check`, with scripts that stand in for an adapter's program and suites.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{Finished, TAGWIRE, command, run};

/// Two ports, the first with XRC and the direct path. It also stands in for UCX, and for the look
/// at UCX's socket. `$FAULT` names what goes wrong.
const PROGRAM: &str = r##"#!/bin/sh
case $1 in
info)
    [ "$FAULT" = "no direct path" ] && echo 'tagwire: warning: a:1 falls back to verbs' >&2 ||
        echo 'Data path of a:1: mlx5'
    printf '%s  usable on %s\n' ud "${TAGWIRE_DEVICES:-a:1,b:1}" rc "${TAGWIRE_DEVICES:-a:1,b:1}"
    [ "$TAGWIRE_DEVICES" = b:1 ] && echo 'xrc  unusable: no XRC' || echo 'xrc  usable on a:1' ;;
bench)
    [ "$FAULT" = fallback ] && TAGWIRE_TRANSPORTS=ud
    [ $TAGWIRE_MLX5 = on ] && [ "$FAULT" != "verbs in the job" ] && path=mlx5 || path=verbs
    printf 'tagwire: pid=%s data_path=%s evictions=0\n' 1 $path 2 $path >&2
    printf '# Size   Latency (us)\n8    1.5\n64    2.5\n'
    printf 'tagwire: pid=%s transport=%s sent=9\n' 1 $TAGWIRE_TRANSPORTS 2 $TAGWIRE_TRANSPORTS >&2 ;;
-Hltn) echo LISTEN ;;
-p) case $* in *127.0.0.1) [ $UCX_TLS = ud ] || printf '8,100,1,1,2.0\n64,100,1,1,4.0\n' ;; esac ;;
--ignored)
    [ "$FAULT" = "none of $4" ] && cases=0 || cases=15
    echo "test result: ok. $cases passed; 0 failed"
    [ "$FAULT" != "crash in $4" ] ;;
esac
"##;

fn check(program: &Path, folder: &Path, variable: (&str, &str)) -> Finished {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/hardware-check");
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    run(command(script).args([program, program, folder]).env("PATH", path).envs([variable]))
}

/// Gives the status and the summary's rows, with single spaces.
fn check_with_fault(fault: &str) -> (Option<i32>, Vec<String>) {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [text, program] = ["text", "program"].map(|name| folder.path().join(name));
    fs::write(&text, PROGRAM).unwrap();
    // Another process writes it: a file that this one holds open during a fork cannot be executed.
    run(command("install").args([&text, &program])).ok();
    for name in ["ucx_perftest", "ss"] {
        std::os::unix::fs::symlink(&program, folder.path().join(name)).unwrap();
    }
    let finished = check(&program, folder.path(), ("FAULT", fault));
    assert_eq!(fs::read_to_string(folder.path().join("summary.txt")).unwrap(), finished.stdout);
    let rows = finished.stdout.lines().map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    (finished.status, rows.collect())
}

#[test]
fn every_port_is_checked_on_the_qp_types_that_it_has() {
    let (status, rows) = check_with_fault("");
    assert_eq!(status, Some(0), "{rows:#?}");
    for wanted in [
        "a:1 mlx5 device conformance passed 15 cases",
        "a:1 verbs device conformance passed 15 cases",
        "a:1 mlx5 xrc latency 1.5 us at 8 bytes, 2.5 us at 64 bytes",
        "a:1 verbs xrc,ud conformance passed 15 cases",
        "a:1 ucx rc latency 2.00 us at 8 bytes, 4.00 us at 64 bytes",
        "b:1 ucx rc bandwidth 4.00 MB/s at 8 bytes, 16.00 MB/s at 64 bytes",
        "b:1 verbs rc validation passed",
        "b:1 verbs xrc all skipped: no XRC",
    ] {
        assert!(rows.iter().any(|row| row == wanted), "no `{wanted}` in {rows:#?}");
    }
    assert!(rows.iter().any(|row| row.starts_with("a:1 ucx ud latency did not run")), "{rows:#?}");
    assert!(!rows.iter().any(|row| row.starts_with("b:1 mlx5")), "{rows:#?}");
}

#[test]
fn a_crash_an_empty_suite_and_a_job_on_another_transport_or_path_are_failures() {
    for (fault, first, count) in [
        ("crash in on_xrc::", "a:1 mlx5 xrc conformance FAILED", 2),
        ("none of device::", "a:1 mlx5 device conformance FAILED", 3),
        ("fallback", "a:1 mlx5 rc validation FAILED", 15),
        ("verbs in the job", "a:1 mlx5 ud validation FAILED", 9),
        ("no direct path", "a:1 mlx5 device all FAILED: a:1 falls back to verbs", 2),
    ] {
        let (status, rows) = check_with_fault(fault);
        assert_eq!(status, Some(1));
        assert!(rows.iter().find(|row| row.contains("FAILED")).unwrap().starts_with(first));
        assert!(rows.last().unwrap().contains(&format!("FAILED: {count} of")), "{rows:#?}");
    }
}

#[test]
fn without_a_port_it_fails_and_says_why() {
    let folder = TempDir::new().unwrap();
    let finished = check(TAGWIRE.as_ref(), folder.path(), ("TAGWIRE_DEVICES", "lo"));
    finished.fails(1, "there is no RDMA port to check: TAGWIRE_DEVICES names no");
}
