//! Stands between a port and the sink: passes on what concerns a peer with one path, and gives the
//! rest to its bond.

use std::ops::ControlFlow;

use super::address::{Introduction, Pair, Ports};
use super::bonds::Bonds;
use super::{BONDED, PathId};
use crate::{Burst, Fault, Header, PeerId, Silence, Sink};

pub struct PortSink<'a, S> {
    /// The index of the port that is being polled.
    pub port: u8,
    pub ours: &'a Ports,
    /// The ports' names, with commas between them.
    pub name: &'a String,
    pub bonds: &'a mut Bonds,
    pub sink: &'a mut S,
}

impl<S: Sink> Sink for PortSink<'_, S> {
    #[cold]
    fn introduce(&mut self, bytes: &[u8]) -> Option<PeerId> {
        let Introduction { port, ports, endpoint } = Introduction::parse(bytes)?;
        let theirs = Ports::parse(ports)?;
        let (_, pairs) = self.ours.meet(&theirs).ok()?;
        let pair = Pair { local: self.port, remote: port };
        if pairs.len() == 1 {
            return self.sink.introduce(endpoint);
        }
        let bond = match self.bonds.find(theirs.id()) {
            Some(known) => known,
            None => self.bonds.add(theirs.id(), self.sink.introduce(endpoint)?, ports, &pairs),
        };
        let paths = &mut self.bonds.wake(bond).paths.all;
        let path = paths.iter().position(|path| path.pair == pair)?;
        paths[path].want();
        Some(PathId { bond, path }.name())
    }

    #[inline(always)]
    fn frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        self.bonds.note_use(if header.kind == Header::RAILS { 0 } else { self.port.into() });
        let mut name = from;
        if let Some(path_id) = PathId::of(from) {
            let bond = self.bonds.table.get_mut(path_id.bond as usize);
            let Some(passed) = bond.and_then(|bond| bond.pass(from, header)) else {
                self.bonds.on_frame(path_id, header.label(), header.bits, payload, self.sink);
                return ControlFlow::Continue(());
            };
            name = passed;
        }
        self.sink.frame(name, header, payload)
    }

    /// A bond's frames come one by one, since it puts them in order.
    #[inline(always)]
    fn burst<'a>(&mut self, from: PeerId, frames: impl Burst<'a>) -> (usize, ControlFlow<()>) {
        match PathId::of(from) {
            None => self.sink.burst(from, frames),
            Some(_) => (0, ControlFlow::Continue(())),
        }
    }

    fn identify(&mut self, id: u64) -> Option<PeerId> {
        self.sink.identify(id)
    }

    fn datagram(&mut self, from: PeerId, header: Header, payload: &[u8]) -> bool {
        self.sink.datagram(from, header, payload)
    }

    fn fetched(&mut self, token: u32, complete: bool) {
        self.bonds.note_use(self.port.into());
        match token & BONDED {
            0 => self.sink.fetched(token, complete),
            _ => self.bonds.on_fetched(token & !BONDED, complete),
        }
    }

    fn returned(&mut self, token: u32) {
        self.sink.returned(token);
    }

    fn silent(&mut self, peer: PeerId, silence: Silence) -> bool {
        let Some(PathId { bond, path }) = PathId::of(peer) else {
            return self.sink.silent(peer, silence);
        };
        self.bonds.wake(bond).on_silent(path, silence);
        false
    }

    fn has_ended(&mut self, peer: PeerId, stranger: bool) -> bool {
        let Some(PathId { bond, .. }) = PathId::of(peer) else {
            return self.sink.has_ended(peer, stranger);
        };
        let bond = &self.bonds.table[bond as usize];
        self.sink.has_ended(bond.name, stranger && !bond.paths.was_heard())
    }

    fn lost(&mut self, peer: PeerId, fault: Fault) {
        let port = self.name.split(',').nth(self.port.into()).unwrap_or_default();
        match PathId::of(peer) {
            None => self.sink.lost(peer, fault),
            Some(PathId { bond, path }) => self.bonds.wake(bond).on_lost(path, fault, port),
        }
    }
}
