//! The conformance suite on the simulated network.

use tagwire_transports::ip::udp::Udp;

use super::sim::{Link, MICROSECOND, Network};
use crate::conformance::{Rig, cases};

const LINKS: [Link; 3] = [
    Link::CLEAN,
    Link { megabits: 1000, queue: 16 << 10, ..Link::CLEAN },
    Link { loss: 0.1, duplicates: 0.02, reordering: 0.05, ..Link::CLEAN },
];

pub struct Simulated<const LINK: usize, const BUFFER: usize = { 4 << 20 }, const MTU: u16 = 1500> {
    pub network: Network,
    idle_rounds: u32,
}

impl<const LINK: usize, const BUFFER: usize, const MTU: u16> Default
    for Simulated<LINK, BUFFER, MTU>
{
    fn default() -> Self {
        Self { network: Network::new(1), idle_rounds: 0 }
    }
}

impl<const LINK: usize, const BUFFER: usize, const MTU: u16> Rig for Simulated<LINK, BUFFER, MTU> {
    type Transport = Udp;

    fn open(&mut self, credits: u32) -> (Udp, Vec<u8>) {
        let udp = self.network.open(LINKS[LINK], |config| {
            (config.credits, config.buffer, config.if_addrs[0].mtu) = (credits, BUFFER, MTU);
        });
        let address = udp.address().to_vec();
        (udp, address)
    }

    /// Time passes the faster, the longer nothing happens.
    fn step(&mut self, idle: bool) {
        self.idle_rounds = if idle { self.idle_rounds + 1 } else { 0 };
        let mut state = self.network.state();
        let until = state.now + (MICROSECOND << (self.idle_rounds / 2).min(16));
        let until = until.min(state.next_arrival()).max(state.now + MICROSECOND);
        state.advance_to(until);
    }
}

mod on_a_clean_link {
    crate::conformance!(super::Simulated<0>);
}

/// All but the case whose sender makes no call, which a lost datagram needs.
macro_rules! despite_loss {
    ($rig:ty) => {
        #[test]
        fn frames_arrive() {
            cases::frames_of_every_size_arrive_once_whole_and_in_order::<$rig>();
            cases::a_peer_that_was_never_added_is_introduced::<$rig>();
            cases::both_lanes_share_one_order::<$rig>();
            cases::no_more_frames_are_in_flight_than_there_are_credits::<$rig>();
            cases::a_sink_that_breaks_loses_nothing::<$rig>();
            cases::many_senders_each_keep_their_order::<$rig>();
            cases::two_blocked_senders_do_not_deadlock::<$rig>();
        }

        #[test]
        fn fetches_end() {
            cases::a_fetch_moves_exactly_the_bytes_asked_for::<$rig>();
            cases::many_fetches_at_once_all_end::<$rig>();
        }

        #[test]
        fn peers_that_go_are_reported() {
            cases::frames_sent_before_a_close_arrive_before_the_loss::<$rig>();
            cases::a_killed_peer_is_reported_once_and_others_go_on::<$rig>();
            cases::a_peer_killed_during_a_fetch_ends_it::<$rig>();
            cases::a_peer_that_was_gone_before_the_first_contact_is_reported::<$rig>();
            cases::a_disconnected_peer_is_reported_with_the_fault_given::<$rig>();
        }
    };
}

mod through_a_short_queue {
    use super::*;
    despite_loss!(Simulated<1>);
}

mod with_loss_repeats_and_disorder {
    use super::*;
    despite_loss!(Simulated<2>);
}
