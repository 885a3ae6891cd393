//! The peers that this endpoint has connected to, and whether each is still there.
//!
//! The kernel says who is alive: a peer is, for as long as any thread of its process holds its
//! segment open.

use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use super::address::Address;
use super::direct::BufferLocation;
use super::inbox::Inbox;
use super::outbound::Outbound;
use super::process::Process;
use super::wake_socket::WakeSocket;
use crate::{Fault, LinkId, PeerId};

/// Asking the kernel costs a system call for each peer. Up to this many are asked about at every
/// check, and more than that only once in `SLOW_PERIOD`.
const FEW: usize = 32;
const SLOW_PERIOD: Duration = Duration::from_secs(1);

enum State {
    Open(Outbound),
    /// The loss is not yet reported.
    Failing(Fault),
    Lost,
}

pub struct Remote {
    state: State,
    address: Address,
    /// When the peer's process started, if that could be read.
    born: Option<u64>,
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
        self.address.pid.get()
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) fn outbound(&self) -> Option<&Outbound> {
        if let State::Open(outbound) = &self.state { Some(outbound) } else { None }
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
    fn check(&self, inbox: &Inbox, ask_kernel: bool) -> Option<Fault> {
        // Read first: a peer closes before it goes, and must not be said to have died.
        let gone = ask_kernel && matches!(self.address.exists(self.born), Ok(false));
        let refusal = self.outbound().and_then(Outbound::refusal);
        refusal
            .or_else(|| gone.then_some(Fault::Died))
            .or_else(|| inbox.has_hung_up(self.peer).then(super::given_up))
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
        opened: Result<Outbound, Fault>,
        direct: bool,
    ) -> LinkId {
        let link = LinkId(self.remotes.len() as u32);
        let stopped = matches!(opened, Err(Fault::Closed | Fault::Gone));
        if opened.is_err() {
            self.failing.push(link);
        }
        let born = Process::find(address.pid.get()).ok().flatten().map(|process| process.born);
        let state = opened.map_or_else(State::Failing, State::Open);
        let (may_read, may_write) = (direct, direct);
        self.remotes.push(Remote {
            state,
            address,
            born,
            stopped,
            peer,
            may_read,
            may_write,
            chunks_written: 0,
            rang_at: None,
        });
        link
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

    /// Stops using an open link. Pairs with `next_lost`.
    pub fn fail(&mut self, link: LinkId, fault: Fault) {
        let remote = &mut self[link];
        let Some(outbound) = remote.outbound() else { return };
        outbound.hang_up(&fault);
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
    pub(super) fn check(&mut self, inbox: &Inbox) {
        inbox.reclaim_slots();
        let ask_kernel = self.remotes.len() <= FEW
            || self.last_asked.is_none_or(|at| at.elapsed() >= SLOW_PERIOD);
        if ask_kernel {
            self.last_asked = Some(Instant::now());
        }
        for link in (0..self.remotes.len()).map(|index| LinkId(index as u32)) {
            if matches!(self[link].state, State::Lost) {
                continue;
            }
            match self[link].check(inbox, ask_kernel) {
                Some(fault) => {
                    let remote = &mut self[link];
                    remote.stopped |= matches!(fault, Fault::Closed | Fault::Died)
                        || inbox.has_hung_up(remote.peer);
                    self.fail(link, fault);
                }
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
