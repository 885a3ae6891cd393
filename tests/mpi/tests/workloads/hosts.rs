//! Four ranks on the two hosts of `scripts/two-hosts`, which have no RDMA.

use tagwire_mpi_tests::{Finished, Job, Layer};

use crate::programs::PROGRAMS;

/// A value of each line of a rank's report that is about a peer on this transport.
fn reported(job: &Finished, rank: usize, transport: &str, key: &str) -> Vec<String> {
    let (stderr, mark) = (job.stderr(rank), format!(" transport={transport} "));
    let words = stderr.lines().filter(|line| line.contains(&mark)).flat_map(|it| it.split(' '));
    words.filter_map(|word| Some(word.strip_prefix(key)?.strip_prefix('=')?.into())).collect()
}

fn total(job: &Finished, key: &str) -> u64 {
    let values = (0..4).flat_map(|rank| reported(job, rank, "udp", key));
    values.map(|value| value.parse::<u64>().unwrap()).sum()
}

#[test]
fn tagwire_agrees_with_shared_memory_within_a_host_and_udp_between() {
    let job = PROGRAMS[2].agrees_with_ob1(&[], |job| job.on_two_hosts(&[]));
    for (rank, other_host) in
        ["10.1.0.2:", "10.1.0.2:", "10.1.0.1:", "10.1.0.1:"].iter().enumerate()
    {
        assert_eq!(reported(&job, rank, "shm", "peer").len(), 1, "{}", job.log);
        let far = reported(&job, rank, "udp", "address");
        assert!(far.len() == 2 && far.iter().all(|it| it.starts_with(other_host)), "{}", job.log);
    }
    assert!(total(&job, "fetched") > 0, "{}", job.log);
}

#[test]
fn tagwire_agrees_with_one_datagram_in_twenty_dropped() {
    let job = PROGRAMS[2].agrees_with_ob1(&[], |job| job.on_two_hosts(&["--loss", "5"]));
    let [packets, resends] = ["packets", "resends"].map(|key| total(&job, key));
    assert!(resends > packets / 25, "{resends} of {packets} packets were resent");
}

#[test]
fn cutting_the_link_gives_an_error_that_names_the_peer() {
    const CUT_UNDER_TRAFFIC: &str = r#"
        if [ "$OMPI_COMM_WORLD_RANK" = 0 ]; then
            received() { sed -n 's/^ *data0: *\([0-9]*\).*/\1/p' /proc/self/net/dev; }
            (until [ "$(received)" -gt 1000000 ]; do sleep 0.01; done; ip link set data0 down) &
        fi
        exec "$@""#;
    let job = Job::new(Layer::Tagwire, 4)
        .on_two_hosts(&[])
        .settings(&[("TAGWIRE_PEER_TIMEOUT", "3s")])
        .under(&["sh", "-c", CUT_UNDER_TRAFFIC, "sh"])
        .run_to_failure(&[env!("CARGO_BIN_EXE_random-program"), "3", "100000"]);
    let names_it = |line: &str| {
        [("left", 1), ("right", 2)].iter().any(|(host, number)| {
            let lost =
                format!(" on {host}, over udp) is lost: it has not answered at 10.1.0.{number}:");
            line.contains("(process ") && line.contains(&lost)
        })
    };
    assert!(job.log.lines().any(names_it), "{}", job.log);
}

#[test]
fn the_sites_interfaces_and_ports_are_followed_unless_tagwire_has_its_own() {
    const SCRIPT_SETS_NONE: &[&str] = &["env", "-u", "OMPI_MCA_btl_tcp_if_include"];
    let address = |job: Job| {
        let job = job.run(&[env!("CARGO_BIN_EXE_random-program"), "3", "2"]);
        reported(&job, 0, "udp", "address").concat()
    };
    let job = || Job::new(Layer::Tagwire, 2).on_two_hosts(&[]);
    let site = || {
        let job = job().mca("btl_tcp_if_include", "eno9,10.2.0.0/16");
        job.mca("btl_tcp_port_min_v4", "5000").mca("btl_tcp_port_range_v4", "1")
    };
    assert_eq!(address(site()), "10.2.0.2:5000");
    let own = [("TAGWIRE_DEVICES", "all"), ("TAGWIRE_PORTS", "6000")];
    assert_eq!(address(site().settings(&own)), "10.1.0.2:6000");
    // From a file, and with Open MPI's TCP layer loaded.
    let job = job().input("site.conf", "btl_tcp_if_exclude = lo,data0\n").under(SCRIPT_SETS_NONE);
    let found = address(job.mca("btl", "self,tcp").mca("mca_base_param_files", "site.conf"));
    assert!(found.starts_with("10.2.0.2:"), "{found}");
}

#[test]
fn tagwire_agrees_across_the_fall_to_tcp_where_no_datagram_arrives() {
    let transports = [("TAGWIRE_TRANSPORTS", "shm,udp,tcp")];
    let job = PROGRAMS[2].agrees_with_ob1(&transports, |job| job.on_two_hosts(&["--loss", "100"]));
    assert!((0..4).all(|rank| reported(&job, rank, "tcp", "connects").len() == 2), "{}", job.log);
    assert!(job.log.contains("not udp: no datagram got through both ways"), "{}", job.log);
}
