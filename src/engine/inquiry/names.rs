//! What the user calls this endpoint, its peers and its contexts.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use tagwire_transports::PeerId;

use super::mpi_call;
use crate::address::{Address, Origin};
use crate::engine::Engine;
use crate::engine::directory::Directory;
use crate::report::answer::{Communicator, Dialect, Identity};
use crate::report::words;
use crate::roster::{self, Place, Runtime};

/// In place of a peer's rank: none was given, or it is of another job.
const UNNAMED: u32 = u32::MAX;
const OUTSIDER: u32 = u32::MAX - 1;

#[derive(Default)]
pub(in crate::engine) struct Names {
    place: Option<Place>,
    dialect: Option<Dialect>,
    /// The match bits that are the front end's own affair.
    pub hidden: u64,
    /// By peer, where ranks are not the numbers.
    ranks: Vec<u32>,
    guess: OnceCell<(u64, Option<(u32, u32)>)>,
    /// The runtime's handle for each context.
    pub contexts: BTreeMap<u32, usize>,
}

impl Names {
    pub fn dialect(&self) -> Dialect {
        self.dialect.unwrap_or(Dialect::Context)
    }

    pub fn communicator(&self, context: u32) -> Option<Communicator> {
        let found = self.place.as_ref()?.runtime.communicator(*self.contexts.get(&context)?)?;
        Some(Communicator { context, ..found })
    }

    pub fn collective(&self, bits: u64) -> Option<String> {
        self.place.as_ref()?.runtime.collective(bits as i32)
    }

    /// "rank 3 (process 812 on node7)", as far as that is known.
    pub fn own(&self) -> String {
        let here = Origin::here();
        Origin { rank: self.place.as_ref().map(|it| it.rank).or(here.rank), ..here }.name()
    }

    /// See [`Engine::occasion`].
    pub fn occasion(&self, bits: u64) -> String {
        let (call, collective) = (mpi_call(), self.collective(bits));
        let name = words::collective(collective.as_deref(), call.as_deref(), self.dialect());
        let name = name.or(call.as_deref()).map(|it| format!(" in {it}")).unwrap_or_default();
        let Some(communicator) = self.communicator((bits >> 32) as u32) else { return name };
        name + &words::Envelope::new(Dialect::Mpi, bits, 0, Some(&communicator)).on()
    }
}

impl Directory {
    /// A peer's rank in this job, if that is known.
    pub(in crate::engine) fn rank_of(&self, peer: PeerId) -> Option<u32> {
        match self.names.ranks.get(peer.0 as usize).copied().unwrap_or(UNNAMED) {
            _ if self.is_rank(peer) => Some(peer.0),
            UNNAMED if self.names.dialect() != Dialect::Context => {
                self.address(peer).view().origin()?.rank
            }
            UNNAMED | OUTSIDER => None,
            rank => Some(rank),
        }
    }

    /// "rank 3", or "peer 1" for a program that knows its peers by their numbers.
    pub(in crate::engine) fn name_of(&self, peer: PeerId) -> String {
        match (self.rank_of(peer), self.names.dialect()) {
            (Some(rank), _) => format!("rank {rank}"),
            (None, Dialect::Context) => format!("peer {}", peer.0),
            (None, _) => match self.address(peer).view().origin().and_then(|it| it.rank) {
                Some(rank) => format!("rank {rank} of another job"),
                None => "a peer".into(),
            },
        }
    }
}

impl Engine {
    /// Tells it its place in a job. It comes before the engine is given to a driver.
    pub fn set_place(&mut self, place: Place) {
        self.arrivals.directory.names.place = Some(place);
    }

    /// Says how its match bits are to be shown, if not as a context and a tag, and which are not to be.
    pub fn set_dialect(&mut self, dialect: Dialect, hidden: u64) {
        self.arrivals.directory.names.hidden = hidden;
        self.arrivals.directory.names.dialect = Some(dialect);
    }

    /// Says which rank a peer is, where that is not its number. One of another job has none.
    pub fn name_peer(&mut self, peer: PeerId, rank: Option<u32>) {
        if !self.arrivals.directory.is_rank(peer) {
            let ranks = &mut self.arrivals.directory.names.ranks;
            ranks.resize(ranks.len().max(peer.0 as usize + 1), UNNAMED);
            ranks[peer.0 as usize] = rank.unwrap_or(OUTSIDER);
        }
    }

    /// Gives what [`Runtime::communicator`] takes for a context, until that is retired.
    pub fn name_context(&mut self, context: u32, handle: usize) {
        self.arrivals.directory.names.contexts.insert(context, handle);
    }

    pub(crate) fn runtime(&self) -> Option<Arc<dyn Runtime>> {
        self.arrivals.directory.names.place.as_ref().map(|place| place.runtime.clone())
    }

    /// Who it is.
    pub fn identity(&self) -> Identity {
        let address = Address::parse(self.address()).expect("it is the engine's own");
        let Origin { pid, host, .. } = address.origin().unwrap_or_default();
        let place = self.arrivals.directory.names.place.as_ref();
        let (job, told) = match place {
            Some(it) => (roster::digest(it.job), Some((it.rank, it.size))),
            None if self.is_simulated() => (0, None),
            None => self.guessed_place(),
        };
        let (rank, size) = (told.map(|it| it.0), told.map_or(0, |it| it.1));
        let key = roster::digest(address.id);
        Identity { key, job, rank, size, is_whole: place.is_some(), pid, host }
    }

    /// The program may change its environment, so that is read only once, on the thread that opens.
    fn guessed_place(&self) -> (u64, Option<(u32, u32)>) {
        *self.arrivals.directory.names.guess.get_or_init(roster::guess_place)
    }

    /// A peer's rank, process and host, as far as those are known.
    pub fn peer_name(&self, peer: PeerId) -> String {
        let directory = &self.arrivals.directory;
        format!("{} ({})", directory.name_of(peer), directory.address(peer).view().place())
    }

    /// " in MPI_Barrier on MPI_COMM_WORLD", for an operation with these bits. It may be empty.
    pub fn occasion(&self, bits: u64) -> String {
        self.arrivals.directory.names.occasion(bits)
    }

    /// The peers that it knows, and that have none of these sorted keys.
    pub(crate) fn peers_other_than(&self, keys: &[u64]) -> Vec<PeerId> {
        let directory = &self.arrivals.directory;
        let all = (0..).map(PeerId).take_while(|&peer| directory.check(peer).is_ok());
        let key = |peer| roster::digest(directory.address(peer).view().id);
        all.filter(|&peer| keys.binary_search(&key(peer)).is_err()).collect()
    }
}
