//! MPI's tag matching: the queue of posted receives and the queue of unexpected messages.
//!
//! A search of either queue gives the oldest entry that matches.
//!
//! ```
//! use tagwire_matching::{Envelope, Pattern, PostedQueue};
//!
//! let mut posted = PostedQueue::default();
//! posted.push(Pattern { source: None, bits: 0, ignore: 0xff }, "any source, any low byte");
//! posted.push(Pattern { source: Some(3), bits: 7, ignore: 0 }, "exact");
//!
//! let message = Envelope { source: 3, bits: 7 };
//! assert_eq!(posted.take(message), Some("any source, any low byte"));
//! assert_eq!(posted.take(message), Some("exact"));
//! assert_eq!(posted.take(message), None);
//! ```
//!
//! # Cost
//!
//! New entries join a plain FIFO, and traffic that matches in order never leaves it. A search that
//! has to step over more than a few entries moves them to a hash index. An entry moves at most
//! once, so the amortised cost of an operation does not depend on the depth of the queue.
//!
//! The index has a table for each *class* of pattern: an ignore mask, with or without a source.
//! MPI uses four classes.
//!
//! # Limits
//!
//! - A queue indexes eight classes at a time. Further ones match correctly, at the cost of a list.
//! - A queue keeps the memory of its greatest depth, so that the steady state does not allocate.
//! - A queue panics if it has to index more than 2<sup>32</sup> - 1 entries.

#![forbid(unsafe_code)]

mod chain;
mod class;
mod fifo;
mod pattern;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;
mod work;

pub use pattern::{Envelope, Pattern};
pub use posted::{PostedQueue, Ticket};
pub use unexpected::UnexpectedQueue;
