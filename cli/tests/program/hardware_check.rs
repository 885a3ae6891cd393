//! `scripts/hardware-check`, with scripts that stand in for an adapter's program and suites.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{Finished, TAGWIRE, command, run};

/// Two ports, the first with XRC. `$FAULT` names what goes wrong.
const PROGRAM: &str = r##"#!/bin/sh
case $1 in
info)
    printf '%s  usable on %s\n' ud "${TAGWIRE_DEVICES:-a:1,b:1}" rc "${TAGWIRE_DEVICES:-a:1,b:1}"
    [ "$TAGWIRE_DEVICES" = b:1 ] && echo 'xrc  unusable: no XRC' || echo 'xrc  usable on a:1' ;;
bench)
    [ "$FAULT" = fallback ] && TAGWIRE_TRANSPORTS=ud
    printf '# Size   Latency (us)\n8    1.5\n64    2.5\n'
    printf 'tagwire: pid=%s transport=%s sent=9\n' 1 $TAGWIRE_TRANSPORTS 2 $TAGWIRE_TRANSPORTS >&2 ;;
--ignored)
    [ "$FAULT" = "none of $4" ] && cases=0 || cases=15
    echo "test result: ok. $cases passed; 0 failed"
    [ "$FAULT" != "crash in $4" ] ;;
esac
"##;

fn check(program: &Path, folder: &Path, variable: (&str, &str)) -> Finished {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/hardware-check");
    run(command(script).args([program, program, folder]).envs([variable]))
}

/// Gives the status and the summary's rows, with single spaces.
fn check_with_fault(fault: &str) -> (Option<i32>, Vec<String>) {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [text, program] = ["text", "program"].map(|name| folder.path().join(name));
    fs::write(&text, PROGRAM).unwrap();
    // Another process writes it: a file that this one holds open during a fork cannot be executed.
    run(command("install").args([&text, &program])).ok();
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
        "a:1 verbs conformance passed 15 cases",
        "a:1 xrc latency 1.5 us at 8 bytes, 2.5 us at 64 bytes",
        "a:1 xrc,ud conformance passed 15 cases",
        "b:1 rc validation passed",
        "b:1 xrc all skipped: no XRC",
    ] {
        assert!(rows.iter().any(|row| row == wanted), "no `{wanted}` in {rows:#?}");
    }
}

#[test]
fn a_crash_an_empty_suite_and_a_job_on_another_transport_are_failures() {
    for (fault, first, count) in [
        ("crash in on_xrc::", "a:1 xrc conformance FAILED", 1),
        ("none of device::", "a:1 verbs conformance FAILED", 2),
        ("fallback", "a:1 rc validation FAILED", 9),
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
