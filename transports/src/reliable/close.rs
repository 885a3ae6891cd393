//! How an endpoint closes, and leaves its peers on a network that loses packets: UD or UDP.
//!
//! No acknowledgement is awaited for ever. Once a peer has all our frames it is told that we are
//! leaving, and from then on takes a short silence for our close. So it ends cleanly even if our
//! last acknowledgement and every copy of our goodbye are lost.

use crate::reliable::Nanos;

/// How long a peer that is leaving may be silent.
pub const LEAVING_PATIENCE: Nanos = 2_000_000_000;
/// How long we wait for peers to acknowledge that we are leaving. They may not be polling.
pub const LINGER: Nanos = 20_000_000;
/// How often the goodbye is sent, which nothing acknowledges.
pub const GOODBYE_COPIES: usize = 3;
