//! The two reliable streams of bytes between this endpoint and one peer.
//!
//! Bytes are acknowledged, and not datagrams, so only lost bytes are sent again, cut to fit whatever
//! the window and the MTU are by then. It has no socket and no clock: it is given datagrams and the
//! time, and fills the send queue. Timeouts and silence follow UD's rules, in [`crate::reliable`].

mod flight;
mod receiver;
mod records;

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;
use zerocopy::IntoBytes;

use self::flight::{Flight, Report};
pub use self::receiver::Receiver;
pub use self::records::{Pool, Records};
use super::congestion::{Delivery, Load, Window};
use super::exposures::Exposures;
use super::path::Path;
use super::peer::Slot;
use super::send_queue::SendQueue;
use super::wire::{
    Datagram, DatagramHeader, FIRST_OFFSET, MAX_AHEAD, MAX_SPANS, MIN_PIECE, ROOM_UNIT, Reject,
    Span, widen,
};
use crate::reliable::{Counts, Delay, HORIZON, NEVER, Nanos, Prober, Seq};

static ZEROS: [u8; 1 << 16] = [0; 1 << 16];

/// Where a stream's datagrams go.
pub struct Outlet<'a> {
    pub slot: Slot,
    /// The peer's identity.
    pub id: u64,
    pub path: &'a mut Path,
    pub queue: &'a mut SendQueue,
    pub exposures: &'a Exposures,
    pub now: Nanos,
}

/// What a poll has done or found.
pub enum Event {
    Sent,
    /// The peer has answered nothing for its patience.
    Silent,
    /// It has answered nothing for so long that the user should know.
    Overdue(Duration),
}

pub struct Stream {
    pub records: Records,
    pub receiver: Receiver,
    pub prober: Prober,
    pub window: Window,
    pub delay: Delay,
    /// For the hub's timers.
    pub wake_at: Nanos,
    flight: Flight,
    /// The first byte that has not been acknowledged, and the first that has never been sent.
    acknowledged: u64,
    unsent: u64,
    next_serial: Seq,
    /// The latest probe, until it is answered.
    probe: Option<(Seq, Nanos)>,
    /// Whether bytes that wait were refused, and nothing has happened since.
    is_blocked: bool,
    counts: Counts,
}

impl Stream {
    pub fn new(patience: Nanos, now: Nanos) -> Self {
        let (records, receiver, window, delay, flight, counts) = Default::default();
        Self {
            records,
            receiver,
            prober: Prober::new(patience, now, false),
            window,
            delay,
            wake_at: NEVER,
            flight,
            acknowledged: FIRST_OFFSET,
            unsent: FIRST_OFFSET,
            next_serial: Seq::FIRST,
            probe: None,
            is_blocked: false,
            counts,
        }
    }

