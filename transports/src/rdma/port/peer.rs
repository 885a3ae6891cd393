//! What is known of each peer that this endpoint has dealt with.
//!
//! A peer's [`Route`] is the one choice that the data path looks at, and `connections` changes it.
//! What only a connection needs is kept apart, so a UD peer pays for none of it.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use hashbrown::HashTable;
use slab::Slab;
use tagwire_conn_cache::Conn;

use super::address::Address;
use super::nodes::NodeId;
use super::order::Order;
use super::outbox::QueueId;
use super::stats::PeerCounts;
use super::{QpType, QpTypes, wire};
use crate::rdma::device::{Ah, Mtu, QpNum, SrqNum, Target};
use crate::reliable::{ChannelId, Seq};
use crate::{Fault, PeerId};

/// A peer's index in the table. Its link and its reliable channel have the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(pub u32);

impl Slot {
    pub fn of(conn: Conn) -> Self {
        Self(conn.link.peer)
    }

    pub fn channel(self) -> ChannelId {
        ChannelId(self.0)
    }
}

/// An open way to a peer on RC or XRC.
#[derive(Clone, Copy)]
pub struct Connected {
    pub conn: Conn,
    /// For small and middle frames, and for large ones and reads. On XRC they are the same.
    pub queues: [QueueId; 2],
    /// On XRC, the peer's receive queue for each size class.
    pub srqs: Option<[SrqNum; 3]>,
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

/// A route as a peer keeps it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RouteState {
    Unasked,
    Blocked,
    Datagram,
    Connected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Live,
    /// It has said goodbye, and its last frames may still be on their way.
    Leaving,
    /// Its connections are being closed. Frames that had arrived are still delivered.
    Ending,
    /// As `Ending`, or past that, and nothing more is delivered.
    Deaf,
}

/// What is kept of a peer's address, with its limits and QP types lowered to what both sides have.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub struct PeerAddress {
    pub id: u64,
    pub qp: QpNum,
    pub node: NodeId,
    pub mtu: Mtu,
    pub reads: u8,
    pub qp_types: QpTypes,
}

impl PeerAddress {
    pub fn new(Address { id, qp, mtu, reads, qp_types, .. }: Address, node: NodeId) -> Self {
        Self { id, qp, node, mtu, reads, qp_types }
    }
}

/// Grows a table that has an entry for each peer. Doubling would double what a peer costs.
pub fn push_sparingly<T>(table: &mut Vec<T>, entry: T) {
    if table.len() == table.capacity() {
        table.reserve_exact(table.len() / 16 + 1);
    }
    table.push(entry);
}

pub struct Peer {
    pub name: PeerId,
    pub address: PeerAddress,
    ah: Ah,
    /// The best QP type that both sides have.
    pub qp_type: Option<QpType>,
    route_state: RouteState,
    /// Its index in `Peers::routes`, while it is connected.
    route: u32,
    /// The queue for its short frames, which is a real one only while it is on RC.
    pub short_queue: QueueId,
    /// Its frames on a connection, either way, that the cache has yet to hear of.
    pub uncounted: u8,
    pub order: Order,
    pub state: State,
    /// Whether anything came from it since the last keepalive round.
    pub heard: bool,
    /// Whether it has announced its close, and whether we have announced ours.
    pub is_leaving: bool,
    pub knows_we_leave: bool,
    /// Whether its UD stream may hold frames that it has not acknowledged.
    pub has_streamed: bool,
    pub peer_counts: PeerCounts,
}

impl Peer {
    /// Without it, as while its address is unresolved, datagrams to the peer are dropped.
    #[inline(always)]
    pub fn ah(&self) -> Option<Ah> {
        (self.ah != Ah::UNMADE).then_some(self.ah)
    }

    pub fn set_ah(&mut self, ah: Option<Ah>) {
        self.ah = ah.unwrap_or(Ah::UNMADE);
    }

    /// After a failure UD stands in for a connection, even where it is not allowed otherwise.
    pub fn may_use_ud(&self) -> bool {
        self.address.qp_types.contains(QpType::Ud) || self.peer_counts.has_failed_over()
    }

    #[inline]
    pub fn is_on_ud(&self) -> bool {
        self.route_state == RouteState::Datagram
    }

    pub fn is_live(&self) -> bool {
        self.state == State::Live
    }

    fn route_without_connection(&self) -> RouteState {
        match (self.is_live(), self.may_use_ud()) {
            (false, _) => RouteState::Blocked,
            (true, true) => RouteState::Datagram,
            (true, false) => RouteState::Unasked,
        }
    }
}

/// Something about a peer that other parts have to act on.
pub enum Change {
    Rerouted,
    WantsConnection,
    OwedCredit(QpType),
    /// It has no connection, and has not been heard of late.
    Quiet,
    /// It has not answered for this long.
    Overdue(Duration),
    /// It said goodbye, having sent all frames before this one.
    Leaving(Fault, Seq),
    Ending(Fault),
}

