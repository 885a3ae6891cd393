//! The directed cases and the random programs through the libfabric provider, on one host and two.
//! The same runs on each MPI's own transport show what to expect of it.

#[path = "../../../transports/tests/guest/mod.rs"]
pub mod guest;
#[path = "../../../transports/tests/mock/mod.rs"]
pub mod mock;
#[path = "workloads/programs.rs"]
#[expect(dead_code, reason = "the programs for Open MPI are not needed here")]
mod programs;

use tagwire_mpi_tests::{Finished, Job, Layer, Mpi, Traffic, plan::Features};

use crate::programs::Program;

const BASIC: &[&str] = &["requests", "modes", "matching", "statuses", "datatypes", "one-sided"];
/// Between hosts, libfabric's tcp hangs in some of these.
const HARD: &[&str] = &["threads", "errors", "flow", "communicators"];

/// Each of these fails over any provider.
fn left_out(mpi: Mpi, layer: Layer) -> Vec<&'static str> {
    // What MPI does not promise, and only tagwire's component or ob1 does.
    let mut cases = vec![
        "unmatched_sends_are_cancelled",
        "buffered_send_waits_a_moment_for_room",
        "truncated_receive_counts_the_whole_message",
        "small_buffered_send_needs_no_attached_buffer",
        "blocked_call_outlives_its_communicator",
        "one_of_many_waiting_threads_polls",
    ];
    if mpi.is_open_mpi() {
        // Faults of `pml cm` and `mtl ofi`.
        cases.extend([
            "persistent_requests_restart_in_every_mode",
            "persistent_buffered_send_restarts_before_delivery",
            "empty_message_can_be_probed",
        ]);
        return cases;
    }
    cases.extend([
        "send_has_its_own_rank_tag_and_length",
        "waitall_returns_at_a_truncation_while_another_is_pending",
    ]);
    if (mpi, layer) == (Mpi::Intel, Layer::Own) {
        // These pass over tagwire. Intel's shared memory crashes, or reports no error.
        cases.extend([
            "requests_outlive_their_datatype_and_communicator",
            "truncation_by_one_byte_is_reported",
            "truncation_to_a_few_bytes_is_reported",
            "truncation_to_nothing_is_reported",
            "truncation_into_gaps_is_reported",
        ]);
    }
    cases
}

fn job(mpi: Mpi, layer: Layer, ranks: usize, hosts: usize) -> Job {
    let job = Job::with(mpi, layer, ranks);
    // Open MPI's windows look for a way of their own.
    if hosts == 2 { job.on_two_hosts(&[]).mca("btl", "self,vader,tcp") } else { job }
}

/// Checks that the report has traffic on just these transports, besides each rank's to itself.
fn was_carried_by(job: &Finished, transports: &[&str]) {
    let report = job.stderr(0);
    let used = report.lines().filter(|line| !line.contains(" received=0 "));
    let used = used.flat_map(|line| line.split(' ')).filter_map(|it| it.strip_prefix("transport="));
    let mut used: Vec<_> = used.filter(|&it| it != "self").collect();
    used.sort_unstable();
    used.dedup();
    assert_eq!(used, transports, "{}", job.log);
}

fn passes(mpi: Mpi, layer: Layer, (ranks, hosts): (usize, usize), groups: &[&str]) {
    let left_out: Vec<_> = left_out(mpi, layer).iter().map(|it| format!("-{it}")).collect();
    let words = groups.iter().copied().chain(left_out.iter().map(String::as_str));
    let command: Vec<_> = [mpi.directed_program()].into_iter().chain(words).collect();
    let job = job(mpi, layer, ranks, hosts).run(&command);
    let output = job.stderr(0);
    let passed: Vec<_> = output.lines().filter_map(|it| it.strip_prefix("passed ")).collect();
    assert_eq!(passed, groups, "{}", job.log);
    match (layer, ranks, hosts) {
        (Layer::Own, ..) => return was_carried_by(&job, &[]),
        (_, _, 1) => was_carried_by(&job, &["shm"]),
        (_, 2, _) => was_carried_by(&job, &["udp"]),
        _ => was_carried_by(&job, &["shm", "udp"]),
    }
    job.traffic(0).assert_at_least(Traffic::each_way(10, 1 << 20));
}

