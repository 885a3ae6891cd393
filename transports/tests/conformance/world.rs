//! A few endpoints, and a record of all that each one's transport tells it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tagwire_transports::{Fault, Header, Lane, LinkId, MIN_FRAME, PeerId, Sink, Transport};

use super::Rig;

const PATIENCE: Duration = Duration::from_secs(120);

/// What one endpoint was told. A peer's number is its index in the world.
#[derive(Default)]
pub struct Node {
    pub frames: Vec<(usize, Header, Vec<u8>)>,
    pub fetched: Vec<(u32, bool)>,
    pub lost: Vec<(usize, Fault)>,
    pub learned: Vec<(usize, Vec<u8>)>,
    /// Whether to ask for no more after every frame.
    pub breaks: bool,
}

impl Sink for Node {
    fn introduce(&mut self, address: &[u8]) -> Option<PeerId> {
        let index = address.strip_prefix(b"node ").expect("the introduction that was set");
        Some(PeerId(str::from_utf8(index).unwrap().parse().unwrap()))
    }

    fn frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        let from = from.0 as usize;
        assert!(self.lost.iter().all(|lost| lost.0 != from), "a frame after the loss");
        self.frames.push((from, header, payload.to_vec()));
        if self.breaks { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn learned(&mut self, peer: PeerId, address: &[u8]) {
        self.learned.push((peer.0 as usize, address.to_vec()));
    }

    fn fetched(&mut self, token: u32, complete: bool) {
        self.fetched.push((token, complete));
    }

    fn lost(&mut self, peer: PeerId, fault: Fault) {
        assert!(self.lost.iter().all(|lost| lost.0 != peer.0 as usize), "lost twice");
        self.lost.push((peer.0 as usize, fault));
    }
}

pub struct World<R: Rig> {
    pub nodes: Vec<Node>,
    /// Endpoints that are not polled.
    pub paused: Vec<usize>,
    transports: Vec<Option<R::Transport>>,
    addresses: Vec<Vec<u8>>,
    links: HashMap<(usize, usize), LinkId>,
    pub rig: R,
}

impl<R: Rig> World<R> {
    pub fn new(count: usize, credits: u32) -> Self {
        let mut rig = R::default();
        let open = |index| {
            let (mut transport, address) = rig.open(credits);
            transport.set_introduction(format!("node {index}").as_bytes());
            (Some(transport), address)
        };
        let (transports, addresses) = (0..count).map(open).unzip();
        let nodes = (0..count).map(|_| Node::default()).collect();
        Self { nodes, paused: Vec::new(), transports, addresses, links: HashMap::new(), rig }
    }

    pub fn transport(&mut self, node: usize) -> &mut R::Transport {
        self.transports[node].as_mut().expect("a live endpoint")
    }

    /// One endpoint's transport and its link to another, connected on first use.
    pub fn link(&mut self, from: usize, to: usize) -> (&mut R::Transport, LinkId) {
        let transport = self.transports[from].as_mut().expect("a live endpoint");
        let connect = || transport.connect(PeerId(to as u32), &self.addresses[to]).id;
        let link = *self.links.entry((from, to)).or_insert_with(connect);
        (transport, link)
    }

    /// Polls one endpoint, unless it is gone or paused, and says whether it did anything.
    pub fn poll(&mut self, node: usize) -> bool {
        let transport = self.transports[node].as_mut().filter(|_| !self.paused.contains(&node));
        transport.is_some_and(|transport| transport.poll(&mut self.nodes[node]))
    }

    /// Polls every endpoint once.
    pub fn round(&mut self) {
        let worked = (0..self.nodes.len()).fold(false, |worked, node| worked | self.poll(node));
        self.rig.step(!worked);
    }

    pub fn until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !done(self) {
            assert!(start.elapsed() < PATIENCE, "still waiting until {what}");
            self.round();
        }
    }

    /// Tries to send as much of `payload` as one frame takes, and returns how much that was.
    pub fn try_send(
        &mut self,
        (from, to): (usize, usize),
        lane: Lane,
        header: Header,
        payload: &[u8],
    ) -> Option<usize> {
        let (transport, link) = self.link(from, to);
        // Both ways of sending are used.
        if lane == Lane::Data
            && header.word.is_multiple_of(2)
            && transport.send(link, header, payload)
        {
            return Some(payload.len());
        }
        let mut sent = None;
        let accepted = transport.send_with(link, lane, payload.len(), |room| {
            assert!((payload.len().min(MIN_FRAME)..=payload.len()).contains(&room.len()));
            room.copy_from_slice(&payload[..room.len()]);
            (header, *sent.insert(room.len()))
        });
        assert_eq!(accepted, sent.is_some(), "`fill` runs exactly if the frame is accepted");
        sent
    }

    /// The same, polling until it is accepted.
    pub fn send(
        &mut self,
        pair: (usize, usize),
        lane: Lane,
        header: Header,
        payload: &[u8],
    ) -> usize {
        let mut sent = None;
        self.until("a frame is accepted", |world| {
            sent = world.try_send(pair, lane, header, payload);
            sent.is_some()
        });
        sent.unwrap()
    }

    pub fn await_frames(&mut self, node: usize, count: usize) {
        self.until("the frames arrive", |world| world.nodes[node].frames.len() >= count);
        assert_eq!(self.nodes[node].frames.len(), count);
    }

    /// Has two endpoints exchange a frame each way, and forgets those.
    pub fn greet(&mut self, a: usize, b: usize) {
        for (from, to) in [(a, b), (b, a)] {
            self.send((from, to), Lane::Data, Header::default(), &[]);
            self.await_frames(to, 1);
            self.nodes[to].frames.clear();
        }
    }

    pub fn close(&mut self, node: usize) {
        self.until("the close ends", |world| world.transport(node).finish());
        self.transport(node).shut_down();
        self.transports[node] = None;
    }

    pub fn kill(&mut self, node: usize) {
        self.rig.kill(self.transports[node].take().expect("a live endpoint"));
    }

    /// Closes every endpoint that is left, and audits the rig.
    pub fn end(mut self) {
        self.paused.clear();
        for node in 0..self.nodes.len() {
            if self.transports[node].is_some() {
                self.close(node);
            }
        }
        self.rig.audit();
    }
}
