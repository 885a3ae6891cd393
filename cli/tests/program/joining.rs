//! The library's PMI client, under the launcher and under environments that are wrong.

use crate::support::{TAGWIRE, job, run, tagwire};

#[test]
fn a_job_of_256_ranks_joins_and_passes_messages() {
    let table =
        run(&mut tagwire("bench multi-lat -n 256 --sizes 8 --iterations 1 --validate")).ok();
    assert!(table.contains("ranks: 256") && table.lines().count() == 4, "{table}");
}

#[test]
fn a_rank_can_run_one_program_after_another() {
    let script =
        r#"for run in 1 2 3; do "$0" bench latency --sizes 8 --iterations 2 || exit; done"#;
    assert_eq!(run(job(2, script).arg(TAGWIRE)).ok().lines().count(), 3 * 4);
}

#[test]
fn a_rank_that_never_joins_fails_the_job() {
    let script = r#"[ $PMI_RANK = 1 ] || exec "$0" bench latency"#;
    run(job(2, script).arg(TAGWIRE)).fails(1, "rank 1 exited, but rank 0 waits");
}

#[test]
fn a_wrong_launcher_variable_is_named() {
    for (fd, rank, complaint) in [
        ("999", "0", "PMI_FD is 999, which is not an open socket"),
        ("1", "0", "PMI_FD is 1, which is not an open socket"),
        ("-1", "0", "PMI_FD is -1"),
        ("three", "0", "PMI_FD is `three`"),
        ("999", "2", "PMI_RANK is 2"),
    ] {
        let variables = [("PMI_FD", fd), ("PMI_RANK", rank), ("PMI_SIZE", "2")];
        run(tagwire("bench latency").envs(variables)).fails(1, complaint);
    }
}

#[test]
fn a_rank_with_no_descriptor_blames_neither_its_launcher_nor_a_library() {
    // The loader takes the place of standard input, and the runtime then fills that.
    let starved = r#"exec <&- 3</dev/null; ulimit -n 4; exec "$0" bench latency"#;
    let cause = "cannot talk to the launcher: Too many open files (os error 24); close some files";
    for launcher in ["", "unset PMI_FD; export PMIX_RANK=0 PMIX_NAMESPACE=job;"] {
        run(job(1, &format!("{launcher} {starved}")).arg(TAGWIRE)).fails(1, cause);
    }
}
