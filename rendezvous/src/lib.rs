//! The eager and rendezvous protocols.

pub mod registration;
