//! Peers that do not answer. No adapter says that a process is gone, so only the sink's evidence
//! or a timeout ends one.

use std::time::Duration;

use super::hub::Hub;
use super::peer::{Peers, Route, Slot, State};
use crate::reliable::Nanos;
use crate::reliable::silence::{CLOSING_PATIENCE, ENDLESS};
use crate::{Fault, Silence, Sink};

/// The least time between two further look-ups of addresses, each of which may block for a second.
const LOOKUP_INTERVAL: Nanos = 4_000_000_000;

const UNRESOLVED: &str = "its address has no answer to ARP or neighbour discovery; check the link, \
    the routes, and that both hosts use the same network (TAGWIRE_DEVICES, TAGWIRE_GID_INDEX)";

/// Asks the sink about a quiet peer, unless its adapter answers for it.
#[cold]
pub fn has_ended(hub: &Hub, slot: Slot, waited: Option<Duration>, sink: &mut impl Sink) -> bool {
    let stranger = waited.is_some() && !hub.ud.reliable.is_acquainted(slot.channel());
    hub.peers[slot].is_live()
        && !matches!(hub.peers.route(slot), Route::Connected(_))
        && sink.has_ended(hub.peers[slot].name, stranger)
}

/// Gives up on a peer that has ended, unless its goodbye has come.
#[cold]
pub fn end(hub: &mut Hub, slot: Slot) {
    let fault = match &hub.peers[slot] {
        peer if !peer.is_live() => return,
        peer if peer.is_leaving => Fault::Closed,
        _ if hub.ud.reliable.is_acquainted(slot.channel()) => Fault::Died,
        _ => Fault::Gone,
    };
    hub.peers.end(slot, State::Ending, fault);
}

/// Tells the sink of a long silence.
#[cold]
pub fn report(
    hub: &mut Hub,
    slot: Slot,
    waited: Duration,
    link_is_down: bool,
    sink: &mut impl Sink,
) {
    let peer = &hub.peers[slot];
    if peer.is_live() && sink.silent(peer.name, describe(hub, slot, waited, link_is_down)) {
        look_up(hub, slot);
    }
}

/// A peer has used up its time to answer.
#[cold]
pub fn time_out(peers: &mut Peers, slot: Slot, timeout: Duration) {
    // With a connection the peer's adapter answers for it, however long it is stopped.
    if peers[slot].is_leaving || !matches!(peers.route(slot), Route::Connected(_)) {
        let advice = match peers[slot].ah() {
            Some(_) => "check that its process lives and the link is up",
            None => UNRESOLVED,
        };
        let why = format!(
            "it has not answered over UD for {timeout:?}; {advice}, or raise TAGWIRE_PEER_TIMEOUT"
        );
        peers.lose(slot, why);
    }
}

#[cold]
fn describe(hub: &Hub, slot: Slot, waited: Duration, link_is_down: bool) -> Silence {
    let (peer, reliable) = (&hub.peers[slot], &hub.ud.reliable);
    let cause = match hub.peers.route(slot) {
        _ if link_is_down => "the link is down on this side",
        _ if peer.ah().is_none() => UNRESOLVED,
        Route::Connected(_) => "its adapter does, so its process is probably stopped",
        _ if reliable.is_acquainted(slot.channel()) => {
            "check whether its process is stopped or has ended, and the link"
        }
        _ => {
            "it never has, so check that it has not ended and that TAGWIRE_DEVICES names a network \
             that both hosts are on"
        }
    };
    let (device, port) = (hub.nic.device.name(), hub.nodes[peer.address.node].port);
    Silence {
        description: format!("it has not answered {device} at {port} for {waited:?}; {cause}"),
        is_owed: peer.order.credited != peer.order.next_sent,
    }
}

/// Keeps a close from waiting for ever.
pub fn limit_patience(hub: &mut Hub) {
    if hub.patience() == ENDLESS {
        hub.config.peer_timeout = Duration::from_nanos(CLOSING_PATIENCE);
        for slot in hub.peers.slots() {
            hub.ud.reliable.limit_patience(slot.channel(), CLOSING_PATIENCE);
        }
    }
}

/// Asks again for the address of a live peer, if that has had no answer.
#[cold]
pub fn look_up(hub: &mut Hub, slot: Slot) {
    let node = hub.peers[slot].address.node;
    if hub.nodes.ah(node).is_none() && hub.now >= hub.nodes.next_lookup {
        hub.nodes.look_up(&mut hub.nic, node);
        hub.nodes.next_lookup = hub.nic.now() + LOOKUP_INTERVAL;
    }
    hub.peers[slot].set_ah(hub.nodes.ah(node));
}
