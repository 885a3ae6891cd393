//! Finds the records in a peer's stream. A frame that came in pieces is put together; the pieces of
//! a chunk are passed on as chunks of their own, so that they go straight to their buffer.

use super::wire::BodyHeader;
use crate::Header;

/// What is wrong with a stream.
pub type Verdict = Result<(), &'static str>;

/// A record of which more is to come.
pub struct Partial {
    header: Header,
    left: usize,
    payload: Vec<u8>,
}

impl Partial {
    /// If the next `len` bytes are all of a chunk, passes over them and gives their header.
    pub fn take_chunk(partial: &mut Option<Self>, len: usize) -> Option<Header> {
        let open = partial.as_mut().filter(|it| it.header.kind == BodyHeader::CHUNK)?;
        let header = open.header;
        open.left = open.left.checked_sub(len)?;
        open.header.bits = header.bits.wrapping_add(len as u64);
        partial.take_if(|it| it.left == 0);
        Some(header)
    }
}

#[derive(Default)]
pub struct Assembly {
    spare: Vec<u8>,
}

impl Assembly {
    /// Takes the next bytes of the stream that `partial` belongs to.
    #[inline]
    pub fn add(
        &mut self,
        partial: &mut Option<Partial>,
        mut bytes: &[u8],
        mut deliver: impl FnMut(Header, &[u8]) -> Verdict,
    ) -> Verdict {
        while !bytes.is_empty() {
            let open = match partial {
                Some(open) => open,
                None => {
                    let (header, left, rest) =
                        BodyHeader::split(bytes).ok_or("a record that is cut short")?;
                    if let Some((payload, rest)) = rest.split_at_checked(left) {
                        deliver(header, payload)?;
                        bytes = rest;
                        continue;
                    }
                    bytes = rest;
                    let mut payload = Vec::new();
                    if header.kind != BodyHeader::CHUNK {
                        std::mem::swap(&mut payload, &mut self.spare);
                        payload.clear();
                    }
                    partial.insert(Partial { header, left, payload })
                }
            };
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(open.left));
            open.left -= piece.len();
            if open.header.kind != BodyHeader::CHUNK {
                open.payload.extend_from_slice(piece);
            } else if !piece.is_empty() {
                deliver(open.header, piece)?;
                open.header.bits = open.header.bits.wrapping_add(piece.len() as u64);
            }
            if let Some(Partial { header, payload, .. }) = partial.take_if(|it| it.left == 0)
                && header.kind != BodyHeader::CHUNK
            {
                self.spare = payload;
                deliver(header, &self.spare)?;
            }
        }
        Ok(())
    }
}
