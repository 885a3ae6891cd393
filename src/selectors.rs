//! The two ways of writing a message's 64 match bits: as MPI's context and tag, or as they are.

mod sealed {
    pub trait Sealed {}
}

/// What the calls of a [`Context`](crate::Context) take for a tag: [`Tags`] or [`MatchBits`].
pub trait Matching: sealed::Sealed {
    /// What a send gives its message.
    type Tag: Copy;
    /// What a receive or a probe asks for.
    type Selector;

    #[doc(hidden)]
    fn bits(context: u32, tag: Self::Tag) -> u64;

    #[doc(hidden)]
    fn masked(context: u32, selector: Self::Selector) -> Masked;
}

/// MPI's way. The match bits are the context above the tag, and [`ANY_TAG`](crate::ANY_TAG) ignores
/// only the low 31, so that it never takes a message with a negative tag.
#[derive(Debug)]
pub struct Tags(());

/// All 64 bits are the program's. See [`Endpoint::match_bits`](crate::Endpoint::match_bits).
#[derive(Debug)]
pub struct MatchBits(());

/// The messages whose match bits are `bits`, except where `ignore` has a one. A bare `u64` converts
/// to one that ignores nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Masked {
    /// The bits that are wanted. Those under `ignore` may hold anything.
    pub bits: u64,
    /// The bits that are not compared.
    pub ignore: u64,
}

impl From<u64> for Masked {
    #[inline(always)]
    fn from(bits: u64) -> Self {
        Self { bits, ignore: 0 }
    }
}

impl sealed::Sealed for Tags {}
impl sealed::Sealed for MatchBits {}

impl Matching for Tags {
    type Tag = i32;
    type Selector = Option<i32>;

    #[inline(always)]
    fn bits(context: u32, tag: i32) -> u64 {
        u64::from(context) << 32 | u64::from(tag as u32)
    }

    #[inline(always)]
    fn masked(context: u32, tag: Option<i32>) -> Masked {
        let ignore = if tag.is_some() { 0 } else { i32::MAX as u64 };
        Masked { bits: Self::bits(context, tag.unwrap_or(0)), ignore }
    }
}

impl Matching for MatchBits {
    type Tag = u64;
    type Selector = Masked;

    #[inline(always)]
    fn bits(_: u32, bits: u64) -> u64 {
        bits
    }

    #[inline(always)]
    fn masked(_: u32, masked: Masked) -> Masked {
        masked
    }
}
