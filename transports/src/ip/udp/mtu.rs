//! Finds the longest packet that a path takes, even where ICMP does not say, as in RFC 8899.
//!
//! When long datagrams keep getting lost while acknowledgements come, the MTU falls to a safe one at
//! once. Padded datagrams, which carry nothing that could be lost, then search upwards. They travel
//! beside data, so an idle path is left alone. The first is of the greatest length, so a false alarm
//! is over in a round trip.

use crate::reliable::{Nanos, Seq};

/// What every IPv6 path takes and nearly every IPv4 one; and the least that is supported.
const SAFE: [u16; 2] = [1280, 576];
/// So many round trips with loss, in which nothing as long arrives, are taken for a black hole.
const SUSPICIOUS_ROUNDS: u8 = 4;
/// A length is given up after so many probes.
const TRIES: u8 = 4;
/// How often a path whose MTU is below its interfaces' is tried again.
const SEARCH_INTERVAL: Nanos = 30_000_000_000;

struct Search {
    /// The greatest length that may still work.
    top: u16,
    trying: u16,
    failures: u8,
    /// The probe that is under way.
    serial: Option<Seq>,
    /// Whether it began with a fall, which no probe has borne out yet.
    is_unproven: bool,
}

pub struct Mtu {
    current: u16,
    /// The lesser of the two interfaces'.
    most: u16,
    /// The longest packet that was lost since one as long arrived, in how many round trips packets
    /// were, and when the last of those was counted.
    longest_lost: u16,
    lossy_rounds: u8,
    counted_at: Nanos,
    search: Option<Search>,
    next_search: Nanos,
    /// Whether the next search follows a fall.
    has_fallen: bool,
    /// The number of the latest probe that the peer has got.
    answered: u8,
}

impl Mtu {
    /// `known` is what the kernel says of the path.
    pub fn new(most: u16, known: Option<u16>) -> Self {
        Self {
            current: known.map_or(most, |known| known.min(most)),
            most,
            longest_lost: 0,
            lossy_rounds: 0,
            counted_at: 0,
            search: None,
            next_search: 0,
            has_fallen: false,
            answered: 0,
        }
    }

    #[inline]
    pub fn get(&self) -> u16 {
        self.current
    }

    pub fn lower(&mut self, to: u16) {
        (self.current, self.search, self.longest_lost, self.lossy_rounds) = (to, None, 0, 0);
    }

    #[inline]
    pub fn delivered(&mut self, len: u16) {
        if len >= self.longest_lost {
            (self.longest_lost, self.lossy_rounds) = (0, 0);
        }
    }

    pub fn lost(&mut self, len: u16, sent_at: Nanos, now: Nanos) {
        if len > self.current || len <= SAFE[1] {
            return;
        }
        self.longest_lost = self.longest_lost.max(len);
        if sent_at >= self.counted_at {
            (self.lossy_rounds, self.counted_at) = (self.lossy_rounds + 1, now);
        }
        if self.lossy_rounds == SUSPICIOUS_ROUNDS {
            self.lower(SAFE[usize::from(self.longest_lost <= SAFE[0])]);
            (self.next_search, self.has_fallen) = (now, true);
        }
    }

    /// The length and the number of a probe, if one should go now. It has to get this serial.
    #[inline]
    pub fn probe(
        &mut self,
        serial: Seq,
        now: Nanos,
        known: impl FnOnce() -> Option<u16>,
    ) -> Option<(u16, u8)> {
        if self.current < self.most && self.search.is_none() && now >= self.next_search {
            let top = known().map_or(self.most, |known| known.min(self.most));
            let is_unproven = std::mem::take(&mut self.has_fallen);
            let search = Search { top, trying: top, failures: 0, serial: None, is_unproven };
            self.search = (top > self.current).then_some(search);
            self.next_search = now + SEARCH_INTERVAL;
        }
        let search = self.search.as_mut().filter(|it| it.serial.is_none())?;
        search.serial = Some(serial);
        Some((search.trying, self.answered.wrapping_add(1)))
    }

    /// Takes the peer's newest header. True if that proves a fall right, so that the losses before
    /// it were no sign of congestion.
    #[inline]
    pub fn heard(&mut self, echo: Seq, answered: u8) -> bool {
        let has_arrived = std::mem::replace(&mut self.answered, answered) != answered;
        let Some(search) = &mut self.search else { return false };
        if search.serial.take_if(|serial| echo.since(*serial) >= 0).is_none() {
            return false;
        }
        search.failures += 1;
        match (has_arrived, search.failures) {
            (true, _) => self.current = search.trying,
            (false, TRIES) => search.top = search.trying - 1,
            (false, _) => return false,
        }
        let proves = std::mem::take(&mut search.is_unproven) && !has_arrived;
        (search.trying, search.failures) = (search.top - (search.top - self.current) / 2, 0);
        self.search.take_if(|it| it.top == self.current);
        proves
    }
}