    /// Whether the peer has acknowledged everything.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.records.is_empty()
    }

    /// Whether the peer has acknowledged anything.
    #[inline]
    pub fn has_delivered(&self) -> bool {
        self.acknowledged > FIRST_OFFSET
    }

    pub fn counts(&self) -> Counts {
        let Receiver { drops, duplicates, .. } = self.receiver;
        Counts { drops, duplicates, ..self.counts }
    }

    /// How long a new record may be, of `want` bytes, to go at once. An `urgent` one is short, and
    /// passes the window.
    #[inline]
    pub fn room(&mut self, want: usize, urgent: bool, path: &Path, now: Nanos) -> usize {
        match urgent {
            _ if self.unsent < self.records.end || !self.is_within_reach(want) => 0,
            true => want.min(MIN_PIECE),
            false if self.flight.has_lost() => 0,
            false => self.allowance(want, path, now),
        }
    }

    #[inline]
    fn is_within_reach(&self, len: usize) -> bool {
        self.unsent - self.acknowledged + len.min(u16::MAX.into()) as u64 <= MAX_AHEAD
    }

    #[inline]
    fn allowance(&mut self, want: usize, path: &Path, now: Nanos) -> usize {
        self.window.allowance(path.body_len(want), path.piece(), self.flight.load, now)
    }

    /// Sends the record that was just added, for which there was `room`.
    #[inline]
    pub fn launch(&mut self, asks: bool, out: &mut Outlet) {
        self.send_new(self.records.end, asks, out);
    }

    #[inline]
    fn send_new(&mut self, until: u64, asks: bool, out: &mut Outlet) {
        let span = std::mem::replace(&mut self.unsent, until)..until;
        self.counts.packets += self.send(span, asks, out);
    }

    #[inline]
    fn head(&mut self, kind: u8, out: &Outlet) -> DatagramHeader {
        let mut head = out.queue.head(out.id, kind);
        self.receiver.stamp(&mut head);
        head
    }

    /// Sends bytes of one record, and says in how many datagrams.
    #[inline]
    fn send(&mut self, span: Range<u64>, asks: bool, out: &mut Outlet) -> u64 {
        let (mut head, piece) = (self.head(DatagramHeader::DATA, out), out.path.piece());
        let bytes = (span.end - span.start) as usize;
        let datagrams = if bytes <= piece { 1 } else { bytes.div_ceil(piece) };
        let (burst, serial) = (Load { datagrams, bytes }, self.next_serial);
        self.next_serial.0 = serial.0.wrapping_add(datagrams as u32);
        self.flight.push(span.start, burst, piece, serial, out.now);
        if self.window.sent(burst, self.flight.load, self.delay.smoothed(), out.now) || asks {
            head.flags |= DatagramHeader::ACK_NOW;
        }
        (head.offset, head.serial) = ((span.start as u32).into(), serial.0.into());
        let data = self.records.read(&span, |it| out.exposures.lent(it));
        match datagrams {
            1 => out.queue.push(out.slot, out.path.to, head, data),
            _ => out.queue.push_burst(out.slot, out.path, head, data),
        }
        self.prober.expect_answer(&self.delay, out.now, false);
        if burst.bytes >= MIN_PIECE {
            self.test_mtu(out);
        }
        burst.datagrams as u64
    }

    fn test_mtu(&mut self, out: &mut Outlet) {
        let (to, socket) = (out.path.to, &out.queue.socket);
        if let Some((mtu, number)) =
            out.path.mtu.probe(self.next_serial, out.now, || socket.path_mtu(to))
        {
            let mut head = self.head(DatagramHeader::PADDING, out);
            head.offset = u32::from(number).into();
            let len = mtu.saturating_sub(out.path.overhead()).max(1);
            self.send_untracked(head, &ZEROS[..len.into()], out);
        }
    }

    /// Sends a datagram whose loss needs no repair.
    fn send_untracked(&mut self, mut head: DatagramHeader, data: &[u8], out: &mut Outlet) {
        head.serial = self.next_serial.advance().0.into();
        out.queue.push(out.slot, out.path.to, head, [data, &[]]);
    }

    fn send_ack(&mut self, flags: u8, out: &mut Outlet) {
        let spans: SmallVec<[Span; MAX_SPANS]> = self.receiver.spans().collect();
        let mut head = self.head(DatagramHeader::ACK, out);
        head.flags |= flags;
        self.send_untracked(head, spans.as_bytes(), out);
    }

    fn send_probe(&mut self, out: &mut Outlet) {
        self.probe = Some((self.next_serial, out.now));
        self.prober.probed(&self.delay, out.now);
        self.counts.probes += 1;
        if self.prober.acquainted || self.unsent == FIRST_OFFSET {
            return self.send_ack(DatagramHeader::ACK_NOW, out);
        }
        // Only the opening record makes the peer open its end, so the probe has to carry it.
        let span = FIRST_OFFSET..self.records.end_of(FIRST_OFFSET);
        let opening = self.records.read(&span, |it| out.exposures.lent(it)).concat();
        let mut head = self.head(DatagramHeader::DATA, out);
        head.offset = (FIRST_OFFSET as u32).into();
        head.flags |= DatagramHeader::ACK_NOW;
        self.send_untracked(head, &opening, out);
    }

    /// Sends a burst of what was lost, or else of what has never gone, if the window lets it.
    fn send_waiting(&mut self, out: &mut Outlet) -> bool {
        let lost = self.flight.first_lost(self.acknowledged);
        let Range { start, end } = lost.clone().unwrap_or(self.unsent..self.records.end);
        if start == end {
            return false;
        }
        let want = (end.min(self.records.end_of(start)) - start) as usize;
        let may_go = lost.is_some() || self.is_within_reach(want);
        let until = start + if may_go { self.allowance(want, out.path, out.now) as u64 } else { 0 };
        self.is_blocked = until == start;
        match lost {
            _ if self.is_blocked => {}
            Some(_) => {
                self.flight.resent(until);
                self.counts.resends += self.send(start..until, true, out);
            }
            None => self.send_new(until, false, out),
        }
        !self.is_blocked
    }

    /// Does the next thing that is due.
    pub fn poll(&mut self, out: &mut Outlet) -> Option<Event> {
        let now = out.now;
        if self.prober.gives_up(now) {
            return Some(Event::Silent);
        }
        if let Some(waited) = self.prober.take_overdue(now) {
            return Some(Event::Overdue(waited));
        }
        while let Some(sent) = self.flight.take_loss(&self.delay, now) {
            self.window.lost(sent.load(), sent.at, now);
            out.path.mtu.lost(sent.piece + out.path.overhead(), sent.at, now);
            self.delay.saw_loss();
        }
        if self.send_waiting(out) {
            // That asks for an answer as well as a probe would.
            self.prober.expect_answer(&self.delay, now, self.prober.acquainted);
        } else if self.prober.due <= now {
            self.send_probe(out);
        } else if self.receiver.ack_at <= now {
            self.send_ack(0, out);
        } else {
            return None;
        }
        Some(Event::Sent)
    }

    /// When it should next be polled. The end of a pause counts even if nothing waits here, since a
    /// frame or a chunk may have been refused.
    #[inline]
    pub fn deadline(&self, now: Nanos) -> Nanos {
        let waits = self.flight.has_lost() || self.unsent < self.records.end;
        let sending = match self.window.paused_until(self.flight.load) {
            until if until > now => until,
            _ if waits && !self.is_blocked => 0,
            _ => NEVER,
        };
        let repair = self.flight.next_loss(&self.delay).min(self.prober.due);
        sending.min(repair).min(self.receiver.ack_at)
    }

    /// What a datagram says of our stream, if it speaks only of what was really sent, and lately.
    #[inline]
    fn report<'a>(&self, datagram: Datagram<'a>) -> Option<Report<'a>> {
        let Datagram { head, .. } = datagram;
        let (echo, ack) = (Seq(head.echo.get()), widen(head.ack, self.acknowledged));
        let mut edges = datagram.spans().iter().flat_map(|it| [it.start, it.end]);
        let end = edges.try_fold(ack, |last, it| Some(widen(it, ack)).filter(|&it| it > last))?;
        let is_complete = head.flags & DatagramHeader::UNLISTED == 0;
        ((1..HORIZON).contains(&self.next_serial.since(echo)) && end <= self.unsent)
            .then(|| Report { echo, ack, spans: datagram.spans(), is_complete })
    }

    /// Takes a datagram, and gives those of its bytes that are next in the peer's stream. The
    /// receiver may have more to release then.
    #[inline]
    pub fn receive<'a>(
        &mut self,
        datagram: Datagram<'a>,
        path: &mut Path,
        pool: &mut Pool,
        now: Nanos,
    ) -> Result<&'a [u8], Reject> {
        let head = datagram.head;
        if self.receiver.is_stale(head) {
            return Ok(&[]);
        }
        let report = self.report(datagram).filter(|_| self.receiver.admits(datagram));
        let report = report.ok_or(Reject::Malformed)?;
        // One that was overtaken has no news of our stream.
        if self.receiver.lead(head) > 0 {
            self.window.set_room(usize::from(head.room.get()) * ROOM_UNIT, head.senders);
            if path.mtu.heard(report.echo, head.padding) {
                self.window.forget_losses();
            }
            self.acknowledge(&report, path, pool, now);
        }
        if head.flags & DatagramHeader::NEEDLESS != 0 {
            self.delay.saw_late(self.delay.grace());
        }
        Ok(self.receiver.receive(datagram, now))
    }

    #[inline]
    fn acknowledge(&mut self, report: &Report, path: &mut Path, pool: &mut Pool, now: Nanos) {
        self.prober.heard(now);
        self.is_blocked = false;
        let (mut load, mut newest, overhead) = (Load::default(), None, path.overhead());
        self.flight.acknowledge(report, &mut self.delay, now, |sent| {
            load.add(sent.load());
            path.mtu.delivered(sent.piece + overhead);
            newest = Some(sent);
        });
        // If a probe has drawn this answer, the one to the data may have been lost.
        let probe = self.probe.take_if(|(serial, _)| report.echo.since(*serial) >= 0);
        if let Some(at) = probe.map(|(_, at)| at).max(newest.map(|it| it.at)) {
            let round_trip = now - at;
            self.delay.sample(round_trip);
            self.window.timed(round_trip);
            if let Some(sent) = newest {
                let delivery = Delivery { load, sent_at: sent.at, flight: sent.flight, round_trip };
                self.window.delivered(&delivery, now);
            }
        }
        self.acknowledged = self.acknowledged.max(report.ack);
        self.records.release(pool, self.acknowledged);
        match self.flight.load.datagrams {
            0 => self.prober.due = NEVER,
            _ => self.prober.expect_answer(&self.delay, now, newest.is_some()),
        }
    }

    /// Frees what a burst has left, if all is acknowledged.
    pub fn trim(&mut self) {
        if self.is_flushed() {
            self.records.trim();
            self.flight.trim();
        }
    }

    /// Drops all that it holds and stops its timers. Its counts stay.
    pub fn close(&mut self) {
        (self.records, self.flight) = Default::default();
        (self.acknowledged, self.unsent) = (FIRST_OFFSET, FIRST_OFFSET);
        self.prober.due = NEVER;
        self.receiver.clear();
    }
}
