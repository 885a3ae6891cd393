//! This endpoint's own close, by the rules in [`reliable::close`](crate::reliable::close).

use super::connections::Connections;
use super::hub::Hub;
use super::inbox::Inbox;
use super::nic::Request;
use super::outbox::Owner;
use super::peer::Slot;
use super::slow_path::SlowPath;
use super::wire::{Envelope, Record};
use crate::PeerId;
use crate::reliable::Nanos;
use crate::reliable::close::{Departure, GOODBYE_COPIES, Standing};

/// How long the adapter is given to send the goodbyes.
const GOODBYE_WAIT: Nanos = 2_000_000_000;
/// This many polls at one instant mean a simulated clock that nobody moves.
const STANDSTILL: u32 = 256;

/// Whether a peer has all its frames, or its adapter has. If not, asks for confirmation.
pub fn has_delivered(hub: &mut Hub, connections: &Connections, slot: Slot) -> bool {
    let peer = &mut hub.peers[slot];
    peer.has_streamed &= !hub.ud.reliable.is_flushed(slot.channel());
    let drained = peer.order.credited == peer.order.next_sent;
    drained || (!peer.has_streamed && connections.flush(hub, slot))
}

/// Tells a peer that we are leaving, once it has all its frames.
fn standing(
    hub: &mut Hub,
    connections: &Connections,
    excused: fn(PeerId) -> bool,
    slot: Slot,
) -> Standing {
    if !hub.peers[slot].is_live() {
        Standing::Done
    } else if !excused(hub.peers[slot].name) && !has_delivered(hub, connections, slot) {
        Standing::Undelivered
    } else if !std::mem::replace(&mut hub.peers[slot].knows_we_leave, true) {
        hub.tell(slot, Record::Leaving {});
        Standing::Told
    } else if hub.ud.reliable.is_flushed(slot.channel()) {
        Standing::Done
    } else {
        Standing::Unacknowledged
    }
}

pub struct Closing {
    process: u32,
    departure: Departure,
    /// Lets the adapter work during a call that waits for it.
    pub pause: Box<dyn FnMut() + Send>,
    /// The peers whose frames are not waited for.
    pub excused: fn(PeerId) -> bool,
}

impl Default for Closing {
    fn default() -> Self {
        Self {
            process: std::process::id(),
            departure: Departure::default(),
            pause: Box::new(std::thread::yield_now),
            excused: |_| false,
        }
    }
}

impl Closing {
    /// False in a forked child, which must leave its parent's queues alone.
    pub fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    /// One step of an orderly close.
    pub fn finish(&mut self, hub: &mut Hub, connections: &Connections) -> bool {
        let excused = self.excused;
        let look = |hub: &mut Hub, slot| standing(hub, connections, excused, slot);
        hub.now = hub.nic.now();
        self.departure.step(hub.now, |slot| look(hub, slot));
        if self.departure.is_over() && std::mem::take(&mut hub.has_news) {
            self.departure.review(hub.peers.count(), |slot| look(hub, slot));
        }
        hub.flush();
        self.departure.is_over()
    }

    /// When `finish` is worth calling again, if no packet comes.
    pub fn deadline(&self) -> Nanos {
        self.departure.deadline()
    }

    /// Gives back all that the device holds. Queue pairs go before the memory that they may use.
    pub fn shut_down(self, hub: &mut Hub, inbox: &mut Inbox, all: &mut SlowPath) {
        let mut slow_path = std::mem::take(all);
        hub.outbox.destroy(&mut hub.nic, |owner| owner != Owner::Ud);
        slow_path.zero_copy_receiver.abandon(&mut hub.nic);
        self.say_goodbye(hub);
        hub.outbox.destroy(&mut hub.nic, |owner| owner == Owner::Ud);
        inbox.close(&mut hub.nic);
        slow_path.connections.release(&mut hub.nic);
        // The cache stays for its statistics.
        all.connections = slow_path.connections;
        hub.nodes.close(&mut hub.nic);
        slow_path.reads.abandon(&mut hub.nic);
        slow_path.loans.abandon(&mut hub.nic);
        slow_path.zero_copy_sender.abandon(&mut hub.nic);
        hub.peers.slots().for_each(|slot| slow_path.exposures.forget(hub, slot));
        hub.nic.close();
    }

    /// Says goodbye to every live peer, and waits a bounded time for the adapter to send that.
    /// Whatever else the completion queue holds is dropped.
    fn say_goodbye(mut self, hub: &mut Hub) {
        let (queue, start) = (hub.ud.queue(), hub.nic.now());
        let live = || hub.peers.slots().filter(|&slot| hub.peers[slot].is_live());
        // One that is leaving too waits for us no longer than it lingers, so one copy will do.
        let staying: Vec<_> = live().filter(|&slot| !hub.peers[slot].is_leaving).collect();
        let mut unsent = staying.repeat(GOODBYE_COPIES - 1);
        unsent.extend(live());
        // Any of them may be the last, and only a completion shows that it has left.
        hub.outbox.signal_all(queue);
        let mut standstill = 0;
        loop {
            while let Some(&slot) = unsent.last() {
                let to = (slot, &hub.peers[slot]);
                if !hub.ud.goodbye(&mut hub.nic, &mut hub.outbox, to, Envelope::CLOSED) {
                    break;
                }
                unsent.pop();
            }
            if !hub.outbox.awaits_completion(queue) || hub.outbox.has_failed(queue) {
                return;
            }
            let Ok(polled) = hub.nic.poll() else { return };
            match polled.map(|done| (Request::of(done.id()), done.status())) {
                Some((Request::Send { queue, number }, status)) => {
                    hub.outbox.complete(queue, number, status);
                }
                Some(_) => {}
                None => (self.pause)(),
            }
            let before = std::mem::replace(&mut hub.now, hub.nic.now());
            standstill = if polled.is_none() && hub.now == before { standstill + 1 } else { 0 };
            if standstill == STANDSTILL || hub.now - start >= GOODBYE_WAIT {
                return;
            }
        }
    }
}
