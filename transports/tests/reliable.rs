//! Drives two ends of the reliability layer over a seeded bad network, on a virtual clock.

mod conformance;
mod udp;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tagwire_transports::reliable::*;
use zerocopy::{FromBytes, IntoBytes};

const PEER: ChannelId = ChannelId(0);
const SECOND: Nanos = 1_000_000_000;
const PATIENCE: Nanos = 120 * SECOND;

#[derive(Clone, Copy, Debug)]
struct Network {
    loss: f64,
    duplication: f64,
    /// The share of packets that take up to ten times as long.
    disorder: f64,
    latency: Nanos,
}

const CLEAN: Network = Network { loss: 0.0, duplication: 0.0, disorder: 0.0, latency: 5_000 };

#[derive(Default)]
struct End {
    layer: Reliable,
    to_send: u32,
    sent: u32,
    received: u32,
    asleep_until: Nanos,
    silent_at: Option<Nanos>,
    inbox: BinaryHeap<Reverse<(Nanos, u64, Vec<u8>)>>,
    transmissions: u64,
    lost: u64,
    bodies_lost: u64,
}

struct Pair {
    ends: [End; 2],
    network: Network,
    rng: fastrand::Rng,
    now: Nanos,
    /// The share of packets that try the short cuts first, and how many have taken one.
    short_cuts: (f64, u32),
}

fn bytes_of(transmit: &Transmit) -> Vec<u8> {
    [transmit.header.as_bytes(), transmit.body].concat()
}

impl Pair {
    fn new(network: Network, seed: u64) -> Self {
        let mut ends = [End::default(), End::default()];
        ends.iter_mut().for_each(|end| assert_eq!(end.layer.open(PATIENCE, 0), PEER));
        Self { ends, network, rng: fastrand::Rng::with_seed(seed), now: 0, short_cuts: (1.0, 0) }
    }

    fn carry(&mut self, from: usize, packet: Vec<u8>) {
        let end = &mut self.ends[from];
        end.transmissions += 1;
        let order = end.transmissions;
        if self.rng.f64() < self.network.loss {
            end.lost += 1;
            end.bodies_lost += u64::from(packet.len() > size_of::<PacketHeader>());
            return;
        }
        for _ in 0..1 + u8::from(self.rng.f64() < self.network.duplication) {
            let late = self.rng.f64() < self.network.disorder;
            let extra = if late { self.rng.u64(..10 * self.network.latency) } else { 0 };
            let at = self.now + self.network.latency + extra;
            self.ends[1 - from].inbox.push(Reverse((at, order, packet.clone())));
        }
    }

    fn step(&mut self, side: usize) {
        let (end, now) = (&mut self.ends[side], self.now);
        while end.inbox.peek().is_some_and(|top| top.0.0 <= now) {
            let packet = end.inbox.pop().unwrap().0.2;
            let (header, body) = PacketHeader::ref_from_prefix(&packet).unwrap();
            let tries = !body.is_empty() && self.rng.f64() < self.short_cuts.0;
            let is_steady = tries && end.layer.receive_steadily(PEER, header);
            self.short_cuts.1 += u32::from(is_steady);
            let arrival =
                if is_steady { Arrival::Next } else { end.layer.receive(PEER, header, body, now) };
            assert_ne!(arrival, Arrival::Malformed);
            let (mut body, mut more) = (body.to_vec(), arrival == Arrival::Next);
            while more {
                assert_eq!(body, end.received.to_le_bytes());
                end.received += 1;
                more = end.layer.release(PEER, &mut body);
            }
        }
        let mut packets = Vec::new();
        while end.sent < end.to_send && end.layer.has_room(PEER, false) {
            let body = end.sent.to_le_bytes();
            let fill = |room: &mut [u8]| {
                room[..4].copy_from_slice(&body);
                4
            };
            let steady = (self.rng.f64() < self.short_cuts.0)
                .then(|| end.layer.send_steadily(PEER, 4, |room| _ = fill(room)))
                .flatten()
                .map(|(header, body)| bytes_of(&Transmit { to: PEER, header, body }));
            self.short_cuts.1 += u32::from(steady.is_some());
            packets
                .push(steady.unwrap_or_else(|| bytes_of(&end.layer.send(PEER, 16, fill, || now))));
            end.sent += 1;
        }
        while let Some(output) = end.layer.poll(now) {
            match output {
                Output::Transmit(transmit) => packets.push(bytes_of(&transmit)),
                Output::Overdue(..) => {}
                Output::Silent(_) => {
                    end.silent_at = Some(now);
                    end.layer.close(PEER);
                }
            }
        }
        packets.into_iter().for_each(|packet| self.carry(side, packet));
    }

    /// Runs until nothing more can happen.
    fn settle(&mut self) {
        for _ in 0..5_000_000 {
            for side in 0..2 {
                if self.ends[side].asleep_until <= self.now {
                    self.step(side);
                }
            }
            let next = |end: &End| {
                let arrival = end.inbox.peek().map_or(NEVER, |top| top.0.0);
                arrival.min(end.layer.deadline()).max(end.asleep_until)
            };
            match self.ends.iter().map(next).min().unwrap() {
                NEVER => return,
                next => self.now = self.now.max(next),
            }
        }
        panic!("the channel never went idle");
    }

