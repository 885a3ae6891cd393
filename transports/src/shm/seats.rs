//! Who holds each seat, and taking back those that nobody uses.
//!
//! A claim names its process in the same atomic step, so a sender can be killed at any point and
//! its seat is still found. A seat is freed only when its sender can no longer write to it.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::layout::{Lobby, hung_up};
use super::process::Process;
use super::segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Free,
    /// A sender is setting it up.
    Claimed,
    Open,
    /// The owner will not read it, and its sender may still write.
    Refused,
}

/// A seat's state, below the number of its sender's process.
#[repr(transparent)]
pub(super) struct Tenancy(AtomicU32);

impl Tenancy {
    pub fn get(&self) -> (State, u32) {
        let word = self.0.load(Acquire);
        ([State::Free, State::Claimed, State::Open, State::Refused][word as usize % 4], word / 4)
    }

    /// Moves a seat that is held to another state.
    pub fn set(&self, state: State) {
        self.0.store(self.get().1 * 4 + state as u32, Release);
    }

    fn claim(&self, pid: u32) -> bool {
        let claim = |word| (word % 4 == 0).then_some(pid * 4 + State::Claimed as u32);
        self.0.fetch_update(Acquire, Relaxed, claim).is_ok()
    }
}

/// Takes the first free seat for this process. Pairs with `free`.
pub(super) fn claim(lobby: &Lobby) -> Option<usize> {
    let pid = std::process::id();
    lobby.seats.iter().position(|seat| seat.claim(pid))
}

/// Frees a seat whose sender writes no more, and its large rings.
pub(super) fn free(lobby: &Lobby, seat: usize) {
    for owner in &lobby.large_rings {
        let _ = owner.compare_exchange(seat as u32 + 1, 0, Release, Relaxed);
    }
    lobby.seats[seat].0.store(0, Release);
}

/// Looks after the seats that the owner does not read, which are those not `seated`.
pub(super) fn tend(segment: &Arc<Segment>, seated: &[bool]) {
    let lobby = segment.lobby();
    for (seat, tenancy) in lobby.seats.iter().enumerate().filter(|&(seat, _)| !seated[seat]) {
        let has_hung_up =
            || hung_up::is_final(segment.ring(seat, None).seat().hung_up.load(SeqCst));
        let found = tenancy.get();
        // Read again after the end: the sender may have opened the seat and used it meanwhile.
        let has_ended = || matches!(Process::find(found.1), Ok(None)) && tenancy.get() == found;
        match found.0 {
            // Its sender may have been killed before it rang.
            State::Open => {
                lobby.seats_used.fetch_max(seat as u32 + 1, AcqRel);
                lobby.bells[seat].store(1, Release);
                lobby.bell.0.store(1, Release);
            }
            State::Refused if has_hung_up() => free(lobby, seat),
            State::Claimed | State::Refused if has_ended() => free(lobby, seat),
            _ => {}
        }
    }
}
