//! Runs the C program in `directed/` on both layers. Passing on ob1 shows that the cases are
//! sound MPI.

mod library;
#[path = "workloads/open_mpi_5.rs"]
mod open_mpi_5;

use tagwire_mpi_tests::{Job, Layer, Mpi, Traffic};

fn program() -> &'static str {
    Mpi::chosen().directed_program()
}

/// Gives what tagwire carried for rank 0.
fn passes(job: Job, groups: &[&str]) -> Traffic {
    let program = job.mpi().directed_program();
    let job = job.run(&[&[program], groups].concat());
    let output = job.stderr(0);
    let passed: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("passed ")).collect();
    assert_eq!(passed, groups, "{}", job.log);
    job.traffic(0)
}

macro_rules! on_both_layers {
    ($($name:ident: $ranks:literal ranks $(, $mca:literal = $value:literal)* => $groups:expr;)*) => {
        $(mod $name {
            use super::*;

            fn run(layer: Layer) -> Traffic {
                passes(Job::new(layer, $ranks)$(.mca($mca, $value))*, &$groups)
            }

            #[test]
            fn on_ob1() {
                assert_eq!(run(Layer::Own), Traffic::default());
            }

            #[test]
            fn on_tagwire() {
                run(Layer::Tagwire).assert_at_least(Traffic::each_way(1, 1));
            }
        })*
    };
}

on_both_layers! {
    point_to_point_calls_work: 2 ranks => ["requests", "modes", "matching"];
    // With its single copy, ob1 4.1.4 writes past the end of a receive buffer that is too short.
    errors_are_returned: 2 ranks, "btl_vader_single_copy_mechanism" = "none" => ["errors"];
    statuses_have_every_field: 2 ranks => ["statuses"];
    leftover_messages_do_no_harm: 2 ranks => ["leftovers"];
    allocated_memory_is_ordinary: 2 ranks => ["memory"];
    flow_control_never_deadlocks: 2 ranks => ["flow"];
    communicators_and_windows_work: 4 ranks => ["communicators", "one-sided"];
    windows_work_over_messages: 3 ranks, "osc" = "pt2pt" => ["one-sided"];
    collectives_are_not_starved: 2 ranks => ["collective_moves_in_calls_that_end_at_once"];
    windows_are_not_starved: 2 ranks, "osc" = "pt2pt" => ["window_moves_in_calls_that_end_at_once"];
    // ob1's shared memory does not reach another job's processes.
    spawned_processes_are_reached: 2 ranks, "btl" = "self,vader,tcp" => ["spawn"];
    workers_may_finalize_early: 1 ranks, "btl" = "self,vader,tcp" => ["endings"];
    threads_share_the_layer: 2 ranks => ["threads"];
}

/// ob1 of Open MPI 5.0 corrupts several of them.
#[test]
fn derived_datatypes_arrive_intact_on_ob1() {
    passes(Job::with(Mpi::OpenMpi4, Layer::Own, 2), &["datatypes"]);
}

#[test]
fn derived_datatypes_arrive_intact() {
    passes(Job::new(Layer::Tagwire, 2), &["datatypes"]).assert_at_least(Traffic::each_way(1, 1));
}

/// With threads, ob1 4.1.4 hangs in `MPI_Waitall` on a request that has failed already.
#[test]
fn errors_are_returned_with_threads_on() {
    let job = Job::new(Layer::Tagwire, 2);
    passes(job, &["threads", "errors", "statuses", "leftovers"])
        .assert_at_least(Traffic::each_way(1, 1));
}

#[test]
fn leftovers_in_flight_on_a_lossy_network_do_no_harm() {
    let job = Job::new(Layer::Tagwire, 2).on_two_hosts(&["--loss", "2"]);
    passes(job, &["leftovers"]).assert_at_least(Traffic::each_way(1, 1));
}

#[test]
fn workers_may_finalize_early_on_a_network() {
    let job = Job::new(Layer::Tagwire, 1)
        .settings(&[("TAGWIRE_TRANSPORTS", "udp"), ("TAGWIRE_DEVICES", "lo")]);
    passes(job, &["endings"]).assert_at_least(Traffic::each_way(1, 1));
}

