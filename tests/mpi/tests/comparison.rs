//! The same seeded random programs give the same transcripts on ob1 and on tagwire.

#[path = "workloads/hosts.rs"]
mod hosts;
#[path = "workloads/programs.rs"]
mod programs;
#[path = "workloads/seeds.rs"]
mod seeds;

use std::collections::HashSet;

use tagwire_mpi_tests::{
    Traffic,
    plan::{self, Step},
};

use crate::programs::{DEFAULT_ROUNDS, PROGRAMS};

fn agrees_with_ob1(settings: &[(&'static str, &'static str)]) {
    for program in &PROGRAMS {
        program.agrees_with_ob1(settings, |job| job);
    }
}

#[test]
fn programs_use_every_kind_of_call_and_size() {
    let (mut sends, mut receives, mut sizes) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut races = 0;
    for program in &PROGRAMS {
        let rounds = plan::rounds(program.seed, program.ranks, program.features);
        for round in rounds.take(DEFAULT_ROUNDS as usize) {
            for step in round.steps.iter().flatten() {
                match *step {
                    Step::Send(_, mode, call) => sends.insert((mode, call)),
                    Step::Receive(_, lookup, call) => receives.insert((lookup, call)),
                    _ => continue,
                };
            }
            let between_processes = round.messages.iter().filter(|m| m.from != m.to);
            sizes.extend(between_processes.map(|message| message.size));
            races += round.receives.iter().filter(|receive| receive.candidates.len() > 1).count();
        }
    }
    // A persistent receive follows no probe.
    assert_eq!((sends.len(), receives.len()), (4 * 3, 7 * 2 + 2));
    assert!(races > 100, "only {races} receives race");
    for power in (0..=22).map(|exponent| 1usize << exponent) {
        for size in [power - 1, power, power + 1] {
            assert!(sizes.contains(&size), "no message of {size} bytes");
        }
    }
}

#[test]
fn transcripts_on_ob1_do_not_depend_on_timing() {
    let program = &PROGRAMS[2];
    let job = program.reference_job().mca("btl_vader_eager_limit", "1024");
    let (job, transcripts) = program.run(job);
    assert!(transcripts == program.reference(), "two runs on ob1 differ");
    assert_eq!(job.traffic(0), Traffic::default(), "tagwire took part in the reference run");
}

#[test]
fn tagwire_agrees_with_default_settings() {
    agrees_with_ob1(&[]);
}

#[test]
fn tagwire_agrees_under_pauses_at_random_points() {
    agrees_with_ob1(&[("MPI_TEST_PAUSES", "1")]);
    let udp = [("MPI_TEST_PAUSES", "2"), ("TAGWIRE_TRANSPORTS", "udp"), ("TAGWIRE_DEVICES", "lo")];
    PROGRAMS[1].agrees_with_ob1(&udp, |job| job);
}

#[test]
fn tagwire_agrees_over_tcp_with_pauses_and_fewer_connections_than_peers() {
    let tcp =
        [("TAGWIRE_TRANSPORTS", "tcp"), ("TAGWIRE_MAX_CONNECTIONS", "2"), ("MPI_TEST_PAUSES", "3")];
    PROGRAMS[2].agrees_with_ob1(&tcp, |job| job);
}

#[test]
fn tagwire_agrees_with_2_credits() {
    agrees_with_ob1(&[("TAGWIRE_CREDITS", "2")]);
}

#[test]
fn tagwire_agrees_with_2000_credits() {
    agrees_with_ob1(&[("TAGWIRE_CREDITS", "2000")]);
}

#[test]
fn tagwire_agrees_without_coalescing() {
    agrees_with_ob1(&[("TAGWIRE_COALESCE", "off")]);
}

/// Only messages that wait for credit are coalesced, so this is where the switch matters most.
#[test]
fn tagwire_agrees_with_2_credits_and_no_coalescing() {
    agrees_with_ob1(&[("TAGWIRE_CREDITS", "2"), ("TAGWIRE_COALESCE", "off")]);
}

#[test]
fn tagwire_agrees_without_single_copy() {
    agrees_with_ob1(&[("TAGWIRE_SINGLE_COPY", "off")]);
}

#[test]
fn tagwire_agrees_with_a_small_unexpected_limit() {
    agrees_with_ob1(&[("TAGWIRE_UNEXPECTED_LIMIT", "64K")]);
}

#[test]
fn tagwire_agrees_with_no_room_for_unexpected_payload() {
    agrees_with_ob1(&[("TAGWIRE_UNEXPECTED_LIMIT", "0")]);
}
