//! The peers that this endpoint has connected to, and whether each is still there.
//!
//! The kernel says who is alive: a peer is, for as long as its process exists and any thread of that
//! holds its wake socket open.

use std::cell::Cell;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::address::{Address, Name};
use super::direct::BufferLocation;
use super::inbox::Inbox;
use super::outbound::Outbound;
use super::process;
use super::segment::Segment;
use super::spares::Spares;
use super::wake_socket::{Probe, WakeSocket};
use crate::{Fault, LinkId, PeerId, Silence};

/// Asking the kernel costs two system calls for each peer. Up to this many are asked about at every
/// check, and more than that only once in `SLOW_PERIOD`.
const FEW: usize = 32;
const SLOW_PERIOD: Duration = Duration::from_secs(1);
/// After so long, a peer that has been asked for its segment counts as silent.
const SILENT_AFTER: Duration = Duration::from_secs(10);
/// A peer gets an overview once it has been waited for so often on a crowded core. Only so many do.
pub(super) const WAITS_FOR_OVERVIEW: u8 = 64;
const MOST_OVERVIEWS: usize = 16;

/// How a link begins.
pub(super) enum Contact {
    Open(Outbound),
    /// The peer was then asked for its segment.
    Asked(Instant),
}

enum State {
    Open(Outbound),
    Asked(Instant),
    /// The loss is not yet reported.
    Failing(Fault),
    Lost,
}

/// The alignment leaves a size that one instruction multiplies by, on the path of a send.
#[repr(align(16))]
pub struct Remote {
    state: State,
    address: Address,
    name: Name,
    /// How often it was waited for on a crowded core.
    waits: Cell<u8>,
    stopped: bool,
    pub peer: PeerId,
    /// Whether the kernel may yet allow `process_vm_readv` from this peer.
    pub may_read: bool,
    /// The same for `process_vm_writev`.
    pub may_write: bool,
    /// How many chunks were written to its buffers, which wraps.
    pub chunks_written: u32,
    /// Those and the frames sent, when its [bell](super::bell) was last rung.
    pub rang_at: Option<u32>,
}

impl Remote {
    pub fn pid(&self) -> u32 {
        self.address.part.pid()
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) fn outbound(&self) -> Option<&Outbound> {
        if let State::Open(outbound) = &self.state { Some(outbound) } else { None }
    }

    /// Whether the link waits for the peer's segment.
    pub fn is_asked(&self) -> bool {
        matches!(self.state, State::Asked(_))
    }

    /// Whether a buffer of the peer's is worth trying to read.
    pub(super) fn is_readable(&self, location: BufferLocation) -> bool {
        self.outbound().is_some() && (self.may_read || location.is_in_heap())
    }

    /// Whether the peer is known to write no more, to rings or to buffers.
    pub fn has_stopped(&self) -> bool {
        self.stopped
    }

    /// What has happened to the peer, if anything.
    fn check(&self, inbox: &Inbox, ask_kernel: bool, probe: Option<&Probe>) -> Option<Fault> {
        // Read first: a peer closes before it goes, and must not be said to have died.
        let gone = ask_kernel
            && (probe.is_some_and(|probe| probe.is_closed(self.name))
                || process::is_gone(self.pid()));
        let refusal = self.outbound().and_then(Outbound::refusal);
        refusal
            .or_else(|| gone.then(|| self.ending(inbox)))
            .or_else(|| inbox.has_hung_up(self.peer).then(super::given_up))
    }

    /// How a peer has ended whose segment does not say that it has closed.
    fn ending(&self, inbox: &Inbox) -> Fault {
        match self.state {
            State::Asked(_) if inbox.has_hung_up(self.peer) => super::given_up(),
            State::Asked(_) if !inbox.knows(self.peer) => Fault::Gone,
            _ => Fault::Died,
        }
    }
}

#[derive(Default)]
pub struct Links {
    remotes: Vec<Remote>,
    /// The links whose state is `Failing`.
    failing: Vec<LinkId>,
    last_asked: Option<Instant>,
}

impl Links {
    pub(super) fn add(
        &mut self,
        peer: PeerId,
        address: Address,
        contact: Result<Contact, Fault>,
        direct: bool,
    ) -> LinkId {
        let link = self.next_id();
        let stopped = matches!(contact, Err(Fault::Closed | Fault::Gone));
        let state = match contact {
            Ok(Contact::Open(outbound)) => State::Open(outbound),
            Ok(Contact::Asked(since)) => State::Asked(since),
            Err(fault) => {
                self.failing.push(link);
                State::Failing(fault)
            }
        };
        let (may_read, may_write) = (direct, direct);
        self.remotes.push(Remote {
            state,
            address,
            name: address.name(),
            waits: Cell::new(0),
            stopped,
            peer,
            may_read,
            may_write,
            chunks_written: 0,
            rang_at: None,
        });
        link
    }

    /// The link that `add` will make.
    pub fn next_id(&self) -> LinkId {
        LinkId(self.remotes.len() as u32)
    }

