//! Sends an eager message of several frames past the queues, as the backlog would write it.

use tagwire_transports::{Header, PeerId, Transport, bytes};
use zerocopy::IntoBytes;

use super::Protocol;
use crate::wire::{self, Trailer};

impl Protocol {
    /// As [`send_now`](Self::send_now), for a message that is too long for one frame.
    #[inline(always)]
    pub fn send_in_pieces(
        &mut self,
        via: &mut impl Transport,
        peer: PeerId,
        (bits, word): (u64, u32),
        data: &[u8],
    ) -> bool {
        let Some(channel) = self.channels.get_mut(peer) else { return false };
        let Some(link) = channel.outbox.link_for_now(data.len()) else { return false };
        let (mut rest, mut frames) = (data, 0);
        let sent = via.send_pieces(
            link,
            data.len() + size_of::<Trailer>(),
            #[inline(always)]
            |mut room| {
                if frames == 0 {
                    let trailer;
                    (room, trailer) = room.split_at_mut(room.len() - size_of::<Trailer>());
                    trailer.copy_from_slice(Trailer::new(data.len(), None).as_bytes());
                }
                let piece;
                (piece, rest) = rest.split_at(room.len());
                bytes::copy(room, piece);
                frames += 1;
                Header { kind: if frames == 1 { wire::BEGIN } else { wire::MORE }, word, bits }
            },
        );
        if sent {
            channel.outbox.pay(data.len());
            channel.count_sent(data.len());
            channel.counts.frames += frames;
        }
        sent
    }
}
