//! A standalone program's place in its job.
//!
//! Joining takes two barriers: after the first all know the job's seed, and after the second all
//! have published their addresses. An address is fetched when its rank is first asked for.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tagwire_transports::PeerId;

use crate::engine::Engine;
use crate::pmi::{Pmi, PmiError};
use crate::roster::{Place, Roster, Runtime};
use crate::routes::random_id;
use crate::{Endpoint, Error, ManyThreads, OneThread, Peer, Result, Settings};

const SEED: &str = "seed";
const ADDRESS: &str = "address";

/// An endpoint that can reach every rank of the job that a launcher started.
///
/// Dropping it [closes](Self::close) it. A process that exits with it open fails the job.
#[derive(Debug)]
pub struct Job<T = OneThread> {
    // Fields drop in this order: messages are flushed before the launcher hears of the end.
    endpoint: Endpoint<T>,
    launcher: Launcher,
}

/// A rank's place in its job, and its way to the other ranks' addresses.
#[derive(Debug)]
pub struct Launcher {
    pmi: Arc<Session>,
    rank: usize,
    size: usize,
}

#[derive(Debug, Default)]
struct Session(Mutex<Option<Pmi>>);

impl Session {
    fn lock(&self) -> MutexGuard<'_, Option<Pmi>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Runtime for Session {
    fn address_of(&self, rank: u32) -> Option<Vec<u8>> {
        self.lock().as_mut()?.fetch(ADDRESS, rank as usize).ok()
    }
}

impl Launcher {
    /// Joins the job of `pmi`, or else one of one rank. `wrap` takes charge of the rank's engine.
    pub fn join<E>(
        pmi: Option<Pmi>,
        settings: &Settings,
        wrap: impl FnOnce(Engine) -> Result<E>,
    ) -> Result<(Self, E)> {
        let settings = &settings_under(pmi.as_ref(), settings);
        Self::join_as(pmi, |id| Engine::open_as(settings, id), wrap)
    }

