//! How much may be in flight to one peer, and how fast it may leave.
//!
//! Three limits hold at once: a window that answers loss, a ceiling that answers delay ([`share`]),
//! and the receiver's [`room`]. The window grows and shrinks much as TCP's does, with two
//! differences. A loss with no queue in sight is taken for a bad link, and costs only its own
//! length. And the window may be less than a datagram, so that many senders fit a short queue.

pub mod room;
mod share;

use self::share::Share;
use crate::reliable::Nanos;

/// The unit of the rules below: a packet of Ethernet, whatever the path's MTU.
const SEGMENT: f32 = 1500.0;
/// About what the headers add to a datagram's data on the wire.
const HEADERS: usize = 70;
const FIRST_WINDOW: f32 = 10.0 * SEGMENT;
/// What all the senders to one receiver keep between them: with no loss, and from `HEAVY_LOSS` on.
/// Loss that lasts comes from a bad link or from a flow that ignores it, as BBR does. Backing off
/// further cures neither, and a queue that is always full shuts out a flow that has nothing in it.
const FLOORS: [f32; 2] = [3.0 * SEGMENT, 8.0 * SEGMENT];
const HEAVY_LOSS: f32 = 0.1;
const LEAST_WINDOW: f32 = SEGMENT / 16.0;
/// The weight of one datagram in the rate of loss.
const LOSS_WEIGHT: f32 = 1.0 / 64.0;
/// What is left of the window after a round trip with congestion, as in CUBIC.
const BACK_OFF: f32 = 0.7;
/// See `grow`.
const LEAST_STEP: f32 = 0.008;
/// A delay that is shorter may be the hosts' own.
const VISIBLE_QUEUE: Nanos = 50_000;
/// How early a paced burst may go, which makes up for a timer that is late.
const SLACK: Nanos = 50_000;
const LONGEST_PAUSE: Nanos = 100_000_000;

/// Datagrams, and the bytes of data in them.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub datagrams: usize,
    pub bytes: usize,
}

impl Load {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.datagrams += other.datagrams;
        self.bytes += other.bytes;
    }

    #[inline]
    pub fn remove(&mut self, other: Self) {
        self.datagrams -= other.datagrams;
        self.bytes -= other.bytes;
    }

    #[inline]
    pub fn on_wire(self) -> usize {
        self.bytes + self.datagrams * HEADERS
    }

    #[inline]
    fn in_socket(self) -> usize {
        self.bytes + self.datagrams * room::BOOKKEEPING
    }
}

/// What one acknowledgement has confirmed. All but `load` is about the newest datagram of it.
pub struct Delivery {
    pub load: Load,
    pub sent_at: Nanos,
    /// The bytes that were on the wire once it had left.
    pub flight: u32,
    pub round_trip: Nanos,
}

pub struct Window {
    size: f32,
    /// Until the first loss it doubles with each round trip.
    is_starting: bool,
    share: Share,
    /// What the receiver has said.
    room: usize,
    senders: u8,
    loss_rate: f32,
    /// Zero before the first sample.
    least_round_trip: Nanos,
    latest_round_trip: Nanos,
    /// Losses of what was sent before this have been answered.
    cut_at: Nanos,
    /// How many more bytes of those that cut has allowed for.
    covered: f32,
    /// When it last held anything back. A window that is not used does not grow.
    limited_at: Nanos,
    /// When all that has been sent would have left at the paced rate.
    paced_until: Nanos,
    /// The bytes sent since an acknowledgement was asked for.
    unasked: usize,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: FIRST_WINDOW,
            is_starting: true,
            share: Share::new(4.0 * FIRST_WINDOW),
            room: room::FIRST,
            senders: 1,
            loss_rate: 0.0,
            least_round_trip: 0,
            latest_round_trip: 0,
            cut_at: 0,
            covered: 0.0,
            limited_at: 0,
            paced_until: 0,
            unasked: 0,
        }
    }
}

impl Window {
    #[inline]
    pub fn set_room(&mut self, room: usize, senders: u8) {
        (self.room, self.senders) = (room.max(room::LEAST), senders.max(1));
        if self.size == FIRST_WINDOW && senders > 1 {
            self.size = self.first();
        }
    }

    /// The senders to one receiver start with one first window between them, or nearly.
    fn first(&self) -> f32 {
        (FIRST_WINDOW / f32::from(self.senders)).max(SEGMENT)
    }

    /// The bytes that may be on the wire.
    #[inline]
    pub fn limit(&self) -> f32 {
        self.share.limit(self.size.min(self.room as f32))
    }

    /// Until when pacing holds everything back.
    #[inline]
    pub fn paused_until(&self, flight: Load) -> Nanos {
        let is_fresh = flight.datagrams == 0 && self.size >= SEGMENT;
        if is_fresh { 0 } else { self.paced_until.saturating_sub(SLACK) }
    }

