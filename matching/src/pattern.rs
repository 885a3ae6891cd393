//! What a message carries, what a receive asks for, and the rule that joins them.

/// The part of a message that receives are matched against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Envelope {
    /// The sender.
    pub source: u32,
    /// The match bits. MPI packs its context and tag into them.
    pub bits: u64,
}

/// The messages that a receive or a probe accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// The sender, or `None` for any.
    pub source: Option<u32>,
    /// The match bits. Those under `ignore` may hold anything.
    pub bits: u64,
    /// The bits that are not compared.
    pub ignore: u64,
}

impl Pattern {
    /// Whether this pattern accepts a message with `envelope`.
    #[inline]
    pub fn matches(&self, envelope: Envelope) -> bool {
        (self.bits ^ envelope.bits) & !self.ignore == 0
            && self.source.is_none_or(|source| source == envelope.source)
    }

    /// One of the envelopes that this pattern accepts.
    #[inline]
    pub(crate) fn example(&self) -> Envelope {
        Envelope { source: self.source.unwrap_or(0), bits: self.bits }
    }
}
