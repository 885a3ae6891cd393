//! Chooses between RC and XRC for a peer that has both.
//!
//! RC is the faster, and no other peer can hold it up, so it comes first. XRC is for when the cap is
//! short and one connection would serve several ranks of a node. Once there are more peers than the
//! cap, RC leaves a slot for each such node, up to half of all, and its own go to the busiest peers.

use hashbrown::HashMap;
use tagwire_conn_cache::{Cache, Conn, Kind, Link};

use super::peer_info;
use crate::rdma::port::QpType;
use crate::rdma::port::hub::Hub;
use crate::rdma::port::peer::{Route, Slot};
use crate::reliable::Nanos;

const REVIEW_INTERVAL: Nanos = 250_000_000;
/// The fewest frames between two reviews for which a peer leaves XRC.
const BUSY: u32 = 256;

#[derive(Default)]
pub struct Choice {
    /// What to ask for next, where the other kind was just turned down.
    next: HashMap<Slot, Kind>,
    review_at: Nanos,
    /// The frames to and from each connected peer until the last review, wrapping.
    frames: HashMap<Slot, u32>,
}

fn has_both(hub: &Hub, slot: Slot) -> bool {
    [QpType::Rc, QpType::Xrc].into_iter().all(|it| hub.peers[slot].address.qp_types.contains(it))
}

/// Whether XRC could take the place of RC to this peer and to another.
pub fn xrc_saves(hub: &Hub, slot: Slot) -> bool {
    has_both(hub, slot) && hub.nodes.shared.contains(&hub.peers[slot].address.node)
}

/// The slots that RC may have where XRC would do.
fn rc_share(hub: &Hub, cache: &Cache) -> u32 {
    let cap = cache.stats().cap;
    let is_short = hub.peers.get(Slot(cap)).is_some();
    cap - if is_short { (hub.nodes.shared.len() as u32).min(cap.div_ceil(2)) } else { 0 }
}

fn rc_has_room(hub: &Hub, cache: &Cache, slot: Slot) -> bool {
    cache.rc_slots() < rc_share(hub, cache)
        && cache.has_room(Link { peer: slot.0, kind: Kind::Rc }, peer_info(hub, slot))
}

/// Takes back a slot that RC holds beyond its share, if XRC lacks one.
pub fn make_room(hub: &Hub, cache: &mut Cache, link: Link) {
    let lacks = link.kind != Kind::Rc && !cache.has_room(link, peer_info(hub, Slot(link.peer)));
    if lacks && cache.rc_slots() > rc_share(hub, cache) {
        let may_go = |conn: Conn| conn.link.kind == Kind::Rc && xrc_saves(hub, Slot::of(conn));
        let idlest = cache.idle().filter(|it| may_go(it.0)).min_by_key(|it| it.1);
        idlest.into_iter().for_each(|(conn, _)| cache.evict(conn));
    }
}

impl Choice {
    pub fn try_next(&mut self, slot: Slot, kind: Kind) {
        self.next.insert(slot, kind);
    }

    /// Asks for a connection to a peer that has no open one.
    pub fn want(&mut self, hub: &Hub, cache: &mut Cache, slot: Slot) {
        let is_opening = |&conn: &Conn| conn.link.kind != Kind::XrcReceive && cache.is_kept(conn);
        let opening = cache.connections(slot.0).find(is_opening).map(|conn| conn.link.kind);
        let kind = match hub.peers[slot].qp_type {
            _ if has_both(hub, slot) => opening.or_else(|| self.next.remove(&slot)).unwrap_or({
                let is_short = xrc_saves(hub, slot) && !rc_has_room(hub, cache, slot);
                if is_short { Kind::XrcSend } else { Kind::Rc }
            }),
            Some(QpType::Rc) => Kind::Rc,
            Some(QpType::Xrc) => Kind::XrcSend,
            Some(QpType::Ud) | None => return,
        };
        let link = Link { peer: slot.0, kind };
        make_room(hub, cache, link);
        cache.want(link, peer_info(hub, slot));
    }

    /// Moves busy peers from XRC to RC: into free slots, or those of peers not half as busy.
    pub fn review(&mut self, hub: &Hub, cache: &mut Cache) {
        if hub.now < self.review_at || cache.stats().connections <= cache.rc_slots() {
            return;
        }
        self.review_at = hub.now + REVIEW_INTERVAL;
        let (before, mut on_rc, mut on_xrc) = (std::mem::take(&mut self.frames), vec![], vec![]);
        for (conn, _) in cache.idle() {
            let (slot, peer) = (Slot::of(conn), &hub.peers[Slot::of(conn)]);
            let is_used = matches!(hub.peers.route(slot), Route::Connected(it) if it.conn == conn);
            if is_used && has_both(hub, slot) {
                let frames = peer.order.next_sent.0.wrapping_add(peer.order.expected.0);
                self.frames.insert(slot, frames);
                let list = if conn.link.kind == Kind::Rc { &mut on_rc } else { &mut on_xrc };
                list.extend(before.get(&slot).map(|&then| (frames.wrapping_sub(then), conn)));
            }
        }
        on_rc.sort_unstable();
        on_xrc.sort_unstable();
        let mut idlest = on_rc.into_iter().filter(|it| xrc_saves(hub, Slot::of(it.1)));
        for (frames, conn) in on_xrc.into_iter().rev().take_while(|it| it.0 >= BUSY) {
            let slot = Slot::of(conn);
            if hub.peers[slot].peer_counts.was_refused() || hub.peers[slot].is_leaving {
                continue;
            }
            if !rc_has_room(hub, cache, slot) {
                let Some((_, other)) = idlest.next().filter(|it| it.0 < frames / 2) else { return };
                cache.evict(other);
            }
            cache.want(Link { peer: slot.0, kind: Kind::Rc }, peer_info(hub, slot));
        }
    }
}
