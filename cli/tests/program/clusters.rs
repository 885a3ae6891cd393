//! Jobs under the launchers that clusters have, on this host: Open MPI's mpirun, which serves PMIx,
//! and MPICH's hydra, which serves PMI-1.

use std::process::Command;

use serde_json::Value;

use crate::support::{TAGWIRE, command, run, tagwire};

/// Each launcher, kept to loopback, about to start so many ranks.
fn launchers(ranks: usize) -> [Command; 2] {
    let mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none \
                  --mca plm isolated --mca oob_tcp_if_include lo";
    let hydra = "mpiexec.hydra -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1";
    [mpirun, hydra].map(|line| {
        let mut words = line.split_whitespace();
        let mut launcher = command(words.next().unwrap());
        launcher.args(words).args(["-n", &ranks.to_string()]);
        launcher
    })
}

/// Launchers may warn of the host on standard error.
fn figures(launcher: &mut Command, args: &str) -> Value {
    let finished = run(launcher.arg(TAGWIRE).args(args.split_whitespace()));
    assert_eq!(finished.status, Some(0), "{launcher:?}: {finished:#?}");
    serde_json::from_str(&finished.stdout).unwrap()
}

#[test]
fn a_benchmark_is_one_job_of_the_launchers_ranks() {
    for mut launcher in launchers(6) {
        let args = "bench multi-lat --sizes 8,64K --iterations 2 --validate --json";
        assert_eq!(figures(&mut launcher, args)["ranks"], 6);
    }
}

#[test]
fn the_stress_test_checks_every_message_of_the_launchers_ranks() {
    let args = "stress --rounds 2 --json";
    let simulated: Value =
        serde_json::from_str(&run(tagwire(args).args(["--ranks", "3"])).ok()).unwrap();
    for mut launcher in launchers(3) {
        let real = figures(&mut launcher, &format!("{args} --real"));
        assert_eq!((&real["messages"], &real["errors"]), (&simulated["messages"], &0.into()));
    }
}

#[test]
fn a_job_started_within_another_launchers_is_its_own() {
    for mut launcher in launchers(1) {
        launcher.args([TAGWIRE, "run", "-n", "2", "--bind", "none"]);
        assert_eq!(figures(&mut launcher, "bench bw --sizes 8 --iterations 1 --json")["ranks"], 2);
    }
}

#[test]
fn a_rank_that_cannot_join_ends_the_job_with_its_reason() {
    for mut launcher in launchers(2) {
        let script = r#"[ "$PMI_RANK$PMIX_RANK" = 1 ] && export TAGWIRE_TRANSPORTS=rc TAGWIRE_DEVICES=absent
            exec "$0" bench latency"#;
        let finished = run(launcher.args(["bash", "-c", script, TAGWIRE]));
        assert!(finished.status.is_some_and(|status| status != 0), "{finished:#?}");
        assert!(finished.stderr.contains("cannot open an endpoint"), "{finished:#?}");
    }
}

#[test]
fn pmix_without_its_library_or_its_server_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    let orphan = || {
        let mut orphan = tagwire("bench latency");
        orphan.envs([("PMIX_NAMESPACE", "gone"), ("PMIX_RANK", "0")]);
        // Where the library would look for a server.
        let places = ["TMPDIR", "PMIX_SERVER_TMPDIR", "PMIX_SYSTEM_TMPDIR"];
        orphan.envs(places.map(|name| (name, folder.path())));
        orphan
    };
    run(&mut orphan()).fails(1, "PMIx could not reach the launcher");
    std::fs::write(folder.path().join("libpmix.so.2"), "").unwrap();
    run(orphan().env("LD_LIBRARY_PATH", folder.path())).fails(1, "install libpmix");
}

#[test]
fn a_name_that_is_no_setting_gets_one_warning_in_a_job() {
    const BENCH: &str = "bench multi-lat -n 4 --sizes 8 --iterations 1";
    let mut jobs = vec![tagwire(BENCH), tagwire("stress --real --rounds 1"), tagwire("info")];
    for mut launcher in launchers(4).into_iter().chain([tagwire("run -n 4")]) {
        // The variables of a launcher that this one was started under.
        launcher.arg("env").args(["SLURM_PROCID=1", TAGWIRE]).args(BENCH.split(' '));
        jobs.push(launcher);
    }
    for mut job in jobs {
        let finished = run(job.env("TAGWIRE_ROOT", "/opt/tagwire"));
        finished.fails(0, "warning: \"TAGWIRE_ROOT\" is not a setting; `tagwire info` lists those");
        assert_eq!(finished.stderr.matches("TAGWIRE_").count(), 1, "{job:?}: {finished:#?}");
    }
    run(tagwire("info").envs([("TAGWIRE_ROOT", "/opt/tagwire"), ("SLURM_PROCID", "1")])).ok();
}

#[test]
fn links_finds_its_hosts_through_either_protocol() {
    let apart = r#"exec unshare --user --map-root-user --uts sh -c 'hostname n$((${PMI_RANK:-$PMIX_RANK} / 2)); exec "$0" "$@"' "$0" "$@""#;
    for mut launcher in launchers(5) {
        launcher.args(["sh", "-c", apart]).env("TAGWIRE_DEVICES", "lo");
        let found = figures(&mut launcher, "bench links --sizes 1K --iterations 5 --json");
        assert_eq!(found["hosts"], Value::from(["n0", "n1", "n2"]));
        assert!(found["latency_us"][1][2].is_number(), "{found}");
    }
}
