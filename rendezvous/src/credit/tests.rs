//! Senders and a receiver joined by ordered queues, stepped in a seeded order.

use std::collections::VecDeque;

use super::*;
use tagwire_transports::PeerId;

enum Up {
    Request(Request),
    Message(Cost),
}

#[derive(Default)]
struct Sender {
    allowance: Allowance,
    share: Share,
    backlog: VecDeque<Cost>,
    up: VecDeque<Up>,
    down: VecDeque<Notice>,
    eager: u64,
    offered: u64,
}

struct Job {
    limit: u64,
    budget: Budget,
    senders: Vec<Sender>,
    unmatched: VecDeque<(usize, Cost)>,
    held: u64,
    /// Whether messages find a receive on arrival.
    posted: bool,
}

impl Job {
    fn new(limit: u64, senders: u32) -> Self {
        let sender = |arrival| Sender {
            allowance: Allowance::first(limit, arrival),
            up: [Up::Request(Request::Claim(arrival))].into(),
            ..Sender::default()
        };
        let (budget, senders) = (Budget::new(limit), (0..senders).map(sender).collect());
        Self { limit, budget, senders, unmatched: VecDeque::new(), held: 0, posted: false }
    }

    fn send(&mut self, index: usize) -> bool {
        let sender = &mut self.senders[index];
        let Some(&cost) = sender.backlog.front() else { return false };
        match sender.allowance.spend(cost) {
            Spend::Paid => {
                sender.up.push_back(Up::Message(cost));
                sender.eager += cost.0;
            }
            Spend::Offer => sender.offered += 1,
            Spend::Ask => {
                sender.up.push_back(Up::Request(Request::Ask(cost)));
                return true;
            }
            Spend::Wait => return false,
        }
        sender.backlog.pop_front().is_some()
    }

    fn hear(&mut self, index: usize) -> bool {
        let sender = &mut self.senders[index];
        match sender.down.pop_front() {
            Some(Notice::Grant(total)) => sender.allowance.grant(total),
            Some(Notice::Refuse) => sender.allowance.refuse(),
            Some(Notice::Recall) => {
                sender.up.push_back(Up::Request(Request::Repay(sender.allowance.recall())))
            }
            None => return false,
        }
        true
    }

    fn arrive(&mut self, index: usize) -> bool {
        let (Sender { up, share, .. }, peer) = (&mut self.senders[index], PeerId(index as u32));
        match up.pop_front() {
            Some(Up::Request(request)) => assert!(self.budget.on_request(peer, share, request)),
            Some(Up::Message(cost)) => {
                assert!(share.covers(cost));
                share.charge(cost);
                if self.posted {
                    self.budget.consume(cost);
                } else {
                    self.budget.hold(share, cost);
                    self.unmatched.push_back((index, cost));
                    self.held += cost.0;
                    assert!(self.held <= self.limit);
                }
                if share.is_low() {
                    self.budget.top_up(peer, share);
                }
            }
            None => return false,
        }
        self.tell();
        true
    }

    fn match_one(&mut self) -> bool {
        let Some((index, cost)) = self.unmatched.pop_front() else { return false };
        self.budget.release(&mut self.senders[index].share, cost);
        self.held -= cost.0;
        self.tell();
        true
    }

    fn tell(&mut self) {
        while let Some(peer) = self.budget.next_refused() {
            self.budget.forgive(peer, &mut self.senders[peer.0 as usize].share);
        }
        while let Some((peer, notice)) = self.budget.poll_notice() {
            let sender = &mut self.senders[peer.0 as usize];
            if notice == Notice::Recall {
                self.budget.recalled(&mut sender.share);
            }
            sender.down.push_back(notice);
        }
    }

    /// Runs until nothing moves, at which point nobody may be waiting.
    fn settle(&mut self) {
        let step = |job: &mut Self, index| job.send(index) | job.arrive(index) | job.hear(index);
        let idle = (0..1_000_000)
            .any(|_| (0..self.senders.len()).filter(|&index| step(self, index)).count() == 0);
        assert!(idle, "credit traffic never ends");
        assert!(self.senders.iter().all(|sender| sender.backlog.is_empty()), "a sender is stuck");
    }

    fn burst(&mut self, index: usize, count: usize, len: usize) {
        self.senders[index].backlog.extend(vec![Cost::of(len); count]);
        self.settle();
    }
}

#[test]
fn held_payload_stays_within_the_limit_and_no_sender_is_stuck() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let limit = [0, 100, 4 << 10, 64 << 10, 1 << 20][random.usize(..5)];
        let senders = [1, 2, 5, 50][random.usize(..4)];
        let mut job = Job::new(limit, senders as u32);
        for _ in 0..3000 {
            let index = random.usize(..senders);
            match random.u8(..12) {
                0..2 => job.senders[index].backlog.push_back(Cost::of(1 << random.u8(..16))),
                2..5 => _ = job.send(index),
                5..8 => _ = job.arrive(index),
                8..10 => _ = job.hear(index),
                10 => _ = job.match_one(),
                _ => job.posted = random.u8(..4) == 0,
            }
        }
        job.settle();
    }
}

#[test]
fn first_credits_sum_to_no_more_than_the_reserve() {
    for limit in [0, 1000, 16 << 20] {
        assert!(
            (0..5000).map(|arrival| first_credit(limit, arrival)).sum::<u64>() <= reserve(limit)
        );
    }
}

#[test]
fn one_sender_may_use_most_of_the_budget_and_leaves_room_for_another() {
    let mut job = Job::new(16 << 20, 400);
    job.burst(0, 20_000, 1024);
    assert!(job.senders[0].eager > 10 << 20 && job.senders[0].offered > 0);
    job.burst(399, 100, 1024);
    assert_eq!(job.senders[399].offered, 0);
}

#[test]
fn a_refused_sender_is_eager_again_once_messages_are_matched() {
    let mut job = Job::new(1 << 20, 1);
    job.burst(0, 2000, 1024);
    let offered = job.senders[0].offered;
    assert!(offered > 0);
    while job.match_one() {}
    job.settle();
    job.burst(0, 500, 1024);
    assert_eq!(job.senders[0].offered, offered);
}

#[test]
fn credit_moves_from_idle_senders_to_busy_ones() {
    let mut job = Job::new(1 << 20, 600);
    job.posted = true;
    (0..600).for_each(|index| job.burst(index, 30, 4096));
    assert!(job.senders.iter().all(|sender| sender.offered == 0));
}

#[test]
fn wishes_leave_room_for_the_offers_that_they_come_with() {
    let cost = Cost::of(200 << 10);
    for (limit, senders, granted) in [(512 << 10, 1, 0), (16 << 20, 1, 1), (16 << 20, 40, 3)] {
        let mut budget = Budget::new(limit);
        for peer in (0..senders).map(PeerId) {
            let mut share = Share::default();
            assert!(budget.on_request(peer, &mut share, Request::Wish(cost)));
            assert!(budget.hold_offer(&mut share, cost), "{senders} senders under {limit}");
        }
        let notices = Vec::from_iter(std::iter::from_fn(|| budget.poll_notice()));
        assert!(notices.iter().all(|(_, it)| matches!(it, Notice::Grant(_))));
        assert_eq!(notices.len(), granted);
    }
}
