//! Matched offers (RTS), until the transport has moved their data or it has been asked for in
//! frames.

use slab::Slab;
use tagwire_transports::{Handle, PeerId, Transport, memcheck};

use crate::channel::Status;
use crate::message::MessageInfo;
use crate::receiver::Effects;
use crate::reception::{Filling, Stream};
use crate::wire::{Control, Offer, SendId};
use crate::{Outcome, Receive};

/// A matched offer whose data the transport is to move.
struct Fetch {
    receive: Receive,
    info: MessageInfo,
    id: SendId,
    /// Whether another process or an adapter may write the data, unseen by valgrind.
    is_remote: bool,
}

impl Fetch {
    fn len(&self) -> usize {
        self.info.len.min(self.receive.target.capacity())
    }

    /// Asks for the data in frames instead.
    fn stream(self, fx: &mut Effects) {
        let (peer, len) = (self.info.peer, self.len());
        let filling = Filling::new(self.receive, self.info, len);
        if fx.channels.of(peer).status == Status::Lost {
            return fx.done.push(filling.fail(Outcome::PeerLost));
        }
        fx.channels.receive(peer, |it| it.accept(self.id, Stream::Receive(filling)));
        fx.channels.tell(peer, Control::Accept(self.id, len));
    }

    fn finish(self, fx: &mut Effects) {
        fx.channels.tell(self.info.peer, Control::Done(self.id));
        fx.done.push(self.receive.finish(self.info, true));
    }
}

#[derive(Default)]
pub(crate) struct Fetches {
    all: Slab<Fetch>,
    /// Entries of `all` that the transport has not been given yet.
    unstarted: Vec<(usize, Handle, *mut u8)>,
}

// SAFETY: the pointers in `unstarted` are those of targets in `all`, which are `Send`.
unsafe impl Send for Fetches {}

impl Fetches {
    pub fn add(&mut self, receive: Receive, info: MessageInfo, offer: Offer, fx: &mut Effects) {
        let fetch = Fetch { receive, info, id: offer.id, is_remote: false };
        match (offer.handle, fetch.receive.target.start()) {
            _ if fetch.len() == 0 => fetch.finish(fx),
            (Some(handle), Some(into)) => {
                self.unstarted.push((self.all.insert(fetch), handle, into))
            }
            _ => fetch.stream(fx),
        }
    }

    #[inline(always)]
    pub fn has_unstarted(&self) -> bool {
        !self.unstarted.is_empty()
    }

    /// Hands matched offers to the transport. Their channels are linked.
    pub fn start(&mut self, via: &mut impl Transport, fx: &mut Effects) {
        for (key, handle, into) in self.unstarted.drain(..) {
            let fetch = &mut self.all[key];
            let channel = fx.channels.of(fetch.info.peer);
            let link = channel.outbox.link().filter(|_| channel.status == Status::Open);
            fetch.is_remote = link.is_some_and(|link| !via.fetches_in_process(link));
            // SAFETY: the target is the receive's, which completes only after `on_fetched`.
            if !link.is_some_and(|link| unsafe {
                via.fetch(link, handle, into, fetch.len(), key as u32)
            }) {
                self.all.remove(key).stream(fx);
            }
        }
    }

    pub fn on_fetched(&mut self, token: u32, complete: bool, fx: &mut Effects) {
        match self.all.try_remove(token as usize) {
            Some(fetch) if complete => {
                fx.channels.of(fetch.info.peer).counts.fetched += 1;
                if let Some(start) = fetch.receive.target.start().filter(|_| fetch.is_remote) {
                    memcheck::mark_defined(start, fetch.len());
                }
                fetch.finish(fx);
            }
            Some(fetch) => fetch.stream(fx),
            None => {}
        }
    }

    pub fn involve(&self, peer: PeerId) -> bool {
        self.all.iter().any(|(_, fetch)| fetch.info.peer == peer)
    }

    pub fn any(&self) -> bool {
        !self.all.is_empty()
    }
}
