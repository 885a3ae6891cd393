//! What the user calls this endpoint, its peers and its contexts.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use tagwire_transports::PeerId;

use crate::address::{Address, Origin};
use crate::engine::Engine;
use crate::engine::directory::Directory;
use crate::report::answer::{Communicator, Dialect, Identity};
use crate::report::words;
use crate::roster::{self, Place, Runtime};

#[derive(Default)]
pub(in crate::engine) struct Names {
    place: Option<Place>,
    dialect: Option<Dialect>,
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
}

impl Directory {
    /// "rank 3", or else "peer 1".
    pub(in crate::engine) fn name_of(&self, peer: PeerId) -> String {
        match self.rank_of(peer) {
            Some(rank) => format!("rank {rank}"),
            None if self.has_named_ranks() => "a peer".into(),
            None => format!("peer {}", peer.0),
        }
    }
}

impl Engine {
    /// Tells it its place in a job. It comes before the engine is given to a driver.
    pub fn set_place(&mut self, place: Place) {
        self.arrivals.directory.own_rank = Some(place.rank);
        self.inquiry.names.place = Some(place);
    }

    /// Says how its match bits are to be shown, if not as a context and a tag.
    pub fn set_dialect(&mut self, dialect: Dialect) {
        self.inquiry.names.dialect = Some(dialect);
    }

    /// Says which rank a peer is, where that is not its number.
    pub fn name_peer(&mut self, peer: PeerId, rank: u32) {
        self.arrivals.directory.set_rank(peer, rank);
    }

    /// Gives what [`Runtime::communicator`] takes for a context, until that is retired.
    pub fn name_context(&mut self, context: u32, handle: usize) {
        self.inquiry.names.contexts.insert(context, handle);
    }

    pub(crate) fn runtime(&self) -> Option<Arc<dyn Runtime>> {
        self.inquiry.names.place.as_ref().map(|place| place.runtime.clone())
    }

    /// Who it is.
    pub fn identity(&self) -> Identity {
        let address = Address::parse(self.address()).expect("it is the engine's own");
        let Origin { pid, host } = address.origin().unwrap_or_default();
        let place = self.inquiry.names.place.as_ref();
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
        *self.inquiry.names.guess.get_or_init(roster::guess_place)
    }

    /// "rank 3 (process 812 on node7)", as far as that is known.
    pub fn own_name(&self) -> String {
        let Identity { rank, pid, host, .. } = self.identity();
        words::rank_and_process(rank, pid, &host)
    }

    /// "in MPI_Barrier on MPI_COMM_WORLD", or "on MPI_COMM_WORLD".
    pub fn describe_bits(&self, bits: u64) -> String {
        let names = &self.inquiry.names;
        let communicator = names.communicator((bits >> 32) as u32);
        let envelope = words::Envelope::new(names.dialect(), bits, 0, communicator.as_ref());
        let collective = names.collective(bits).map(|name| format!("in {name}"));
        (collective.unwrap_or_default() + &envelope.on()).trim_start().into()
    }

    /// The peers that it knows, and that have none of these sorted keys.
    pub(crate) fn peers_other_than(&self, keys: &[u64]) -> Vec<PeerId> {
        let directory = &self.arrivals.directory;
        let all = (0..).map(PeerId).take_while(|&peer| directory.check(peer).is_ok());
        let key = |peer| roster::digest(directory.address(peer).view().id);
        all.filter(|&peer| keys.binary_search(&key(peer)).is_err()).collect()
    }
}
