//! How libfabric's kinds of message share the engine's 64 match bits.
//!
//! ```text
//! 0 | has data | tag                          a tagged message
//! 1 | has data | kind, 30 bits | number, 32   any other
//! ```
//! Remote CQ data is the engine's word.

use tagwire::raw::Pattern;

use crate::abi::{FI_REMOTE_CQ_DATA, FI_TAGGED};
use crate::handle::{Result, require};

const UNTAGGED: u64 = 1 << 63;
pub const HAS_DATA: u64 = 1 << 62;
/// The bits that a tag may have.
pub const TAG: u64 = HAS_DATA - 1;

/// An untagged message of the program's.
pub const PLAIN: u64 = UNTAGGED;
/// Asks for bytes of a memory region. Its word is the number of the reply.
pub const READ: u64 = UNTAGGED | 1 << 32;
/// Has those bytes, or else 1 as its word.
pub const REPLY: u64 = UNTAGGED | 2 << 32;
/// An empty synchronous message, which its receiver's engine declines as soon as it arrives.
pub const RECEIPT: u64 = UNTAGGED | 3 << 32;

/// The engine's context of these bits.
pub const fn context(bits: u64) -> u32 {
    (bits >> 32) as u32
}

/// The bits of a message with this tag and these flags, which say if it is tagged and has data.
#[inline(always)]
pub fn of_message(tag: u64, flags: u64) -> Result<u64> {
    require(tag <= TAG, libc::EINVAL)?;
    let has_data = if flags & FI_REMOTE_CQ_DATA == 0 { 0 } else { HAS_DATA };
    Ok(if flags & FI_TAGGED == 0 { PLAIN } else { tag } | has_data)
}

#[inline(always)]
pub fn tagged(source: Option<u32>, tag: u64, ignore: u64) -> Result<Pattern> {
    require(tag & !ignore <= TAG, libc::EINVAL)?;
    Ok(Pattern { source, bits: tag & TAG, ignore: ignore & TAG | HAS_DATA })
}

pub fn untagged(source: Option<u32>, bits: u64) -> Pattern {
    Pattern { source, bits, ignore: HAS_DATA }
}
