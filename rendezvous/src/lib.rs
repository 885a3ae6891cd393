//! The eager and rendezvous protocols: how a message becomes frames, and frames a completion.
//!
//! A small message goes at once, paid for with eager credit. Any other is offered: its envelope
//! travels alone, as a request to send (RTS). Once that is matched, the transport fetches the data,
//! or the receiver accepts the offer with a clear to send (CTS) and the data is streamed in frames.
//! Nothing here matches, blocks or does I/O of its own; [`Protocol`] takes events and writes
//! straight into a transport.
//!
//! This crate is internal to `tagwire`, which depends on its exact version. It has no stable API.

mod batch;
mod buffer;
mod burst;
pub mod callbacks;
mod channel;
mod completion;
mod credit;
mod eager;
mod fetches;
mod matcher;
mod message;
mod outbox;
mod pooled;
mod prefetch;
mod protocol;
mod receiver;
mod reception;
pub mod registration;
mod removals;
mod wire;

pub use buffer::{PackFn, Source, Target, UnpackFn};
pub use channel::{Counts, Retry};
pub use completion::{Completion, Outcome};
pub use matcher::Matcher;
pub use message::{Message, Receive, Unwanted};
pub use outbox::{Send, Waiting, WaitingFor};
pub use protocol::{Config, Protocol, Refusal};
pub use receiver::Unbuffered;
