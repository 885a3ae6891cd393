//! The engine's side of the helper thread: what it does there, and how it wakes a peer's.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use tagwire_rendezvous::callbacks;
use tagwire_transports::shm::Bell;

use super::Engine;

/// Idle polls between looks at the peers that are waited for. On a crowded core each is a yield, so
/// a peer that only lacks the core has had it by then.
pub(super) const POLLS_PER_LOOK: u8 = 32;

impl Engine {
    /// What peers on this host ring to wake the helper.
    pub(crate) fn bell(&mut self) -> io::Result<Option<Bell>> {
        self.routes.shm().map(|shm| shm.bell()).transpose()
    }

    /// A poll on the helper thread. Pairs with `resume`.
    pub(crate) fn help(&mut self) {
        self.as_helper(Self::progress);
    }

    /// The helper's `arm`, which also says what to watch. A frame in shared memory wakes it only if
    /// data is under way.
    pub(crate) fn arm_for_helper(&mut self) -> (Duration, Vec<RawFd>) {
        self.as_helper(|engine| {
            // What this sends decides whether data is under way.
            engine.flush();
            engine.note_rest();
            let with_shm = engine.arrivals.protocol.has_data_under_way();
            let timeout = engine.arm_with(|routes| routes.arm_networks_and_shm_if(with_shm));
            let watched = engine.routes.watched(with_shm);
            (timeout, watched.iter().map(AsRawFd::as_raw_fd).collect())
        })
    }

    /// Does work on the helper thread. Pairs with `resume`.
    pub(crate) fn as_helper<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        self.routes.shm().into_iter().for_each(|shm| shm.leave_copies_to_peers(true));
        let (result, deferred) = callbacks::deferring(|| work(self));
        self.arrivals.protocol.keep_deferred(deferred);
        result
    }

    /// Runs the callbacks that the helper has left. It comes before the program's next use.
    pub(crate) fn resume(&mut self) {
        self.routes.shm().into_iter().for_each(|shm| shm.leave_copies_to_peers(false));
        self.note_call();
        if self.is_open() {
            self.arrivals.protocol.run_deferred();
            self.flush();
        }
    }

    /// Follows a poll that found nothing while a send or a stream was unfinished.
    #[inline(never)]
    pub(super) fn wait_on_peers(&mut self) {
        self.polls_to_look -= 1;
        if self.polls_to_look == 0 || self.routes.shm().is_some_and(|it| it.is_polled_seldom()) {
            self.polls_to_look = POLLS_PER_LOOK;
            self.ring_for_help(false);
        }
    }

    /// Wakes the helpers of the local peers that are waited for, if they seem to be away or `at_once`.
    pub(super) fn ring_for_help(&mut self, at_once: bool) {
        let protocol = &self.arrivals.protocol;
        if let Some(shm) = self.routes.shm().filter(|_| !protocol.holds_nothing()) {
            shm.ring_for_help(|peer| protocol.waits_on(peer), at_once);
        }
    }
}
