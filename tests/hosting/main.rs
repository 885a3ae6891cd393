//! tagwire leaves its process and its host as it found them, and works where they are strict.

#[path = "../common/mod.rs"]
pub mod common;

mod buffers;
mod confined;
mod containers;
mod huge_pages;
mod limits;
mod names;
mod neighbours;
mod process;
mod stack;

use common::{SIZES, data};
use tagwire::{Endpoint, Peer};

/// Swaps a message of each size with a peer that does the same.
fn swap(endpoint: &Endpoint, other: Peer, id: usize) {
    for len in SIZES {
        let mut send = endpoint.context(0).isend(other, 1, data(id, len)).unwrap();
        let mut room = vec![0u8; len];
        assert_eq!(endpoint.context(0).recv(None, 1, &mut room).unwrap().source, other);
        assert!(room == data(id, len), "{len}");
        send.wait().unwrap();
    }
}
