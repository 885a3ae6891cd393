//! The transport from an endpoint to itself: a queue of frames in private memory.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::{Fault, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

const MAX_FRAME: usize = 32 << 10;
/// Data frames are refused while this many bytes wait.
const CAPACITY: usize = 128 << 10;

/// Carries an endpoint's messages to itself.
pub struct Loopback {
    peer: Option<PeerId>,
    credits: usize,
    frames: VecDeque<(Header, usize)>,
    /// The payloads of `frames`, end to end, in the first `used` bytes.
    payloads: Vec<u8>,
    used: usize,
    exposed: slab::Slab<(usize, usize)>,
    fetched: Vec<u32>,
    fault: Option<Fault>,
    /// Whether there is a frame, a fetch or a fault to report, in one flag for every poll to read.
    is_due: bool,
}

impl Loopback {
    /// A transport that holds at most `credits` data frames.
    pub fn new(credits: u32) -> Self {
        Self {
            peer: None,
            credits: credits as usize,
            frames: VecDeque::new(),
            payloads: Vec::new(),
            used: 0,
            exposed: slab::Slab::new(),
            fetched: Vec::new(),
            fault: None,
            is_due: false,
        }
    }

    #[inline(never)]
    fn deliver(&mut self, sink: &mut impl Sink) {
        self.is_due = false;
        let mut at = 0;
        for (header, len) in self.frames.drain(..) {
            if let Some(peer) = self.peer {
                let _ = sink.frame(peer, header, &self.payloads[at..at + len]);
            }
            at += len;
        }
        self.used = 0;
        self.fetched.drain(..).for_each(|token| sink.fetched(token, true));
        if let Some(fault) = self.fault.take()
            && let Some(peer) = self.peer.take()
        {
            sink.lost(peer, fault);
        }
    }
}

impl Transport for Loopback {
    fn set_introduction(&mut self, _: &[u8]) {}

    fn connect(&mut self, peer: PeerId, _: &[u8]) -> Link {
        self.peer = Some(peer);
        Link { id: LinkId(0), eager_limit: MAX_FRAME as u32, arrival: None }
    }

    fn send_with(
        &mut self,
        _: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        if lane == Lane::Data && (self.frames.len() >= self.credits || self.used >= CAPACITY) {
            return false;
        }
        let end = self.used + want.min(MAX_FRAME);
        self.payloads.resize(self.payloads.len().max(end), 0);
        let (header, len) = fill(&mut self.payloads[self.used..end]);
        self.frames.push_back((header, len));
        self.used += len;
        self.is_due = true;
        true
    }

    #[inline(never)]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        payload.len() <= MAX_FRAME
            && self.send_with(link, Lane::Data, payload.len(), |room| {
                room.copy_from_slice(payload);
                (header, payload.len())
            })
    }

    unsafe fn expose(&mut self, _: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        let key = self.exposed.insert((data.expose_provenance(), len));
        Some(Handle((key as u128).to_le_bytes()))
    }

    fn retract(&mut self, _: LinkId, handle: Handle) {
        self.exposed.try_remove(u128::from_le_bytes(handle.0) as usize);
    }

    unsafe fn fetch(
        &mut self,
        _: LinkId,
        from: Handle,
        into: *mut u8,
        len: usize,
        token: u32,
    ) -> bool {
        match self.exposed.get(u128::from_le_bytes(from.0) as usize) {
            Some(&(data, exposed)) if len <= exposed => {
                // SAFETY: the source is exposed, and the caller guarantees the target.
                unsafe { into.copy_from(std::ptr::with_exposed_provenance(data), len) };
                self.fetched.push(token);
                self.is_due = true;
                true
            }
            _ => false,
        }
    }

    fn fetches_in_process(&mut self, _: LinkId) -> bool {
        true
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let due = self.is_due;
        if due {
            self.deliver(sink);
        }
        due
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn arm(&mut self) -> Duration {
        Duration::MAX
    }

    fn disconnect(&mut self, _: LinkId, fault: Fault) {
        self.exposed.clear();
        (self.fault, self.is_due) = (Some(fault), true);
    }

    fn finish(&mut self) -> bool {
        true
    }

    fn shut_down(&mut self) {}
}
