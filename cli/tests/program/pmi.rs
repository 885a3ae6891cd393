//! The launcher's PMI-1 server, with shell scripts as its clients.

use crate::support::{Finished, job, run, sorted};

/// Runs `script` with a function `pmi` that makes one request and leaves the answer in `$reply`.
fn clients(ranks: usize, script: &str) -> Finished {
    let pmi = r#"pmi() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }"#;
    run(&mut job(ranks, &format!("{pmi}\n{script}")))
}

#[test]
fn three_hundred_ranks_read_what_their_neighbours_put() {
    let script = "pmi init pmi_version=1 pmi_subversion=1
        pmi put kvsname=job key=k$PMI_RANK value=v$PMI_RANK
        pmi barrier_in
        pmi get kvsname=job key=k$(( (PMI_RANK + 1) % PMI_SIZE ))
        echo $PMI_RANK $reply
        pmi finalize";
    let expected: Vec<_> = (0..300)
        .map(|rank| format!("{rank} cmd=get_result rc=0 value=v{}", (rank + 1) % 300))
        .collect();
    assert_eq!(sorted(&clients(300, script).ok()), sorted(&expected.join("\n")));
}

#[test]
fn a_request_that_cannot_be_met_is_refused() {
    let script = "pmi init pmi_version=2 pmi_subversion=0; echo $reply
        pmi get kvsname=job key=absent; echo $reply
        pmi put kvsname=job key=long value=$(printf %01024d 0); echo $reply";
    assert_eq!(clients(1, script).ok().matches("rc=-1").count(), 3);
}

#[test]
fn a_rank_that_exits_does_not_strand_the_others_in_a_barrier() {
    clients(3, "[ $PMI_RANK = 1 ] || pmi barrier_in").fails(1, "rank 1 exited, but rank");
    clients(3, "pmi barrier_in; [ $PMI_RANK = 2 ] || pmi barrier_in")
        .fails(1, "rank 2 exited, but");
    clients(3, "[ $PMI_RANK = 1 ] && exit 9; pmi barrier_in").fails(9, "rank 1 exited with");
}

#[test]
fn a_rank_that_has_joined_must_close_wherever_it_exits() {
    let join = "pmi init pmi_version=1 pmi_subversion=1";
    let unclosed = "rank 0 exited without closing";
    for steps in [":", "pmi barrier_in", "echo cmd=barrier_in >&$PMI_FD"] {
        let script = format!("{join}; {steps}; [ $PMI_RANK = 0 ] || exec sleep 300");
        clients(2, &script).fails(1, unclosed);
    }
    clients(1, join).fails(1, unclosed);
    clients(2, &format!("{join}; echo cmd=finalize >&$PMI_FD")).ok();
    let orphan = format!(
        "[ $PMI_RANK = 0 ] || exec sleep 300; (while [ -e /proc/$$ ]; do :; done; {join}) &"
    );
    // The launcher may learn of the exit before the join or after it, and says which.
    clients(2, &orphan).fails(1, "rank 0 exited ");
}

#[test]
fn an_abort_or_a_broken_request_ends_the_job() {
    for (request, status, complaint) in [
        ("pmi abort exitcode=5", 5, "rank 1 aborted"),
        ("pmi dance", 1, "rank 1 sent the unsupported PMI-1 request \"cmd=dance\""),
        ("printf %05000d 0 >&$PMI_FD", 1, "rank 1 sent a PMI line over"),
        ("yes cmd=get_maxes >&$PMI_FD", 1, "without reading the replies"),
    ] {
        clients(2, &format!("[ $PMI_RANK = 1 ] && {request}; sleep 300")).fails(status, complaint);
    }
}
