//! The sending half of a channel: keeps packets until they are acknowledged, and repairs losses.
//!
//! A packet is resent only on evidence: the peer has echoed a later transmission, lacks this one,
//! and the usual disorder has passed. A timeout sends an empty probe to draw out that evidence, so
//! a peer that is merely not polling is sent nothing twice.

use super::path::{Delay, Window};
use super::steady::UNSET;
use super::store::{List, Packet, PacketId, Store};
use super::{HORIZON, MAX_WINDOW, NEVER, Nanos, PacketHeader, Prober, Seq};

/// Packets beyond the window that urgent senders may take.
const RESERVE: u8 = 4;
/// So many of a channel's first packets may be timed, and after them one in `TIMED_EVERY`.
const FIRST_TIMED: u64 = 16;
const TIMED_EVERY: u64 = 128;

/// A transmission whose round trip is being measured.
#[derive(Clone, Copy)]
struct Timed {
    serial: Seq,
    sent: Nanos,
}

/// What to put on the wire next.
pub(super) struct Emit {
    pub flags: u8,
    pub serial: Seq,
    pub packet: Option<PacketId>,
}

pub(super) struct Sender {
    next_seq: Seq,
    next_serial: Seq,
    /// Sent and not acknowledged, in order of sequence.
    pub flight: List,
    pub in_flight: u8,
    /// Waiting for the window.
    backlog: List,
    window: Window,
    delay: Delay,
    timed: Option<Timed>,
    /// The latest probe since `timed`, which may have been lost, or else `timed` itself. Were it an
    /// `Option`, optimised code would compare the contents of `None`, which valgrind reports.
    probed: Timed,
    repair_at: Nanos,
    pub prober: Prober,
    pub packets: u64,
    pub resends: u64,
    pub probes: u64,
}

/// What a sender with nothing in flight has to remember.
pub(super) struct Resting {
    next_seq: Seq,
    next_serial: Seq,
    window: [u8; 2],
    delay: Delay,
    acquainted: bool,
    last_heard: Nanos,
    patience: Nanos,
    packets: u64,
    resends: u32,
    probes: u32,
}

impl Resting {
    pub fn new(patience: Nanos, now: Nanos) -> Self {
        Self {
            next_seq: Seq::FIRST,
            next_serial: Seq::FIRST,
            window: Window::default().rest(),
            delay: Delay::default(),
            acquainted: false,
            last_heard: now,
            patience,
            packets: 0,
            resends: 0,
            probes: 0,
        }
    }

    pub fn wake(&self) -> Sender {
        Sender {
            next_seq: self.next_seq,
            next_serial: self.next_serial,
            flight: List::default(),
            in_flight: 0,
            backlog: List::default(),
            window: Window::wake(self.window),
            delay: self.delay,
            timed: None,
            probed: Timed { serial: self.next_serial, sent: 0 },
            repair_at: NEVER,
            prober: Prober::new(self.patience, self.last_heard, self.acquainted),
            packets: self.packets,
            resends: self.resends.into(),
            probes: self.probes.into(),
        }
    }
}

impl Sender {
    pub fn rest(&self) -> Option<Resting> {
        self.is_flushed().then(|| Resting {
            next_seq: self.next_seq,
            next_serial: self.next_serial,
            window: self.window.rest(),
            delay: self.delay,
            acquainted: self.prober.acquainted,
            last_heard: self.prober.last_heard,
            patience: self.prober.patience,
            packets: self.packets,
            resends: self.resends.try_into().unwrap_or(u32::MAX),
            probes: self.probes.try_into().unwrap_or(u32::MAX),
        })
    }

    pub fn is_flushed(&self) -> bool {
        self.flight.is_empty() && self.backlog.is_empty()
    }

    pub fn window(&self) -> u8 {
        self.window.size()
    }

    /// Whether a new packet could go at once.
    #[inline(always)]
    pub fn has_room(&self, store: &Store, urgent: bool) -> bool {
        self.backlog.is_empty() && self.room(store, urgent) > 0
    }

    /// How many new packets that are not urgent could go at once.
    #[inline(always)]
    pub fn room_for_new(&self, store: &Store) -> usize {
        if self.backlog.is_empty() { self.room(store, false).max(0) as usize } else { 0 }
    }

    /// How far the newest packet is from the oldest in flight.
    #[inline(always)]
    fn span(&self, store: &Store) -> i32 {
        self.flight.first().map_or(0, |id| self.next_seq.since(store[id].seq))
    }