#[test]
fn windows_span_hosts_with_no_flag() {
    let job = Job::new(Layer::Tagwire, 2).on_two_hosts(&[]).mca("btl", "self,vader,tcp");
    // Open MPI 5 moves the data itself.
    let bytes = if job.mpi() == Mpi::OpenMpi4 { 1 << 20 } else { 1 };
    passes(job, &["one-sided"]).assert_at_least(Traffic::each_way(1, bytes));
}

/// Only `osc/pt2pt` sends a window's data as messages.
#[test]
fn windows_on_one_host_do_not_use_messages() {
    let traffic = passes(Job::new(Layer::Tagwire, 2), &["put_and_get_between_fences"]);
    assert!(traffic.sent_bytes < 1 << 20, "{traffic:?}");
}

/// Only under 4.1 does the component touch that choice.
#[test]
fn users_own_choice_of_osc_stands() {
    let (mpi, btls) = (Mpi::OpenMpi4, "self,vader,tcp");
    let job = || Job::with(mpi, Layer::Tagwire, 2).on_two_hosts(&[]).mca("btl", btls);
    let from_file =
        job().input("mine.conf", "osc = ^ucx,pt2pt\n").mca("mca_base_param_files", "mine.conf");
    for job in [job().mca("osc", "^ucx,pt2pt"), from_file] {
        let log = job.run_to_failure(&[mpi.directed_program(), "one-sided"]).log;
        assert!(log.contains("MPI_Win_create") || log.contains("MPI_ERR_WIN"), "{log}");
    }
}

fn complaints(log: &str) -> Vec<&str> {
    log.lines().filter(|line| line.contains("tagwire:") && !line.contains("pid=")).collect()
}

#[test]
fn abort_is_not_taken_for_a_crash() {
    let job = || Job::new(Layer::Tagwire, 4);
    for job in [job(), job().on_two_hosts(&[])] {
        let log = job.run_to_failure(&[program(), "abort_while_others_wait"]).log;
        assert!(log.contains("running abort_while") && complaints(&log).is_empty(), "{log}");
    }
}

/// With recovery on, mpirun leaves the survivor to find out.
#[test]
fn crash_is_still_reported() {
    let job = Job::new(Layer::Tagwire, 2).mca("orte_enable_recovery", "1");
    let log = job.run_to_any_end(&[program(), "die_while_others_wait"]).log;
    assert!(matches!(complaints(&log)[..], [line] if line.contains("look for a crash")), "{log}");
}

#[test]
fn collective_with_a_finalized_process_ends_the_job_with_one_line() {
    let job =
        Job::new(Layer::Tagwire, 1).run_to_failure(&[program(), "merge_with_a_finalized_worker"]);
    assert!(matches!(complaints(&job.log)[..], [line] if line.contains("closed")), "{}", job.log);
}

#[test]
fn long_waits_sleep() {
    passes(Job::new(Layer::Tagwire, 3), &["waiting"]).assert_at_least(Traffic::each_way(1, 1));
}

#[test]
fn progress_thread_changes_no_result() {
    let single = [
        "requests",
        "modes",
        "matching",
        "errors",
        "datatypes",
        "flow",
        "statuses",
        "leftovers",
        "communicators",
        "one-sided",
    ];
    for groups in [&single[..], &["threads"]] {
        let job = Job::new(Layer::Tagwire, 2).settings(&[("TAGWIRE_PROGRESS", "thread")]);
        passes(job, groups).assert_at_least(Traffic::each_way(1, 1));
    }
}

#[test]
fn bad_setting_stops_the_job_and_is_named() {
    let job = Job::new(Layer::Tagwire, 2)
        .settings(&[("TAGWIRE_UNEXPECTED_LIMIT", "plenty")])
        .run_to_failure(&[program(), "matching"]);
    let names_it =
        |line: &str| line.contains("TAGWIRE_UNEXPECTED_LIMIT") && line.contains("plenty");
    assert!(job.log.lines().any(names_it), "{}", job.log);
    for sign in ["running ", "panicked", "Segmentation fault"] {
        assert!(!job.log.contains(sign), "{}", job.log);
    }
}
