//! Joins the peers' streams, their timers and the send queue: all that a record needs on its way
//! out, and what becomes of a peer that stops answering.

use std::time::Duration;

use super::exposures::Exposures;
use super::path::Path;
use super::peer::{CloseProgress, News, Peer, Peers, Slot, State};
use super::send_queue::SendQueue;
use super::signals::Sign;
use super::stream::{Event, Outlet, Pool, Records, Stream};
use super::wire::{BodyHeader, Datagram, Reject};
use crate::ip::address::Destination;
use crate::reliable::silence::{self, CLOSING_PATIENCE, ENDLESS};
use crate::reliable::{Nanos, Timers};
use crate::{Fault, Header, Lane, PeerId, Silence};

/// Frames beyond the credits that the control lane may have in flight.
const RESERVE: u32 = 32;
/// So many buffers for records are kept even when nothing uses them.
const KEPT: usize = 64;
/// The most calls into the kernel for what the streams have due, in one poll.
const FLUSHES: usize = 4;
/// What the socket refuses for this long is dropped, so that peers behind a stuck link time out.
const LONGEST_STALL: Nanos = 1_000_000_000;

pub struct Hub {
    pub peers: Peers,
    pub send_queue: SendQueue,
    pub exposures: Exposures,
    /// As of the last `tick`.
    pub now: Nanos,
    pub patience: Nanos,
    /// Whether a peer was added or sent a frame since a close last looked at them all.
    pub has_news: bool,
    /// What its owner has yet to take, if that holds trials.
    pub signs: Option<Vec<Sign>>,
    timers: Timers,
    pool: Pool,
    stalled_since: Option<Nanos>,
    credits: u32,
}

impl Hub {
    pub fn new(send_queue: SendQueue, credits: u32, patience: Duration) -> Self {
        let (peers, timers, pool, exposures) = Default::default();
        let patience = silence::patience(patience);
        Self {
            peers,
            send_queue,
            exposures,
            now: 0,
            patience,
            has_news: false,
            signs: None,
            timers,
            pool,
            stalled_since: None,
            credits,
        }
    }

    #[inline]
    pub fn tick(&mut self) {
        self.now = self.send_queue.socket.now();
    }

    pub fn add_peer(&mut self, name: PeerId, id: u64, destination: Destination) -> Slot {
        let path = Path::new(destination, &*self.send_queue.socket);
        self.has_news = true;
        self.peers.add(name, id, path, Stream::new(self.patience, self.now))
    }

    #[inline]
    fn outlet(&mut self, slot: Slot) -> (&mut Stream, Outlet<'_>) {
        let Peer { id, path, stream, .. } = &mut self.peers[slot];
        let (queue, exposures) = (&mut self.send_queue, &self.exposures);
        (stream, Outlet { slot, id: *id, path, queue, exposures, now: self.now })
    }

    /// Follows any change to a stream.
    #[inline]
    pub fn schedule(&mut self, slot: Slot) {
        let stream = &mut self.peers[slot].stream;
        let at = stream.deadline(self.now);
        self.timers.set(slot.channel(), &mut stream.wake_at, at);
    }

    /// How much of a payload of `want` bytes `launch` may send now, if it may be called.
    #[inline]
    pub fn room(&mut self, slot: Slot, lane: Lane, want: usize) -> Option<usize> {
        if !self.peers.is_live(slot) || !self.send_queue.is_empty() {
            return None;
        }
        self.tick();
        let (Peer { path, stream, .. }, urgent) = (&mut self.peers[slot], lane == Lane::Control);
        if stream.records.frames >= self.credits.saturating_add(RESERVE * u32::from(urgent)) {
            return None;
        }
        let want = want.saturating_add(BodyHeader::LEN);
        stream.room(want, urgent, path, self.now).checked_sub(BodyHeader::LEN)
    }

    /// Sends the record that `add` adds, at once.
    #[inline]
    pub fn launch(&mut self, slot: Slot, add: impl FnOnce(&mut Records, &mut Pool)) {
        let records = &mut self.peers[slot].stream.records;
        add(records, &mut self.pool);
        let asks = records.frames >= self.credits || records.frames == self.credits.div_ceil(2);
        let (stream, mut outlet) = self.outlet(slot);
        stream.launch(asks, &mut outlet);
        self.send_queue.flush();
        self.schedule(slot);
    }

    /// Adds one of the transport's own records to the stream, whatever the room. `drive` sends it.
    pub fn tell(&mut self, slot: Slot, header: Header, payload: &[u8]) {
        self.peers[slot].stream.records.push(&mut self.pool, payload.len(), |room| {
            room.copy_from_slice(payload);
            (header, payload.len())
        });
        self.schedule(slot);
    }

