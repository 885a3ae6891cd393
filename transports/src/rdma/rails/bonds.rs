//! Every bond of an endpoint, and which of them a poll or a tick has to visit.
//!
//! A bond with nothing under way is on neither list, and costs no time.

use hashbrown::HashMap;

use super::address::Pair;
use super::bond::{Bond, Shared};
use super::run::Run;
use super::{MAX_PORTS, PathId};
use crate::rdma::pace::Pace;
use crate::rdma::port::Port;
use crate::reliable::{NEVER, Nanos};
use crate::{Header, Label, LinkId, PeerId, Sink};

/// How often stuck work is looked for.
const TICK: Nanos = 50_000_000;

/// Bonds by number, each at most once.
#[derive(Default)]
struct BondSet {
    numbers: Vec<u32>,
    is_listed: Vec<bool>,
}

impl BondSet {
    #[inline]
    fn add(&mut self, number: u32) {
        if !std::mem::replace(&mut self.is_listed[number as usize], true) {
            self.numbers.push(number);
        }
    }

    fn retain(&mut self, mut keep: impl FnMut(u32) -> bool) {
        self.numbers.retain(|&number| {
            self.is_listed[number as usize] = keep(number);
            self.is_listed[number as usize]
        });
    }
}

#[derive(Default)]
pub struct Bonds {
    pub table: Vec<Bond>,
    pub shared: Shared,
    by_id: HashMap<u64, u32>,
    due: BondSet,
    watched: BondSet,
    ticked_at: Nanos,
    /// Whether a peer waits for a connection slot on some port.
    has_waiters: bool,
    was_down: [bool; MAX_PORTS],
    /// Says which polls go beyond the first port. Whatever makes a bond due hastens it.
    pub pace: Pace,
    /// Whether another port has carried a frame or a fetch since the last of those.
    pub others_were_used: bool,
}

impl Bonds {
    pub fn new(pace: Pace) -> Self {
        Self { pace, ..Self::default() }
    }

    pub fn find(&self, id: u64) -> Option<u32> {
        self.by_id.get(&id).copied()
    }

    pub fn add(&mut self, id: u64, name: PeerId, address: &[u8], pairs: &[Pair]) -> u32 {
        let number = self.table.len() as u32;
        self.table.push(Bond::new(number, name, address, pairs));
        self.by_id.insert(id, number);
        self.due.is_listed.push(false);
        self.watched.is_listed.push(false);
        number
    }

    /// A bond, which is pumped at the end of this poll or the next.
    pub fn wake(&mut self, number: u32) -> &mut Bond {
        self.due.add(number);
        self.pace.hasten();
        &mut self.table[number as usize]
    }

    /// Acts on a change at once. What has ended is reported by the next poll.
    pub fn pump(&mut self, ports: &mut [Port], number: u32) {
        self.due.add(number);
        self.watched.add(number);
        self.pace.hasten();
        self.table[number as usize].pump(ports, &mut self.shared);
    }

    #[inline(never)]
    pub fn on_frame(
        &mut self,
        path_id: PathId,
        label: Label,
        bits: u64,
        payload: &[u8],
        sink: &mut impl Sink,
    ) {
        let header = label.with(bits);
        if self.table[path_id.bond as usize].on_frame(path_id.path, header, payload, sink) {
            self.wake(path_id.bond);
        }
    }

    /// A bond's open run.
    #[inline(always)]
    pub fn run(&mut self, number: u32) -> Option<&mut Run> {
        self.table.get_mut(number as usize)?.outgoing.run.as_mut()
    }

    /// Notes traffic on a port.
    #[inline(always)]
    pub fn note_use(&mut self, port: usize) {
        if port != 0 {
            self.others_were_used = true;
            self.pace.hasten();
        }
    }

    /// Whether `advance` has a bond to pump.
    #[inline(always)]
    pub fn any_due(&self) -> bool {
        !self.due.numbers.is_empty()
    }

    pub fn on_fetched(&mut self, key: u32, complete: bool) {
        let stripe = self.shared.running.remove(key as usize);
        let bond = self.wake(stripe.bond);
        bond.fetches.on_fetched(&mut bond.paths, stripe, complete);
    }

    /// Has `send` put frames on the stream's path, and call `keep` for each that the port takes.
    #[inline(never)]
    pub fn send(
        &mut self,
        ports: &mut [Port],
        number: u32,
        send: impl FnOnce(&mut Port, LinkId, &mut dyn FnMut(Header, &[u8])) -> bool,
    ) -> bool {
        let (bond, buffer_pool) = (&mut self.table[number as usize], &mut self.shared.buffer_pool);
        let link = bond.current().link().filter(|_| bond.is_live() && bond.outgoing.is_clear());
        let (Some(link), port) = (link, bond.current().port(ports)) else { return false };
        bond.outgoing.trim(buffer_pool, port, link);
        let (nth, mut frames) = (bond.current().pair.local.into(), 0);
        let sent = send(port, link, &mut |header, payload| {
            bond.outgoing.push(buffer_pool, header, payload);
            frames += 1;
        });
        if sent {
            bond.outgoing.note_sent(frames, port, link);
            bond.outgoing.open_run(buffer_pool, nth, port, link);
        } else {
            bond.outgoing.note_refused();
        }
        self.note_use(nth);
        self.watched.add(number);
        sent
    }

    /// Follows the ports' polls, and says whether anything happened.
    #[inline(never)]
    pub fn advance(
        &mut self,
        ports: &mut [Port],
        (now, grace): (Nanos, Nanos),
        sink: &mut impl Sink,
    ) -> bool {
        let Self { table, shared, due, watched, .. } = self;
        for (nth, (port, was_down)) in ports.iter().zip(&mut self.was_down).enumerate() {
            if !std::mem::replace(was_down, !port.is_up()) && *was_down {
                for (number, bond) in (0..).zip(&mut *table) {
                    bond.on_port_down(nth);
                    due.add(number);
                }
            }
        }
        self.has_waiters = !table.is_empty() && ports.iter().any(Port::has_waiters);
        if (self.has_waiters || !watched.numbers.is_empty()) && now >= self.ticked_at + TICK {
            self.ticked_at = now;
            // A bond with no work of its own may be the one that a dead path keeps from closing.
            for (number, bond) in (0..).zip(&*table).take_while(|_| self.has_waiters) {
                if bond.paths.all.iter().any(|path| path.is_connecting(ports)) {
                    watched.add(number);
                }
            }
            watched.retain(|number| {
                let bond = &mut table[number as usize];
                bond.tick(ports, &mut shared.buffer_pool, now, grace);
                due.add(number);
                bond.is_watched()
            });
        }
        let mut worked = false;
        due.retain(|number| {
            let bond = &mut table[number as usize];
            worked |= bond.pump(ports, shared) | bond.report(ports, sink);
            bond.is_watched().then(|| watched.add(number));
            bond.is_blocked()
        });
        worked
    }

    /// When `advance` next has work even if no packet comes.
    pub fn deadline(&self) -> Nanos {
        let has_ended = |&number: &u32| !self.table[number as usize].fetches.ended.is_empty();
        match self.watched.numbers.is_empty() && !self.has_waiters {
            _ if self.due.numbers.iter().any(has_ended) => 0,
            true => NEVER,
            false => self.ticked_at + TICK,
        }
    }

    /// Whether every stream has reached its peer. Each that has not is helped along.
    pub fn have_delivered(&self, ports: &mut [Port]) -> bool {
        let bonds = self.watched.numbers.iter().map(|&number| &self.table[number as usize]);
        bonds.filter(|bond| !bond.has_delivered(ports)).count() == 0
    }
}
