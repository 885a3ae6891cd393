//! The UDP transport as the routes hold it: out of line, and hardly polled until a peer uses it.
//! Each of its polls is a system call, which a job within one host must not pay for.

use std::time::{Duration, Instant};

use tagwire_transports::ip::udp::Udp;
use tagwire_transports::{Header, Lane, Link, LinkId, PeerId, Sink, Transport};

use super::gate::Gate;
use super::missing::Missing;
use super::pace::{Pace, Turns};
use crate::address::Address;

/// The least time between polls of a socket that no peer uses, by whether one is expected to.
const EXPECTED_REST: Duration = Duration::from_micros(20);
const UNUSED_REST: Duration = Duration::from_millis(1);

pub(super) struct Sockets {
    pub udp: Result<Box<Udp>, Missing>,
    pub turns: Turns,
    /// Until when its turns are passed over.
    rests_until: Option<Instant>,
}

impl Sockets {
    pub fn new(udp: Result<Udp, Missing>) -> Self {
        Self { udp: udp.map(Box::new), turns: Turns::new(Pace::Unused), rests_until: None }
    }

    pub fn quicken(&mut self, pace: Pace) {
        self.turns.quicken(pace);
        self.poll_next();
    }

    /// Gives the socket the next poll, even if it is resting.
    pub fn poll_next(&mut self) {
        self.turns.poll_next();
        self.rests_until = None;
    }

    /// `admits` says whether a stranger may come this way.
    #[inline(never)]
    pub fn poll(&mut self, sink: &mut impl Sink, admits: impl Fn(&Address) -> bool) -> bool {
        let Ok(udp) = &mut self.udp else {
            self.turns.give_up();
            return false;
        };
        self.turns.take();
        if !self.turns.is_used() {
            let now = Instant::now();
            if self.rests_until.is_some_and(|until| now < until) {
                return false;
            }
            let rest =
                if self.turns.pace() == Pace::Expected { EXPECTED_REST } else { UNUSED_REST };
            self.rests_until = Some(now + rest);
        }
        let worked = udp.poll(&mut Gate { sink, admits });
        if worked {
            // Strays may lie ahead of a peer's first datagram.
            self.poll_next();
        }
        worked
    }

    pub fn connect(&mut self, peer: PeerId, address: &[u8]) -> Option<Link> {
        self.quicken(Pace::Used);
        self.udp.as_mut().ok().map(|udp| udp.connect(peer, address))
    }

    #[inline(never)]
    pub fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        self.udp.as_mut().is_ok_and(|udp| udp.send_with(link, lane, want, fill))
    }

    /// Takes the header in parts, so that the caller need not put it in memory for any transport.
    #[inline(never)]
    pub fn send(&mut self, link: LinkId, kind: u8, word: u32, bits: u64, payload: &[u8]) -> bool {
        self.udp.as_mut().is_ok_and(|udp| udp.send(link, Header { kind, word, bits }, payload))
    }
}
