//! A model of one process's adapter, which does as the cache says and keeps its own books.

use std::collections::{BTreeMap, BTreeSet};

use tagwire_conn_cache::{Conn, Details, Host, Kind, Link, Reason, Signal};

use crate::Flaw;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pair {
    Made,
    Connected,
    Open,
    Stopped,
    /// Until its last-WQE event.
    Retiring,
}

#[derive(Clone, Default, Hash)]
pub struct Adapter {
    pub number: u32,
    pub flaw: Option<Flaw>,
    pub pairs: BTreeMap<Conn, Pair>,
    pub signals: Vec<(Conn, Signal)>,
    /// Links that wait for a connection.
    pub asked: BTreeSet<Link>,
    /// Connections in their grace period, and whether each has used it.
    pub grace_periods: BTreeMap<Conn, bool>,
    /// The connection of each frame that has not completed.
    pub posted: Vec<Conn>,
    /// Connections whose transfers are called off.
    pub failed: BTreeSet<Conn>,
    /// Frames sent to each peer, and taken from each.
    pub sent: [u32; 3],
    pub taken: [u32; 3],
    pub refuses_next: bool,
    pub complaint: Option<&'static str>,
}

impl Adapter {
    pub fn route(&self, link: Link) -> Option<Conn> {
        let mut open = self.pairs.iter().filter(|(_, pair)| **pair == Pair::Open);
        open.find_map(|(&conn, _)| (conn.link == link).then_some(conn))
    }

    fn require(&mut self, holds: bool, complaint: &'static str) {
        self.complaint = self.complaint.or((!holds).then_some(complaint));
    }

    fn go(&mut self, conn: Conn, from: Option<Pair>, to: Pair) {
        let before = self.pairs.insert(conn, to);
        self.require(before == from, "a call out of order");
    }

    fn details(&self, conn: Conn) -> Details {
        [self.number, conn.link.kind as u32, conn.generation.into(), 0, 0]
    }

    fn check(&mut self, Conn { link, generation }: Conn, theirs: Details) {
        let far_end = [link.peer, link.kind.opposite() as u32, generation.into(), 0, 0];
        self.require(theirs == far_end, "connected to the wrong queue pair");
    }
}

impl Host for Adapter {
    fn signal(&mut self, conn: Conn, signal: Signal) {
        self.signals.push((conn, signal));
    }

    fn create(&mut self, conn: Conn) -> Result<Details, Reason> {
        if std::mem::take(&mut self.refuses_next) {
            return Err(Reason::Refused);
        }
        self.go(conn, None, Pair::Made);
        Ok(self.details(conn))
    }

    fn connect(&mut self, conn: Conn, offer: Details) -> Result<Details, Reason> {
        self.check(conn, offer);
        self.go(conn, Some(Pair::Made), Pair::Connected);
        Ok(self.details(conn))
    }

    fn open(&mut self, conn: Conn, ready: Details, in_grace_period: bool) -> Result<(), Reason> {
        self.check(conn, ready);
        self.go(conn, Some(Pair::Connected), Pair::Open);
        self.require(
            !in_grace_period || conn.link.kind != Kind::XrcReceive,
            "a turn for a receiver",
        );
        self.grace_periods.extend(in_grace_period.then_some((conn, false)));
        Ok(())
    }

    fn stop(&mut self, conn: Conn, reason: Reason) {
        self.failed.extend((reason != Reason::Evicted).then_some(conn));
        self.grace_periods.remove(&conn);
        self.pairs.entry(conn).and_modify(|pair| *pair = Pair::Stopped);
    }

    fn drain(&mut self, conn: Conn) -> Option<u32> {
        if self.flaw == Some(Flaw::DrainsEarly) {
            return Some(0);
        }
        (!self.posted.contains(&conn)).then_some(self.sent[conn.link.peer as usize])
    }

    fn ended(&mut self, link: Link, _: u8) {
        self.asked.remove(&link);
    }

    fn has_arrived(&mut self, conn: Conn, last: u32) -> bool {
        self.taken[conn.link.peer as usize] >= last || self.flaw == Some(Flaw::IgnoresFinalNumber)
    }

    fn destroy(&mut self, conn: Conn) -> bool {
        let Some(pair) = self.pairs.get_mut(&conn) else { return true };
        if self.flaw == Some(Flaw::ForgetsToDestroy) {
            return true;
        }
        *pair = Pair::Retiring;
        false
    }
}
