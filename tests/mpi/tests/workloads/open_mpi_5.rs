//! What only Open MPI 5 has, and what two series in one installation need.

use std::path::Path;
use std::process::{Command, Stdio};

use tagwire_mpi_tests::{Job, Layer, Mpi, Traffic, target_folder};

use crate::{complaints, passes};

const ULFM: &[&str] = &["--with-ft", "ulfm"];
const UDP: &[(&str, &str)] = &[("TAGWIRE_TRANSPORTS", "udp"), ("TAGWIRE_DEVICES", "lo")];
const DEATHS: [&str; 2] = ["survivors_shrink_and_carry_on", "death_ends_a_run_of_collectives"];

fn job(layer: Layer, ranks: usize) -> Job {
    Job::with(Mpi::OpenMpi5, layer, ranks)
}

fn is_carried(job: Job, groups: &[&str]) {
    passes(job, groups).assert_at_least(Traffic::each_way(1, 1));
}

#[test]
fn one_installation_serves_both_series_in_silence() {
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
        let job = Job::with(mpi, Layer::Tagwire, 2).run(&[mpi.directed_program(), "matching"]);
        job.traffic(0).assert_at_least(Traffic::each_way(1, 1));
        let expected = ["running ", "passed ", "tagwire: pid="];
        let is_expected = |line: &str| expected.iter().any(|start| line.starts_with(start));
        // 4.1's launcher mixes the ranks' lines.
        let is_mixed = |line: &str| mpi == Mpi::OpenMpi4 && line.contains('=');
        assert!(job.log.lines().all(|it| is_expected(it) || is_mixed(it)), "{}", job.log);
    }
}

#[test]
fn partitioned_calls_work() {
    passes(job(Layer::Own, 2), &["partitioned"]);
    is_carried(job(Layer::Tagwire, 2), &["partitioned"]);
}

#[test]
fn sessions_work_beside_mpi_init() {
    passes(job(Layer::Own, 3), &["sessions"]);
    is_carried(job(Layer::Tagwire, 3), &["sessions"]);
}

/// When MPI is started for a second time, with any PML, osc/ucx crashes, and about one job in thirty
/// stays in PMIx's fence. Such a job is run again.
#[test]
fn sessions_work_alone_and_one_after_another() {
    let program = [Mpi::OpenMpi5.directed_program(), "sessions-alone"];
    let run = |_| job(Layer::Tagwire, 3).mca("osc", "^ucx").run_to_any_end(&program);
    let ended = (0..5).map(run).find(|it| !it.log.contains("stuck in MPI_Session_init"));
    let ended = ended.expect("a job gets past MPI_Session_init");
    assert!(ended.stderr(0).contains("passed sessions-alone\n"), "{}", ended.log);
    ended.traffic(0).assert_at_least(Traffic::each_way(1, 1));
}

#[test]
fn sessions_span_hosts() {
    is_carried(job(Layer::Tagwire, 4).on_two_hosts(&[]), &["sessions"]);
}

/// ob1 is told to leave out the launcher's last barrier, which may wait for the dead for ever.
#[test]
fn cases_of_fault_tolerance_pass_on_ob1() {
    let job = job(Layer::Own, 4).options(ULFM).mca("async_mpi_finalize", "1");
    passes(job, &["revocation_ends_every_wait", DEATHS[0]]);
}

#[test]
fn revocation_and_death_are_survived() {
    for (death, settings) in DEATHS.into_iter().flat_map(|it| [(it, &[][..]), (it, UDP)]) {
        let job = job(Layer::Tagwire, 4).options(ULFM).settings(settings);
        is_carried(job, &["revocation_ends_every_wait", death]);
    }
}

#[test]
fn jobs_that_tolerate_faults_are_otherwise_the_same() {
    let groups = ["threads", "requests", "modes", "matching", "communicators"];
    is_carried(job(Layer::Tagwire, 2).options(ULFM), &groups);
}

#[test]
fn device_memory_is_copied_by_the_accelerator_alone() {
    let path = format!("{}/accelerator:SYSTEM_DEFAULT", target_folder().display()).leak();
    for settings in [&[], UDP] {
        let job = job(Layer::Tagwire, 2).mca("mca_base_component_path", path).settings(settings);
        is_carried(job, &["devices"]);
    }
}

/// Starts one process with no launcher, as nothing then stands between it and the component.
fn refusal(mpi: Mpi, component: &Path) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("timeout");
    mpi.activate(&mut command);
    let path = format!("{}:SYSTEM_DEFAULT", component.display());
    command.args(["120", mpi.directed_program()]).stdin(Stdio::null()).env("TMPDIR", folder.path());
    command.env("OMPI_MCA_pml", "tagwire").env("OMPI_MCA_mca_base_component_path", path);
    command.envs([("OMPI_MCA_ess_singleton_isolated", "1"), ("OMPI_MCA_btl", "self")]);
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(matches!(output.status.code(), Some(1..124)) && !log.contains("Signal"), "{log}");
    let [line] = complaints(&log)[..] else { panic!("not one complaint:\n{log}") };
    line.into()
}

#[test]
fn component_that_does_not_fit_says_how_to_rebuild_it() {
    let mpicc = format!("MPICC={}/bin/mpicc ", Mpi::OpenMpi5.prefix().unwrap().display());
    let cases = [
        (Mpi::OpenMpi5, "stage", "openmpi", [&mpicc, "headers of Open MPI 4.1"]),
        (Mpi::OpenMpi4, "stage", "openmpi5", ["bin/mpicc", "running Open MPI 4.1"]),
        (Mpi::OpenMpi5, "misfit", "openmpi5", [&mpicc, "another layout of ompi_communicator_t"]),
    ];
    for (mpi, prefix, series, words) in cases {
        let line = refusal(mpi, &target_folder().join(prefix).join("lib").join(series));
        let ends = ["`make install ", &format!("/{prefix}`")];
        assert!(words.iter().chain(&ends).all(|it| line.contains(it)), "{line}");
    }
}
