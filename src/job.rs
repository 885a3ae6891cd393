//! A standalone program's place in its job.
//!
//! Joining takes two barriers: after the first all know the job's seed, and after the second all
//! have published their addresses. An address is fetched when its rank is first asked for.

use std::sync::{Mutex, PoisonError};

use tagwire_transports::PeerId;

use crate::engine::{Engine, random_id};
use crate::pmi::Pmi;
use crate::roster::Roster;
use crate::{Endpoint, Error, ManyThreads, OneThread, Peer, PmiError, Result, Settings};

const SEED: &str = "seed";
const ADDRESS: &str = "address";

/// An endpoint that can reach every rank of the job that a launcher started.
#[derive(Debug)]
pub struct Job<T = OneThread> {
    // Fields drop in this order: messages are flushed before the launcher hears of the end.
    endpoint: Endpoint<T>,
    launcher: Launcher,
    rank: usize,
    size: usize,
}

#[derive(Debug)]
struct Launcher(Mutex<Option<Pmi>>);

impl Launcher {
    fn address(&self, rank: usize) -> Result<Vec<u8>> {
        let mut pmi = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(pmi.as_mut().ok_or(Error::Closed)?.fetch(ADDRESS, rank)?)
    }

    fn leave(&mut self) -> Result<()> {
        let pmi = self.0.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        Ok(pmi.map_or(Ok(()), Pmi::finalize)?)
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = self.leave();
        }
    }
}

fn open(settings: &Settings, roster: Roster, rank: usize) -> Result<Endpoint> {
    let endpoint = Endpoint::around(Engine::open_in_job(settings, roster, rank as u32)?, settings)?;
    endpoint.add_peer(endpoint.address())?;
    Ok(endpoint)
}

/// Opens this rank's endpoint with the seed that rank 0 draws, and publishes its address.
fn open_and_publish(pmi: &mut Pmi, settings: &Settings) -> Result<Endpoint> {
    let (rank, size) = (pmi.rank(), pmi.size() as u32);
    if rank == 0 {
        let seed = random_id()?;
        let endpoint = open(settings, Roster { seed, size }, rank)?;
        // A PMIx server may keep all that a rank had published when it was first asked about it.
        pmi.put(ADDRESS, endpoint.address())?;
        pmi.publish(SEED, Some(&seed.to_le_bytes()))?;
        pmi.publish(ADDRESS, None)?;
        return Ok(endpoint);
    }
    pmi.publish(SEED, None)?;
    let seed = pmi.fetch(SEED, 0)?.try_into().or(Err(PmiError::Foreign(0)))?;
    let endpoint = open(settings, Roster { seed: u64::from_le_bytes(seed), size }, rank)?;
    pmi.publish(ADDRESS, Some(endpoint.address()))?;
    Ok(endpoint)
}

impl Job {
    /// Joins the job that `tagwire run` or another launcher started, through PMI-1 or PMIx, with the
    /// settings of the environment. It returns once every rank has called it. With no launcher, the
    /// job has one rank.
    pub fn join() -> Result<Self> {
        Self::join_with(&Settings::from_env()?)
    }

    /// Joins with these settings.
    pub fn join_with(settings: &Settings) -> Result<Self> {
        Self::join_through(Pmi::from_env()?, settings)
    }

    pub(crate) fn join_through(mut pmi: Option<Pmi>, settings: &Settings) -> Result<Self> {
        let (rank, size, endpoint) = match &mut pmi {
            Some(pmi) => (pmi.rank(), pmi.size(), open_and_publish(pmi, settings)?),
            None => (0, 1, open(settings, Roster { seed: random_id()?, size: 1 }, 0)?),
        };
        Ok(Self { endpoint, launcher: Launcher(Mutex::new(pmi)), rank, size })
    }

    /// Makes its endpoint [one that threads can use at once](Endpoint::into_shared).
    pub fn into_shared(self) -> Job<ManyThreads> {
        let Self { endpoint, launcher, rank, size } = self;
        Job { endpoint: endpoint.into_shared(), launcher, rank, size }
    }
}

impl<T> Job<T> {
    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The peer with this rank. The first call for a rank that has sent nothing here asks the
    /// launcher for its address, and fails if no transport reaches that.
    pub fn peer(&self, rank: usize) -> Result<Peer> {
        if rank >= self.size {
            return Err(Error::NoSuchPeer { index: rank, count: self.size });
        }
        let peer = Peer(PeerId(rank as u32));
        if self.endpoint.with(|it| Ok(it.engine.knows(peer.0)))? {
            return Ok(peer);
        }
        match self.endpoint.add_peer(&self.launcher.address(rank)?) {
            Ok(added) if added != peer => Err(PmiError::Foreign(rank).into()),
            Err(Error::Unreachable(why)) => Err(Error::Unreachable(format!("rank {rank}: {why}"))),
            result => result,
        }
    }

    /// The [`peer`](Self::peer) of every rank, in order. A member of a [`Group`](crate::Group) calls
    /// it first, since a group's messages are taken only from peers whose addresses are known.
    pub fn peers(&self) -> Result<Vec<Peer>> {
        (0..self.size).map(|rank| self.peer(rank)).collect()
    }

    /// The endpoint, for sending and receiving.
    pub fn endpoint(&self) -> &Endpoint<T> {
        &self.endpoint
    }

    /// [Closes](Endpoint::close) the endpoint and leaves the job. It does not wait for other ranks.
    pub fn close(self) -> Result<()> {
        let Self { endpoint, mut launcher, .. } = self;
        endpoint.close().and(launcher.leave())
    }
}
