//! The flush, which does all that events have left for the transport.

use std::mem::replace;

use tagwire_transports::{Fault, Link, LinkId, PeerId, Transport};

use super::Protocol;
use crate::channel::{Channel, Retry, Status};
use crate::outbox::Next;

impl Protocol {
    /// Whether `flush` has anything to do.
    #[inline(always)]
    pub fn wants_flush(&self) -> bool {
        self.channels.any_listed() || self.receiver.fetches.has_unstarted()
    }

    /// Writes what the transport takes. `connect` opens the link to a peer on its first use,
    /// and also gives that peer's limit on unexpected payload. If it gives [`LinkId::NONE`], the
    /// peer's sends wait for [`connect_again`](Self::connect_again).
    #[inline(never)]
    pub fn flush<T: Transport>(
        &mut self,
        via: &mut T,
        mut retry: Retry,
        mut connect: impl FnMut(&mut T, PeerId) -> (Link, u64),
    ) {
        loop {
            self.channels.visit(replace(&mut retry, Retry::Few), |peer, channel| {
                if channel.status.has_ended() {
                    if let Some(params) = self.removals.writing.get_mut(&peer) {
                        let Channel { outbox, is_paused, counts, .. } = channel;
                        outbox.with(params, |it| {
                            it.flush(via, self.coalesce, *is_paused, counts, &mut self.done)
                        });
                        return Next::Room;
                    }
                    if let (Status::Removed, Some(link)) = (channel.status, channel.outbox.link()) {
                        return self.removals.advance(peer, link, via);
                    }
                    channel.outbox.fail(via, &mut self.done);
                    return Next::News;
                }
                if channel.outbox.link().is_none() {
                    let (link, peer_limit) = connect(via, peer);
                    if link.id == LinkId::NONE {
                        return Next::News;
                    }
                    channel.outbox.set_link(link, peer_limit);
                }
                let Channel { outbox, is_paused, counts, .. } = channel;
                outbox.flush(via, self.coalesce, *is_paused, counts, &mut self.done)
            });
            if !self.receiver.fetches.has_unstarted() {
                break;
            }
            // A fetch needs its link, and one that is refused has an `ACCEPT` to send.
            let (receiver, mut fx) = self.split();
            receiver.fetches.start(via, &mut fx);
        }
        while let Some((peer, violation)) = self.condemned.pop() {
            if let Some(link) = self.channels.of(peer).outbox.link() {
                via.disconnect(link, Fault::Corrupt(violation));
            }
        }
    }
}
