//! A peer that several paths may reach: its stream, its stripes, and its end.
//!
//! What the ports report during a poll only changes state here; `pump` acts on it. The peer is
//! reported lost once every path that was opened has been, so no port still touches its buffers.

use slab::Slab;
use zerocopy::IntoBytes;

use super::address::{Pair, Ports};
use super::paths::{Path, PathFailure, Paths, State};
use super::record::Record;
use super::stream::{BufferPool, Outgoing};
use super::stripes::{self, Exposures, Fetches, Running};
use super::{MAX_PORTS, PathId};
use crate::rdma::pins::Span;
use crate::rdma::port::Port;
use crate::reliable::Nanos;
use crate::{Fault, Handle, Header, PeerId, Silence, Sink, Transport};

/// On RoCE, opening a path to a port that is not there holds up the endpoint for this long.
const LOOKUP_SECONDS: u32 = 3;

/// What all bonds draw on.
#[derive(Default)]
pub struct Shared {
    pub buffer_pool: BufferPool,
    pub running: Slab<Running>,
    /// How often a stream has moved to another path.
    pub moves: u64,
}

enum BondState {
    Live,
    /// Every path that it was heard on is lost, and since then the others have not answered.
    Fading {
        fault: Fault,
        since: Option<Nanos>,
    },
    /// Frames that had arrived are still delivered, unless it is `deaf`.
    Ending {
        fault: Fault,
        deaf: bool,
    },
    Reported,
}

pub struct Bond {
    number: u32,
    pub name: PeerId,
    address: Box<[u8]>,
    pub paths: Paths,
    pub outgoing: Outgoing,
    /// The first frame of the peer's stream that has not come.
    expected: u32,
    /// The path whose frames need only be counted here, by its name; if none, a name of no path.
    in_step: PeerId,
    pub exposures: Exposures,
    pub fetches: Fetches,
    bond_state: BondState,
    /// A path that its port has found silent, until the next `report`.
    silence: Option<Box<Silence>>,
    pub eager_limit: u32,
}

impl Bond {
    pub fn new(number: u32, name: PeerId, address: &[u8], pairs: &[Pair]) -> Self {
        let (outgoing, exposures, fetches) = Default::default();
        let (address, paths, bond_state) = (address.into(), Paths::new(pairs), BondState::Live);
        Self {
            number,
            name,
            address,
            paths,
            outgoing,
            expected: 0,
            in_step: PeerId(0),
            exposures,
            fetches,
            bond_state,
            silence: None,
            eager_limit: 0,
        }
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        matches!(self.bond_state, BondState::Live | BondState::Fading { .. })
    }

    #[inline]
    pub fn current(&self) -> &Path {
        &self.paths.all[self.paths.current]
    }

    /// Gives up on the peer, unless that has happened already.
    pub fn end(&mut self, fault: Fault, deaf: bool) {
        self.outgoing.close_run();
        self.leave_step();
        if self.is_live() {
            self.bond_state = BondState::Ending { fault, deaf };
        }
    }

    /// The common case of `on_frame`: counts a frame that has only to go to the sink, and gives the
    /// name for that. With any other it does nothing.
    #[inline(always)]
    pub fn pass(&mut self, from: PeerId, header: Header) -> Option<PeerId> {
        (from == self.in_step && header.kind != Header::RAILS).then(|| {
            self.expected = self.expected.wrapping_add(1);
            self.name
        })
    }

    fn leave_step(&mut self) {
        if let Some(PathId { path, .. }) =
            PathId::of(std::mem::replace(&mut self.in_step, PeerId(0)))
        {
            self.paths.all[path].incoming.catch_up(self.expected);
        }
    }

    /// Takes a frame from a path, and says whether `pump` has to follow.
    #[inline]
    pub fn on_frame(
        &mut self,
        nth: usize,
        header: Header,
        payload: &[u8],
        sink: &mut impl Sink,
    ) -> bool {
        if matches!(self.bond_state, BondState::Ending { deaf: true, .. } | BondState::Reported) {
            return false;
        }
        self.paths.all[nth].was_heard = true;
        self.leave_step();
        let taken = self.take(nth, header, payload, sink);
        // Frames on the other ports have to be seen, so that those are polled often.
        let path = &self.paths.all[nth];
        if path.pair.local == 0 && path.incoming.is_in_step(self.expected) {
            self.in_step = PathId { bond: self.number, path: nth }.name();
        }
        taken.map_err(|what| self.end(Fault::Corrupt(what), true)).is_err()
            || header.kind == Header::RAILS
    }

