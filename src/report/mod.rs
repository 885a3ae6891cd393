//! What an endpoint prints for people. The reports only format a [`Snapshot`], and are the one place
//! that reads match bits as a context and a tag.
//!
//! [`Snapshot`]: crate::engine::Snapshot

pub(crate) mod close;
pub(crate) mod stall;
mod survey;

pub use self::survey::Survey;
