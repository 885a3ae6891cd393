//! The identities of a job's endpoints.
//!
//! Each is made from its rank and one random number that the job shares. So an endpoint tells the
//! rank of any address that reaches it, with no table and no question to the launcher. A random
//! identity from outside passes for a given rank's with a chance of one in 2⁶⁴.

use std::sync::Arc;

use nix::unistd::{getpgrp, getppid};
use siphasher::sip::SipHasher24;

use crate::report::answer::Communicator;

/// Spreads the identities over all 64 bits, as random ones are.
const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;
const INVERSE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(STRIDE.wrapping_mul(INVERSE) == 1);

/// By default it has no rank.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Roster {
    pub seed: u64,
    pub size: u32,
}

impl Roster {
    pub fn id_of(self, rank: u32) -> u64 {
        self.seed.wrapping_add(STRIDE.wrapping_mul(rank.into()))
    }

    pub fn rank_of(self, id: u64) -> Option<u32> {
        let rank = id.wrapping_sub(self.seed).wrapping_mul(INVERSE);
        (rank < self.size.into()).then_some(rank as u32)
    }
}

/// What the layer above an engine knows of its job. Any thread may ask, at any time.
pub trait Runtime: Send + Sync {
    /// A rank's address. It may wait for the launcher, so the engine is not held meanwhile.
    fn address_of(&self, rank: u32) -> Option<Vec<u8>>;

    /// The communicator that a context was [named](crate::engine::Engine::name_context) with.
    fn communicator(&self, _handle: usize) -> Option<Communicator> {
        None
    }

    /// The collective whose messages have this tag.
    fn collective(&self, _tag: i32) -> Option<String> {
        None
    }

    /// Whether a thread is its own, which never runs the program's code.
    fn has_thread(&self, _thread: u32) -> bool {
        false
    }

    /// Whether the program has finished sending, and waits for all ranks to do so.
    fn is_finalizing(&self) -> bool {
        false
    }
}

/// An endpoint's place in a job.
#[derive(Clone)]
pub struct Place {
    /// The same for all the job's ranks.
    pub job: u64,
    /// Its number in the job.
    pub rank: u32,
    /// How many ranks there are.
    pub size: u32,
    /// Who knows the rest.
    pub runtime: Arc<dyn Runtime>,
}

/// Stands for an id or a seed where others can see it.
pub(crate) fn digest(secret: u64) -> u64 {
    SipHasher24::new().hash(&secret.to_le_bytes())
}

fn number(name: &str) -> Option<u32> {
    std::env::var(name).ok()?.parse().ok()
}

/// The rank and the job's size that a launcher has put in the environment.
pub(crate) fn launched_as() -> Option<(u32, u32)> {
    let pairs = [("PMI_RANK", "PMI_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")];
    let told = pairs.iter().find_map(|(rank, size)| number(rank).zip(number(size)));
    told.filter(|(rank, size)| rank < size)
}

/// What the environment tells of an endpoint that was given no place: a number that it shares with
/// the job's other processes on this host, and perhaps its rank and the job's size.
pub(crate) fn guess_place() -> (u64, Option<(u32, u32)>) {
    let Some(told) = launched_as() else {
        return (getpgrp().as_raw() as u64, None);
    };
    // A wrapper script comes between a rank and its parent, but not between it and this socket.
    let launcher = number("PMI_FD").and_then(maker_of_socket);
    (launcher.unwrap_or(getppid().as_raw()) as u64, Some(told))
}

fn maker_of_socket(descriptor: u32) -> Option<i32> {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as _);
    let (level, option, into) = (libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast());
    // SAFETY: the pointers are to locals of the right types, and a wrong descriptor only fails.
    let result = unsafe { libc::getsockopt(descriptor as i32, level, option, into, &mut len) };
    (result == 0 && peer.pid > 0).then_some(peer.pid)
}
