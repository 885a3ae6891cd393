//! The receiver's side of a direct copy.
//!
//! A fetch that has a transfer slot ends only when its sender has no chunk in hand or is dead,
//! whatever else went wrong: until then the sender may write to the buffer. One that relays never does.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use zerocopy::IntoBytes;

use super::claim::Plan;
use super::{BufferLocation, Exposure, Request, cross_copy, is_lasting};
use crate::shm::frame::ASSIST;
use crate::shm::heap::windows::{Direction, Windows};
use crate::shm::inbox::Inbox;
use crate::shm::layout::{LONG_RING_BYTES, SegmentHeader, TRANSFERS};
use crate::shm::links::Links;
use crate::{Handle, Header, Lane, LinkId, PeerId, bytes};

/// How long a helper thread leaves the copying to senders that do none.
const PATIENCE: Duration = Duration::from_millis(1);
/// How long a sender that meant to relay may be silent before its buffer is read.
const RELAY_PATIENCE: Duration = Duration::from_micros(30);
/// A sender is at worst about so many times slower. A longer wait was the program's own absence.
const MOST_IDLE_PER_READING: u32 = 3;

struct Fetch {
    link: LinkId,
    from: Exposure,
    into: usize,
    /// The same buffer, as the sender is to reach it.
    location: BufferLocation,
    len: usize,
    token: u32,
    /// Whether this side has a message on offer too.
    is_exchange: bool,
}

impl Fetch {
    fn is_between_heaps(&self) -> bool {
        self.location.is_in_heap() && BufferLocation::unpack(self.from.location).is_in_heap()
    }
}

struct Running {
    fetch: Fetch,
    plan: Plan,
    slot: usize,
    /// How many units were read, all from the front and without a gap; `None` after a failure.
    read: Option<u16>,
    /// The time that its system calls have taken.
    reading: Duration,
    /// Since when there has been nothing to do but wait for its sender.
    idle_since: Option<Instant>,
    relay: Option<Relay>,
}

struct Relay {
    peer: PeerId,
    /// This unit and all later ones have come.
    from: u16,
    /// Since when it has been waiting for any piece from that peer.
    idle_since: Option<Instant>,
}

pub struct Fetcher {
    running: VecDeque<Running>,
    waiting: VecDeque<Fetch>,
    free_slots: Vec<usize>,
    generation: u32,
    /// What senders had written when a helper thread last saw that change, and when that was.
    watched: Option<(u32, Instant)>,
}

impl Default for Fetcher {
    fn default() -> Self {
        let (running, waiting, free_slots) =
            (VecDeque::new(), VecDeque::new(), (0..TRANSFERS).collect());
        Self { running, waiting, free_slots, generation: 0, watched: None }
    }
}

impl Fetcher {
    /// Queues a fetch. Pairs with its report by `work`.
    ///
    /// # Safety
    /// The buffer stays writable and otherwise unused until then.
    pub unsafe fn add(
        &mut self,
        link: LinkId,
        from: Handle,
        (into, location): (*mut u8, BufferLocation),
        len: usize,
        token: u32,
        is_exchange: bool,
    ) {
        let (from, into) = (zerocopy::transmute!(from.0), into.expose_provenance());
        self.waiting.push_back(Fetch { link, from, into, location, len, token, is_exchange });
    }

    /// Gives waiting fetches the free transfer slots, and asks their senders to help.
    pub fn start(&mut self, segment_header: &SegmentHeader, links: &mut Links) {
        while let Some(&slot) = self.free_slots.last()
            && let Some(fetch) = self.waiting.pop_front()
        {
            self.free_slots.pop();
            self.generation = self.generation.wrapping_add(1);
            let plan = Plan::new(self.generation, fetch.len);
            plan.open(&segment_header.transfers[slot].0);
            // A sender that can map the buffer writes to it faster still.
            let key =
                fetch.from.key & if fetch.location.is_in_heap() { !Exposure::RELAYS } else { !0 };
            let relay = Relay { peer: links[fetch.link].peer, from: plan.units, idle_since: None };
            let relay = (key & Exposure::RELAYS != 0).then_some(relay);
            let mut request = Request {
                key,
                into: fetch.location.pack(),
                len: fetch.len as u64,
                slot: slot as u32,
                generation: plan.generation,
                checksum: 0,
            };
            request.checksum = request.right_checksum();
            // If the ring is full the sender is not polling, and would not help anyway.
            if let Some(outbound) = links.outbound(fetch.link) {
                outbound.send_with(Lane::Control, size_of::<Request>(), |room| {
                    room.copy_from_slice(request.as_bytes());
                    (Header { kind: ASSIST, ..Header::default() }, room.len())
                });
            }
            self.running.push_back(Running {
                fetch,
                plan,
                slot,
                read: Some(0),
                reading: Duration::ZERO,
                idle_since: None,
                relay,
            });
        }
    }

