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
//! Entries wait in one array, in order, and traffic that matches in order touches nothing else, also
//! behind up to eight receives that stay posted. A
//! search that has to step over more than a few entries turns to a hash table of their positions,
//! which it first brings up to date. So the amortised cost of matching does not depend on the depth
//! of the queue.
//!
//! There is a table for each *class* of pattern: an ignore mask, with or without a source. MPI uses
//! four classes.
//!
//! # Limits
//!
//! - A queue indexes eight classes at a time. Further ones match correctly, at the cost of a list.
//! - Cancelling an old receive can take a binary search.
//! - A queue keeps the memory of its greatest depth, so that the steady state does not allocate.
//! - A queue panics if it has to hold more than 2<sup>30</sup> entries.
//!
//! This crate is internal to `tagwire`, which depends on its exact version. It has no stable API.

#![forbid(unsafe_code)]

mod line;
mod pattern;
mod posted;
mod table;
#[cfg(test)]
mod tests;
mod unexpected;
mod work;

pub use pattern::{Envelope, Pattern};
pub use posted::{PostedQueue, Ticket};
pub use unexpected::UnexpectedQueue;
