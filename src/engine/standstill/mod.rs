//! Small sends that wait for a receiver which is waiting itself.
//!
//! While a small offer is unmatched, the protocol wants a flush at every poll, and each flush ends
//! here. So no other poll pays for this. The offers are buffered once nothing moves; if the budget
//! is full and the program waits, the default budget grows.

pub(super) mod memory;
mod timer;

use std::cell::Cell;
use std::time::{Duration, Instant};

use tagwire_transports::PeerId;

use self::timer::{Due, Look, Timer};
use super::Engine;
use super::arrivals::Arrivals;
use crate::Settings;
use crate::report::warning::warn;

/// The first step for a program that only looks now and then. Each makes the growth fourfold.
const SMALL_STEP: u64 = 16 << 10;
/// The most that a simulated endpoint holds, since it has no host to ask.
const SIMULATED_SHARE: u64 = 64 << 20;

thread_local! {
    static IS_THE_PROGRAMS: Cell<bool> = const { Cell::new(true) };
}

/// Says that this thread's polls and sleeps are no sign that the program waits.
pub(crate) fn never_waits() {
    IS_THE_PROGRAMS.set(false);
}

pub(super) fn is_the_programs() -> bool {
    IS_THE_PROGRAMS.get()
}

pub(super) struct Standstill {
    timer: Timer,
    budget: u64,
    may_grow: bool,
    is_simulated: bool,
    /// When the host's clock was first read.
    origin: Option<Instant>,
    has_warned: bool,
}

impl Standstill {
    pub fn new(settings: &Settings) -> Self {
        Self {
            timer: Timer::default(),
            budget: settings.unexpected_budget() as u64,
            may_grow: settings.unexpected_limit.is_none(),
            is_simulated: false,
            origin: None,
            has_warned: false,
        }
    }

    /// Takes nothing from the host from here on.
    pub fn simulate(&mut self) {
        self.is_simulated = true;
    }

    /// How much of this wish may be added to a budget that has grown by so much.
    fn allowed(&self, wish: u64, grown: u64) -> u64 {
        let size = self.budget + grown;
        wish.min(match self.is_simulated {
            true => SIMULATED_SHARE.saturating_sub(size),
            false => memory::room_beyond(size),
        })
    }
}

impl Engine {
    pub(super) fn is_simulated(&self) -> bool {
        self.standstill.is_simulated
    }

    /// Whether small offers wait that it may yet take into buffers.
    pub(super) fn may_buffer_more(&mut self) -> bool {
        self.arrivals
            .protocol
            .unbuffered()
            .is_some_and(|it| !it.is_full || self.standstill.may_grow)
    }

    fn warn_of_standstill(&mut self, held: u64) {
        if !std::mem::replace(&mut self.standstill.has_warned, true) {
            warn(format_args!(
                "{} stands still: it holds {} MiB of messages that it has \
                 not received, and its share of the host's memory allows no more, so their senders \
                 wait. Receive them earlier, or set TAGWIRE_UNEXPECTED_LIMIT higher",
                self.arrivals.directory.names.own(),
                held >> 20
            ));
        }
    }

    /// By the host's clock, or a simulated device's.
    pub(super) fn time(&mut self) -> Duration {
        match self.standstill.is_simulated {
            true => self.routes.device_time(),
            false => self.standstill.origin.get_or_insert_with(Instant::now).elapsed(),
        }
    }

    #[cold]
    pub(super) fn watch_standstill(&mut self) {
        if self.arrivals.protocol.start_prefetches(&mut self.routes) {
            self.activity.advance();
        }
        if self.arrivals.protocol.has_notes() {
            self.exchange_notes();
        }
        if self.arrivals.protocol.take_shrunk() {
            self.arrivals.queues.unexpected.shrink();
            memory::give_back();
        }
        let Some(unbuffered) = self.arrivals.protocol.unbuffered() else { return };
        let (now, by_program) = (self.time(), IS_THE_PROGRAMS.get());
        let Arrivals { protocol, queues, .. } = &self.arrivals;
        let has_requests = || !(queues.posted.is_empty() && protocol.is_quiet());
        let look = Look { now, activity: self.activity, unbuffered, by_program };
        let wish = match self.standstill.timer.look(look, has_requests) {
            None => return,
            Some(Due::Buffering) => {
                self.buffer_offers();
                return;
            }
            Some(Due::LargeStep) => unbuffered.grown.max(self.standstill.budget / 2),
            Some(Due::SmallStep) => (3 * unbuffered.grown).max(SMALL_STEP),
        };
        if self.buffer_offers() || self.arrivals.protocol.unbuffered().is_none() {
            return self.standstill.timer.restart();
        }
        if !self.standstill.may_grow {
            return self.standstill.timer.stop(now);
        }
        match self.standstill.allowed(wish, unbuffered.grown) {
            0 if self.standstill.timer.put_off(now) => self.warn_of_standstill(unbuffered.held),
            0 => {}
            step => {
                self.arrivals.protocol.grow_budget(step);
                self.buffer_offers();
                self.activity.advance();
                self.standstill.timer.restart();
            }
        }
    }

    /// True if there was room for any. The next flush asks for their data.
    fn buffer_offers(&mut self) -> bool {
        let Arrivals { protocol, queues, .. } = &mut self.arrivals;
        let unmatched = self.probes.claimed().chain(queues.unexpected.iter_mut());
        let any = protocol
            .buffer_offers(unmatched.map(|(it, message)| (PeerId(it.source), it.bits, message)));
        if any {
            self.activity.advance();
        }
        any
    }

    /// Follows the last poll before a sleep, and says how long that may last.
    pub(super) fn arm_standstill(&mut self) -> Duration {
        if self.arrivals.protocol.unbuffered().is_none() {
            return Duration::MAX;
        }
        let now = self.time();
        self.standstill.timer.sleep(now, IS_THE_PROGRAMS.get())
    }
}