    /// Ends the wait of a link that has asked for its peer's segment.
    pub(super) fn on_answer(
        &mut self,
        link: LinkId,
        opened: Result<Outbound, Fault>,
        inbox: &Inbox,
    ) {
        match opened {
            Ok(outbound) => {
                // Its owner may have removed us meanwhile, and says so only in a poll.
                outbound.header().presence.ring(outbound.segment());
                self[link].state = State::Open(outbound);
            }
            Err(Fault::Gone) => self.on_fault(link, self[link].ending(inbox), inbox),
            Err(fault) => self.on_fault(link, fault, inbox),
        }
    }

    fn on_fault(&mut self, link: LinkId, fault: Fault, inbox: &Inbox) {
        let remote = &mut self[link];
        remote.stopped |= matches!(fault, Fault::Closed | Fault::Died | Fault::Gone)
            || inbox.has_hung_up(remote.peer);
        self.fail(link, fault);
    }

    /// The peers that have long been asked for their segments.
    pub fn silent(&self) -> impl Iterator<Item = (PeerId, Silence)> {
        let is_silent = |remote: &&Remote| matches!(remote.state, State::Asked(since) if since.elapsed() >= SILENT_AFTER);
        self.remotes.iter().filter(is_silent).map(|remote| {
            let description = "it has not handed over its shared memory; it is stopped, has no \
                               descriptor left, or has TAGWIRE_PROGRESS=calls and makes none";
            (remote.peer, Silence { description: description.into(), is_owed: false })
        })
    }

    /// The segment of a peer that is waited for on a crowded core.
    pub(super) fn awaited(&self, peer: PeerId) -> Option<&Arc<Segment>> {
        let remote = &self[self.find(peer)?];
        let segment = remote.outbound()?.segment();
        if remote.waits.replace(remote.waits.get().saturating_add(1)) == WAITS_FOR_OVERVIEW {
            let open = self.remotes.iter().filter_map(Remote::outbound);
            if open.filter(|it| it.segment().has_overview()).count() < MOST_OVERVIEWS {
                // It only gives a hint.
                let _ = segment.map_overview();
            }
        }
        Some(segment)
    }

    #[inline(always)]
    pub(super) fn outbound(&mut self, link: LinkId) -> Option<&mut Outbound> {
        match &mut self.remotes.get_mut(link.0 as usize)?.state {
            State::Open(outbound) => Some(outbound),
            _ => None,
        }
    }

    pub fn len(&self) -> usize {
        self.remotes.len()
    }

    pub fn find(&self, peer: PeerId) -> Option<LinkId> {
        self.remotes.iter().position(|remote| remote.peer == peer).map(|index| LinkId(index as u32))
    }

    /// Stops using a link that has not failed. Pairs with `next_lost`.
    pub fn fail(&mut self, link: LinkId, fault: Fault) {
        let remote = &mut self[link];
        match &remote.state {
            State::Open(outbound) => outbound.hang_up(&fault),
            State::Asked(_) => {}
            State::Failing(_) | State::Lost => return,
        }
        (remote.state, remote.may_read) = (State::Failing(fault), false);
        self.failing.push(link);
    }

    /// Arms every link that waits for room; true if that is new for any.
    pub(super) fn arm(&self, wake_socket: &WakeSocket) -> bool {
        self.remotes.iter().filter_map(Remote::outbound).filter(|it| it.arm(wake_socket)).count()
            > 0
    }

    pub fn fail_all(&mut self) {
        (0..self.remotes.len()).for_each(|link| self.fail(LinkId(link as u32), Fault::Closed));
    }

    /// Looks at every peer, and at the slots that none of them uses.
    pub(super) fn check(&mut self, ours: Name, inbox: &Inbox, spares: &Spares) {
        inbox.reclaim_slots();
        let ask_kernel = (1..=FEW).contains(&self.remotes.len())
            || self.last_asked.is_none_or(|at| at.elapsed() >= SLOW_PERIOD);
        if ask_kernel {
            self.last_asked = Some(Instant::now());
        }
        let probe = ask_kernel.then(|| Probe::new(spares).ok()).flatten();
        // A thread that has moved to another network namespace finds nobody's name there.
        let probe = probe.filter(|probe| !probe.is_closed(ours));
        for link in (0..self.remotes.len()).map(|index| LinkId(index as u32)) {
            if matches!(self[link].state, State::Lost) {
                continue;
            }
            match self[link].check(inbox, ask_kernel, probe.as_ref()) {
                Some(fault) => self.on_fault(link, fault, inbox),
                None => self.outbound(link).into_iter().for_each(Outbound::tidy),
            }
        }
    }

    #[inline(always)]
    pub fn any_failing(&self) -> bool {
        !self.failing.is_empty()
    }

    /// Takes a failing link that is not `in_use`, to be reported lost.
    pub fn next_lost(&mut self, in_use: impl Fn(LinkId) -> bool) -> Option<(LinkId, Fault)> {
        let index = self.failing.iter().position(|&link| !in_use(link))?;
        let link = self.failing.swap_remove(index);
        match std::mem::replace(&mut self[link].state, State::Lost) {
            State::Failing(fault) => Some((link, fault)),
            _ => None,
        }
    }
}

impl Index<LinkId> for Links {
    type Output = Remote;
    fn index(&self, link: LinkId) -> &Remote {
        &self.remotes[link.0 as usize]
    }
}

impl IndexMut<LinkId> for Links {
    fn index_mut(&mut self, link: LinkId) -> &mut Remote {
        &mut self.remotes[link.0 as usize]
    }
}