    /// How many of `want` bytes may go now, in datagrams of `piece` bytes: none, all, or at least
    /// the lesser of a piece and a segment.
    #[inline]
    pub fn allowance(&mut self, want: usize, piece: usize, flight: Load, now: Nanos) -> usize {
        if self.paused_until(flight) > now {
            self.limited_at = if self.size < SEGMENT { now } else { self.limited_at };
            return 0;
        }
        let (limit, least) = (self.limit() as usize, piece.min(SEGMENT as usize - HEADERS));
        // With three bursts in flight, a lost acknowledgement leaves others to come. Where there are
        // that many senders, they keep the link busy for each other.
        let burst = want.min(if self.senders < 3 { limit / 3 } else { limit }.max(least));
        let by_window = (limit + least / 2).saturating_sub(flight.on_wire());
        let by_room = self.room.saturating_sub(flight.in_socket()) * 3 / 4;
        let free = if flight.datagrams == 0 { burst } else { by_window.min(by_room) };
        if burst.min(free) < want || self.size < SEGMENT {
            self.limited_at = now;
        }
        let len = if burst > least { burst.min(self.paced_burst().max(6 * least)) } else { burst };
        match len.min(free) {
            // A sliver would cost a system call of its own, and an acknowledgement is on its way.
            short if short < len.min(least).max(len / 2) => 0,
            len if len < want && len > piece => len / piece * piece,
            len => len,
        }
    }

    /// What leaves in twice the slack, so that a long path's window never meets a queue at once.
    fn paced_burst(&self) -> usize {
        (self.limit() * (2 * SLACK) as f32 / self.least_round_trip.max(1) as f32) as usize
    }

    /// Counts a burst, which `flight` includes. True if it should ask for an acknowledgement.
    #[inline]
    pub fn sent(&mut self, burst: Load, flight: Load, smoothed: Nanos, now: Nanos) -> bool {
        let limit = self.limit();
        // A queue's delay must not slow the pace, since acknowledgements already come at its rate.
        let period = match (self.size < SEGMENT, self.is_starting) {
            (true, _) => smoothed as f32,
            (false, true) => self.least_round_trip as f32 / 2.0,
            (false, false) => self.least_round_trip as f32 / 1.25,
        };
        let pause = (period * burst.on_wire() as f32 / limit) as Nanos;
        self.paced_until = (self.paced_until.max(now) + pause).min(now + LONGEST_PAUSE);
        self.unasked += burst.on_wire();
        let is_filling =
            3 * flight.on_wire() > limit as usize || 2 * flight.in_socket() > self.room;
        let asks = is_filling && 6 * self.unasked >= limit as usize;
        self.unasked *= usize::from(!asks);
        asks
    }

    #[inline]
    pub fn timed(&mut self, round_trip: Nanos) {
        self.latest_round_trip = round_trip;
        if self.least_round_trip == 0 || 2 * round_trip < self.least_round_trip {
            // The pause was reckoned from a time in which the peer was not polling.
            self.paced_until = 0;
        }
        if self.least_round_trip == 0 || round_trip < self.least_round_trip {
            self.least_round_trip = round_trip.max(1);
        }
    }

    /// Follows `timed`.
    #[inline]
    pub fn delivered(&mut self, delivery: &Delivery, now: Nanos) {
        if self.loss_rate > LOSS_WEIGHT / 16.0 {
            self.loss_rate *= (1.0 - LOSS_WEIGHT).powi(delivery.load.datagrams as i32);
        }
        if self.limited_at >= delivery.sent_at {
            self.grow(delivery, now);
        }
    }

    fn grow(&mut self, delivery: &Delivery, now: Nanos) {
        let usable = self.size.min(self.room as f32);
        let is_welcome = self.share.delivered(delivery, usable, self.least_round_trip, now);
        if !is_welcome || delivery.sent_at < self.cut_at || usable < self.size {
            return;
        }
        let (bytes, segments) = (delivery.load.on_wire() as f32, self.size / SEGMENT);
        // The share by which one segment's arrival widens it. The loss that it settles at is about
        // three times this, so a small window grows by less than TCP's segment in a round trip; and
        // the senders to one receiver grow by that together. A large one keeps up with CUBIC.
        let senders = f32::from(self.senders);
        let together =
            ((segments * senders).powi(-2) / senders.min(2.0)).clamp(LEAST_STEP, 1.0 / 16.0);
        let in_round_trip = (segments.sqrt() / 8.0).max(1.0) * self.share.eagerness();
        let step = together.min(in_round_trip * segments.powi(-2));
        self.size += if self.is_starting { bytes } else { bytes * step * segments };
    }

    pub fn lost(&mut self, datagram: Load, sent_at: Nanos, now: Nanos) {
        self.loss_rate += (1.0 - self.loss_rate) * LOSS_WEIGHT;
        self.is_starting = false;
        let before = self.share.cap(self.size.min(self.room as f32));
        let queue = self.latest_round_trip.saturating_sub(self.least_round_trip);
        let (len, most) = (datagram.on_wire() as f32, before * (1.0 - BACK_OFF));
        let cut = if sent_at < self.cut_at {
            self.covered -= len;
            (-self.covered).clamp(0.0, len)
        } else if queue > VISIBLE_QUEUE.max(self.least_round_trip / 4) {
            (self.cut_at, self.covered) = (now, most - len);
            most
        } else {
            len
        };
        let shared = FLOORS[0] + (FLOORS[1] - FLOORS[0]) * (self.loss_rate / HEAVY_LOSS).min(1.0);
        let floor = (shared / f32::from(self.senders)).max(LEAST_WINDOW);
        self.size = (before - cut.min(most)).max(floor.min(self.size));
    }

    /// The losses so far had another cause than congestion.
    pub fn forget_losses(&mut self) {
        self.size = self.size.max(self.first());
        (self.is_starting, self.loss_rate, self.paced_until) = (true, 0.0, 0);
    }
}
