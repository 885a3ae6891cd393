//! The point-to-point messaging core of an MPI runtime: tag matching with MPI's rules, eager and
//! rendezvous protocols, and the transports under them.
//!
//! A standalone program gets its rank and peers from [`Job::join`]. A runtime opens an
//! [`Endpoint`], swaps addresses by its own means, and adds peers at any time. Messages are sent
//! and received in a [`Context`]. A struct can hold an [`OwnedRequest`] beside its endpoint, and an
//! async task waits with [`Request::wait_async`] or [`Context::recv_async`].
//!
//! ```
//! use tagwire::{ANY_SOURCE, Job};
//!
//! let job = Job::join()?;
//! let world = job.endpoint().context(0);
//! let next = job.peer((job.rank() + 1) % job.size())?;
//!
//! let mut send = world.isend(next, 7, vec![job.rank() as u64])?;
//! let mut token = [0u64];
//! let status = world.recv(ANY_SOURCE, 7, &mut token)?;
//! send.wait()?;
//! assert_eq!(token[0], status.source.index() as u64);
//! # drop(send);
//! # job.close()?;
//! # Ok::<(), tagwire::Error>(())
//! ```
//!
//! # Stability
//! All that is documented here keeps working in later releases, which may add to the structs and
//! enums that are marked `non_exhaustive`, and may reword messages. The feature
//! `unstable-internals` and the crates `tagwire-*` that this one depends on are not part of that.

// Parts of the engine are used only through `raw`.
#![cfg_attr(not(feature = "unstable-internals"), expect(dead_code, unused_imports))]

mod activity;
mod address;
mod buffer;
mod context;
mod driver;
mod endpoint;
mod engine;
mod error;
mod group;
mod job;
mod losses;
mod memory;
mod message;
mod operations;
mod owned;
mod packing;
mod pmi;
mod report;
mod request;
mod roster;
mod routes;
mod selectors;
mod settings;
mod stats;
mod status;
mod tasks;
mod wait;

pub use address::name::NAME_LEN;
pub use buffer::{Plain, RawBuffer, RecvBuffer, SendBuffer};
pub use context::{ANY_SOURCE, ANY_TAG, Context};
pub use endpoint::{Endpoint, ManyThreads, OneThread};
pub use error::{Error, Result};
pub use group::Group;
pub use job::Job;
pub use memory::Memory;
pub use message::Message;
pub use owned::{OwnedRequest, Owner};
pub use packing::{Pack, Packed, Unpack, gather, scatter};
pub use request::Request;
pub use selectors::{Masked, MatchBits, Matching, Tags};
pub use settings::{SettingInfo, Settings, SettingsError};
pub use stats::{GroupCounts, Stats};
pub use status::{Peer, Status};
pub use wait::{Wait, wait_all, wait_any};

/// The engine as tagwire's own C interface, program and tests use it. Any release may change it.
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod raw {
    pub use tagwire_matching::{Pattern, Ticket};
    pub use tagwire_rendezvous::{
        Completion, Counts, Outcome, PackFn, Receive, Send, Source, Target, UnpackFn,
    };
    pub use tagwire_rendezvous::{callbacks, registration};
    pub use tagwire_transports::{PeerId, ip, rdma};

    pub use crate::activity::Activity;
    pub use crate::address::name::check as check_name;
    pub use crate::driver::{Core, Driver, Poller, Sleep, Waiter};
    pub use crate::engine::{Asked, Awaited, Cancel, Claim, Engine, Found, PeerState, Snapshot};
    pub use crate::job::Launcher;
    pub use crate::pmi::{Pmi, PmiError, launcher_of_several};
    pub use crate::report::{Survey, why};
    pub use crate::roster::{Place, Runtime};
    pub use crate::routes::{
        Fields, Groups, NetworkState, Path, Routes, Simulated, Value, prepare_process,
    };
    pub use crate::settings::{parse_size, parse_time};
}
