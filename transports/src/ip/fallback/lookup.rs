//! Asks a peer for its whole address, given only the brief that its name has room for.
//!
//! ```text
//! brief:   boot u64 | network namespace u32 | udp port u16 | tcp port u16 | addresses
//! address: prefix length u8, plus 64 for IPv6 | 4 or 16 bytes of IP address
//! ```
//! The question goes to every address by udp, and by tcp if that brings nothing. The peer answers
//! and keeps nothing, so whichever transport is best for the two then starts as usual.

use std::net::IpAddr;
use std::time::Duration;

use hashbrown::HashMap;
use zerocopy::{FromBytes, IntoBytes};

use super::part::Part;
use super::peers::Candidate;
use super::probing::{ASK, TELL, UNLABELLED};
use super::search::{LONGEST_STEP, STEP, UDP_ALONE};
use super::{Event, Ip};
use crate::ip::address::{Address, IfAddr, NetNamespace, Unreachable};
use crate::ip::findings::{Finding, Findings};
use crate::reliable::silence::OVERDUE;
use crate::reliable::{NEVER, Nanos};
use crate::{Fault, LinkId, PeerId, Silence, Sink};

const IPV6: u8 = 64;

struct Lookup {
    name: PeerId,
    theirs: Part,
    /// None if udp is not shared.
    candidates: Vec<Candidate>,
    tcp: LinkId,
    /// The time that it has been given, which leaves out this process's own pauses.
    waited: Nanos,
    due: Nanos,
}

/// Those under way, by the identity that is asked.
pub struct Lookups {
    table: HashMap<u64, Lookup>,
    due: Nanos,
    pub patience: Nanos,
}

impl Lookups {
    pub fn new(patience: Nanos) -> Self {
        Self { table: HashMap::new(), due: NEVER, patience }
    }

    /// When the next is due, by the clock of [`Ip`] itself.
    #[inline]
    pub fn deadline(&self) -> Option<Nanos> {
        (!self.table.is_empty()).then_some(self.due)
    }

    pub fn on_failure(&mut self, id: u64, index: u32, finding: Finding) {
        let Some(lookup) = self.table.get_mut(&id) else { return };
        for it in lookup.candidates.iter_mut().filter(|it| u32::from(it.index) == index) {
            it.finding = finding;
        }
    }
}

fn read_brief(id: u64, bytes: &[u8]) -> Option<Part> {
    let (netns, rest) = NetNamespace::read_from_prefix(bytes).ok()?;
    let (&[a, b, c, d], mut rest) = rest.split_first_chunk()?;
    let mut udp = Address { id, netns, port: u16::from_le_bytes([a, b]), if_addrs: <_>::default() };
    while let Some((&mark, tail)) = rest.split_first() {
        let ip: IpAddr;
        (ip, rest) = match mark {
            ..IPV6 => tail.split_first_chunk::<4>().map(|(ip, rest)| ((*ip).into(), rest))?,
            _ => tail.split_first_chunk::<16>().map(|(ip, rest)| ((*ip).into(), rest))?,
        };
        let prefix = mark.checked_sub(IPV6).unwrap_or(mark);
        udp.if_addrs.push(IfAddr { ip, prefix, mtu: u16::MAX, routed: true });
    }
    let is_sound = (1..=Address::MAX_IF_ADDRS).contains(&udp.if_addrs.len());
    is_sound.then_some(Part { udp, tcp_port: u16::from_le_bytes([c, d]) })
}

impl Ip {
    /// Its ports, and as many of its addresses as fit in `room` bytes, routed ones first.
    pub fn brief(&self, room: usize) -> Vec<u8> {
        let Part { udp, tcp_port } = &self.local;
        let ports = [udp.port, *tcp_port].map(u16::to_le_bytes);
        let (mut bytes, mut if_addrs) =
            ([udp.netns.as_bytes(), ports.as_bytes()].concat(), udp.if_addrs.clone());
        if_addrs.sort_by_key(|it| (it.ip.is_loopback(), !it.routed));
        for IfAddr { ip, prefix, .. } in if_addrs {
            let next = match ip {
                IpAddr::V4(ip) => [&[prefix][..], &ip.octets()].concat(),
                IpAddr::V6(ip) => [&[IPV6 + prefix][..], &ip.octets()].concat(),
            };
            if bytes.len() + next.len() <= room {
                bytes.extend(next);
            }
        }
        bytes
    }

    fn plan_lookup(&self, name: PeerId, id: u64, brief: &[u8]) -> Result<Lookup, Unreachable> {
        let theirs = read_brief(id, brief).ok_or(Unreachable::Damaged)?;
        let (all, shared) = (self.local.udp.candidates(&theirs.udp)?, self.local.shares(&theirs));
        let candidates = all.iter().filter(|_| shared[0]).map(Candidate::new).collect();
        let lookup = Lookup { name, theirs, candidates, tcp: LinkId::NONE, waited: 0, due: 0 };
        shared.contains(&true).then_some(lookup).ok_or(Unreachable::Protocols)
    }

