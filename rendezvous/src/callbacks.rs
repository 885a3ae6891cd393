//! Keeps the user's callbacks off a thread that may not run them.
//!
//! There, a send that has to be packed waits, and data that has to be unpacked is kept. The
//! program's next call unpacks it before anything else, so no completion can be seen too early.
//! Callbacks that are tagwire's own code are [trusted](trust), and run anywhere.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tagwire_transports::PeerId;

use crate::{Completion, Target};

/// The addresses of trusted callbacks, then zeros. One that finds no room is merely deferred.
static TRUSTED: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; 32];

thread_local! {
    static IS_DEFERRING: Cell<bool> = const { Cell::new(false) };
    static DEFERRED: RefCell<Vec<Piece>> = const { RefCell::new(Vec::new()) };
}

/// Lets any thread run the callback at this address, which `Source::new` and `Target::new` are
/// promised to be sound.
pub fn trust(callback: usize) {
    let _ = TRUSTED.iter().any(|slot| {
        slot.load(Relaxed) == callback
            || slot.compare_exchange(0, callback, Relaxed, Relaxed).is_ok()
    });
}

/// Whether this thread may not run the callback at this address.
#[inline(never)]
pub(crate) fn must_wait(callback: usize) -> bool {
    IS_DEFERRING.get() && TRUSTED.iter().all(|slot| slot.load(Relaxed) != callback)
}

/// Data for a receive's callback.
pub(crate) struct Piece {
    /// A second name for the receive's own, which is not used while this exists.
    pub target: Target,
    /// How the receive ends, but for the outcome.
    pub of: Completion,
    pub offset: usize,
    pub data: Vec<u8>,
}

pub(crate) fn defer(piece: Piece) {
    DEFERRED.with_borrow_mut(|pieces| pieces.push(piece));
}

/// Pieces that wait to be unpacked, oldest first.
#[derive(Default)]
pub struct Deferred {
    pieces: Vec<Piece>,
    bytes: usize,
}

/// Does `work` on one protocol with callbacks deferred. What it leaves is for that protocol's
/// `keep_deferred`.
pub fn deferring<R>(work: impl FnOnce() -> R) -> (R, Deferred) {
    IS_DEFERRING.set(true);
    let result = work();
    IS_DEFERRING.set(false);
    let pieces = DEFERRED.take();
    let bytes = pieces.iter().map(|piece| size_of::<Piece>() + piece.data.len()).sum();
    (result, Deferred { pieces, bytes })
}

impl Deferred {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn senders(&self) -> impl Iterator<Item = PeerId> {
        self.pieces.iter().map(|piece| PeerId(piece.of.peer))
    }

    pub(crate) fn append(&mut self, mut later: Self) {
        self.pieces.append(&mut later.pieces);
        self.bytes += later.bytes;
    }

    /// Unpacks it all, and gives the receives whose callbacks failed.
    pub(crate) fn run(self) -> Vec<Completion> {
        let mut failed: Vec<Piece> = Vec::new();
        for mut piece in self.pieces {
            let is_same = |it: &Piece| it.target.is(&piece.target) && it.of.is_of(&piece.of);
            if !failed.iter().any(is_same)
                && !piece.target.write(piece.offset, &piece.data, || piece.of)
            {
                failed.push(piece);
            }
        }
        failed.into_iter().map(|piece| piece.of).collect()
    }
}
