//! Message buffers with a datatype. Bytes that the datatype skips hold a filler, and so does a
//! guard after the end, so that comparing whole buffers also finds stray writes.

use std::{
    ffi::{c_int, c_void},
    hint::black_box,
};

use tagwire_mpi_tests::plan::{Layout, Message};

use crate::datatype::Datatype;

const FILLER: u8 = 0xa5;
const GUARD: usize = 64;

pub fn payload(message: &Message) -> Vec<u8> {
    let mut bytes = vec![0; message.size];
    fastrand::Rng::with_seed(message.content).fill(&mut bytes);
    bytes
}

#[derive(Clone)]
pub struct Buffer {
    memory: Vec<u8>,
    layout: Layout,
    capacity: usize,
    /// How much of the memory is checked.
    checked: usize,
}

impl Buffer {
    /// Room for `capacity` bytes, which holds what fits of `payload`.
    pub fn new(layout: &Layout, capacity: usize, payload: &[u8]) -> Self {
        let checked = layout.span(capacity) + GUARD;
        let mut memory = vec![FILLER; checked];
        layout.scatter(capacity, payload, &mut memory);
        Self { memory, layout: layout.clone(), capacity, checked }
    }

    pub fn bytes(payload: &[u8]) -> Self {
        Self::new(&Layout::bytes(), payload.len(), payload)
    }

    /// Lets `len` bytes after the room be overwritten unnoticed.
    pub fn allowing_overrun(mut self, len: usize) -> Self {
        self.memory.resize(self.checked + len, FILLER);
        self.checked -= GUARD;
        // With no room at all, ob1 copies a large message to an earlier receive's address.
        if self.capacity == 0 && len > self.layout.record_extent() {
            self.capacity = self.layout.record_size();
        }
        self
    }

    /// Takes the other's contents, and stays where it is.
    pub fn copy_from(&mut self, other: &Self) {
        self.memory.copy_from_slice(&other.memory);
    }

    /// A call's address, count and datatype. The memory stays put when the buffer moves.
    pub fn arguments(&mut self) -> (*mut c_void, c_int, Datatype) {
        let (count, datatype) = Datatype::of(&self.layout, self.capacity);
        (self.memory.as_mut_ptr().cast(), count, datatype)
    }

    pub fn memory(&self) -> &[u8] {
        black_box(&self.memory[..self.checked])
    }

    /// The first offset at which it differs from a buffer that holds `payload`.
    pub fn differs_from(&self, payload: &[u8]) -> Option<usize> {
        let expected = Self::new(&self.layout, self.capacity, payload);
        let (ours, expected) = (self.memory(), &expected.memory[..self.checked]);
        (ours != expected).then(|| ours.iter().zip(expected).take_while(|(a, b)| a == b).count())
    }

    /// Overwrites a sent buffer, so that a send which completed too early delivers wrong data.
    pub fn spoil(&mut self) {
        self.memory.fill(!FILLER);
        black_box(&self.memory);
    }
}