    /// Whether the endpoint with this brief can be asked.
    pub fn can_look_up(&self, id: u64, brief: &[u8]) -> Result<(), Unreachable> {
        self.plan_lookup(PeerId(0), id, brief).map(drop)
    }

    /// Starts to ask, unless that is under way. It ends in [`Sink::learned`] or [`Sink::lost`].
    pub fn look_up(&mut self, peer: PeerId, id: u64, brief: &[u8]) {
        if self.lookups.table.contains_key(&id) {
            return;
        }
        match self.plan_lookup(peer, id, brief) {
            Ok(lookup) => {
                self.lookups.table.insert(id, lookup);
                self.lookups.due = self.lookups.due.min(self.ask(id).unwrap_or(NEVER));
            }
            Err(why) => _ = self.add_lost(peer, Fault::Other(why.to_string())),
        }
    }

    /// Stops asking this endpoint, and says which peer it is, if it was being asked.
    pub fn end_lookup(&mut self, id: u64) -> Option<PeerId> {
        let lookup = self.lookups.table.remove(&id)?;
        if let Some(tcp) = self.tcp.as_mut().filter(|_| lookup.tcp != LinkId::NONE) {
            tcp.decline(lookup.tcp);
        }
        Some(lookup.name)
    }

    /// Asks once more, and says when to do so again.
    fn ask(&mut self, id: u64) -> Option<Nanos> {
        let (now, lookup) = (self.time(), self.lookups.table.get_mut(&id)?);
        if let Some(udp) = &mut self.udp {
            let question = [&[ASK], udp.address()].concat();
            for it in &lookup.candidates {
                udp.signal(id, it.destination.to, it.index.into(), &question);
            }
        }
        let is_udp_hopeful = lookup.candidates.iter().any(|it| it.finding == Finding::Silent);
        let needs_tcp = !is_udp_hopeful || lookup.waited >= UDP_ALONE || self.peers.any_has_fallen;
        if let Some(tcp) = self.tcp.as_mut().filter(|_| needs_tcp && lookup.theirs.tcp_port != 0)
            && lookup.tcp == LinkId::NONE
        {
            lookup.tcp = tcp.inquire(lookup.name, &lookup.theirs.tcp());
        }
        let step = lookup.waited.clamp(STEP, LONGEST_STEP);
        (lookup.waited, lookup.due) = (lookup.waited + step, now + step);
        Some(lookup.due)
    }

    pub(super) fn on_ask(&mut self, from: u64, address: &[u8]) -> Option<()> {
        let theirs = Address::parse(address).filter(|it| it.id == from)?;
        let (udp, answer) = (self.udp.as_mut()?, [&[TELL], &self.introduction[..]].concat());
        for (_, destination) in self.local.udp.candidates(&theirs).ok()? {
            udp.signal(from, destination.to, UNLABELLED, &answer);
        }
        Some(())
    }

    pub(super) fn on_tell(&mut self, from: u64, address: &[u8]) {
        let learned = self.end_lookup(from).map(|name| (name, Event::Learned(address.into())));
        self.events.extend(learned);
    }

    #[cold]
    pub(super) fn advance_lookups(&mut self, sink: &mut impl Sink) -> bool {
        while let Some((from, address)) = self.tcp.as_mut().and_then(|tcp| tcp.take_answer()) {
            self.on_tell(from, &address);
        }
        let (now, mut worked) = (self.time(), false);
        if self.lookups.due <= now {
            let due = self.lookups.table.iter().filter(|(_, it)| it.due <= now).map(|(&id, _)| id);
            for id in due.collect::<Vec<_>>() {
                match self.judge_lookup(&self.lookups.table[&id], sink) {
                    Some(fault) => {
                        self.end_lookup(id).into_iter().for_each(|it| sink.lost(it, fault.clone()));
                        worked = true;
                    }
                    None => _ = self.ask(id),
                }
            }
            self.lookups.due = self.lookups.table.values().map(|it| it.due).min().unwrap_or(NEVER);
        }
        worked
    }

    fn judge_lookup(&self, lookup: &Lookup, sink: &mut impl Sink) -> Option<Fault> {
        let udp = lookup.candidates.iter().map(|it| ("udp", it.destination.to, it.finding));
        let tcp = self.tcp.as_ref().filter(|_| lookup.tcp != LinkId::NONE);
        let found =
            Findings(udp.chain(tcp.into_iter().flat_map(|it| it.findings(lookup.tcp).0)).collect());
        let describe = || {
            format!(
                "it has not answered in {:?} since the first contact, which was by its name; \
                 {found}; check whether it is stopped, the firewall and TAGWIRE_DEVICES",
                Duration::from_nanos(lookup.waited)
            )
        };
        if lookup.waited >= self.lookups.patience {
            return Some(Fault::Unanswered(describe() + ", or raise TAGWIRE_PEER_TIMEOUT"));
        }
        if lookup.waited >= OVERDUE[0] {
            sink.silent(lookup.name, Silence { description: describe(), is_owed: false });
        }
        let has_tried_all = tcp.is_some() || !self.local.shares(&lookup.theirs)[1];
        found.verdict(lookup.waited).filter(|_| has_tried_all)
    }
}
