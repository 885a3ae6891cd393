//! What the two ends of a bond tell each other, under the kind [`Header::RAILS`].
//!
//! `Ping`, `Pong` and `Doubt` go aside, by UD. The others are frames, in order with the rest.

use crate::Header;

/// The header's word is the record's type, and its bits are the argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// Asks for a `Pong` on the same path.
    Ping,
    /// Gives the speed of the sender's port, in megabits a second.
    Pong(u32),
    /// The next frame of the stream on this path has this number.
    Resume(u32),
    /// The payload is the start, or more, of the next frame of the stream on this path.
    Piece,
    /// The sender has found these paths silent: a bit for each.
    Doubt(u16),
    /// In the stream: the payload lists the stripes of the exposure that has this name.
    Stripes(u64),
}

impl Record {
    pub fn header(self) -> Header {
        let (word, bits) = match self {
            Self::Ping => (0, 0),
            Self::Pong(megabits) => (1, megabits.into()),
            Self::Resume(number) => (2, number.into()),
            Self::Piece => (3, 0),
            Self::Doubt(paths) => (4, paths.into()),
            Self::Stripes(name) => (5, name),
        };
        Header { kind: Header::RAILS, word, bits }
    }

    /// `None` for a frame of the layer above.
    #[inline]
    pub fn parse(Header { kind, word, bits }: Header) -> Result<Option<Self>, &'static str> {
        Ok(Some(match word {
            _ if kind != Header::RAILS => return Ok(None),
            0 => Self::Ping,
            1 => Self::Pong(bits as u32),
            2 => Self::Resume(bits as u32),
            3 => Self::Piece,
            4 => Self::Doubt(bits as u16),
            5 => Self::Stripes(bits),
            _ => return Err("an unknown record about its ports"),
        }))
    }
}
