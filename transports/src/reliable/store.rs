//! The packets that all channels hold, in one arena whose buffers are reused.
//!
//! A channel owns only list heads, so an idle one holds no buffer, and steady traffic allocates
//! nothing. Each packet is on exactly one list.

use std::ops::{Index, IndexMut};

use super::{NEVER, Nanos, Seq};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PacketId(u32);

const END: PacketId = PacketId(u32::MAX);

pub(super) struct Packet {
    /// Never shrinks, so that reusing it clears nothing.
    buffer: Vec<u8>,
    len: u32,
    next: PacketId,
    pub seq: Seq,
    /// Of its latest transmission.
    pub serial: Seq,
    /// When a later transmission was first known to have arrived without this one.
    pub overtaken: Nanos,
}

impl Packet {
    #[inline(always)]
    pub fn body(&self) -> &[u8] {
        &self.buffer[..self.len as usize]
    }
}

#[derive(Clone, Copy)]
pub(super) struct List {
    head: PacketId,
    tail: PacketId,
}

impl Default for List {
    fn default() -> Self {
        Self { head: END, tail: END }
    }
}

impl List {
    pub fn first(&self) -> Option<PacketId> {
        (self.head != END).then_some(self.head)
    }

    pub fn is_empty(&self) -> bool {
        self.head == END
    }
}

#[derive(Default)]
pub(super) struct Store {
    packets: Vec<Packet>,
    /// Only its head is kept.
    free: List,
    in_use: usize,
}

impl Store {
    /// Makes a packet of what `fill` writes into `room` bytes. Pairs with `free`.
    #[inline(always)]
    pub fn make(&mut self, room: usize, fill: impl FnOnce(&mut [u8]) -> usize) -> PacketId {
        let id = self.take_free();
        let packet = &mut self[id];
        if packet.buffer.len() < room {
            lengthen(&mut packet.buffer, room);
        }
        packet.len = fill(&mut packet.buffer[..room]) as u32;
        id
    }

    /// Adds a packet with this place and serial to a list's end, and gives its body to be written.
    #[inline(always)]
    pub fn append(&mut self, list: &mut List, (seq, serial): (Seq, Seq), len: usize) -> &mut [u8] {
        let id = self.take_free();
        match list.is_empty() {
            true => list.head = id,
            false => self[list.tail].next = id,
        }
        list.tail = id;
        let packet = &mut self[id];
        (packet.len, packet.next) = (len as u32, END);
        (packet.seq, packet.serial, packet.overtaken) = (seq, serial, NEVER);
        if packet.buffer.len() < len {
            lengthen(&mut packet.buffer, len);
        }
        &mut packet.buffer[..len]
    }

    /// Frees the first packet of a list that has one.
    #[inline(always)]
    pub fn free_first(&mut self, list: &mut List) {
        let (id, free) = (list.head, self.free.head);
        list.head = std::mem::replace(&mut self[id].next, free);
        (self.free.head, self.in_use) = (id, self.in_use - 1);
    }

    #[inline(always)]
    fn take_free(&mut self) -> PacketId {
        let id = self.free.head;
        self.in_use += 1;
        let Some(packet) = self.packets.get(id.0 as usize) else { return self.grow() };
        self.free.head = packet.next;
        id
    }

    #[cold]
    fn grow(&mut self) -> PacketId {
        let (seq, serial) = (Seq::FIRST, Seq::FIRST);
        let buffer = Vec::new();
        self.packets.push(Packet { buffer, len: 0, next: END, seq, serial, overtaken: NEVER });
        PacketId(self.packets.len() as u32 - 1)
    }

    pub fn free(&mut self, id: PacketId) {
        self.free_first(&mut List { head: id, tail: id });
    }

    /// Frees a packet after moving its body to `into`, whose old buffer it keeps.
    pub fn take(&mut self, id: PacketId, into: &mut Vec<u8>) {
        std::mem::swap(&mut self[id].buffer, into);
        into.truncate(self[id].len as usize);
        self.free(id);
    }

    /// Frees every buffer, if none is in use and there are more than `kept`.
    pub fn trim(&mut self, kept: usize) {
        if self.in_use() == 0 && self.packets.len() > kept {
            *self = Self::default();
        }
    }

    pub fn in_use(&self) -> usize {
        self.in_use
    }

    #[inline(always)]
    pub fn push(&mut self, list: &mut List, id: PacketId) {
        let last = (!list.is_empty()).then_some(list.tail);
        self.insert(list, last, id);
    }

    /// Links `id` in behind `after`, or at the head.
    #[inline(always)]
    pub fn insert(&mut self, list: &mut List, after: Option<PacketId>, id: PacketId) {
        let link = match after {
            Some(after) => &mut self[after].next,
            None => &mut list.head,
        };
        self[id].next = std::mem::replace(link, id);
        if self[id].next == END {
            list.tail = id;
        }
    }

    pub fn pop(&mut self, list: &mut List) -> Option<PacketId> {
        let id = list.first()?;
        list.head = self[id].next;
        Some(id)
    }

    pub fn iter(&self, list: List) -> impl Iterator<Item = PacketId> {
        std::iter::successors(list.first(), |&id| Some(self[id].next).filter(|&next| next != END))
    }

    /// Frees the packets that `keep` turns down.
    pub fn retain(&mut self, list: &mut List, mut keep: impl FnMut(&mut Packet) -> bool) {
        let mut rest = std::mem::take(list);
        while let Some(id) = self.pop(&mut rest) {
            if keep(&mut self[id]) { self.push(list, id) } else { self.free(id) }
        }
    }
}

#[cold]
#[inline(never)]
fn lengthen(buffer: &mut Vec<u8>, len: usize) {
    buffer.resize(len, 0);
}

impl Index<PacketId> for Store {
    type Output = Packet;

    fn index(&self, id: PacketId) -> &Packet {
        &self.packets[id.0 as usize]
    }
}

impl IndexMut<PacketId> for Store {
    fn index_mut(&mut self, id: PacketId) -> &mut Packet {
        &mut self.packets[id.0 as usize]
    }
}
