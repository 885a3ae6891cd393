//! Threads on one endpoint, sleeping waits, async tasks, the progress thread and the stall report.

#[path = "../common/mod.rs"]
pub mod common;
#[path = "../../transports/tests/mock/mod.rs"]
pub mod mock;

mod background;
mod callbacks;
mod exchange;
mod futures;
mod helper;
mod rare_calls;
mod sharing;
mod stalls;
mod tasks;
mod waiting;
