//! What follows the failure of a connection: the peer goes on over UD, and comes back later.
//!
//! That UD works again does not show that a connection will, as it may take another way through the
//! fabric. So the next one carries no frame until the peer's adapter has answered a probe on it.
//! After each that fails too, the pause before the next is longer.

use hashbrown::HashMap;
use tagwire_conn_cache::{Cache, Kind};

use crate::rdma::port::hub::Hub;
use crate::rdma::port::peer::{Change, Connected, Route, Slot};
use crate::reliable::Nanos;

const FIRST_PAUSE: Nanos = 20_000_000;
const LONGEST_PAUSE: Nanos = 30_000_000_000;

#[derive(Default)]
pub struct Recovery {
    /// The length and the end of a peer's latest pause.
    pauses: HashMap<Slot, (Nanos, Nanos)>,
    /// Open connections that have yet to be seen to work.
    trials: Vec<Connected>,
}

impl Recovery {
    pub fn on_failure(&mut self, hub: &mut Hub, slot: Slot) {
        let has_another = matches!(hub.peers.route(slot), Route::Connected(route)
            if route.conn.link.kind == Kind::Rc);
        if has_another || !hub.peers[slot].is_live() {
            return;
        }
        if std::mem::replace(&mut hub.peers[slot].peer_counts.rare_counts().has_failed_over, true) {
            let (pause, until) = self.pauses.entry(slot).or_default();
            *pause = (2 * *pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            *until = hub.now + *pause;
        }
        hub.peers.reset_route(slot);
        hub.peers.changes.push_back((slot, Change::Quiet));
    }

    pub fn is_pausing(&self, hub: &Hub, slot: Slot) -> bool {
        self.pauses.get(&slot).is_some_and(|&(_, until)| hub.now < until)
    }

    /// Has frames take an open connection: at once, or after a failure once it has worked.
    pub fn offer(&mut self, hub: &mut Hub, route: Connected) {
        if !hub.peers[Slot::of(route.conn)].peer_counts.has_failed_over() {
            return take(hub, route);
        }
        if self.trials.iter().all(|trial| trial.conn != route.conn) {
            probe(hub, route);
            self.trials.push(route);
        }
    }

    #[inline]
    pub fn has_trials(&self) -> bool {
        !self.trials.is_empty()
    }

    pub fn advance(&mut self, hub: &mut Hub, cache: &Cache) {
        self.trials.retain(|&route| {
            let slot = Slot::of(route.conn);
            if !cache.is_usable(route.conn) {
                return false;
            }
            let works = route.queues.into_iter().all(|queue| hub.outbox.has_worked(queue));
            if works {
                self.pauses.remove(&slot);
                hub.peers[slot].peer_counts.rare_counts().has_failed_over = false;
                take(hub, route);
            } else {
                probe(hub, route);
            }
            !works
        });
    }
}

/// RC replaces XRC. The order of frames does not depend on their way.
fn take(hub: &mut Hub, route: Connected) {
    let slot = Slot::of(route.conn);
    if matches!(hub.peers.route(slot), Route::Connected(old) if route.conn.link.kind < old.conn.link.kind)
    {
        hub.peers.reset_route(slot);
    }
    hub.peers.offer_route(slot, route);
}

fn probe(hub: &mut Hub, route: Connected) {
    for (nth, queue) in route.queues.into_iter().enumerate() {
        if !hub.outbox.has_worked(queue) && !hub.outbox.awaits_completion(queue) {
            hub.sender(Slot::of(route.conn), route).probe(nth);
        }
    }
}
