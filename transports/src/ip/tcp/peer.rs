//! All that is kept of one peer, and the search for a connection to it.

use std::net::SocketAddr;

use super::stream::Stream;
use crate::PeerId;
use crate::ip::findings::{Finding, Findings};
use crate::reliable::{NEVER, Nanos};

/// The head start that each address has on the next.
pub const STAGGER: Nanos = 50_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Nothing has come from it yet. If it is `on_trial`, other transports seek it too, so what
    /// this one finds is not enough for a verdict.
    Called {
        on_trial: bool,
    },
    Open,
    /// With the reason that it is given if it connects again.
    Lost(u8),
}

/// The tries at one of a peer's addresses.
pub struct Attempt {
    pub connection: Option<usize>,
    /// When to dial, if there is no connection.
    pub due: Nanos,
    pub finding: Finding,
    pub tries: u8,
}

/// It lasts until a connection is answered, and a little longer while a better one may be.
pub struct Search {
    pub began: Nanos,
    pub generation: u32,
    /// One for each of `Peer::places`.
    pub attempts: Vec<Attempt>,
}

impl Search {
    pub fn connections(&self) -> impl Iterator<Item = usize> {
        self.attempts.iter().filter_map(|it| it.connection)
    }

    /// The address that is dialled next, and when.
    pub fn next(&self) -> Option<(usize, Nanos)> {
        let idle = self.attempts.iter().enumerate().filter(|(_, it)| it.connection.is_none());
        idle.map(|(nth, it)| (nth, it.due)).min_by_key(|&(_, due)| due).filter(|it| it.1 != NEVER)
    }

    /// The addresses that have not been dialled yet.
    pub fn untried(&mut self) -> impl Iterator<Item = &mut Attempt> {
        self.attempts.iter_mut().filter(|it| it.tries == 0)
    }
}

pub struct Peer {
    pub name: PeerId,
    pub id: u64,
    pub state: State,
    pub stream: Stream,
    /// Where it listens, the best first, and the one of those that has last worked.
    pub places: Box<[SocketAddr]>,
    pub known: Option<usize>,
    /// Whether it was this side that dialled there. A firewall may pass only the other direction.
    pub has_reached_known: bool,
    pub carrier: Option<usize>,
    pub search: Option<Box<Search>>,
    pub generation: u32,
    /// It is not dialled before this, which is later the more connections in a row were short.
    pub rests_until: Nanos,
    pub short_connections: u8,
    pub connects: u64,
    /// When it last had a frame or a chunk, either way.
    pub last_used: Nanos,
    pub liveness: Liveness,
    /// Whether it has been told that this endpoint is closing.
    pub is_told: bool,
    /// Whether it is dialled only to be asked for its address.
    pub is_inquiry: bool,
}

/// Counted in rounds, so that this process's own pauses are not in it.
#[derive(Default)]
pub struct Liveness {
    pub was_heard: bool,
    pub quiet_for: Nanos,
    /// For how much of that an answer has been due.
    pub waited: Nanos,
}

impl Peer {
    pub fn new(name: PeerId, id: u64, places: Box<[SocketAddr]>) -> Self {
        Self {
            name,
            id,
            state: State::Called { on_trial: false },
            stream: Stream::default(),
            places,
            known: None,
            has_reached_known: false,
            carrier: None,
            search: None,
            generation: 0,
            rests_until: 0,
            short_connections: 0,
            connects: 0,
            last_used: 0,
            liveness: Liveness::default(),
            is_told: false,
            is_inquiry: false,
        }
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        !matches!(self.state, State::Lost(_))
    }

    /// Where it is, as far as is known.
    pub fn place(&self) -> Option<SocketAddr> {
        self.places.get(self.known.unwrap_or(0)).copied()
    }

    /// A new search, in which the address that has worked comes first.
    pub fn begin_search(&mut self, now: Nanos) {
        self.generation = self.generation.saturating_add(1);
        let began = now.max(self.rests_until);
        let attempt = |nth: usize| {
            let turn = self.known.map_or(nth, |known| if nth == known { 0 } else { nth + 1 });
            let due = began + turn as Nanos * STAGGER;
            Attempt { connection: None, due, finding: Finding::Silent, tries: 0 }
        };
        let attempts = (0..self.places.len()).map(attempt).collect();
        self.search = Some(Box::new(Search { began, generation: self.generation, attempts }));
    }

    pub fn findings(&self) -> Findings {
        if let (Some(_), Some(to)) = (self.carrier, self.place()) {
            return Findings(vec![("tcp", to, Finding::Accepted)]);
        }
        let attempts = self.search.iter().flat_map(|search| &search.attempts);
        let found = attempts.map(|it| if it.tries == 0 { Finding::Waiting } else { it.finding });
        Findings(found.zip(&self.places).map(|(finding, &to)| ("tcp", to, finding)).collect())
    }
}
