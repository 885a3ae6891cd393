//! Runs the C program in `directed/` on both layers. Passing on ob1 shows that the cases are
//! sound MPI.

mod library;

use tagwire_mpi_tests::{Job, Layer, Traffic};

const PROGRAM: &str = env!("DIRECTED_PROGRAM");

/// Gives what tagwire carried for rank 0.
fn passes(job: Job, groups: &[&str]) -> Traffic {
    let job = job.run(&[&[PROGRAM], groups].concat());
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
                assert_eq!(run(Layer::Ob1), Traffic::default());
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
    derived_datatypes_arrive_intact: 2 ranks => ["datatypes"];
    flow_control_never_deadlocks: 2 ranks => ["flow"];
    communicators_and_windows_work: 4 ranks => ["communicators", "one-sided"];
    windows_work_over_messages: 3 ranks, "osc" = "pt2pt" => ["one-sided"];
    // ob1's shared memory does not reach another job's processes.
    spawned_processes_are_reached: 2 ranks, "btl" = "self,vader,tcp" => ["spawn"];
    threads_share_the_layer: 2 ranks => ["threads"];
}

/// With threads, ob1 4.1.4 hangs in `MPI_Waitall` on a request that has failed already.
#[test]
fn errors_are_returned_with_threads_on() {
    let job = Job::new(Layer::Tagwire, 2);
    passes(job, &["threads", "errors"]).assert_at_least(Traffic::each_way(1, 1));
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
        .run_to_failure(&[PROGRAM, "matching"]);
    let names_it =
        |line: &str| line.contains("TAGWIRE_UNEXPECTED_LIMIT") && line.contains("plenty");
    assert!(job.log.lines().any(names_it), "{}", job.log);
    for sign in ["running ", "panicked", "Segmentation fault"] {
        assert!(!job.log.contains(sign), "{}", job.log);
    }
}
