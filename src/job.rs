//! A standalone program's place in its job.

use tagwire_transports::PeerId;

use crate::pmi::Pmi;
use crate::{Endpoint, Error, ManyThreads, OneThread, Peer, Result, Settings};

/// An endpoint that knows every rank of the job that a launcher started.
#[derive(Debug)]
pub struct Job<T = OneThread> {
    // Fields drop in this order: messages are flushed before the launcher hears of the end.
    endpoint: Endpoint<T>,
    launcher: Launcher,
    rank: usize,
    size: usize,
}

#[derive(Debug)]
struct Launcher(Option<Pmi>);

impl Launcher {
    fn leave(&mut self) -> Result<()> {
        Ok(self.0.take().map_or(Ok(()), Pmi::finalize)?)
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = self.leave();
        }
    }
}

impl Job {
    /// Joins the job that `tagwire run` or another PMI-1 launcher started, with the settings of the
    /// environment. It returns once every rank has called it. With no launcher, the job has one rank.
    pub fn join() -> Result<Self> {
        Self::join_with(&Settings::from_env()?)
    }

    /// Joins with these settings.
    pub fn join_with(settings: &Settings) -> Result<Self> {
        let endpoint = Endpoint::open_with(settings)?;
        let mut pmi = Pmi::from_env()?;
        let (rank, size, addresses) = match &mut pmi {
            Some(pmi) => (pmi.rank(), pmi.size(), pmi.exchange(endpoint.address())?),
            None => (0, 1, vec![endpoint.address().to_vec()]),
        };
        // Nothing polls before the last is added, so each peer's number is its rank.
        for (rank, address) in addresses.iter().enumerate() {
            endpoint.add_peer(address).map_err(|error| match error {
                Error::Unreachable(why) => Error::Unreachable(format!("rank {rank}: {why}")),
                error => error,
            })?;
        }
        Ok(Self { endpoint, launcher: Launcher(pmi), rank, size })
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

    /// The peer with this rank.
    pub fn peer(&self, rank: usize) -> Result<Peer> {
        let peer = (rank < self.size).then_some(Peer(PeerId(rank as u32)));
        peer.ok_or(Error::NoSuchPeer { index: rank, count: self.size })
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