    /// Takes a relayed piece; false if it is not the one that was due. That of a fetch which has
    /// failed is dropped.
    pub fn take_piece(&mut self, from: PeerId, header: Header, payload: &[u8]) -> bool {
        let mut is_sound = true;
        for Running { fetch, plan, read, relay, .. } in &mut self.running {
            let Some(relay) = relay.as_mut().filter(|it| it.peer == from) else { continue };
            relay.idle_since = None;
            if plan.generation != header.word {
                continue;
            }
            let bytes = plan.bytes(&(header.bits as u16..relay.from));
            is_sound = (u64::from(read.unwrap_or(0))..relay.from.into()).contains(&header.bits)
                && bytes.len() == payload.len();
            if is_sound {
                relay.from = header.bits as u16;
                let into = std::ptr::with_exposed_provenance_mut(fetch.into + bytes.start);
                // SAFETY: the plan keeps the piece within the buffer that `add` was given.
                bytes::copy(unsafe { std::slice::from_raw_parts_mut(into, bytes.len()) }, payload);
            }
        }
        is_sound
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        // A fetch waits only while every transfer slot is taken.
        self.running.is_empty()
    }

    pub fn uses(&self, link: LinkId) -> bool {
        let running = self.running.iter().map(|running| &running.fetch);
        running.chain(&self.waiting).any(|fetch| fetch.link == link)
    }

    /// The generation of the oldest fetch between heaps that has some of its front half left.
    fn next_front_half(&self, segment_header: &SegmentHeader) -> Option<u32> {
        let has_front = |it: &&Running| {
            it.fetch.is_between_heaps()
                && it.plan.halves_left(&segment_header.transfers[it.slot].0).0
        };
        self.running.iter().find(has_front).map(|it| it.plan.generation)
    }

    /// Whether the senders are copying, or may be about to.
    pub fn is_assisted(&mut self, segment_header: &SegmentHeader) -> bool {
        let helped = |it: &Running| segment_header.transfers[it.slot].0.helped.load(Relaxed);
        let written = self.running.iter().map(helped).fold(0, u32::wrapping_add);
        self.watched.take_if(|(seen, _)| *seen != written);
        self.watched.get_or_insert_with(|| (written, Instant::now())).1.elapsed() < PATIENCE
    }

    /// Reads one chunk at most, if it `may_read`, and reports the fetches that have ended; true if it
    /// did either. A report gives the token, whether the data is whole, and what of the buffer system
    /// calls may reach.
    pub fn work(
        &mut self,
        inbox: &Inbox,
        links: &mut Links,
        windows: &mut Windows,
        may_read: bool,
        mut report: impl FnMut(u32, bool, Range<usize>),
    ) -> bool {
        let (mut copied, mut ended, mut index) = (false, false, 0);
        let (next, mut now) = (self.next_front_half(inbox.header()), None);
        while !copied && let Some(running) = self.running.get_mut(index) {
            // The wait is bounded, since a sender may never have got the request for help.
            let waits = |next: u32| {
                (1..TRANSFERS as u32).contains(&next.wrapping_sub(running.plan.generation))
                    && running.fetch.is_between_heaps()
            };
            let expects_piece = |relay: &mut Relay| {
                let now = *now.get_or_insert_with(Instant::now);
                now - *relay.idle_since.get_or_insert(now) < RELAY_PATIENCE
            };
            copied = may_read
                && !next.is_some_and(waits)
                && !running.relay.as_mut().is_some_and(expects_piece)
                && running.read_chunk(inbox, links, windows);
            match running.outcome(inbox, links) {
                Some(complete) => {
                    running.tell_cost(inbox, links);
                    let Fetch { token, into, len, location, link, .. } = running.fetch;
                    let is_reached = links[link].may_read && !location.is_in_heap();
                    report(token, complete, into..into + if is_reached { len } else { 0 });
                    self.free_slots.push(running.slot);
                    self.running.remove(index);
                    ended = true;
                }
                None => index += 1,
            }
        }
        if may_read
            && !copied
            && let Some(oldest) = self.running.front_mut().filter(|it| !it.reading.is_zero())
        {
            oldest.idle_since.get_or_insert_with(Instant::now);
        }
        self.start(inbox.header(), links);
        if self.is_idle() {
            self.watched = None;
        }
        copied || ended
    }
}

