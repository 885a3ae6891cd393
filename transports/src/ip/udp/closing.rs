//! This endpoint's own close, by the rules in [`reliable::close`](crate::reliable::close).
//!
//! A peer that knows that we are leaving takes a closed port for our close too.

use super::hub::Hub;
use super::peer::{CloseProgress, Slot};
use super::wire::{BodyHeader, DatagramHeader};
use crate::Header;
use crate::reliable::close::{Departure, GOODBYE_COPIES, Standing};

/// One step of an orderly close.
pub fn finish(departure: &mut Departure, hub: &mut Hub) -> bool {
    hub.tick();
    departure.step(hub.now, |slot| standing(hub, slot));
    if departure.is_over() && std::mem::take(&mut hub.has_news) {
        departure.review(hub.peers.count(), |slot| standing(hub, slot));
    }
    hub.drive();
    departure.is_over()
}

/// Tells a peer that we are leaving, once it has all its frames.
fn standing(hub: &mut Hub, slot: Slot) -> Standing {
    let peer = &mut hub.peers[slot];
    match (peer.close_progress, peer.stream.is_flushed()) {
        _ if !peer.is_live() => Standing::Done,
        (CloseProgress::Owed, false) => Standing::Undelivered,
        (CloseProgress::Owed | CloseProgress::Untold, _) => {
            peer.close_progress = CloseProgress::Told;
            hub.tell(slot, Header { kind: BodyHeader::LEAVING, ..Header::default() }, &[]);
            Standing::Told
        }
        (CloseProgress::Told, false) => Standing::Unacknowledged,
        (CloseProgress::Told, true) => Standing::Done,
    }
}

/// Tells every live peer that this endpoint has closed, as far as the socket takes that at once.
pub fn say_goodbye(hub: &mut Hub) {
    for slot in (0..GOODBYE_COPIES).flat_map(|_| hub.peers.slots()).collect::<Vec<_>>() {
        if hub.peers.is_live(slot) {
            hub.say(slot, DatagramHeader::CLOSED);
        }
    }
    hub.send_queue.flush();
    hub.send_queue.socket.stop_listening();
}