    #[inline]
    fn take(
        &mut self,
        nth: usize,
        header: Header,
        payload: &[u8],
        sink: &mut impl Sink,
    ) -> Result<(), &'static str> {
        let path = &mut self.paths.all[nth];
        match Record::parse(header)? {
            Some(Record::Ping) => path.owes_pong = true,
            Some(Record::Pong(megabits)) => self.paths.on_pong(nth, megabits),
            Some(Record::Doubt(paths)) => self.paths.on_doubt(paths),
            Some(Record::Resume(number)) => path.incoming.resume(number, self.expected)?,
            Some(Record::Piece) => path.incoming.piece(payload)?,
            in_stream => {
                let Some(mut pieces) = path.incoming.take(&mut self.expected) else {
                    return Ok(());
                };
                let payload = if pieces.is_empty() {
                    payload
                } else {
                    pieces.extend_from_slice(payload);
                    &pieces
                };
                match in_stream {
                    Some(Record::Stripes(name)) => {
                        self.fetches.on_list(name, payload, self.paths.all.len())?
                    }
                    _ => _ = sink.frame(self.name, header, payload),
                }
            }
        }
        Ok(())
    }

    pub fn on_lost(&mut self, nth: usize, fault: Fault, port: &str) {
        let path = &mut self.paths.all[nth];
        path.state = State::Lost;
        let was_heard = path.was_heard;
        let (kind, why): (fn(String) -> Fault, _) = match fault {
            Fault::Other(why) => (Fault::Other, why),
            Fault::Unanswered(why) => (Fault::Unanswered, why),
            Fault::Gone if self.paths.was_heard() => return self.end(Fault::Died, false),
            _ => return self.end(fault, false),
        };
        if !self.is_live() {
            return;
        }
        log::info!("a path from {port} to peer {} is lost: {why}", self.name.0);
        self.paths.want_spares();
        let fault = kind(format!("no port reaches it; on {port}, {why}"));
        let mut left = self.paths.all.iter().filter(|path| path.state != State::Lost).peekable();
        if left.peek().is_none() {
            let first = if let BondState::Fading { fault, .. } = &self.bond_state {
                fault.clone()
            } else {
                fault
            };
            self.end(first, false);
        } else if was_heard && !left.any(|path| path.was_heard) {
            self.bond_state = BondState::Fading { fault, since: None };
        }
    }

    pub fn on_silent(&mut self, nth: usize, silence: Silence) {
        // A spare path that is tried during a silence is no first contact with the peer.
        let works = |path: &Path| path.was_heard && path.link().is_some();
        if works(&self.paths.all[nth]) || !self.paths.all.iter().any(works) {
            self.silence = Some(Box::new(silence));
        }
    }

    /// The peer is silent only if every path is.
    #[cold]
    fn report_silence(&mut self, ports: &mut [Port], sink: &mut impl Sink) {
        let Some(silence) = self.silence.take().map(|it| *it) else { return };
        let is_silent =
            |path: &Path| path.link().is_none_or(|link| path.port(ports).is_unanswered(link));
        let silence = Silence { is_owed: self.outgoing.waits(), ..silence };
        if self.is_live() && self.paths.all.iter().all(is_silent) && sink.silent(self.name, silence)
        {
            for path in &self.paths.all {
                path.link().into_iter().for_each(|link| path.port(ports).look_up(link));
            }
        }
    }

    pub fn on_port_down(&mut self, port: usize) {
        for nth in 0..self.paths.all.len() {
            let path = &self.paths.all[nth];
            if self.is_live() && usize::from(path.pair.local) == port && path.usable().is_some() {
                self.paths.doubt(nth);
            }
        }
    }

    /// `pump` has to follow.
    ///
    /// # Safety
    /// As for [`Transport::expose`].
    pub unsafe fn expose(
        &mut self,
        ports: &mut [Port],
        buffer_pool: &mut BufferPool,
        data: Span,
    ) -> Option<Handle> {
        // SAFETY: the caller's promise is passed on.
        let (handle, list) = unsafe { self.exposures.expose(&self.paths, ports, data) }?;
        self.outgoing.push(
            buffer_pool,
            Record::Stripes(stripes::name(handle)).header(),
            list.as_bytes(),
        );
        Some(handle)
    }

    fn connect_wanted(&mut self, ports: &mut [Port]) {
        for (nth, path) in
            self.paths.all.iter_mut().enumerate().filter(|it| it.1.state == State::Wanted)
        {
            let theirs = Ports::parse(&self.address).expect("it was parsed to find the paths");
            let (port, name) = (path.port(ports), PathId { bond: self.number, path: nth }.name());
            port.nic().device.limit_lookups(Some(LOOKUP_SECONDS));
            let link = port.connect(name, &theirs.0[usize::from(path.pair.remote)].to_bytes());
            port.nic().device.limit_lookups(None);
            path.state = State::Open(link.id);
            self.eager_limit = if nth == 0 { link.eager_limit } else { self.eager_limit };
            if !port.is_up() {
                path.avoid();
            }
        }
    }

    /// Does all that is due, and says whether a port took a frame.
    pub fn pump(&mut self, ports: &mut [Port], shared: &mut Shared) -> bool {
        self.outgoing.close_run();
        self.connect_wanted(ports);
        if !self.is_live() {
            self.wind_down(ports);
            return false;
        }
        if let Some(link) = self.current().link() {
            let port = self.current().port(ports);
            self.outgoing.trim(&mut shared.buffer_pool, port, link);
        }
        if self.paths.choose() {
            log::info!(
                "peer {} moves to {}",
                self.name.0,
                self.current().port(ports).device_name()
            );
            self.outgoing.restart();
            shared.moves += 1;
        }
        self.fetches.advance(self.number, &mut self.paths, ports, &mut shared.running);
        let sent = self.paths.pump(ports);
        let (link, port) = (self.current().link(), self.current().port(ports));
        link.is_some_and(|link| self.outgoing.pump(port, link)) | sent
    }

    fn wind_down(&mut self, ports: &mut [Port]) {
        self.fetches.fail_waiting();
        self.outgoing = Outgoing::default();
        let fault = match &self.bond_state {
            BondState::Ending { fault, .. } => fault.clone(),
            _ => Fault::Other("it was given up on before".into()),
        };
        for path in &mut self.paths.all {
            if let Some(link) = path.link() {
                path.port(ports).abandon(link, fault.clone());
                path.state = State::Ending;
            }
        }
    }

    /// Tells the sink what has ended; true if anything has.
    pub fn report(&mut self, ports: &mut [Port], sink: &mut impl Sink) -> bool {
        if self.silence.is_some() {
            self.report_silence(ports, sink);
        }
        let any = !self.fetches.ended.is_empty();
        self.fetches.ended.drain(..).for_each(|(token, complete)| sink.fetched(token, complete));
        let is_over = |path: &Path| matches!(path.state, State::Spare | State::Lost);
        match &self.bond_state {
            BondState::Ending { fault, .. } if self.paths.all.iter().all(is_over) => {
                sink.lost(self.name, fault.clone());
                (self.bond_state, self.fetches) = (BondState::Reported, Fetches::default());
                true
            }
            _ => any,
        }
    }

    /// Whether the stream waits for room, which a path that seems to work may have after any poll.
    pub fn is_blocked(&self) -> bool {
        self.current().usable().is_some() && !self.outgoing.is_clear()
    }

    /// Whether it needs ticks.
    pub fn is_watched(&self) -> bool {
        let waits = self.outgoing.waits() || !self.fetches.is_empty() || self.paths.are_watched();
        matches!(self.bond_state, BondState::Fading { .. }) || (self.is_live() && waits)
    }

    /// Looks for stuck work. A fading peer has `grace` to be heard. `pump` has to follow.
    pub fn tick(
        &mut self,
        ports: &mut [Port],
        buffer_pool: &mut BufferPool,
        now: Nanos,
        grace: Nanos,
    ) {
        if let BondState::Fading { fault, since } = &mut self.bond_state {
            // A path that went with its device has used none of the peer timeout.
            let grace = if ports.iter().any(Port::has_failed) { 8 * grace } else { grace };
            if self.paths.all.iter().any(|path| path.was_heard && path.link().is_some()) {
                self.bond_state = BondState::Live;
            } else if now - *since.get_or_insert(now) >= grace {
                self.bond_state = BondState::Ending { fault: fault.clone(), deaf: false };
            }
        }
        if let Some(link) = self.current().link() {
            let port = self.current().port(ports);
            self.outgoing.trim(buffer_pool, port, link);
        }
        for (nth, failure) in self.paths.tick(ports, self.outgoing.tick()) {
            let path = &mut self.paths.all[nth];
            match (failure, path.link()) {
                (PathFailure::Stuck, Some(link)) => path.port(ports).fail_fetches(link),
                (PathFailure::Dead, Some(link)) => {
                    let why = "a handshake was stuck on it while another path answered";
                    path.port(ports).abandon(link, Fault::Other(why.into()));
                    path.state = State::Ending;
                }
                _ => self.paths.doubt(nth),
            }
        }
    }

    /// Whether every frame will reach the peer without any further call.
    pub fn has_delivered(&self, ports: &mut [Port]) -> bool {
        let delivered =
            |link| self.outgoing.is_clear() && self.current().port(ports).has_delivered(link);
        !self.is_live() || self.outgoing.is_empty() || self.current().link().is_some_and(delivered)
    }
}

// A path's index has four bits in a `PathId`, and one in a mask of 16.
const _: () = assert!(MAX_PORTS * MAX_PORTS <= 16);