    /// The same, with an engine that `open_as` opens with the identity that it is given.
    fn join_as<E>(
        mut pmi: Option<Pmi>,
        open_as: impl FnOnce(u64) -> Result<Engine>,
        wrap: impl FnOnce(Engine) -> Result<E>,
    ) -> Result<(Self, E)> {
        let (rank, size) = pmi.as_ref().map_or((0, 1), |pmi| (pmi.rank(), pmi.size()));
        let session = Arc::<Session>::default();
        let open = |seed| {
            let roster = Roster { seed, size: size as u32 };
            let mut engine = open_as(roster.id_of(rank as u32))?;
            engine.reserve(roster);
            let runtime = session.clone();
            engine.set_place(Place { job: seed, rank: rank as u32, size: roster.size, runtime });
            let address = engine.address().to_vec();
            engine.add_peer(&address)?;
            Ok((wrap(engine)?, address))
        };
        let endpoint = match &mut pmi {
            Some(pmi) => open_and_publish(pmi, open)?,
            None => open(random_id()?)?.0,
        };
        *session.lock() = pmi;
        Ok((Self { pmi: session, rank, size }, endpoint))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Fetches a rank's address, and has `add` make a peer of it. This waits for the launcher, so
    /// the caller must not hold the endpoint's lock.
    pub fn introduce(&self, rank: usize, add: impl FnOnce(&[u8]) -> Result<PeerId>) -> Result<()> {
        let mut pmi = self.pmi.lock();
        let address = pmi.as_mut().ok_or(Error::Closed)?.fetch(ADDRESS, rank)?;
        drop(pmi);
        match add(&address) {
            Ok(added) if added.0 as usize != rank => Err(PmiError::Foreign(rank).into()),
            Err(Error::Unreachable(why)) => Err(Error::Unreachable(format!("rank {rank}: {why}"))),
            result => result.map(drop),
        }
    }

    /// Tells the launcher that this rank has ended well.
    pub fn leave(&mut self) -> Result<()> {
        let pmi = self.pmi.lock().take();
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

fn settings_under(pmi: Option<&Pmi>, settings: &Settings) -> Settings {
    match pmi {
        Some(pmi) if pmi.is_tagwire_run() => settings.clone().watched().on_one_host(),
        Some(_) => settings.clone().watched(),
        None => settings.clone(),
    }
}

/// Has `open` make this rank's endpoint with the seed that rank 0 draws, and publishes its address.
fn open_and_publish<E>(pmi: &mut Pmi, open: impl FnOnce(u64) -> Result<(E, Vec<u8>)>) -> Result<E> {
    if pmi.rank() == 0 {
        let seed = random_id()?;
        let (endpoint, address) = open(seed)?;
        // A PMIx server may keep all that a rank had published when it was first asked about it.
        pmi.put(ADDRESS, &address)?;
        pmi.publish(SEED, Some(&seed.to_le_bytes()))?;
        pmi.publish(ADDRESS, None)?;
        return Ok(endpoint);
    }
    pmi.publish(SEED, None)?;
    let seed = pmi.fetch(SEED, 0)?.try_into().or(Err(PmiError::Foreign(0)))?;
    let (endpoint, address) = open(u64::from_le_bytes(seed))?;
    pmi.publish(ADDRESS, Some(&address))?;
    Ok(endpoint)
}

impl Job {
    /// Joins the job that `tagwire run` or another launcher started, through PMI-1 or PMIx, with the
    /// settings of the environment. It returns once every rank has called it. With no launcher, the
    /// job has one rank.
    ///
    /// # Errors
    /// [`Error::Settings`] if a `TAGWIRE_*` variable is not valid, and those of
    /// [`join_with`](Self::join_with).
    pub fn join() -> Result<Self> {
        Self::join_with(&Settings::from_env()?)
    }

    /// Joins with these settings.
    ///
    /// # Errors
    /// [`Error::Launcher`] if the launcher fails or the process has joined before, and those of
    /// [`Endpoint::open_with`].
    pub fn join_with(settings: &Settings) -> Result<Self> {
        let pmi = Pmi::from_env()?;
        let settings = &settings_under(pmi.as_ref(), settings);
        Self::join_through(pmi, settings, |id| Engine::open_as(settings, id))
    }

    pub(crate) fn join_through(
        pmi: Option<Pmi>,
        settings: &Settings,
        open_as: impl FnOnce(u64) -> Result<Engine>,
    ) -> Result<Self> {
        let (launcher, endpoint) =
            Launcher::join_as(pmi, open_as, |engine| Endpoint::around(engine, settings))?;
        Ok(Self { endpoint, launcher })
    }

    /// Makes its endpoint [one that threads can use at once](Endpoint::into_shared).
    pub fn into_shared(self) -> Job<ManyThreads> {
        let Self { endpoint, launcher } = self;
        Job { endpoint: endpoint.into_shared(), launcher }
    }
}

impl<T> Job<T> {
    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.launcher.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.launcher.size
    }

    /// The peer with this rank. The first call for a rank that has sent nothing here asks the
    /// launcher for its address.
    ///
    /// # Errors
    /// [`Error::NoSuchPeer`] if the job has no such rank, [`Error::Launcher`] if the launcher
    /// fails, and [`Error::Unreachable`] if no transport reaches the rank.
    pub fn peer(&self, rank: usize) -> Result<Peer> {
        if rank >= self.size() {
            return Err(Error::NoSuchPeer { index: rank, count: self.size() });
        }
        let peer = Peer(PeerId(rank as u32));
        if !self.endpoint.with(|it| Ok(it.engine.knows(peer.0)))? {
            self.launcher.introduce(rank, |address| Ok(self.endpoint.add_peer(address)?.0))?;
        }
        Ok(peer)
    }

    /// The [`peer`](Self::peer) of every rank, in order. A member of a [`Group`](crate::Group) calls
    /// it first, since a group's messages are taken only from peers whose addresses are known.
    ///
    /// # Errors
    /// The first that [`peer`](Self::peer) gives.
    pub fn peers(&self) -> Result<Vec<Peer>> {
        (0..self.size()).map(|rank| self.peer(rank)).collect()
    }

    /// The endpoint, for sending and receiving.
    pub fn endpoint(&self) -> &Endpoint<T> {
        &self.endpoint
    }

    /// [Closes](Endpoint::close) the endpoint and leaves the job. It does not wait for other ranks.
    ///
    /// # Errors
    /// Those of [`Endpoint::close`], or else [`Error::Launcher`].
    pub fn close(self) -> Result<()> {
        let Self { endpoint, mut launcher } = self;
        endpoint.close().and(launcher.leave())
    }
}
