//! Lets the transport's user sleep: arms the device, and says when a poll is due even so.
//!
//! Whatever waits for a peer or for the adapter ends in a completion or an event, which makes a
//! descriptor readable. An unsignalled send is never waited for: the outbox signals one before it
//! can run short, and a flush sends a signalled probe. What is left is timers, and the short runs
//! of steps that take one poll each, during which there is no sleep.

use std::time::Duration;

use super::closing::Closing;
use super::hub::Hub;
use super::slow_path::SlowPath;
use crate::reliable::NEVER;

pub fn arm(hub: &mut Hub, slow_path: &mut SlowPath, closing: &Closing) -> Duration {
    if let Err(error) = hub.nic.device.arm(hub.nic.cq) {
        slow_path.fail(hub, &error);
    }
    // An event that nobody takes would keep its descriptor readable.
    slow_path.hasten_events();
    hub.pace.hasten();
    let steps = if slow_path.is_stepping(hub) { 0 } else { NEVER };
    let now = hub.nic.now();
    let due = steps
        .min(hub.ud.reliable.deadline())
        .min(slow_path.deadline(hub))
        .min(slow_path.zero_copy_receiver.deadline(&hub.nic))
        .min(closing.deadline());
    Duration::from_nanos(due.saturating_sub(now))
}