    fn transfer(&mut self, forth: u32, back: u32) {
        self.ends[0].to_send += forth;
        self.ends[1].to_send += back;
        self.settle();
        for side in 0..2 {
            assert_eq!(self.ends[1 - side].received, self.ends[side].to_send);
            assert_eq!(self.ends[side].layer.packets_held(), 0);
        }
    }

    fn counts(&self, side: usize) -> Counts {
        self.ends[side].layer.counts(PEER)
    }

    fn assert_resends_follow_losses(&self) {
        let (resends, lost) = (self.counts(0).resends, self.ends[0].bodies_lost);
        assert!(lost > 20 && 2 * resends <= 3 * lost, "{resends} for {lost} on {:?}", self.network);
    }
}

#[test]
fn a_clean_stream_crosses_the_wrap_with_few_acks_and_no_repairs() {
    const PACKETS: u32 = 10_000;
    assert!(Seq::FIRST.0.checked_add(PACKETS).is_none());
    let mut pair = Pair::new(CLEAN, 1);
    pair.transfer(PACKETS, 0);
    assert_eq!(
        pair.counts(0),
        Counts { packets: PACKETS.into(), window: 128, ..Counts::default() }
    );
    assert!(pair.ends[1].transmissions < u64::from(PACKETS / 16));
}

#[test]
fn the_short_cuts_carry_a_clean_stream_just_as_the_general_way_does() {
    let [general, steady] = [0.0, 1.0].map(|share| {
        let mut pair = Pair { short_cuts: (share, 0), ..Pair::new(CLEAN, 1) };
        pair.transfer(10_000, 3_000);
        let transmissions = pair.ends.each_ref().map(|end| end.transmissions);
        (pair.short_cuts.1, (pair.counts(0), pair.counts(1), transmissions, pair.now))
    });
    assert_eq!(steady.1, general.1);
    assert!(general.0 == 0 && steady.0 > 2 * 13_000 * 9 / 10, "{}", steady.0);
}

#[test]
fn a_gap_beyond_the_selective_acknowledgement_causes_no_needless_resend() {
    let mut pair = Pair::new(CLEAN, 1);
    pair.transfer(10_000, 0);
    pair.ends[0].to_send += 120;
    pair.step(0);
    let first = pair.ends[1].inbox.pop().unwrap().0.1;
    pair.ends[1].inbox.retain(|it| it.0.1 != first + 100);
    pair.transfer(0, 0);
    assert_eq!((pair.counts(0).resends, pair.counts(1).duplicates), (2, 0));
}

#[test]
fn acks_ride_on_replies() {
    let mut pair = Pair::new(CLEAN, 1);
    for turn in 0..200 {
        pair.ends[turn % 2].to_send += 1;
        pair.step(turn % 2);
        pair.now += CLEAN.latency;
    }
    assert_eq!(pair.ends.each_ref().map(|end| end.transmissions), [100, 100]);
    assert_eq!(pair.ends[1].received, 100);
}

#[test]
fn resends_are_at_most_one_and_a_half_times_the_losses() {
    for loss in [0.01, 0.1] {
        for (duplication, disorder) in [(0.0, 0.0), (0.05, 0.0), (0.0, 0.1), (0.05, 0.3)] {
            for (seed, back) in [(1, 0), (2, 20_000)] {
                let mut pair = Pair::new(Network { loss, duplication, disorder, ..CLEAN }, seed);
                pair.transfer(20_000, back);
                pair.assert_resends_follow_losses();
            }
        }
    }
}

#[test]
fn lost_tails_and_lost_acks_cost_no_needless_resends() {
    for loss in [0.01, 0.1] {
        let mut pair = Pair::new(Network { loss, ..CLEAN }, 3);
        (0..3000).for_each(|burst| pair.transfer(1 + burst % 3, 0));
        assert!(pair.now < 2 * SECOND, "losses inflated the timeout: {} ns", pair.now);
        pair.assert_resends_follow_losses();
    }
}

#[test]
fn the_window_backs_off_yet_stays_useful_at_ten_percent_loss() {
    let mut pair = Pair::new(Network { loss: 0.1, ..CLEAN }, 4);
    pair.transfer(20_000, 0);
    assert!(pair.counts(0).window < 16);
    let round_trips = pair.now / (2 * CLEAN.latency);
    assert!(round_trips < 20_000 / 3, "{round_trips} round trips");
    pair.network = CLEAN;
    pair.transfer(10_000, 0);
    assert_eq!(pair.counts(0).window, 128);
}

