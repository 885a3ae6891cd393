//! What is known of each peer that this endpoint has dealt with.
//!
//! A peer's [`Route`] is the one choice that the data path looks at. The modules that set up
//! connections change it; they keep their own state apart, so a UD peer pays for none of it.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use super::Carrier;
use super::address::Address;
use super::order::Order;
use super::outbox::QueueId;
use crate::device::{Ah, SrqNum, Target};
use crate::reliable::{ChannelId, Seq};
use crate::{Fault, PeerId};

/// A peer's place in the table. Its link and its reliable channel have the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(pub u32);

impl Slot {
    pub fn channel(self) -> ChannelId {
        ChannelId(self.0)
    }
}

/// An open way to a peer on RC or XRC.
#[derive(Clone, Copy)]
pub struct Connected {
    /// One for each size class; on XRC they are the same.
    pub queues: [QueueId; 2],
    /// On XRC, the peer's receive queue for each size class.
    pub srqs: Option<[SrqNum; 2]>,
    /// The peer's number for this endpoint.
    pub our_slot: u32,
}

impl Connected {
    #[inline]
    pub fn target(&self, class: usize) -> Target {
        self.srqs.map_or(Target::Connected, |srqs| Target::Xrc(srqs[class]))
    }
}

/// How the next frame goes.
#[derive(Clone, Copy)]
pub enum Route {
    /// The next send asks for a connection.
    Unasked,
    /// A connection is being set up, or the peer is going.
    Blocked,
    Datagram,
    Connected(Connected),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Live,
    /// It has said goodbye, and its last frames may still be on their way.
    Parting,
    /// Its connections are being closed. Frames that had arrived are still delivered.
    Ending,
    /// As `Ending`, or past that, and nothing more is delivered.
    Deaf,
}

/// The counts that the reliable channel does not keep.
#[derive(Default)]
pub struct Tally {
    pub frames_sent: [u64; 3],
    pub frames_received: u64,
    pub malformed: u64,
    pub zero_copy_fetches: u64,
    pub zero_copy_repairs: u64,
    pub read_fetches: u64,
    pub reads: u64,
}

pub struct Peer {
    pub name: PeerId,
    /// With its limits and carriers lowered to what both sides have.
    pub address: Address,
    /// Only a peer that was never reachable lacks these two.
    pub ah: Option<Ah>,
    pub carrier: Option<Carrier>,
    pub route: Route,
    pub order: Order,
    pub state: State,
    /// Whether anything came from it since the watch last looked.
    pub heard: bool,
    /// Whether it has announced its close, and whether we have announced ours.
    pub is_leaving: bool,
    pub knows_we_leave: bool,
    pub tally: Tally,
}

impl Peer {
    pub fn choose(&mut self, carrier: Carrier) {
        self.carrier = Some(carrier);
        self.route = if carrier == Carrier::Ud { Route::Datagram } else { Route::Unasked };
    }

    pub fn is_live(&self) -> bool {
        self.state == State::Live
    }
}

/// Something about a peer that other parts have to act on.
pub enum Change {
    Added,
    WantsConnection,
    OwedCredit(Carrier),
    /// It said goodbye, having sent all frames before this one.
    Parting(Fault, Seq),
    Ending(Fault),
}

#[derive(Default)]
pub struct Peers {
    table: Vec<Peer>,
    by_id: HashMap<u64, Slot>,
    pub changes: VecDeque<(Slot, Change)>,
}

impl Peers {
    /// Adds a live peer that nothing reaches yet.
    pub fn add(&mut self, name: PeerId, address: Address) -> Slot {
        if self.table.len() == self.table.capacity() {
            // Doubling would double what a peer costs.
            self.table.reserve_exact(self.table.len() / 16 + 1);
        }
        self.table.push(Peer {
            name,
            address,
            ah: None,
            carrier: None,
            route: Route::Blocked,
            order: Order::default(),
            state: State::Live,
            heard: true,
            is_leaving: false,
            knows_we_leave: false,
            tally: Tally::default(),
        });
        Slot(self.table.len() as u32 - 1)
    }

    /// Lets a peer's datagrams find it.
    pub fn index_by_id(&mut self, slot: Slot) {
        self.by_id.insert(self[slot].address.id, slot);
        self.changes.push_back((slot, Change::Added));
    }

    #[inline]
    pub fn find(&self, id: u64) -> Option<Slot> {
        self.by_id.get(&id).copied()
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Peer> {
        self.table.get(slot.0 as usize)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.table.len() as u32).map(Slot)
    }

    /// The peer's open connection. If it has none, one is asked for.
    #[inline]
    pub fn connection(&mut self, slot: Slot) -> Option<Connected> {
        match self[slot].route {
            Route::Connected(connected) => return Some(connected),
            Route::Unasked => {
                self[slot].route = Route::Blocked;
                self.changes.push_back((slot, Change::WantsConnection));
            }
            Route::Blocked | Route::Datagram => {}
        }
        None
    }

    /// Gives up on a peer, unless that has happened already. `state` is `Ending` or `Deaf`.
    #[cold]
    pub fn end(&mut self, slot: Slot, state: State, fault: Fault) {
        let peer = &mut self[slot];
        if matches!(peer.state, State::Live | State::Parting) {
            (peer.state, peer.route) = (state, Route::Blocked);
            self.changes.push_back((slot, Change::Ending(fault)));
        }
    }

    /// Gives up on a live peer that has stopped answering. One that was leaving has simply left.
    #[cold]
    pub fn lose(&mut self, slot: Slot, why: String) {
        if self[slot].is_live() {
            let fault = if self[slot].is_leaving { Fault::Closed } else { Fault::Other(why) };
            self.end(slot, State::Ending, fault);
        }
    }

    /// Gives up on a peer for nonsense that was delivered reliably, and so cannot just be dropped.
    #[cold]
    pub fn reject(&mut self, slot: Slot, what: &'static str) {
        self[slot].tally.malformed += 1;
        self.end(slot, State::Deaf, Fault::Corrupt(what));
    }

    /// Moves on to the next carrier that both sides have, if `refused` is the one in use.
    #[cold]
    pub fn demote(&mut self, slot: Slot, refused: Carrier, why: &dyn std::fmt::Display) {
        let peer = &mut self[slot];
        if peer.carrier != Some(refused) || !peer.is_live() {
            return;
        }
        match peer.address.carriers.iter().find(|&carrier| carrier > refused) {
            Some(next) => peer.choose(next),
            None => {
                let why = format!(
                    "no {refused} connection to it could be made: {why}; allow ud, which needs none"
                );
                self.end(slot, State::Ending, Fault::Other(why));
            }
        }
    }
}

impl Index<Slot> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, slot: Slot) -> &Peer {
        &self.table[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Peers {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut Peer {
        &mut self.table[slot.0 as usize]
    }
}
