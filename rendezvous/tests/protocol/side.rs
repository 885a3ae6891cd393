//! One end of a conversation: a protocol over a mock transport. The fuzzer uses it too.

use std::collections::VecDeque;

use fastrand::Rng;
use tagwire_rendezvous::{
    Config, Matcher, Message, Outcome, Protocol, Receive, Retry, Send, Source, Target, Unwanted,
};
use tagwire_transports::{
    Fault, Handle, Header, Lane, Link, LinkId, MIN_FRAME, PeerId, Sink, Transport,
};

pub const PEER: PeerId = PeerId(0);
const GUARD: usize = 64;
pub const LONGEST: usize = 3000;
static DATA: [u8; LONGEST] = [1; LONGEST];

/// How many more frames the mock takes, and whether it says that links share that room.
#[derive(Clone, Copy)]
pub enum Room {
    Random,
    Own(u32),
    Shared(u32),
}

pub struct Mock {
    pub room: Room,
    pub tries: u32,
    pub always_prefers_frames: bool,
    random: Rng,
    pub sent: VecDeque<(Header, Vec<u8>)>,
    exposed: usize,
    fetches: Vec<u32>,
    pub fault: Option<Fault>,
}

impl Transport for Mock {
    fn set_introduction(&mut self, _: &[u8]) {}

    fn connect(&mut self, _: PeerId, _: &[u8]) -> Link {
        Link { id: LinkId(0), eager_limit: 1500, arrival: self.random.bool().then_some(0) }
    }

    fn send_with(
        &mut self,
        _: LinkId,
        _: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        self.tries += 1;
        let has_room = match &mut self.room {
            Room::Random => self.random.u8(..3) > 0,
            Room::Own(left) | Room::Shared(left) => {
                std::mem::replace(left, left.saturating_sub(1)) > 0
            }
        };
        if self.fault.is_some() || !has_room {
            return false;
        }
        let mut room = vec![0; want.min(self.random.usize(MIN_FRAME..1000))];
        let (header, len) = fill(&mut room);
        self.sent.push_back((header, room[..len].to_vec()));
        true
    }

    fn send(&mut self, _: LinkId, _: Header, _: &[u8]) -> bool {
        false
    }

    fn prefers_frames(&mut self, _: LinkId, _: *const u8, _: usize, _: bool) -> bool {
        self.always_prefers_frames || self.random.bool()
    }

    fn is_congested(&mut self, _: LinkId) -> bool {
        match self.room {
            Room::Random => self.random.bool(),
            room => matches!(room, Room::Shared(0)),
        }
    }

    unsafe fn expose(&mut self, _: LinkId, _: *const u8, _: usize) -> Option<Handle> {
        self.random.bool().then_some(Handle([0; 16])).inspect(|_| self.exposed += 1)
    }

    fn retract(&mut self, _: LinkId, _: Handle) {
        self.exposed -= 1;
    }

    unsafe fn fetch(
        &mut self,
        _: LinkId,
        _: Handle,
        into: *mut u8,
        len: usize,
        token: u32,
    ) -> bool {
        assert!((1..=LONGEST).contains(&len));
        let possible = self.fault.is_none() && self.random.bool();
        if possible {
            // SAFETY: the caller guarantees the buffer, and the guards would show otherwise.
            unsafe { into.write_bytes(1, len) };
            self.fetches.push(token);
        }
        possible
    }

    fn poll(&mut self, _: &mut impl Sink) -> bool {
        false
    }

    fn disconnect(&mut self, _: LinkId, fault: Fault) {
        self.fault = Some(fault);
    }

    fn descriptors(&self) -> Vec<std::os::fd::BorrowedFd<'_>> {
        Vec::new()
    }

    fn arm(&mut self) -> std::time::Duration {
        std::time::Duration::ZERO
    }

    fn finish(&mut self) -> bool {
        true
    }

    fn shut_down(&mut self) {}
}

/// Any message matches any receive.
#[derive(Default)]
struct Queues {
    posted: VecDeque<Receive>,
    unexpected: VecDeque<Message>,
}

impl Matcher for Queues {
    fn is_awaiting(&self) -> bool {
        true
    }

    fn oldest(&mut self) -> impl Iterator<Item = (impl Fn(PeerId, u64) -> bool, &mut Receive)> {
        std::iter::empty::<(fn(PeerId, u64) -> bool, _)>()
    }

    fn consume<R>(
        &mut self,
        _: PeerId,
        _: u64,
        fill: impl FnOnce(&mut Receive) -> Option<R>,
    ) -> Option<Option<R>> {
        Some(fill(self.posted.front_mut()?).inspect(|_| _ = self.posted.pop_front()))
    }

    fn remove_oldest(&mut self, _: usize) {}

    fn is_retired(&mut self, _: u64) -> bool {
        false
    }

    fn take_oldest(&mut self, _: PeerId, _: u64) -> Option<Receive> {
        self.posted.pop_front()
    }

