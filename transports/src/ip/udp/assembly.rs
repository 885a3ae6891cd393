//! Puts the pieces of packets together.
//!
//! A packet's pieces are kept across its resends, so each resend needs to bring only those that are
//! still missing. What is kept is bounded, and dropping any of it is no worse than a loss.

use super::peer::Slot;
use super::wire::Datagram;
use crate::reliable::{Nanos, Seq};

/// The most packets that may be incomplete at once.
const MOST: usize = 64;
/// Far less than it takes a sequence number to come round again.
const LIFETIME: Nanos = 10_000_000_000;

/// Pieces fit together only if they were cut in the same way.
#[derive(Clone, Copy, PartialEq, Eq)]
struct AssemblyKey {
    slot: Slot,
    seq: Seq,
    piece: u16,
    len: u16,
}

struct Partial {
    cut: AssemblyKey,
    begun: Nanos,
    /// Bit `n` says that piece `n` is still to come.
    missing: u128,
    body: Vec<u8>,
}

#[derive(Default)]
pub struct Assembly {
    /// The oldest first.
    partials: Vec<Partial>,
    spare: Vec<u8>,
}

impl Assembly {
    /// Takes a piece, and gives the body if that is now whole.
    pub fn add(&mut self, slot: Slot, datagram: Datagram, now: Nanos) -> Option<&[u8]> {
        let Datagram { head, offset, data } = datagram;
        let cut = AssemblyKey {
            slot,
            seq: head.packet.seq(),
            piece: head.piece.get(),
            len: head.len.get(),
        };
        let known = self.partials.iter().rposition(|it| it.cut == cut && now - it.begun < LIFETIME);
        let at = known.unwrap_or_else(|| {
            let mut body = match self.partials.len() {
                MOST => self.partials.remove(0).body,
                _ => std::mem::take(&mut self.spare),
            };
            body.resize(body.len().max(cut.len.into()), 0);
            let missing = u128::MAX >> (u128::BITS as usize - head.pieces());
            self.partials.push(Partial { cut, begun: now, missing, body });
            self.partials.len() - 1
        });
        let partial = &mut self.partials[at];
        partial.body[offset..][..data.len()].copy_from_slice(data);
        partial.missing &= !(1 << head.index);
        if partial.missing != 0 {
            return None;
        }
        self.spare = self.partials.remove(at).body;
        Some(&self.spare[..cut.len.into()])
    }

    /// Frees what is too old to be completed.
    pub fn trim(&mut self, now: Nanos) {
        self.partials.retain(|it| now - it.begun < LIFETIME);
    }
}
