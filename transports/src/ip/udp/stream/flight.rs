//! The datagrams that are on their way to a peer, and the bytes of those that were lost.
//!
//! As on UD, a datagram is lost only on evidence: the peer has echoed a later one, lacks its bytes,
//! and the usual disorder has passed. So a peer that is merely not polling is sent nothing twice.

use std::collections::VecDeque;
use std::ops::Range;

use crate::ip::udp::congestion::Load;
use crate::ip::udp::wire::{Span, widen};
use crate::reliable::{Delay, NEVER, Nanos, Seq};

/// Datagrams that left together, with bytes and serials in a row.
#[derive(Clone, Copy)]
pub struct Sent {
    start: u64,
    len: u16,
    /// The length of each but the last.
    pub piece: u16,
    datagrams: u16,
    serial: Seq,
    pub at: Nanos,
    /// The bytes on the wire, with these.
    pub flight: u32,
}

impl Sent {
    fn span(&self) -> Range<u64> {
        self.start..self.start + u64::from(self.len)
    }

    pub fn load(&self) -> Load {
        Load { datagrams: self.datagrams.into(), bytes: self.len.into() }
    }

    /// The first of several, and the rest.
    fn split(self) -> (Self, Self) {
        let (len, start) = (self.len - self.piece, self.start + u64::from(self.piece));
        let (datagrams, serial) = (self.datagrams - 1, Seq(self.serial.0.wrapping_add(1)));
        let rest = Self { start, len, piece: self.piece.min(len), datagrams, serial, ..self };
        let flight = self.flight - rest.load().on_wire() as u32;
        (Self { len: self.piece, datagrams: 1, flight, ..self }, rest)
    }
}

/// What a peer says that it has.
pub struct Report<'a> {
    pub echo: Seq,
    pub ack: u64,
    pub spans: &'a [Span],
    /// Whether it has nothing else.
    pub is_complete: bool,
}

impl Report<'_> {
    #[inline]
    fn covers(&self, Range { start, end }: Range<u64>) -> bool {
        end <= self.ack || {
            let at = self.spans.partition_point(|it| widen(it.end, self.ack) < end);
            self.spans.get(at).is_some_and(|it| widen(it.start, self.ack) <= start)
        }
    }
}

#[derive(Default)]
pub struct Flight {
    /// In order of serial.
    sent: VecDeque<Sent>,
    /// Single datagrams that a later one has overtaken, and since when.
    overtaken: VecDeque<(Sent, Nanos)>,
    /// Of both.
    pub load: Load,
    /// What is to be sent again.
    lost: VecDeque<Range<u64>>,
}

impl Flight {
    #[inline]
    pub fn push(&mut self, start: u64, burst: Load, piece: usize, serial: Seq, at: Nanos) {
        self.load.add(burst);
        let [len, piece, datagrams] =
            [burst.bytes, piece.min(burst.bytes), burst.datagrams].map(|it| it as u16);
        let flight = self.load.on_wire() as u32;
        self.sent.push_back(Sent { start, len, piece, datagrams, serial, at, flight });
    }

    /// Passes on those that have arrived, the newest last.
    #[inline]
    pub fn acknowledge(
        &mut self,
        report: &Report,
        delay: &mut Delay,
        now: Nanos,
        mut delivered: impl FnMut(Sent),
    ) {
        if !(self.overtaken.is_empty() && self.lost.is_empty()) {
            self.lost.retain(|span| !report.covers(span.clone()));
            self.overtaken.retain(|&(sent, since)| {
                let has_arrived = report.covers(sent.span());
                if has_arrived {
                    delay.saw_late(now - since);
                    self.load.remove(sent.load());
                    delivered(sent);
                }
                !has_arrived
            });
        }
        while let Some(&burst) = self.sent.front().filter(|it| report.echo.since(it.serial) >= 0) {
            let is_echoed = report.echo.since(burst.serial) + 1 >= burst.datagrams.into();
            let is_alike = burst.datagrams == 1 || is_echoed && report.covers(burst.span());
            let parts = (!is_alike).then(|| burst.split());
            let sent = parts.map_or(burst, |(first, _)| first);
            if report.covers(sent.span()) {
                self.load.remove(sent.load());
                delivered(sent);
            } else if report.is_complete {
                self.overtaken.push_back((sent, now));
            } else {
                break;
            }
            match parts {
                Some((_, rest)) => self.sent[0] = rest,
                None => _ = self.sent.pop_front(),
            }
        }
    }

    /// When `take_loss` will next find one.
    #[inline]
    pub fn next_loss(&self, delay: &Delay) -> Nanos {
        self.overtaken.front().map_or(NEVER, |(_, since)| since + delay.grace())
    }

    /// A datagram that is now taken for lost. Its bytes wait to be sent again.
    pub fn take_loss(&mut self, delay: &Delay, now: Nanos) -> Option<Sent> {
        let (sent, _) = self.overtaken.pop_front_if(|(_, since)| *since + delay.grace() <= now)?;
        self.load.remove(sent.load());
        match self.lost.back_mut() {
            Some(last) if last.end == sent.start => last.end = sent.span().end,
            _ => self.lost.push_back(sent.span()),
        }
        Some(sent)
    }

    #[inline]
    pub fn has_lost(&self) -> bool {
        !self.lost.is_empty()
    }

    /// The next bytes to send again, of those from `acknowledged` on.
    pub fn first_lost(&mut self, acknowledged: u64) -> Option<Range<u64>> {
        while self.lost.pop_front_if(|it| it.end <= acknowledged).is_some() {}
        self.lost.front().map(|it| it.start.max(acknowledged)..it.end)
    }

    /// Those have been sent up to this offset.
    pub fn resent(&mut self, until: u64) {
        self.lost[0].start = until;
        self.lost.pop_front_if(|it| it.is_empty());
    }

    pub fn trim(&mut self) {
        self.sent.shrink_to_fit();
        self.overtaken.shrink_to_fit();
        self.lost.shrink_to_fit();
    }
}
