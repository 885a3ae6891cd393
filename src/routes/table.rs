//! A list of networks of different types: `()`, or a first network and the rest.
//!
//! The compiler unrolls each method, so a message meets no loop and no indirect call.

use tagwire_transports::{Header, Lane, LinkId, Sink};

use super::network::{Kind, Network, OpenNetwork, Paced};
use super::opening::{Host, Missing};
use super::pace::{Pace, PollTimer};
use crate::Result;
use crate::address::Address;

/// One network of a table.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub kind: &'static Kind,
    pub network: Result<&'a dyn Network, &'a Missing>,
}

/// Networks are numbered from zero. A number past the end names one that takes nothing.
pub(super) trait Table: Sized {
    const LEN: u32;

    /// Opens them in order, so the later ones get the room that is left in the address.
    fn open(host: &mut Host) -> Result<Self>;
    fn get(&self, nth: u32) -> Option<Entry<'_>>;
    fn get_mut(&mut self, nth: u32) -> Option<&mut dyn Network>;
    fn timer(&mut self, nth: u32) -> Option<&mut PollTimer>;
    fn any_is_used(&self) -> bool;
    fn any_is_used_by_system_call(&self) -> bool;
    /// Counts one of the engine's polls. If any network is due now, `poll` has to follow.
    fn count_poll(&mut self) -> bool;
    fn any_is_due(&self) -> bool;
    /// Makes each of them due at the next poll.
    fn poll_next(&mut self);
    /// With `WITHOUT_KERNEL`, a network that takes system calls refuses.
    fn send<const WITHOUT_KERNEL: bool>(
        &mut self,
        nth: u32,
        link: LinkId,
        header: Header,
        payload: &[u8],
    ) -> bool;
    fn send_pieces(
        &mut self,
        nth: u32,
        link: LinkId,
        len: usize,
        fill: impl FnMut(&mut [u8]) -> Header,
    ) -> bool;
    fn send_with(
        &mut self,
        nth: u32,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool;
    /// Polls those that are due. `has_better` says whether a route before them all reaches a peer.
    fn poll(&mut self, sink: &mut impl Sink, has_better: impl Fn(&Address) -> bool + Copy) -> bool;

    fn iter(&self) -> impl DoubleEndedIterator<Item = Entry<'_>> {
        (0..Self::LEN).filter_map(|nth| self.get(nth))
    }

    fn quicken(&mut self, nth: u32, pace: Pace) {
        self.timer(nth).into_iter().for_each(|timer| timer.quicken(pace));
    }

    fn wake(&mut self, nth: u32) {
        self.timer(nth).into_iter().for_each(PollTimer::wake);
    }
}

impl<N: OpenNetwork, Rest: Table> Table for (Paced<N>, Rest) {
    const LEN: u32 = 1 + Rest::LEN;

    fn open(host: &mut Host) -> Result<Self> {
        Ok((Paced::open(host)?, Rest::open(host)?))
    }

    fn get(&self, nth: u32) -> Option<Entry<'_>> {
        let first = || Entry { kind: N::KIND, network: self.0.get().map(|network| network as _) };
        if nth == 0 { Some(first()) } else { self.1.get(nth - 1) }
    }

    #[inline]
    fn get_mut(&mut self, nth: u32) -> Option<&mut dyn Network> {
        if nth == 0 { self.0.get_mut().ok().map(|it| it as _) } else { self.1.get_mut(nth - 1) }
    }

    fn timer(&mut self, nth: u32) -> Option<&mut PollTimer> {
        if nth == 0 { Some(&mut self.0.timer) } else { self.1.timer(nth - 1) }
    }

    #[inline(always)]
    fn any_is_used(&self) -> bool {
        self.0.timer.is_used() || self.1.any_is_used()
    }

    #[inline(always)]
    fn any_is_used_by_system_call(&self) -> bool {
        (N::KIND.polls_by_system_call && self.0.timer.is_used())
            || self.1.any_is_used_by_system_call()
    }

    #[inline(always)]
    fn count_poll(&mut self) -> bool {
        self.0.timer.count_poll() | self.1.count_poll()
    }

    #[inline(always)]
    fn any_is_due(&self) -> bool {
        self.0.timer.is_due() || self.1.any_is_due()
    }

    #[inline(always)]
    fn poll_next(&mut self) {
        self.0.timer.poll_next();
        self.1.poll_next();
    }

    #[inline(always)]
    fn send<const WITHOUT_KERNEL: bool>(
        &mut self,
        nth: u32,
        link: LinkId,
        header: Header,
        payload: &[u8],
    ) -> bool {
        match nth {
            0 if WITHOUT_KERNEL && N::KIND.polls_by_system_call => false,
            0 => self.0.send(link, header, payload),
            _ => self.1.send::<WITHOUT_KERNEL>(nth - 1, link, header, payload),
        }
    }

    #[inline(always)]
    fn send_pieces(
        &mut self,
        nth: u32,
        link: LinkId,
        len: usize,
        fill: impl FnMut(&mut [u8]) -> Header,
    ) -> bool {
        match nth {
            0 => self.0.send_pieces(link, len, fill),
            _ => self.1.send_pieces(nth - 1, link, len, fill),
        }
    }

    #[inline(always)]
    fn send_with(
        &mut self,
        nth: u32,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        match nth {
            0 => self.0.send_with(link, lane, want, fill),
            _ => self.1.send_with(nth - 1, link, lane, want, fill),
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink, has_better: impl Fn(&Address) -> bool + Copy) -> bool {
        let (first, rest) = self;
        let worked = first.timer.is_due() && first.poll(sink, has_better);
        let first = &*first;
        // Asked first, since even making the closure takes time.
        (rest.any_is_due() && rest.poll(sink, move |it| has_better(it) || first.reaches(it)))
            | worked
    }
}

impl Table for () {
    const LEN: u32 = 0;

    fn open(_: &mut Host) -> Result<Self> {
        Ok(())
    }

    fn get(&self, _: u32) -> Option<Entry<'_>> {
        None
    }

    fn get_mut(&mut self, _: u32) -> Option<&mut dyn Network> {
        None
    }

    fn timer(&mut self, _: u32) -> Option<&mut PollTimer> {
        None
    }

    fn any_is_used(&self) -> bool {
        false
    }

    fn any_is_used_by_system_call(&self) -> bool {
        false
    }

    fn count_poll(&mut self) -> bool {
        false
    }

    fn any_is_due(&self) -> bool {
        false
    }

    fn poll_next(&mut self) {}

    fn send<const WITHOUT_KERNEL: bool>(&mut self, _: u32, _: LinkId, _: Header, _: &[u8]) -> bool {
        false
    }

    fn send_pieces(
        &mut self,
        _: u32,
        _: LinkId,
        _: usize,
        _: impl FnMut(&mut [u8]) -> Header,
    ) -> bool {
        false
    }

    fn send_with(
        &mut self,
        _: u32,
        _: LinkId,
        _: Lane,
        _: usize,
        _: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        false
    }

    fn poll(&mut self, _: &mut impl Sink, _: impl Fn(&Address) -> bool + Copy) -> bool {
        false
    }
}
