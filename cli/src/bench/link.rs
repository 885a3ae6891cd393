//! One direction of the traffic between a pair of ranks: its buffer, and its messages in flight.
//!
//! As in OSU, all the messages of a window share one buffer. When they are validated each has its
//! own, or only the last could be checked.

use std::ptr::NonNull;
use std::slice;

use tagwire::{Context, Peer, RawBuffer, Request};

use super::payload::Message;
use super::team::Team;
use crate::Result;

const PAGE: usize = 4096;

pub struct Link<'a, T> {
    context: Context<'a, 'static, T>,
    tag: i32,
    partner: Peer,
    /// Empty between calls, unless one has failed.
    in_flight: Vec<Request<'a, RawBuffer, T>>,
    slots: Slots,
    window: usize,
    /// The message that comes next, if messages are validated.
    next: Option<Message>,
}

impl<'a, T> Link<'a, T> {
    pub fn outgoing(
        team: &Team<'a, T>,
        size: usize,
        window: usize,
        validate: bool,
    ) -> Result<Self> {
        Link::new(team, size, window, validate.then_some(team.rank()))
    }

    pub fn incoming(
        team: &Team<'a, T>,
        size: usize,
        window: usize,
        validate: bool,
    ) -> Result<Self> {
        Link::new(team, size, window, validate.then_some(team.partner()?.index()))
    }

    fn new(team: &Team<'a, T>, size: usize, window: usize, sender: Option<usize>) -> Result<Self> {
        Ok(Link {
            context: team.context(0),
            tag: 1,
            partner: team.partner()?,
            in_flight: Vec::with_capacity(window),
            slots: Slots::new(team, size, if sender.is_some() { window } else { 1 })?,
            window,
            next: sender.map(|sender| Message { sender, number: 0 }),
        })
    }

    /// Gives it the tag of this thread, and messages that no other thread's can pass for.
    pub fn of_thread(mut self, thread: u32) -> Self {
        self.tag += thread as i32;
        self.next = self.next.map(|first| Message { number: u64::from(thread) << 32, ..first });
        self
    }

    /// Sends one message and waits.
    pub fn send(&mut self) -> Result<()> {
        self.prepare(Message::fill);
        self.context.send(self.partner, self.tag, &*self.slots.get(0))?;
        self.advance();
        Ok(())
    }

    /// Receives one message.
    pub fn receive(&mut self) -> Result<()> {
        self.prepare(Message::spoil);
        let status = self.context.recv(self.partner, self.tag, self.slots.get(0))?;
        if let Some(message) = self.next {
            message.check(self.slots.get(0), status.len)?;
        }
        self.advance();
        Ok(())
    }

    /// Sends a window of messages and waits.
    pub fn send_window(&mut self) -> Result<()> {
        self.prepare(Message::fill);
        for index in 0..self.window {
            // SAFETY: the slots are not touched or freed until `in_flight` has been emptied.
            let buffer = unsafe { self.slots.raw(index) };
            self.in_flight.push(self.context.isend(self.partner, self.tag, buffer)?);
        }
        tagwire::wait_all(&mut self.in_flight)?;
        self.in_flight.clear();
        self.advance();
        Ok(())
    }

    /// Posts a window of receives, runs `meanwhile`, and waits for them.
    pub fn receive_window(&mut self, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        self.prepare(Message::spoil);
        for index in 0..self.window {
            // SAFETY: as in `send_window`. Where receives overlap, nobody reads what they wrote.
            let buffer = unsafe { self.slots.raw(index) };
            self.in_flight.push(self.context.irecv(self.partner, self.tag, buffer)?);
        }
        meanwhile()?;
        match self.next {
            None => tagwire::wait_all(&mut self.in_flight)?,
            Some(first) => {
                let statuses = self.in_flight.iter_mut().map(Request::wait);
                let statuses = statuses.collect::<std::result::Result<Vec<_>, _>>()?;
                for (index, status) in statuses.iter().enumerate() {
                    first.plus(index).check(self.slots.get(index), status.len)?;
                }
            }
        }
        self.in_flight.clear();
        self.advance();
        Ok(())
    }

    fn prepare(&mut self, write: fn(Message, &mut [u8])) {
        assert!(self.in_flight.is_empty(), "a link is not used again after an error");
        if let Some(first) = self.next {
            (0..self.window).for_each(|index| write(first.plus(index), self.slots.get(index)));
        }
    }

    fn advance(&mut self) {
        self.next = self.next.map(|first| first.plus(self.window));
    }
}

impl<T> Drop for Link<'_, T> {
    fn drop(&mut self) {
        // A dropped request runs on, and waiting for a partner that has failed might never end.
        if !self.in_flight.is_empty() {
            std::mem::forget(std::mem::replace(&mut self.slots.owner, Box::new(())));
        }
    }
}

/// Message buffers side by side from a page boundary. A lone one stands for every index.
struct Slots {
    /// Keeps the memory, of whichever kind.
    owner: Box<dyn Send>,
    start: NonNull<u8>,
    len: usize,
    size: usize,
    stride: usize,
}

// SAFETY: `start` leads into memory that `owner` has to itself.
unsafe impl Send for Slots {}

impl Slots {
    fn new<T>(team: &Team<T>, size: usize, count: usize) -> Result<Slots> {
        let stride = if count == 1 { 0 } else { size };
        if let Some(mut memory) = team.alloc(size * count)? {
            memory.fill(b'a');
            let start = NonNull::from(&mut *memory).cast();
            return Ok(Slots { owner: Box::new(memory), start, len: size * count, size, stride });
        }
        let bytes = size * count + PAGE;
        let mut memory: Vec<u8> = Vec::new();
        memory
            .try_reserve_exact(bytes)
            .map_err(|_| format!("no memory for {count} x {size} bytes; lower --sizes"))?;
        // Not zero, which could leave every page mapped to the same one.
        memory.resize(bytes, b'a');
        let skip = memory.as_ptr().addr().wrapping_neg() % PAGE;
        let start = NonNull::from(&mut memory[skip..]).cast();
        Ok(Slots { owner: Box::new(memory), start, len: size * count, size, stride })
    }

    fn get(&mut self, index: usize) -> &mut [u8] {
        assert!(index * self.stride + self.size <= self.len);
        // SAFETY: the slot lies within the memory, which is borrowed with `self`.
        unsafe {
            slice::from_raw_parts_mut(self.start.as_ptr().add(index * self.stride), self.size)
        }
    }

    /// # Safety
    ///
    /// `index` must be in the window, and `self` must not be dropped, nor `get` called, while a
    /// transfer uses the buffer.
    unsafe fn raw(&mut self, index: usize) -> RawBuffer {
        // SAFETY: the slot lies within the memory, and the caller keeps it alive and unborrowed.
        unsafe { RawBuffer::new(self.start.as_ptr().add(index * self.stride), self.size) }
    }
}
