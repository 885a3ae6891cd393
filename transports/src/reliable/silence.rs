//! What follows when a peer does not answer: a warning, and its loss only if there is a timeout.

use std::time::Duration;

use super::Nanos;

/// The patience that stands for no timeout. Sums of such times do not overflow.
pub const ENDLESS: Nanos = 1 << 60;
/// With no timeout, how long a close waits for a peer that lacks frames and never answers. One that
/// is stopped cannot be told from one whose goodbyes were all lost.
pub const CLOSING_PATIENCE: Nanos = 2 * 3600 * SECOND;
/// A peer is overdue after this long: if it has never answered, and if it has.
pub const OVERDUE: [Nanos; 2] = [10 * SECOND, 60 * SECOND];
/// How far apart probes are once a silence has lasted for the longer of those.
pub(super) const SLOW_PROBE_INTERVAL: Nanos = 4 * SECOND;

const SECOND: Nanos = 1_000_000_000;

/// A peer timeout as a channel's patience.
pub fn patience(timeout: Duration) -> Nanos {
    timeout.as_nanos().min(ENDLESS.into()) as Nanos
}
