//! The point-to-point messaging core of an MPI runtime: tag matching with MPI's rules, eager and
//! rendezvous protocols, and the transports under them.
//!
//! A standalone program gets its rank and peers from [`Job::join`]. A runtime opens an
//! [`Endpoint`], swaps addresses by its own means, and adds peers at any time. Messages are sent
//! and received in a [`Context`].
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

mod address;
mod buffer;
mod context;
mod driver;
mod endpoint;
mod engine;
mod error;
mod group;
mod job;
mod memory;
mod message;
mod operations;
mod pmi;
mod request;
mod roster;
mod settings;
mod stats;
mod status;
mod wait;

pub use buffer::{Pack, Packed, RawBuffer, RecvBuffer, SendBuffer, Unpack, gather, scatter};
pub use context::{ANY_SOURCE, ANY_TAG, Context};
pub use endpoint::{Endpoint, ManyThreads, OneThread};
pub use error::{Error, Result};
pub use group::{Group, GroupCounts};
pub use job::Job;
pub use memory::Memory;
pub use message::Message;
pub use pmi::PmiError;
pub use request::Request;
pub use settings::{SettingInfo, Settings, SettingsError};
pub use stats::Stats;
pub use status::{Peer, Status};
pub use wait::{Wait, wait_all, wait_any};

/// The engine as tagwire's own C interface, program and simulations use it. It may change in any release.
#[doc(hidden)]
pub mod raw {
    pub use tagwire_matching::{Pattern, Ticket};
    pub use tagwire_rendezvous::registration;
    pub use tagwire_rendezvous::{
        Completion, Counts, Outcome, PackFn, Receive, Send, Source, Target, UnpackFn,
    };
    pub use tagwire_transports::{PeerId, device, pins, rails, rdma, udp};

    pub use crate::driver::{Core, Driver, Sleep, Waiter};
    pub use crate::engine::{
        Activity, Claim, Engine, Found, Groups, Inspection, Simulated, Survey,
    };
    pub use crate::job::Launcher;
    pub use crate::pmi::Pmi;
}
