//! Waking the helper thread of a peer that is away. A message does not do that; a wait does.
//!
//! Each poll clears a word in the poller's segment. One who waits writes the time there, and rings
//! the bell if that stays for long. It rings once for each thing that it has done for the peer.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::address::Name;
use super::segment::Segment;
use super::wake_socket::{WakeFlag, WakeSocket};
use super::{Shm, layout};
use crate::{LinkId, PeerId};

/// Microseconds without a poll after which a peer is taken to be away.
const AWAY_AFTER: u64 = 30;
/// How many links one look covers, which bounds its cost.
const LINKS_PER_LOOK: usize = 64;

const POLLED: u64 = 0;
const COPYING: u64 = u64::MAX;

/// What a segment says of its owner's helper thread.
#[repr(C)]
pub(super) struct Presence {
    /// `POLLED`, `COPYING`, or when a peer first found it `POLLED`.
    unpolled_since: layout::CachePadded<AtomicU64>,
    bell: WakeFlag,
    /// Non-zero if the helper has been of use lately.
    is_helped: AtomicU32,
}

impl Presence {
    /// Wakes the helper of the segment that this is in, if it listens.
    pub fn ring(&self, segment: &Segment) -> bool {
        segment.wake(&self.bell)
    }

    #[inline(always)]
    pub fn note_poll(&self) {
        self.unpolled_since.0.store(POLLED, Relaxed);
    }

    /// Pairs with `note_poll`.
    pub fn note_copying(&self) {
        self.unpolled_since.0.store(COPYING, Relaxed);
    }

    /// Whether the owner tends to compute while it receives, and so should be spared the copying.
    pub fn is_helped(&self) -> bool {
        self.is_helped.load(Relaxed) != 0
    }

    fn is_away(&self, now: u64) -> bool {
        match self.unpolled_since.0.load(Relaxed) {
            POLLED => {
                let _ = self.unpolled_since.0.compare_exchange(POLLED, now, Relaxed, Relaxed);
                false
            }
            since => since != COPYING && now.abs_diff(since) >= AWAY_AFTER,
        }
    }
}

/// The helper thread's end, which it uses without the transport.
pub struct Bell {
    socket: WakeSocket,
    segment: Arc<Segment>,
}

impl Bell {
    /// Lets peers ring it once, or stops them; and gives `wanted` back.
    pub fn listen(&self, wanted: bool) -> bool {
        let flag = &self.segment.header().presence.bell;
        match wanted {
            true => _ = self.socket.set(flag),
            false => flag.clear(),
        }
        wanted
    }

    /// It is readable from a ring until `answer`.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.descriptor()
    }

    /// Forgets the rings so far.
    pub fn answer(&self) {
        self.socket.drain();
    }

    /// Tells senders whether the helper has been of use. If so, they copy large messages themselves.
    pub fn advertise(&self, is_of_use: bool) {
        self.segment.header().presence.is_helped.store(is_of_use.into(), Relaxed);
    }
}

/// Microseconds on a clock that the processes of a host share.
fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local of the right type.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

impl Shm {
    /// Makes the bell of this endpoint's helper thread.
    pub fn bell(&self) -> io::Result<Bell> {
        let name = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Bell { socket: WakeSocket::new(Name(name | 1))?, segment: self.inbox.segment().clone() })
    }

    /// Whether polls are the helper thread's, which copies only what its peers do not.
    pub fn leave_copies_to_peers(&mut self, is_helper: bool) {
        self.is_helper = is_helper;
    }

    /// Rings the bells of peers that are `awaited` and seem to be away. With `at_once`, as before a
    /// sleep, it covers every peer and does not wait to see.
    pub fn ring_for_help(&mut self, awaited: impl Fn(PeerId) -> bool, at_once: bool) {
        let (links, mut time) = (self.links.len(), None);
        for _ in 0..if at_once { links } else { links.min(LINKS_PER_LOOK) } {
            self.bell_cursor = if self.bell_cursor + 1 < links { self.bell_cursor + 1 } else { 0 };
            let remote = &mut self.links[LinkId(self.bell_cursor as u32)];
            let Some(outbound) = remote.outbound().filter(|_| awaited(remote.peer)) else {
                continue;
            };
            let presence = &outbound.header().presence;
            let done = Some(outbound.frames().wrapping_add(remote.chunks_written));
            if remote.rang_at != done
                && (at_once || presence.is_away(*time.get_or_insert_with(now)))
                && presence.ring(outbound.segment())
            {
                remote.rang_at = done;
            }
        }
    }
}
