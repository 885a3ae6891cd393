//! The registration cache: keeps user buffers registered with a device between transfers.
//!
//! A registration keeps pointing at the pages it pinned, whatever is mapped at its address later.
//! So a [`Cache`] keeps one only while a [`Watcher`] vouches for its memory: the [`Monitor`] in a
//! real process, a [`ManualWatcher`] in a simulation.

#![deny(unsafe_code)]

mod cache;
mod entries;
mod index;
#[allow(unsafe_code)]
mod monitor;
mod watcher;

pub use cache::Cache;
pub use monitor::{Monitor, MonitorError};
pub use tagwire_transports::page_size;
pub use watcher::{Change, ManualWatcher, Notifier, Watcher};
