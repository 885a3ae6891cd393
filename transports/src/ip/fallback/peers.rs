//! Which transport carries each peer, and what is kept until that is certain.

use std::net::IpAddr;
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use super::part::Part;
use crate::ip::address::{Destination, IfAddr};
use crate::ip::findings::Finding;
use crate::reliable::{NEVER, Nanos};
use crate::{Header, LinkId, PeerId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Udp,
    /// Frames go by udp, and are also kept, since tcp may have to take over.
    Trial,
    Tcp,
    Lost,
}

/// One of a peer's addresses, for udp.
pub struct Candidate {
    /// Its place among those that the peer has published.
    pub index: u8,
    pub destination: Destination,
    pub finding: Finding,
}

impl Candidate {
    pub fn new(&(index, destination): &(u8, Destination)) -> Self {
        Self { index, destination, finding: Finding::Silent }
    }
}

/// The search for a way to a peer. It ends once datagrams have gone both ways, or tcp takes over.
pub struct Search {
    pub theirs: Part,
    /// The best first.
    pub candidates: Vec<Candidate>,
    /// When the first answer was due from. Until then the search is dormant.
    pub began: Nanos,
    pub due: Nanos,
    /// A bit for each of our addresses at which the peer's answers have arrived.
    pub heard_at: u8,
    /// How many more times it asks, once some address has answered, in case a better one does.
    pub second_chances: u8,
    /// Round trips over tcp in which udp has had its chance, and whether another is under way.
    pub rounds: u8,
    pub is_in_round: bool,
    /// Whether the peer has been told that tcp takes over. Only its refusal undoes that.
    pub has_proposed: bool,
    /// Every frame so far, during a trial.
    pub kept: Vec<(Header, Box<[u8]>)>,
}

impl Search {
    pub fn new(theirs: Part, candidates: Vec<Candidate>) -> Self {
        let (heard_at, second_chances, rounds, is_in_round, has_proposed, kept) =
            Default::default();
        Self {
            theirs,
            candidates,
            began: NEVER,
            due: NEVER,
            heard_at,
            second_chances,
            rounds,
            is_in_round,
            has_proposed,
            kept,
        }
    }

    pub fn best_answer(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|it| it.finding == Finding::Accepted)
    }
}

pub struct Peer {
    pub name: PeerId,
    pub way: Way,
    /// Its links on the two transports, or [`LinkId::NONE`].
    pub udp: LinkId,
    pub tcp: LinkId,
    pub search: Option<Box<Search>>,
}

#[derive(Default)]
pub struct Peers {
    table: Vec<Peer>,
    by_name: HashMap<PeerId, u32>,
    /// How many send by udp.
    on_udp: usize,
    /// For each peer that has just come over to tcp, how many of its next frames udp has delivered.
    pub repeats: HashMap<PeerId, u32>,
    /// For a host's best address that has not answered, the one that has.
    pub detours: HashMap<IpAddr, IfAddr>,
    /// Whether tcp has taken over any.
    pub any_has_fallen: bool,
}

fn is_on_udp(way: Way) -> usize {
    matches!(way, Way::Udp | Way::Trial).into()
}

impl Peers {
    pub fn add(&mut self, name: PeerId, way: Way) -> u32 {
        let slot = self.table.len() as u32;
        self.table.push(Peer { name, way, udp: LinkId::NONE, tcp: LinkId::NONE, search: None });
        self.by_name.insert(name, slot);
        self.on_udp += is_on_udp(way);
        slot
    }

    pub fn find(&self, name: PeerId) -> Option<u32> {
        self.by_name.get(&name).copied()
    }

    #[inline]
    pub fn get(&self, link: LinkId) -> Option<&Peer> {
        self.table.get(link.0 as usize)
    }

    pub fn set_way(&mut self, slot: u32, way: Way) {
        self.on_udp += is_on_udp(way);
        self.on_udp -= is_on_udp(std::mem::replace(&mut self[slot].way, way));
    }

    #[inline]
    pub fn any_is_on_udp(&self) -> bool {
        self.on_udp > 0
    }
}

impl Index<u32> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, slot: u32) -> &Peer {
        &self.table[slot as usize]
    }
}

impl IndexMut<u32> for Peers {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Peer {
        &mut self.table[slot as usize]
    }
}