    #[inline(always)]
    fn room(&self, store: &Store, urgent: bool) -> i32 {
        let by_window = i32::from(self.window.size()) - i32::from(self.in_flight);
        let by_span = i32::from(MAX_WINDOW - RESERVE) - self.span(store);
        by_window.min(by_span) + if urgent { RESERVE.into() } else { 0 }
    }

    pub fn enqueue(&mut self, store: &mut Store, id: PacketId) {
        store.push(&mut self.backlog, id);
    }

    /// Sends a packet for the first time. The clock is read about once per round trip.
    #[inline(always)]
    pub fn launch(&mut self, store: &mut Store, id: PacketId, now: impl FnOnce() -> Nanos) -> Emit {
        let serial = self.next_serial.advance();
        let packet = &mut store[id];
        (packet.seq, packet.serial, packet.overtaken) = (self.next_seq.advance(), serial, NEVER);
        store.push(&mut self.flight, id);
        self.in_flight += 1;
        self.packets += 1;
        if self.timed.is_none() || self.prober.due == NEVER {
            let sent = now();
            (self.timed, self.probed) = (Some(Timed { serial, sent }), Timed { serial, sent });
            self.prober.expect_answer(&self.delay, sent, false);
        }
        let waiting = self.in_flight == self.window.size() / 2 || self.room(store, false) <= 0;
        Emit { flags: if waiting { PacketHeader::ACK_NOW } else { 0 }, serial, packet: Some(id) }
    }

    /// Whether the packets in flight are the newest, in an unbroken row, and none is thought lost.
    #[inline(always)]
    pub fn is_steady(&self, store: &Store) -> bool {
        self.backlog.is_empty()
            && self.repair_at == NEVER
            && self.prober.is_answered()
            && self.span(store) == self.in_flight.into()
    }

    /// Whether the next packet is neither the last of the window, nor one to be timed.
    #[inline(always)]
    pub fn may_send_steadily(&self) -> bool {
        self.in_flight + 1 < self.window.size().min(MAX_WINDOW - RESERVE)
            && self.packets >= FIRST_TIMED
            && !self.packets.is_multiple_of(TIMED_EVERY)
    }

    /// As `launch`, but for putting the packet in `flight`. Gives its flags, serial and place.
    #[inline(always)]
    pub fn count_steady_send(&mut self) -> (u8, Seq, Seq) {
        self.in_flight += 1;
        self.packets += 1;
        if self.prober.due == NEVER {
            self.prober.due = UNSET;
        }
        let waiting = self.in_flight == self.window.size() / 2;
        let flags = if waiting { PacketHeader::ACK_NOW } else { 0 };
        (flags, self.next_serial.advance(), self.next_seq.advance())
    }

    /// As `acknowledge`, for a header with no flag or `sack`. False if that has more to do.
    #[inline(always)]
    pub fn acknowledge_steadily(&mut self, store: &mut Store, header: &PacketHeader) -> bool {
        let echo = Seq(header.echo.get());
        let left = self.next_seq.since(Seq(header.ack.get())) as u32;
        if left > self.in_flight.into()
            || !(1..HORIZON).contains(&self.next_serial.since(echo))
            || self.timed.is_some_and(|timed| echo.since(timed.serial) >= 0)
        {
            return false;
        }
        while u32::from(self.in_flight) > left {
            store.free_first(&mut self.flight);
            self.window.delivered();
            self.in_flight -= 1;
            self.prober.due = UNSET;
        }
        let Some(oldest) = self.flight.first() else {
            self.prober.due = NEVER;
            return true;
        };
        echo.since(store[oldest].serial) <= 0
    }

    pub fn restart_timeout(&mut self, now: Nanos) {
        self.prober.expect_answer(&self.delay, now, true);
    }

    /// Whether the header speaks only of what was really sent, and lately.
    #[inline(always)]
    pub fn admits(&self, header: &PacketHeader) -> bool {
        let sacked = (u64::BITS - header.sack.get().leading_zeros()) as i32;
        (sacked..HORIZON).contains(&self.next_seq.since(Seq(header.ack.get())))
            && (1..HORIZON).contains(&self.next_serial.since(Seq(header.echo.get())))
    }

