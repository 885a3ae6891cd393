//! MPI programs over RC and UD on a real libibverbs device, in one boot of the Soft-RoCE guest.

#[path = "../../../transports/tests/guest/mod.rs"]
pub mod guest;
#[path = "hosting/guest.rs"]
mod hosting;
#[path = "workloads/netpipe.rs"]
mod netpipe;
#[path = "workloads/programs.rs"]
mod programs;
#[path = "library/staged.rs"]
mod staged;

use std::{env, fs, path::Path, process::Command};

use tagwire_mpi_tests::{Finished, Job, Layer, Mpi, parameter};

use crate::{
    netpipe::Netpipe,
    programs::{PROGRAMS, Program},
};

/// The guest is an emulator, so all is shorter than on the host.
const ROUNDS: u64 = 20;
const NETPIPE: Netpipe = Netpipe { power: 21, repeats: 2 };
/// Names the folder in which the host has left ob1's transcripts and the C library's tests.
const REFERENCES: &str = "MPI_TEST_REFERENCES";
const RC: (&str, &str) = ("TAGWIRE_TRANSPORTS", "rc");
const UD: (&str, &str) = ("TAGWIRE_TRANSPORTS", "ud");

#[test]
fn mpi_programs_work_on_soft_roce() {
    let rounds = parameter("MPI_TEST_ROUNDS", ROUNDS);
    // A job takes seconds to start in the guest, so ob1's runs are made here.
    let references = tempfile::tempdir().unwrap();
    for program in &PROGRAMS {
        let transcripts = program.run_for(rounds, program.reference_job()).1;
        fs::write(references.path().join(program.ranks.to_string()), transcripts.join("\0"))
            .unwrap();
    }
    staged::build_cases(references.path());
    hosting::build(references.path());
    Mpi::chosen().directed_program();
    guest::run_with(
        &[
            format!("MPI_TEST_ROUNDS={rounds}"),
            format!("MPI_TEST_SEED={}", parameter("MPI_TEST_SEED", 0)),
            format!("MPI_TEST_SERIES={}", parameter("MPI_TEST_SERIES", 4)),
            format!("MPI_TEST_TIMEOUT={}", parameter("MPI_TEST_TIMEOUT", 480)),
            format!("{REFERENCES}={}", references.path().display()),
        ],
        &[
            "tagwire_agrees_with_ob1_over_rc",
            "tagwire_agrees_with_ob1_over_ud",
            "netpipe_finds_data_intact_over_rc_and_ud",
            "a_spawned_job_talks_to_its_parent_over_rc",
            "six_ranks_run_all_to_all_with_two_connections_each",
            "ud_is_exact_between_two_devices_under_loss",
            "a_group_carries_messages_between_two_devices_in_c",
            "hosting::under_yama_what_open_mpi_has_allowed_stays",
            "hosting::under_yama_copies_are_direct_just_where_the_launcher_or_the_program_allows_it",
            "hosting::a_forked_child_does_not_keep_its_dead_parents_queue_pairs_answering",
        ],
    );
}

/// The program with the host's reference, if there is one. Otherwise it makes its own.
fn prepared(program: &Program) -> &Program {
    if let Some(folder) = env::var_os(REFERENCES) {
        let text = fs::read_to_string(Path::new(&folder).join(program.ranks.to_string())).unwrap();
        program.reference.get_or_init(|| text.split('\0').map(String::from).collect());
    }
    program
}

/// The sum of a field over all lines of the report.
fn total(job: &Finished, ranks: usize, field: &str) -> u64 {
    let report: String = (0..ranks).map(|rank| job.stderr(rank)).collect();
    let values =
        report.split_whitespace().filter_map(|it| it.strip_prefix(field)?.strip_prefix('='));
    values.map(|value| value.parse::<u64>().unwrap()).sum()
}