#[test]
fn counts_tell_which_way_packets_are_lost_and_repeated() {
    let mut pair = Pair::new(Network { loss: 0.05, ..CLEAN }, 5);
    pair.transfer(5_000, 0);
    pair.network = CLEAN;
    pair.transfer(1, 1);
    assert_eq!(pair.counts(1).drops, pair.ends[0].lost);
    assert_eq!(pair.counts(0).drops, pair.ends[1].lost);
    assert_eq!((pair.counts(1).resends, pair.counts(1).duplicates), (0, 0));
    pair.network.duplication = 1.0;
    pair.transfer(10, 0);
    assert_eq!(pair.counts(1).duplicates, 10);
}

#[test]
fn the_timeout_follows_a_slow_path() {
    let mut pair = Pair::new(Network { latency: 20_000_000, ..CLEAN }, 6);
    (0..20).for_each(|_| pair.transfer(1, 0));
    let probes = pair.counts(0).probes;
    (0..100).for_each(|_| pair.transfer(1, 0));
    assert!(probes > 0);
    assert_eq!((pair.counts(0).probes, pair.counts(0).resends), (probes, 0));
}

#[test]
fn a_peer_that_does_not_poll_for_a_minute_gets_probes_and_no_resends() {
    let mut pair = Pair::new(CLEAN, 7);
    pair.transfer(100, 0);
    pair.ends[1].asleep_until = pair.now + 60 * SECOND;
    pair.transfer(1000, 0);
    assert_eq!((pair.counts(0).resends, pair.ends[0].silent_at), (0, None));
    assert!((1..80).contains(&pair.counts(0).probes));
}

#[test]
fn a_dead_peer_is_reported_within_the_patience() {
    for pinged in [false, true] {
        let mut pair = Pair::new(CLEAN, 8);
        pair.transfer(1, 0);
        pair.ends[1].asleep_until = NEVER;
        let died = pair.now;
        if pinged {
            pair.ends[0].layer.ping(PEER, died);
        } else {
            pair.ends[0].to_send += 5;
        }
        pair.settle();
        let waited = pair.ends[0].silent_at.unwrap() - died;
        assert!((PATIENCE * 7 / 8..=PATIENCE).contains(&waited));
        assert_eq!(pair.ends[0].layer.packets_held(), 0);
    }
}

#[test]
fn our_own_pause_is_not_the_peers_silence() {
    let mut pair = Pair::new(Network { loss: 1.0, ..CLEAN }, 9);
    pair.ends[0].to_send = 1;
    pair.step(0);
    pair.ends[0].asleep_until = 10 * PATIENCE;
    pair.network = CLEAN;
    pair.transfer(0, 0);
    assert_eq!(pair.ends[0].silent_at, None);
}

#[test]
fn a_backlog_goes_out_in_order_and_ahead_of_new_packets() {
    let mut pair = Pair::new(Network { loss: 0.1, ..CLEAN }, 10);
    let end = &mut pair.ends[0];
    for number in 0..500u32 {
        let bytes = number.to_le_bytes();
        end.layer.enqueue(PEER, &[&bytes[..1], &bytes[1..]]);
    }
    (end.sent, end.to_send) = (500, 500);
    assert!(!end.layer.has_room(PEER, true));
    pair.transfer(100, 0);
}

#[test]
fn idle_channels_leave_nothing_for_a_poll_to_visit() {
    let mut layer = Reliable::default();
    (0..100_000).for_each(|_| _ = layer.open(PATIENCE, 0));
    assert_eq!(layer.deadline(), NEVER);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn any_network_delivers_exactly_once_and_in_order(
        loss in 0.0..0.4, duplication in 0.0..0.5, disorder in 0.0..1.0,
        latency in 1..1_000_000u64, seed: u64, forth in 0..400u32, back in 0..400u32,
        short_cuts in 0.0..1.5, is_mild: bool,
    ) {
        // A channel is steady only between faults.
        let [loss, duplication, disorder] =
            [loss, duplication, disorder].map(|it| if is_mild { it / 30.0 } else { it });
        let pair = Pair::new(Network { loss, duplication, disorder, latency }, seed);
        Pair { short_cuts: (short_cuts, 0), ..pair }.transfer(forth, back);
    }

    #[test]
    fn a_damaged_header_never_panics_or_holds_more_than_a_window(
        damage in prop::collection::vec((0..size_of::<PacketHeader>(), any::<u8>()), 1..200),
    ) {
        let mut pair = Pair::new(CLEAN, 11);
        pair.ends.iter_mut().for_each(|end| end.to_send = 20);
        pair.step(0);
        pair.step(1);
        let packets: Vec<_> = pair.ends[0].inbox.drain().map(|packet| packet.0.2).collect();
        let layer = &mut pair.ends[0].layer;
        for (now, (mut packet, (at, byte))) in packets.into_iter().cycle().zip(damage).enumerate() {
            let now = now as Nanos * 100_000;
            packet[at] = byte;
            let (header, body) = PacketHeader::ref_from_prefix(&packet).unwrap();
            if !layer.receive_steadily(PEER, header) {
                layer.receive(PEER, header, body, now);
            }
            while layer.release(PEER, &mut Vec::new()) {}
            prop_assert!((0..100).any(|_| layer.poll(now).is_none()));
            prop_assert!(layer.packets_held() <= 20 + 128);
        }
    }
}
