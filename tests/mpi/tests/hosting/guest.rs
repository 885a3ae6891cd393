//! Cases for the Soft-RoCE guest, which has an RDMA device and may turn Yama on.

#[path = "programs.rs"]
mod programs;

use std::env;
use std::path::Path;

use crate::{REFERENCES, guest, staged};

/// On the host, since the guest is slow.
pub fn build(folder: &Path) {
    for name in ["orphan", "swap"] {
        programs::build(folder, name);
    }
    programs::build_with_mpi(folder, "window");
}

fn shell(script: &str) -> String {
    guest::assert_inside();
    staged::shell(
        env::var_os(REFERENCES).expect("the host has built the programs").as_ref(),
        script,
    )
}

/// How many of a job's two ranks got a message by a direct copy, as an ordinary user under Yama.
/// The eager limit is set, or a fetch might go through the ring.
fn direct_copies(command: &str) -> usize {
    // That user may not be let into the folders where the programs are.
    let report = shell(&format!(
        r#"trap 'echo 0 >/proc/sys/kernel/yama/ptrace_scope; cd /; umount -l /run/job' EXIT
        echo 1 >/proc/sys/kernel/yama/ptrace_scope
        mkdir -p /run/job; mount -t tmpfs job /run/job; install swap window /run/job; cd /run/job
        mkdir stage; mount --bind "$STAGE" stage
        export HOME=$PWD TMPDIR=$PWD PATH=$PWD/stage/bin:/usr/bin:/bin
        export LD_LIBRARY_PATH=$PWD/stage/lib
        export TAGWIRE_EAGER_LIMIT=32K
        TAGWIRE_REPORT=1 timeout -k 10 300 setpriv --reuid 65534 --regid 65534 --clear-groups \
            {command} 2>&1 | tail -n 100"#
    ));
    let counts: Vec<_> =
        report.split_whitespace().filter_map(|it| it.strip_prefix("fetched=")).collect();
    assert!(counts.len() >= 2, "{report}");
    counts.into_iter().filter(|&count| count != "0").count()
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn under_yama_what_open_mpi_has_allowed_stays() {
    let mpirun = "tagwire mpirun --oversubscribe --bind-to none --mca plm isolated \
                  --mca oob_tcp_if_include lo --mca btl self,vader --mca mpi_yield_when_idle 1";
    assert_eq!(direct_copies(&format!("{mpirun} -n 2 sh -c './window; exit $?'")), 2);
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn under_yama_copies_are_direct_just_where_the_launcher_or_the_program_allows_it() {
    assert_eq!(direct_copies("tagwire run -n 2 ./swap"), 2);
    // The launcher's leave is the shell's here, and is not inherited.
    assert_eq!(direct_copies("tagwire run -n 2 sh -c './swap any; exit $?'"), 2);
    assert_eq!(direct_copies("tagwire run -n 2 sh -c './swap; exit $?'"), 0);
    let only_the_program = "tagwire run -n 2 env TAGWIRE_SINGLE_COPY=on ./swap";
    assert_eq!(direct_copies(&format!("env TAGWIRE_SINGLE_COPY=off {only_the_program}")), 0);
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_forked_child_does_not_keep_its_dead_parents_queue_pairs_answering() {
    let error = shell("TAGWIRE_TRANSPORTS=rc TAGWIRE_PEER_TIMEOUT=5s timeout 120 ./orphan");
    assert!(error.contains("look for a crash or a kill"), "{error}");
}