#[derive(Default)]
pub struct Peers {
    table: Vec<Peer>,
    by_id: HashTable<Slot>,
    routes: Slab<Connected>,
    pub changes: VecDeque<(Slot, Change)>,
}

impl Peers {
    /// Adds a live peer that nothing reaches yet.
    pub fn add(&mut self, name: PeerId, address: PeerAddress) -> Slot {
        push_sparingly(
            &mut self.table,
            Peer {
                name,
                address,
                ah: Ah::UNMADE,
                qp_type: None,
                route_state: RouteState::Blocked,
                route: 0,
                short_queue: QueueId::NONE,
                uncounted: 0,
                order: Order::default(),
                state: State::Live,
                heard: true,
                is_leaving: false,
                knows_we_leave: false,
                has_streamed: false,
                peer_counts: PeerCounts::default(),
            },
        );
        Slot(self.table.len() as u32 - 1)
    }

    /// Lets a peer's datagrams find it.
    pub fn index_by_id(&mut self, slot: Slot) {
        let hash = |slot: &Slot| wire::mix(self.table[slot.0 as usize].address.id);
        self.by_id.insert_unique(hash(&slot), slot, hash);
    }

    #[inline]
    pub fn find(&self, id: u64) -> Option<Slot> {
        self.by_id.find(wire::mix(id), |&slot| self[slot].address.id == id).copied()
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Peer> {
        self.table.get(slot.0 as usize)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut Peer> {
        self.table.get_mut(slot.0 as usize)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.table.len() as u32).map(Slot)
    }

    #[inline(always)]
    pub fn route(&self, slot: Slot) -> Route {
        match self[slot].route_state {
            RouteState::Unasked => Route::Unasked,
            RouteState::Blocked => Route::Blocked,
            RouteState::Datagram => Route::Datagram,
            RouteState::Connected => Route::Connected(self.routes[self[slot].route as usize]),
        }
    }

    /// A peer and its connection, if that is of RC.
    #[inline(always)]
    pub fn on_rc(&mut self, slot: Slot) -> Option<(&mut Peer, &Connected)> {
        let peer =
            self.table.get_mut(slot.0 as usize).filter(|it| it.short_queue != QueueId::NONE)?;
        let route = self.routes.get(peer.route as usize)?;
        Some((peer, route))
    }

    /// Lets frames reach a new peer.
    pub fn admit(&mut self, slot: Slot, ah: Option<Ah>, qp_type: QpType) {
        let peer = &mut self[slot];
        peer.set_ah(ah);
        (peer.qp_type, peer.heard) = (Some(qp_type), ah.is_some());
        peer.route_state = peer.route_without_connection();
    }

    /// Sends by an open connection, unless the peer has one already or is going.
    pub fn offer_route(&mut self, slot: Slot, route: Connected) {
        if self[slot].is_live() && self[slot].route_state != RouteState::Connected {
            let qp_type = route.srqs.map_or(QpType::Rc, |_| QpType::Xrc);
            self[slot].short_queue = route.srqs.map_or(route.queues[0], |_| QueueId::NONE);
            let route = self.routes.insert(route) as u32;
            let peer = &mut self[slot];
            (peer.route_state, peer.route) = (RouteState::Connected, route);
            // This also makes the counts, so that no frame has to allocate.
            let rare_counts = peer.peer_counts.rare_counts();
            rare_counts.was_refused &= Some(qp_type) != peer.qp_type;
            rare_counts.connected_by = Some(qp_type);
            self.changes.push_back((slot, Change::Rerouted));
        }
    }

    /// Takes a peer off its connection, or off its wait for one.
    pub fn reset_route(&mut self, slot: Slot) {
        let route_state = self[slot].route_without_connection();
        self[slot].short_queue = QueueId::NONE;
        if std::mem::replace(&mut self[slot].route_state, route_state) == RouteState::Connected {
            self.routes.remove(self[slot].route as usize);
        }
        self.changes.push_back((slot, Change::Rerouted));
    }

    /// The peer's open connection. If it has none, one is asked for.
    #[inline(always)]
    pub fn connection(&mut self, slot: Slot) -> Option<Connected> {
        match self.route(slot) {
            Route::Connected(connected) => return Some(connected),
            Route::Unasked => {
                self[slot].route_state = RouteState::Blocked;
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
        if matches!(peer.state, State::Live | State::Leaving) {
            peer.state = state;
            self.reset_route(slot);
            self.changes.push_back((slot, Change::Ending(fault)));
        }
    }

    /// Gives up on a live peer that has stopped answering. One that was leaving has simply left.
    #[cold]
    pub fn lose(&mut self, slot: Slot, why: String) {
        if self[slot].is_live() {
            let fault = if self[slot].is_leaving { Fault::Closed } else { Fault::Unanswered(why) };
            self.end(slot, State::Ending, fault);
        }
    }

    /// Gives up on a peer for nonsense that was delivered reliably, and so cannot just be dropped.
    #[cold]
    pub fn reject(&mut self, slot: Slot, what: &'static str) {
        self[slot].peer_counts.rare_counts().malformed += 1;
        self.end(slot, State::Deaf, Fault::Corrupt(what));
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
