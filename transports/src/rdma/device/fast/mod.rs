//! What is done for each message: a send, a poll, and the posting of a receive buffer.
//!
//! Each type here stands for one queue of a [`Device`](super::Device), and is inlined into its
//! caller. Where the device lends its [`mlx5`](super::mlx5) queues, it works on those in place.
//! Otherwise it calls the device, so the simulated fabric enforces the same contract.

mod poller;
mod receiver;
mod sender;

pub use super::mlx5::{Receipt, ShortReceipt};
pub use poller::{Front, Poller};
pub use receiver::{ReceiveQueue, Receiver};
pub use sender::Sender;

/// The most requests or completions in one call to the device.
const BATCH: usize = 16;
