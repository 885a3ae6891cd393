//! Which peers hold an RC or XRC connection, and the handshakes that open and close one.
//!
//! This is a pure state machine, with no device and no clock. Its owner tells a [`Cache`] of
//! traffic and of signals from peers, and lends it a [`Host`] that does what it decides.
//!
//! The cap counts connection *slots*. An RC connection has a slot to itself, and all XRC
//! connections to and from the ranks of one node share one. A slot is taken before the first queue
//! pair is made, and given back after the last is destroyed.
//!
//! ```text
//! follower: Request            only if it is the one that wants the connection
//! leader:   Offer              once it has a slot
//! follower: Offer, Ready       once it has one too
//! leader:   Ready
//!
//! either:   Close              no new transfer may start
//! both:     Drained            once its own transfers and sends have ended
//! ```
//!
//! Of any two processes the same one always leads, by an order over all of them. So a slot that
//! waits for another waits for a later process's, and the waits form no cycle, even at a cap of
//! one.
//!
//! This crate is internal to `tagwire`, which depends on its exact version. It has no stable API.

#![forbid(unsafe_code)]

mod cache;
mod end;
mod host;
mod lists;
mod slots;
mod traffic;

pub use cache::{Cache, Stats};
pub use host::{Conn, Details, Host, Kind, Link, PeerInfo, Reason, Signal};