    fn take(&mut self, _: PeerId, _: u64) -> Option<Receive> {
        self.posted.pop_front()
    }

    fn take_back(&mut self, _: PeerId, send_id: u32) -> Option<Message> {
        let at = self.unexpected.iter().position(|it| it.send_id() == Some(send_id))?;
        self.unexpected.remove(at)
    }

    fn keep(
        &mut self,
        _: PeerId,
        _: u64,
        make: impl FnOnce() -> Message,
        fill: impl FnOnce(&mut Message),
    ) {
        let mut message = make();
        fill(&mut message);
        self.unexpected.push_back(message);
    }
}

pub struct Side {
    pub protocol: Protocol,
    pub mock: Mock,
    queues: Queues,
    /// By token: a receive's room between guards, or nothing for a send.
    rooms: Vec<Vec<u8>>,
    lost: bool,
}

impl Side {
    pub fn new(unexpected_limit: usize, random: &mut Rng) -> Self {
        let protocol =
            Protocol::new(Config { unexpected_limit, buffers_below: 0, coalesce: random.bool() });
        let (random, sent, fetches) = (random.fork(), VecDeque::new(), Vec::new());
        let mock = Mock {
            room: Room::Random,
            tries: 0,
            always_prefers_frames: false,
            random,
            sent,
            exposed: 0,
            fetches,
            fault: None,
        };
        Self { protocol, mock, queues: Queues::default(), rooms: Vec::new(), lost: false }
    }

    pub fn send_to(&mut self, peer: PeerId, len: usize, synchronous: bool) {
        // SAFETY: the data is static, and no length is beyond it.
        let source = unsafe { Source::new(DATA.as_ptr(), len, None) };
        let token = self.rooms.len() as u64;
        self.rooms.push(Vec::new());
        self.protocol.send(Send {
            source,
            bits: 0,
            token,
            peer,
            word: 0,
            synchronous,
            awaited: false,
        });
    }

    pub fn receive(&mut self, capacity: usize) {
        let token = self.rooms.len();
        self.rooms.push(vec![0xEE; capacity + 2 * GUARD]);
        // SAFETY: the room is left alone until every operation has ended.
        let target =
            unsafe { Target::new(self.rooms[token][GUARD..].as_mut_ptr(), capacity, None) };
        let receive = Receive { target, token: token as u64 };
        match self.queues.unexpected.pop_front() {
            Some(message) => self.protocol.deliver(PEER, 0, message, receive),
            None => self.queues.posted.push_back(receive),
        }
    }

    pub fn drop_oldest(&mut self) {
        if let Some(message) = self.queues.unexpected.pop_front() {
            self.protocol.decline(PEER, message, Unwanted::Retired);
        }
    }

    pub fn take(&mut self, (header, payload): (Header, Vec<u8>)) {
        if !self.lost {
            self.protocol.on_frame(PEER, header, &payload, &mut self.queues);
        }
    }

    /// Does what a poll and a flush do besides delivering frames.
    pub fn step(&mut self, limit: usize) {
        for token in self.mock.fetches.drain(..) {
            self.protocol.on_fetched(token, self.mock.random.bool());
        }
        if self.mock.fault.is_some() && !std::mem::replace(&mut self.lost, true) {
            self.protocol.on_lost(PEER);
        }
        if self.protocol.wants_prefetch() {
            self.protocol.prefetch(self.queues.unexpected.iter_mut().map(|it| (PEER, 0, it)));
        }
        self.protocol.flush(&mut self.mock, Retry::All, |mock, peer| {
            (mock.connect(peer, &[]), limit as u64)
        });
    }

    /// Ends the conversation with a record that nobody sends; gives how many operations succeeded.
    pub fn end(mut self, limit: usize) -> usize {
        self.take((Header { kind: 0x7F, ..Header::default() }, Vec::new()));
        (0..2).for_each(|_| self.step(limit));
        assert!(matches!(self.mock.fault, Some(Fault::Corrupt(_))) && !self.protocol.is_open(PEER));
        while !self.queues.unexpected.is_empty() {
            self.receive(100);
        }
        self.step(limit);
        assert!(self.protocol.is_quiet() && self.mock.exposed == 0);
        assert!(self.protocol.unexpected_peak() <= limit as u64);

        let ended: Vec<_> = std::iter::from_fn(|| self.protocol.pop_completion()).collect();
        let unmatched = self.queues.posted.iter().map(|receive| receive.token);
        let mut tokens: Vec<_> = ended.iter().map(|it| it.token).chain(unmatched).collect();
        tokens.sort_unstable();
        assert_eq!(tokens, (0..self.rooms.len() as u64).collect::<Vec<_>>());
        for room in self.rooms.iter().filter(|room| !room.is_empty()) {
            assert!(room.starts_with(&[0xEE; GUARD]) && room.ends_with(&[0xEE; GUARD]));
        }
        ended.iter().filter(|it| it.outcome == Outcome::Done).count()
    }
}
