//! Lets INT or TERM end a long run with its report. One that is stuck is left to its launcher's KILL.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static HAS_COME: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_: std::ffi::c_int) {
    HAS_COME.store(true, Relaxed);
}

pub fn catch() -> nix::Result<()> {
    let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler only stores to an atomic.
    let install = |signal| unsafe { sigaction(signal, &action) }.map(drop);
    [Signal::SIGINT, Signal::SIGTERM].into_iter().try_for_each(install)
}

pub fn has_come() -> bool {
    HAS_COME.load(Relaxed)
}
