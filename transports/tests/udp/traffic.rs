//! Runs transfers on the simulated network among endpoints that sleep whenever `arm` lets them, so a
//! missing timer is a hang. Node 0 receives.

use std::collections::VecDeque;
use std::time::Duration;

use tagwire_transports::ip::udp::PeerStats;
use tagwire_transports::reliable::{NEVER, Nanos};
use tagwire_transports::{Header, Lane, Transport};

use super::sim::{Link, MICROSECOND, Network, SECOND, State};
use super::simulated::Simulated;
use crate::conformance::World;

/// How late Linux wakes a thread.
const TIMER_SLACK: Nanos = 50 * MICROSECOND;
const SEGMENT: usize = 1448;

/// A TCP flow to node 0 that never runs out of data.
#[derive(Default)]
pub struct Tcp {
    /// In segments. With none it is Reno; with one it ignores loss, as BBR does, and keeps as
    /// little in the queue as any flow does on its own host.
    fixed_window: Option<f64>,
    window: f64,
    cut_at: Nanos,
    /// For each segment in flight: when it left, when its fate is known, and whether it arrived.
    flight: VecDeque<(Nanos, Nanos, bool)>,
    pub delivered: usize,
}

impl Tcp {
    pub fn new(fixed_window: Option<f64>) -> Self {
        Self { fixed_window, window: 10.0, ..Self::default() }
    }

    /// Says when it next has something to do.
    fn advance(&mut self, state: &mut State) -> Nanos {
        let (now, delay) = (state.now, state.link(0).delay);
        while let Some((sent, _, arrived)) = self.flight.pop_front_if(|it| it.1 <= now) {
            self.delivered += SEGMENT * usize::from(arrived);
            match arrived {
                _ if sent < self.cut_at => {}
                true => self.window += if self.cut_at == 0 { 1.0 } else { self.window.recip() },
                false => (self.window, self.cut_at) = ((self.window / 2.0).max(2.0), now),
            }
        }
        while (self.flight.len() + 1) as f64 <= self.fixed_window.unwrap_or(self.window) {
            let (arrival, last) = (state.carry(0, 1500), self.flight.back().map_or(now, |it| it.1));
            let known = arrival.unwrap_or(last.max(now + 2 * delay)) + delay;
            self.flight.push_back((now, known, arrival.is_some()));
        }
        self.flight[0].1
    }
}

/// How data is sent.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    Chunks,
    Frames,
}

pub struct Traffic<const BUFFER: usize = { 4 << 20 }, const MTU: u16 = 1500> {
    pub world: World<Simulated<0, BUFFER, MTU>>,
    pub network: Network,
    pub tcp: Option<Tcp>,
}

impl<const BUFFER: usize, const MTU: u16> Traffic<BUFFER, MTU> {
    /// Every node's link is like this, and has carried a greeting.
    pub fn new(senders: usize, link: Link, seed: u64) -> Self {
        let mut world = World::<Simulated<0, BUFFER, MTU>>::new(senders + 1, 64);
        let network = world.rig.network.clone();
        network.state().random.seed(seed);
        (0..=senders).for_each(|node| *network.state().link(node) = link);
        (1..=senders).for_each(|node| world.greet(0, node));
        Self { world, network, tcp: None }
    }

    pub fn now(&self) -> Nanos {
        self.network.state().now
    }

