//! What an endpoint, or `tagwire why`, prints for people. The reports only work on plain data, a
//! [`Snapshot`] or an [`Answer`](answer::Answer), and are the one place that shows match bits as a
//! context and a tag.
//!
//! [`Snapshot`]: crate::engine::Snapshot

pub(crate) mod answer;
pub(crate) mod close;
mod crawl;
mod diagnosis;
mod socket_name;
pub(crate) mod stall;
mod survey;
pub(crate) mod warning;
pub(crate) mod wire;
pub(crate) mod words;

pub use self::survey::Survey;

/// All that `tagwire why` is made of, but for its sockets and its options.
pub mod why {
    pub use super::answer::*;
    pub use super::crawl::{Crawl, Host, Look};
    pub use super::diagnosis::{Diagnosis, Figures, Flow, Rank, State, Verdict};
    pub use super::socket_name::OtherRelease;
    pub use super::warning::own_name;
    pub use super::wire::Wire;
    pub use super::words::{count, duration, ranges, size, text};
}