fn agrees_with_ob1(transport: (&'static str, &'static str)) {
    let settings: [&[_]; 3] = [
        &[transport, ("TAGWIRE_CREDITS", "2")],
        &[transport, ("TAGWIRE_UNEXPECTED_LIMIT", "64K")],
        &[transport],
    ];
    for (program, settings) in PROGRAMS.iter().zip(settings) {
        let job = prepared(program).agrees_with_ob1(settings, |job| job);
        assert!(total(&job, program.ranks, "fetched") > 0, "{}", job.log);
    }
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn tagwire_agrees_with_ob1_over_rc() {
    agrees_with_ob1(RC);
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn tagwire_agrees_with_ob1_over_ud() {
    agrees_with_ob1(UD);
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn netpipe_finds_data_intact_over_rc_and_ud() {
    for transport in [RC, UD] {
        let before = guest::counter(guest::DEVICE, "sent_pkts");
        let job = NETPIPE.run_on_tagwire(Job::new(Layer::Tagwire, 2).settings(&[transport]));
        let packets = guest::counter(guest::DEVICE, "sent_pkts") - before;
        assert!(packets * 4096 > 2 * job.traffic(0).sent_bytes, "only {packets} packets");
        assert_eq!(total(&job, 2, "reads") > 0, transport == RC, "{}", job.log);
    }
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_spawned_job_talks_to_its_parent_over_rc() {
    let job = Job::new(Layer::Tagwire, 2).settings(&[RC]);
    let job = job.run(&[Mpi::chosen().directed_program(), "spawn"]);
    let report = job.stderr(0);
    // The other parent, and three children.
    assert_eq!(report.matches(" transport=rc ").count(), 4, "{}", job.log);
    assert!(report.contains("passed spawn"), "{}", job.log);
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn six_ranks_run_all_to_all_with_two_connections_each() {
    const CASE: &str = "all_to_all_delivers_every_block";
    for transports in [RC, ("TAGWIRE_TRANSPORTS", "rc,ud")] {
        let job =
            Job::new(Layer::Tagwire, 6).settings(&[transports, ("TAGWIRE_MAX_CONNECTIONS", "2")]);
        let job = job.run(&[Mpi::chosen().directed_program(), CASE]);
        assert!(job.stderr(0).contains(&format!("passed {CASE}")), "{}", job.log);
        let is_capped = |rank| {
            [1, 2]
                .iter()
                .any(|peak| job.stderr(rank).contains(&format!(" peak_connections={peak} ")))
        };
        assert!((0..6).all(is_capped), "{}", job.log);
        let [promotions, evictions] = ["promotions", "evictions"].map(|it| total(&job, 6, it));
        println!("{}: {promotions} promotions, {evictions} evictions", transports.1);
        // With UD to fall back on, peers that are equally busy do not displace each other.
        assert!(promotions > 0 && (evictions > 0 || transports != RC), "{}", job.log);
    }
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn a_group_carries_messages_between_two_devices_in_c() {
    guest::assert_inside();
    let script = "ip link add end0 mtu 9000 type veth peer name end1 mtu 9000
        for n in 0 1; do
            ip addr add 203.0.113.1$n/24 dev end$n
            echo 1 > /proc/sys/net/ipv4/conf/end$n/accept_local
            ip link set end$n up
            rdma link add member$n type rxe netdev end$n
        done
        TAGWIRE_TRANSPORTS=rc,ud ./cases members member0 member1
        rdma link delete member0; rdma link delete member1; ip link del end0";
    let folder = env::var_os(REFERENCES).expect("the host has built the program");
    assert_eq!(staged::shell(folder.as_ref(), script), "passed\n");
}

#[test]
#[ignore = "runs in the Soft-RoCE guest"]
fn ud_is_exact_between_two_devices_under_loss() {
    guest::assert_inside();
    let script = "ip link add side0 mtu 9000 type veth peer name side1 mtu 9000
        for n in 0 1; do
            ip addr add 198.51.100.1$n/24 dev side$n
            echo 1 > /proc/sys/net/ipv4/conf/side$n/accept_local
            ip link set side$n up
            tc qdisc add dev side$n root netem loss 5%
            rdma link add lossy$n type rxe netdev side$n
        done";
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success());
    let apart = |job: Job| {
        job.under(&["sh", "-c", "TAGWIRE_DEVICES=lossy$OMPI_COMM_WORLD_RANK exec \"$@\"", "sh"])
    };
    let netpipe = NETPIPE.run_on_tagwire(apart(Job::new(Layer::Tagwire, 2).settings(&[UD])));
    for job in [netpipe, prepared(&PROGRAMS[0]).agrees_with_ob1(&[UD], apart)] {
        assert!(job.stderr(1).contains(" device=lossy1:1 "), "{}", job.log);
        let counts = ["resends", "drops", "repairs"].map(|field| total(&job, 2, field));
        assert!(counts.iter().all(|&count| count > 0), "{}", job.log);
    }
}