    /// `work` is a node's program, which says whether it has done anything.
    pub fn run(
        &mut self,
        mut work: impl FnMut(&mut World<Simulated<0, BUFFER, MTU>>, usize) -> bool,
        is_done: impl Fn(&World<Simulated<0, BUFFER, MTU>>, Nanos) -> bool,
    ) {
        let (start, mut alarms) = (self.now(), vec![0; self.world.nodes.len()]);
        while !is_done(&self.world, self.now()) {
            let (now, world) = (self.now(), &mut self.world);
            assert!(now - start < 60 * SECOND, "it has hung");
            for (node, alarm) in alarms.iter_mut().enumerate() {
                while *alarm <= now || self.network.state().is_readable(node) {
                    let timeout = world.transport(node).arm().min(Duration::from_secs(100));
                    let is_busy = world.poll(node) | work(world, node);
                    *alarm =
                        if is_busy { 0 } else { now + timeout.as_nanos() as Nanos + TIMER_SLACK };
                }
            }
            let mut state = self.network.state();
            let tcp = self.tcp.as_mut().map_or(NEVER, |tcp| tcp.advance(&mut state));
            let next = alarms.iter().fold(tcp.min(state.next_arrival()), |a, &b| a.min(b));
            if !is_done(&self.world, now) {
                state.advance_to(next);
            }
        }
    }

    /// Has every other node send `len` bytes, checks them, and says how long that took.
    pub fn gather(&mut self, way: Way, len: usize) -> Nanos {
        let (start, mut data) = (self.now(), vec![0; len]);
        fastrand::Rng::with_seed(start).fill(&mut data);
        let copies = match way {
            Way::Chunks => self.fetch(&data),
            Way::Frames => self.send(&data),
        };
        assert!(copies.iter().all(|copy| *copy == data), "the data differs");
        assert!(self.world.nodes.iter().all(|node| node.lost.is_empty()));
        self.now() - start
    }

    fn fetch(&mut self, data: &[u8]) -> Vec<Vec<u8>> {
        let mut copies = vec![vec![0; data.len()]; self.world.nodes.len() - 1];
        let mut handles = Vec::new();
        for (from, copy) in (1..).zip(&mut copies) {
            let (sender, link) = self.world.link(from, 0);
            // SAFETY: it lives until after the retraction.
            let handle = unsafe { sender.expose(link, data.as_ptr(), data.len()) }.unwrap();
            handles.push((from, link, handle));
            let (receiver, link) = self.world.link(0, from);
            // SAFETY: it lives until after the report.
            assert!(unsafe { receiver.fetch(link, handle, copy.as_mut_ptr(), data.len(), 0) });
        }
        self.run(|_, _| false, |world, _| world.nodes[0].fetched.len() == handles.len());
        assert!(self.world.nodes[0].fetched.drain(..).all(|(_, complete)| complete));
        for (from, link, handle) in handles {
            self.world.transport(from).retract(link, handle);
        }
        copies
    }

    fn send(&mut self, data: &[u8]) -> Vec<Vec<u8>> {
        let count = self.world.nodes.len();
        let (mut sent, mut copies) = (vec![0; count], vec![Vec::new(); count - 1]);
        let missing = std::cell::Cell::new(data.len() * (count - 1));
        let work = |world: &mut World<_>, node: usize| {
            for (from, _, payload) in std::mem::take(&mut world.nodes[node].frames) {
                missing.set(missing.get() - payload.len());
                copies[from - 1].extend(payload);
            }
            let rest = &data[sent[node]..];
            let wants = node > 0 && !rest.is_empty();
            let len = wants.then(|| world.try_send((node, 0), Lane::Data, Header::default(), rest));
            len.flatten().map(|len| sent[node] += len).is_some()
        };
        self.run(work, |_, _| missing.get() == 0);
        copies
    }

    pub fn idle(&mut self, time: Nanos) {
        let until = self.now() + time;
        self.run(|_, _| false, |_, now| now >= until);
    }

    /// What a sender knows of its way to node 0.
    pub fn stats(&mut self, sender: usize) -> PeerStats {
        self.world.transport(sender).peer_stats().next().unwrap()
    }

    /// The share of resends among the datagrams of all senders.
    pub fn resent(&mut self) -> f64 {
        let counts = Vec::from_iter((1..self.world.nodes.len()).map(|it| self.stats(it).counts));
        let resends = counts.iter().map(|it| it.resends).sum::<u64>() as f64;
        resends / (resends + counts.iter().map(|it| it.packets).sum::<u64>() as f64)
    }
}