    #[inline(always)]
    pub fn acknowledge(&mut self, store: &mut Store, header: &PacketHeader, now: Nanos) {
        self.prober.heard(now);
        let (ack, echo) = (Seq(header.ack.get()), Seq(header.echo.get()));
        if let Some(timed) = self.timed.take_if(|timed| echo.since(timed.serial) >= 0) {
            let answered = if echo.since(self.probed.serial) >= 0 { self.probed } else { timed };
            self.delay.sample(now.saturating_sub(answered.sent));
        }
        if header.flags & PacketHeader::NEEDLESS != 0 {
            self.delay.saw_late(self.delay.grace());
        }
        let before = self.in_flight;
        while let Some(&Packet { seq, overtaken, .. }) = self.flight.first().map(|id| &store[id])
            && seq.since(ack) < 0
        {
            store.free_first(&mut self.flight);
            self.delivered(overtaken, now);
        }
        let Some(oldest) = self.flight.first() else {
            (self.prober.due, self.repair_at) = (NEVER, NEVER);
            return;
        };
        if header.sack.get() != 0 || echo.since(store[oldest].serial) > 0 {
            self.find_gaps(store, header, now);
        }
        self.prober.expect_answer(&self.delay, now, self.in_flight < before);
    }

    #[inline(always)]
    fn delivered(&mut self, overtaken: Nanos, now: Nanos) {
        self.in_flight -= 1;
        self.window.delivered();
        if overtaken != NEVER {
            self.delay.saw_late(now.saturating_sub(overtaken));
        }
    }

    #[inline(never)]
    fn find_gaps(&mut self, store: &mut Store, header: &PacketHeader, now: Nanos) {
        let (ack, echo) = (Seq(header.ack.get()), Seq(header.echo.get()));
        let mut flight = self.flight;
        store.retain(&mut flight, |packet| {
            // The header says nothing of those beyond its `sack`.
            let Some(sack) = header.sack.get().checked_shr(packet.seq.since(ack) as u32) else {
                return true;
            };
            let arrived = sack & 1 != 0;
            if arrived {
                self.delivered(packet.overtaken, now);
            } else if packet.overtaken == NEVER && echo.since(packet.serial) > 0 {
                packet.overtaken = now;
                self.repair_at = self.repair_at.min(now + self.delay.grace());
            }
            !arrived
        });
        self.flight = flight;
    }

    /// The next transmission that is due: a repair, the backlog, or a probe.
    pub fn due(&mut self, store: &mut Store, now: Nanos) -> Option<Emit> {
        if let Some(id) = self.lost_packet(store, now) {
            self.window.lost(store[id].serial, self.next_serial);
            self.delay.saw_loss();
            self.restart_timeout(now);
            return Some(self.resend(store, id));
        }
        if self.backlog_may_go(store) {
            let id = store.pop(&mut self.backlog)?;
            return Some(self.launch(store, id, || now));
        }
        (self.prober.due <= now).then(|| self.probe(now))
    }

    #[inline(always)]
    fn backlog_may_go(&self, store: &Store) -> bool {
        !self.backlog.is_empty() && self.room(store, true) > 0
    }

    fn lost_packet(&mut self, store: &Store, now: Nanos) -> Option<PacketId> {
        if self.repair_at > now {
            return None;
        }
        let oldest = store.iter(self.flight).min_by_key(|&id| store[id].overtaken);
        let overtaken = oldest.map_or(NEVER, |id| store[id].overtaken);
        self.repair_at = overtaken.saturating_add(self.delay.grace());
        oldest.filter(|_| self.repair_at <= now)
    }

    fn resend(&mut self, store: &mut Store, id: PacketId) -> Emit {
        let serial = self.next_serial.advance();
        (store[id].serial, store[id].overtaken) = (serial, NEVER);
        self.resends += 1;
        Emit { flags: PacketHeader::ACK_NOW, serial, packet: Some(id) }
    }

    fn probe(&mut self, now: Nanos) -> Emit {
        self.prober.probed(&self.delay, now);
        self.probes += 1;
        let mut emit = self.empty(PacketHeader::ACK_NOW);
        self.probed = Timed { serial: emit.serial, sent: now };
        if !self.prober.acquainted {
            // Only the opening packet makes the peer open its end, so the probe has to carry it.
            emit.packet = self.flight.first();
        }
        emit
    }

    pub fn empty(&mut self, flags: u8) -> Emit {
        Emit { flags, serial: self.next_serial.advance(), packet: None }
    }

    #[inline(always)]
    pub fn deadline(&self, store: &Store) -> Nanos {
        if self.backlog_may_go(store) { 0 } else { self.repair_at.min(self.prober.due) }
    }

    pub fn clear(&mut self, store: &mut Store) {
        store.retain(&mut self.flight, |_| false);
        store.retain(&mut self.backlog, |_| false);
        (self.in_flight, self.repair_at, self.prober.due) = (0, NEVER, NEVER);
    }
}
