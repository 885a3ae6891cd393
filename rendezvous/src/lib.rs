//! The eager and rendezvous protocols.
