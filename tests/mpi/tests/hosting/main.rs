//! C programs under valgrind, and ones that fork. `guest.rs` has the cases that need RDMA or Yama.

mod programs;
#[expect(dead_code, reason = "the C library's own cases are not run here")]
#[path = "../library/staged.rs"]
mod staged;

use tagwire_mpi_tests::{Job, Layer};

/// What a program prints over shared memory, and over udp.
fn outputs(name: &str, runner: &str) -> [String; 2] {
    let folder = tempfile::tempdir().unwrap();
    programs::build(folder.path(), name);
    ["shm", "udp"].map(|transport| {
        let script = format!("TAGWIRE_TRANSPORTS={transport} TAGWIRE_DEVICES=lo {runner} ./{name}");
        staged::shell(folder.path(), &script)
    })
}

#[test]
fn valgrind_takes_just_the_received_bytes_for_initialised() {
    let valgrind = "valgrind --quiet --error-exitcode=1 --fair-sched=yes";
    assert_eq!(outputs("memcheck", valgrind), ["passed\n"; 2]);
}

#[test]
fn a_forked_child_neither_closes_its_parents_endpoint_nor_hides_its_death() {
    for error in outputs("orphan", "TAGWIRE_PEER_TIMEOUT=16s") {
        assert!(error.contains("a crash or a kill"), "{error}");
    }
}

#[test]
fn a_rank_may_fork_during_its_job_and_after_it() {
    let folder = tempfile::tempdir().unwrap();
    programs::build_with_mpi(folder.path(), "children");
    let udp = [("TAGWIRE_TRANSPORTS", "udp"), ("TAGWIRE_DEVICES", "lo")];
    let program = folder.path().join("children");
    Job::new(Layer::Tagwire, 2).settings(&udp).run(&[program.to_str().unwrap()]);
}
