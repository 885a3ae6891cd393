//! This endpoint's own close, by the rules in [`reliable::close`](crate::reliable::close).
//!
//! A peer that knows that we are leaving takes a closed port for our close too.

use super::hub::Hub;
use super::peer::{CloseProgress, Slot};
use super::wire::{BodyHeader, DatagramHeader};
use crate::Header;
use crate::reliable::close::{GOODBYE_COPIES, LINGER};
use crate::reliable::{NEVER, Nanos};

#[derive(Default)]
pub struct Closing {
    /// The peers that were waited for at the last step.
    awaited: Vec<Slot>,
    linger_until: Nanos,
}

impl Closing {
    /// One step of an orderly close. It looks at every peer only at the start and to confirm the
    /// end.
    pub fn finish(&mut self, hub: &mut Hub) -> bool {
        hub.tick();
        self.look(hub);
        if self.awaited.is_empty() {
            self.awaited.extend(hub.peers.slots());
            self.look(hub);
        }
        hub.drive();
        self.awaited.is_empty()
    }

    fn look(&mut self, hub: &mut Hub) {
        self.awaited.retain(|&slot| {
            let peer = &mut hub.peers[slot];
            let is_flushed = peer.stream.is_flushed();
            match peer.close_progress {
                _ if !peer.is_live() => false,
                CloseProgress::Owed if !is_flushed => true,
                CloseProgress::Owed | CloseProgress::Untold => {
                    peer.close_progress = CloseProgress::Told;
                    hub.tell(slot, Header { kind: BodyHeader::LEAVING, ..Header::default() }, &[]);
                    self.linger_until = hub.now + LINGER;
                    true
                }
                CloseProgress::Told => !is_flushed && hub.now < self.linger_until,
            }
        });
    }

    /// When `finish` is worth calling again, if no datagram comes.
    pub fn deadline(&self, hub: &Hub) -> Nanos {
        let lingers =
            self.awaited.iter().any(|&slot| hub.peers[slot].close_progress == CloseProgress::Told);
        if lingers { self.linger_until } else { NEVER }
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
