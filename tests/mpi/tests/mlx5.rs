//! The random MPI programs over RC, XRC and UD, on the real libmlx5 and the mock of its adapter.

#[path = "../../../transports/tests/mock/mod.rs"]
pub mod mock;
#[path = "workloads/programs.rs"]
mod programs;

use tagwire_mpi_tests::{Finished, Job, Layer, parameter};

use crate::programs::PROGRAMS;

/// The mock's adapter is a thread that competes with the ranks, so the programs are shorter.
const ROUNDS: u64 = 40;
const VERBS: (&str, &str) = ("TAGWIRE_MLX5", "off");
const QP_TYPES: [&str; 3] = ["rc", "xrc", "ud"];

#[test]
fn mpi_programs_work_on_the_mlx5_mock() {
    let rounds = parameter("MPI_TEST_ROUNDS", ROUNDS).to_string();
    mock::run(
        &[("MPI_TEST_ROUNDS", &rounds)],
        &[
            "tagwire_agrees_with_ob1_on_each_qp_type",
            "tagwire_agrees_with_ob1_on_verbs",
            "tagwire_warns_once_and_uses_verbs_if_the_direct_path_fails",
            "tagwire_agrees_with_ob1_with_every_qp_type_allowed",
            "tagwire_agrees_with_ob1_while_it_evicts",
            "tagwire_agrees_with_ob1_where_no_inline_bytes_are_granted",
        ],
    );
}

/// Ranks 0 and 1 have an adapter each, and the others share the third, and so its XRC far ends.
fn on_three_adapters(job: Job) -> Job {
    const SCRIPT: &str =
        r#"rank=$OMPI_COMM_WORLD_RANK; TAGWIRE_DEVICES=mlx5_$((rank < 2 ? rank : 2)) exec "$@""#;
    job.under(&["sh", "-c", SCRIPT, "sh"])
}

/// What all ranks have printed: tagwire's report, and the mock's counts.
struct Output(String);

impl Output {
    fn of(job: &Finished, ranks: usize) -> Self {
        Self((0..ranks).map(|rank| job.stderr(rank)).collect())
    }

    fn counted(&self, name: &str) -> u64 {
        mock::count(&self.0, name)
    }

    fn reported(&self, field: &str) -> u64 {
        let words = self.0.split_whitespace();
        let values = words.filter_map(|it| it.strip_prefix(field)?.strip_prefix('='));
        values.map(|value| value.parse::<u64>().unwrap()).sum()
    }
}

/// Runs a program, and checks that the adapter carried it on the first of `transports`.
fn agrees_with_ob1(
    program: usize,
    transports: &'static str,
    settings: &[(&'static str, &'static str)],
) -> Output {
    let program = &PROGRAMS[program];
    let settings = [&[("TAGWIRE_TRANSPORTS", transports)], settings].concat();
    let job = program.agrees_with_ob1(&settings, on_three_adapters);
    let (output, qp_type) =
        (Output::of(&job, program.ranks), transports.split(',').next().unwrap());
    let [rc, xrc, ud] = QP_TYPES.map(|it| output.counted(it));
    println!("{settings:?}: rc={rc} xrc={xrc} ud={ud}, {} evictions", output.reported("evictions"));
    // Messages that wait may share a request. Connections are set up over UD.
    assert!(output.counted(qp_type) > output.reported("sent") / 4, "{}", job.log);
    assert_eq!([rc > 0, xrc > 0], [qp_type == "rc", qp_type == "xrc"], "{}", job.log);
    assert_eq!(output.counted("reads") > 0, qp_type != "ud", "{}", job.log);
    let path = if settings.contains(&VERBS) { " data_path=verbs " } else { " data_path=mlx5 " };
    assert_eq!(output.0.matches(path).count(), program.ranks, "{}", job.log);
    assert_eq!([output.counted("live_qps"), output.counted("abandoned_qps")], [0, 0]);
    output
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn tagwire_agrees_with_ob1_on_each_qp_type() {
    for qp_type in QP_TYPES {
        for program in 0..PROGRAMS.len() {
            assert!(agrees_with_ob1(program, qp_type, &[]).counted("inline") > 0);
        }
    }
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn tagwire_agrees_with_ob1_on_verbs() {
    for qp_type in QP_TYPES {
        for program in 0..PROGRAMS.len() {
            assert!(agrees_with_ob1(program, qp_type, &[VERBS]).counted("inline") > 0);
        }
    }
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn tagwire_warns_once_and_uses_verbs_if_the_direct_path_fails() {
    let program = &PROGRAMS[0];
    let settings = [
        ("TAGWIRE_TRANSPORTS", "rc"),
        ("TAGWIRE_DEVICES", "mlx5_0,mlx5_1"),
        ("MOCK_SPOIL_FIRST", "2"),
    ];
    let (job, transcripts) =
        program.run(Job::new(Layer::Tagwire, program.ranks).settings(&settings));
    assert!(transcripts == program.reference(), "{}", job.log);
    for printed in (0..program.ranks).map(|rank| job.stderr(rank)) {
        assert_eq!(printed.matches("tagwire: warning").count(), 1, "{printed}");
        assert!(printed.contains("mlx5_0:1 falls back to verbs, as a message"), "{printed}");
        assert!(printed.contains(" data_path=verbs,verbs "), "{printed}");
    }
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn tagwire_agrees_with_ob1_with_every_qp_type_allowed() {
    agrees_with_ob1(2, "rc,xrc,ud", &[]);
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn tagwire_agrees_with_ob1_while_it_evicts() {
    for qp_type in ["rc", "xrc"] {
        let output = agrees_with_ob1(2, qp_type, &[("TAGWIRE_MAX_CONNECTIONS", "1")]);
        assert!(output.reported("evictions") > 100, "{}", output.0);
        // Each of four ranks has one for UD, and on XRC at most five for its connection.
        assert!(output.counted("peak_qps") <= 4 * 6, "{}", output.0);
    }
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn tagwire_agrees_with_ob1_where_no_inline_bytes_are_granted() {
    for qp_type in QP_TYPES {
        assert_eq!(agrees_with_ob1(2, qp_type, &[("MOCK_NO_INLINE", "1")]).counted("inline"), 0);
    }
}