    /// Takes a live peer's datagram, and gives those of its bytes that are next in the stream.
    #[inline]
    pub fn receive<'a>(&mut self, slot: Slot, datagram: Datagram<'a>) -> Result<&'a [u8], Reject> {
        let peer = &mut self.peers[slot];
        let next = peer.stream.receive(datagram, &mut peer.path, &mut self.pool, self.now)?;
        peer.path.heard();
        peer.was_heard = true;
        if peer.state == State::Called {
            peer.state = State::Open;
        }
        self.schedule(slot);
        Ok(next)
    }

    /// Ends an exposure. Chunks of it that may have to be sent again are copied.
    pub fn retract(&mut self, exposure: u64) {
        self.exposures.remove(exposure, |slot, data| {
            self.peers[slot].stream.records.copy_from(exposure, data);
        });
    }

    /// Frees the buffers that a burst has left.
    pub fn trim(&mut self) {
        self.pool.truncate(KEPT);
    }

    /// No stream has anything to do before this, unless a call or a datagram comes first.
    #[inline]
    pub fn deadline(&self) -> Nanos {
        self.timers.deadline()
    }

    /// Sends acknowledgements, resends and probes that are due, and says whether there were any.
    #[inline]
    pub fn drive(&mut self) -> bool {
        let is_due = self.deadline() <= self.now
            || !(self.send_queue.is_empty() && self.send_queue.failures.is_empty());
        is_due && self.drive_due()
    }

    fn drive_due(&mut self) -> bool {
        let was_stalled = !self.send_queue.is_empty();
        let mut worked = false;
        for _ in 0..FLUSHES {
            if !self.send_queue.flush() {
                if self.now - *self.stalled_since.get_or_insert(self.now) < LONGEST_STALL {
                    return worked;
                }
                self.send_queue.discard();
            }
            (self.stalled_since, worked) = (None, worked | was_stalled);
            while !self.send_queue.is_full() && self.queue_next() {
                worked = true;
            }
            if self.send_queue.is_empty() {
                break;
            }
        }
        self.send_queue.flush();
        while let Some((slot, code)) = self.send_queue.failures.pop() {
            self.failed(slot, code);
        }
        worked
    }

    fn queue_next(&mut self) -> bool {
        while let Some((at, id)) = self.timers.pop_expired(self.now) {
            let wake_at = &mut self.peers[Slot(id.0)].stream.wake_at;
            if *wake_at == at {
                self.timers.set(id, wake_at, 0);
            }
        }
        while let Some(slot) = self.timers.first_due().map(|id| Slot(id.0)) {
            let (stream, mut outlet) = self.outlet(slot);
            match stream.poll(&mut outlet) {
                Some(Event::Sent) => {}
                Some(Event::Silent) => self.give_up(slot),
                Some(Event::Overdue(waited)) => self.warn(slot, waited),
                None => {
                    self.timers.finish_first(&mut self.peers[slot].stream.wake_at);
                    self.schedule(slot);
                    continue;
                }
            }
            return true;
        }
        false
    }

    /// The kernel or the network could not deliver a datagram.
    pub fn failed(&mut self, slot: Slot, code: i32) {
        self.peers[slot].path.failed(code, &*self.send_queue.socket);
    }

    /// Keeps a close from waiting for ever.
    pub fn limit_patience(&mut self) {
        if self.patience == ENDLESS {
            self.patience = CLOSING_PATIENCE;
            for slot in self.peers.slots() {
                self.peers[slot].stream.prober.limit_patience(CLOSING_PATIENCE);
            }
        }
    }

    #[cold]
    fn warn(&mut self, slot: Slot, waited: Duration) {
        let is_owed = self.peers[slot].close_progress == CloseProgress::Owed
            && !self.peers[slot].stream.is_flushed();
        let silence = Silence { description: self.describe_silence(slot, waited), is_owed };
        self.peers.unreported.push((slot, News::Silent(silence)));
    }

    #[cold]
    fn give_up(&mut self, slot: Slot) {
        let why = self.describe_silence(slot, Duration::from_nanos(self.patience));
        let why = format!("{why}, or raise TAGWIRE_PEER_TIMEOUT");
        let fault = match (self.peers[slot].state, self.peers[slot].path.last_error()) {
            (State::Leaving, _) => Fault::Closed,
            (State::Called, None) => Fault::Unanswered(why),
            _ => Fault::Other(why),
        };
        self.end(slot, fault);
    }

    fn describe_silence(&self, slot: Slot, waited: Duration) -> String {
        let (peer, to) = (&self.peers[slot], self.peers[slot].path.to);
        match (peer.state, peer.path.last_error()) {
            (_, Some(error)) => format!(
                "it has not answered at {to} for {waited:?}, and sending there fails: {error}; \
                 check the link, the routes and TAGWIRE_DEVICES"
            ),
            (State::Called, None) => format!(
                "it has not answered at {to} in {waited:?} since the first contact; check that no \
                 firewall drops UDP and that TAGWIRE_DEVICES names a network that both hosts are on"
            ),
            (_, None) => format!(
                "it has not answered at {to} for {waited:?}; check whether its process is stopped, \
                 and its host and the link"
            ),
        }
    }

    /// The peer's host says that nothing listens on its port.
    pub fn refused(&mut self, slot: Slot) {
        if self.is_on_trial(slot) {
            let name = self.peers[slot].name;
            return self.note(|| Sign::Refused(name));
        }
        let fault = match self.peers[slot].state {
            State::Called => Fault::Unanswered(format!(
                "{}, or else a firewall rejects UDP to {}",
                Fault::Gone,
                self.peers[slot].path.to
            )),
            State::Leaving => Fault::Closed,
            _ => Fault::Died,
        };
        self.end(slot, fault);
    }

    /// Stops all traffic with a peer, unless that has been done. A poll reports the loss.
    pub fn end(&mut self, slot: Slot, fault: Fault) {
        if std::mem::replace(&mut self.peers[slot].state, State::Lost) != State::Lost {
            self.peers[slot].stream.close();
            self.peers[slot].partial = None;
            self.exposures.forget(slot);
            self.peers.unreported.push((slot, News::Lost(fault)));
        }
    }

    /// Queues a last word, which nothing acknowledges or repeats.
    pub fn say(&mut self, slot: Slot, kind: u8) {
        let Peer { id, path, .. } = &self.peers[slot];
        self.send_queue.push(slot, path.to, self.send_queue.head(*id, kind), [&[]; 2]);
    }
}