/// Truncations are left to the directed cases: these MPIs differ in what they leave in the buffer.
const fn random(mpi: Mpi, ranks: usize, more: Features) -> Program {
    let features = Features::SMALL_TAGS
        .with(Features::PERSISTENT)
        .with(Features::REQUESTS)
        .with(Features::CANCELS)
        .with(Features::WINDOWS);
    let mut program = Program::on(Some(mpi), ranks, 1, features.with(more));
    (program.seeds, program.length) = (3, 8);
    program
}

/// MPICH's own `MPI_Intercomm_create` may hang, and it cannot send some datatypes to itself.
static MPICH: [Program; 2] = [
    random(Mpi::Mpich, 2, Features::COMMUNICATORS.with(Features::THREADS)),
    random(Mpi::Mpich, 4, Features::COMMUNICATORS),
];
/// Intel's own transport crashes when a communicator is freed under a request.
static INTEL: [Program; 2] = [
    random(Mpi::Intel, 2, Features::DATATYPES.with(Features::THREADS)),
    random(Mpi::Intel, 4, Features::DATATYPES),
];

macro_rules! under {
    ($name:ident, $mpi:expr, $programs:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn directed_cases_pass_on_one_host() {
                // Threads that all spin take long on few cores.
                passes($mpi, Layer::Own, (2, 1), &[&HARD[1..], BASIC].concat());
                passes($mpi, Layer::Tagwire, (2, 1), &[HARD, BASIC].concat());
            }

            #[test]
            fn directed_cases_pass_on_two_hosts() {
                passes($mpi, Layer::Own, (2, 2), BASIC);
                passes($mpi, Layer::Tagwire, (2, 2), &[&HARD[1..], BASIC].concat());
                passes($mpi, Layer::Tagwire, (3, 2), &["one-sided"]);
            }

            #[test]
            fn spawned_processes_are_reached() {
                passes($mpi, Layer::Tagwire, (2, 1), &["spawn"]);
            }

            #[test]
            fn random_programs_agree_with_its_own_transport() {
                let [pair, four] = &$programs;
                was_carried_by(&pair.agrees(job($mpi, Layer::Tagwire, 2, 1)), &["shm"]);
                was_carried_by(&four.agrees(job($mpi, Layer::Tagwire, 4, 2)), &["shm", "udp"]);
            }
        }
    };
}

under!(mpich, Mpi::Mpich, MPICH);
under!(intel, Mpi::Intel, INTEL);

#[test]
fn open_mpi_needs_no_component() {
    const GROUPS: &[&str] = &["requests", "modes", "matching", "errors", "one-sided"];
    for (mpi, hosts) in [(Mpi::OpenMpi4, 2), (Mpi::OpenMpi5, 1)] {
        passes(mpi, Layer::Provider, (2, hosts), GROUPS);
    }
}

#[test]
fn a_program_of_another_mpi_is_refused_with_the_reason() {
    for (launcher, program, its_mpi) in
        [(Mpi::OpenMpi4, Mpi::Mpich, "MPICH or Intel MPI"), (Mpi::Intel, Mpi::OpenMpi4, "Open MPI")]
    {
        let command = [program.directed_program(), "matching"];
        let log = Job::with(launcher, Layer::Tagwire, 2).run_to_failure(&command).log;
        assert!(log.contains(&format!("is linked to {its_mpi} (")), "{log}");
        assert_eq!(log.lines().count(), 1, "{log}");
    }
}

#[test]
#[ignore = "runs on the mlx5 mock and in the Soft-RoCE guest"]
fn random_programs_agree_over_rdma() {
    for (mpi, [pair, _], transport) in [(Mpi::Mpich, &MPICH, "rc"), (Mpi::Intel, &INTEL, "ud")] {
        let job = job(mpi, Layer::Tagwire, 2, 1);
        let job = pair.agrees(job.settings(&[("TAGWIRE_TRANSPORTS", transport)]));
        was_carried_by(&job, &[transport]);
    }
}

#[test]
#[ignore = "`make test-provider-rdma` runs it"]
fn on_the_mlx5_mock() {
    mock::run(&[], &["random_programs_agree_over_rdma"]);
}

#[test]
#[ignore = "`make test-provider-rdma` runs it"]
fn on_soft_roce() {
    let cache = Mpi::Mpich.prefix().and(Mpi::Intel.prefix()).and_then(|it| it.parent()).unwrap();
    let variables = [format!("MPI_CACHE={}", cache.display()), "MPI_TEST_ROUNDS=2".into()];
    guest::run_with(&variables, &["random_programs_agree_over_rdma"]);
}