impl Running {
    fn read_chunk(&mut self, inbox: &Inbox, links: &mut Links, windows: &mut Windows) -> bool {
        let (shared, link) = (&inbox.header().transfers[self.slot].0, self.fetch.link);
        let (remote, location) =
            (&mut links[link], BufferLocation::unpack(self.fetch.from.location));
        // After a failure the rest is claimed and not read, which keeps the sender from it.
        while let Some(claim) = self.plan.claim_front(shared) {
            if self.read.take() != Some(claim.start) || !remote.is_readable(location) {
                continue;
            }
            let bytes = self.plan.bytes(&claim);
            let into = self.fetch.into + bytes.start;
            let from = match location {
                BufferLocation::Private(address) => address + bytes.start as u64,
                BufferLocation::Heap(offset) => {
                    let (into, at) = (into..into + bytes.len(), offset + bytes.start as u64);
                    // SAFETY: the plan keeps the claim within the buffer that `add` was given.
                    let read =
                        unsafe { windows.copy((links, link), Direction::FromPeer, into, at) };
                    self.read = read.then_some(claim.end);
                    return true;
                }
            };
            let start = Instant::now();
            // SAFETY: the plan keeps the claim within the buffer that `add` was given.
            match unsafe {
                cross_copy(libc::process_vm_readv, remote.pid(), into, from, bytes.len())
            } {
                Ok(()) => {
                    (self.read, self.reading) = (Some(claim.end), self.reading + start.elapsed())
                }
                Err(error) => {
                    log::debug!("process_vm_readv from process {} failed: {error}", remote.pid());
                    remote.may_read = !is_lasting(&error);
                }
            }
            return true;
        }
        false
    }

    /// Tells the sender what the copy has taken, for comparison with the ring's slower side.
    fn tell_cost(&self, inbox: &Inbox, links: &Links) {
        if self.relay.is_some() || self.reading.is_zero() {
            return;
        }
        let Fetch { link, len, is_exchange, .. } = self.fetch;
        let read = self.plan.bytes(&(0..self.read.unwrap_or(0))).len();
        let idle = self.idle_since.map_or(Duration::ZERO, |it| it.elapsed());
        let (bytes, took) = match is_exchange {
            false => (len, self.reading + idle.min(MOST_IDLE_PER_READING * self.reading)),
            // Each core then copies a whole message, and would do so twice by the ring. But the owner
            // of a buffer that fits a cache has to take every line back, to write it again.
            true if len <= LONG_RING_BYTES => (read, self.reading),
            true => (2 * read, self.reading),
        };
        inbox.tell_direct_time(links[link].peer, bytes, took);
    }

    /// Whether the data is all there, once nobody writes to the buffer any more.
    fn outcome(&self, inbox: &Inbox, links: &Links) -> Option<bool> {
        let remote = &links[self.fetch.link];
        if let Some(relay) = &self.relay {
            return match self.read {
                Some(read) if read == relay.from => Some(!inbox.has_hung_up(remote.peer)),
                Some(_) if remote.outbound().is_some() => None,
                _ => Some(false),
            };
        }
        match self.plan.meeting(&inbox.header().transfers[self.slot].0) {
            // A sender that hung up during the copy may have reused its buffer.
            Some(met) => {
                Some(self.read.map(u32::from) == Some(met) && !inbox.has_hung_up(remote.peer))
            }
            None => remote.has_stopped().then_some(false),
        }
    }
}
