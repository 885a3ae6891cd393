//! The peers that an endpoint has dealt with.

use std::ops::{Deref, DerefMut};

use super::assembly::Partial;
use super::congestion::room::Period;
use super::path::Path;
use super::stream::Stream;
pub use crate::reliable::peers::Slot;
use crate::reliable::peers::{Identified, Table};
use crate::{Fault, PeerId, Silence};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Nothing has come from it yet.
    Called,
    Open,
    /// It has said that it is closing, so however it ends, that is its close.
    Leaving,
    Lost,
}

/// Which goes next when frames and chunks both wait for room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NextToSend {
    Any,
    Frames,
    Chunks,
}

/// How far this endpoint's close has come with a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CloseProgress {
    /// It may lack frames.
    Owed,
    Untold,
    Told,
}

pub enum News {
    Silent(Silence),
    Lost(Fault),
}

pub struct Peer {
    pub name: PeerId,
    /// Its random identity, and so its key.
    pub id: u64,
    pub path: Path,
    pub stream: Stream,
    pub partial: Option<Partial>,
    pub counted: Period,
    pub state: State,
    pub next_to_send: NextToSend,
    pub close_progress: CloseProgress,
    /// Since the last keepalive round.
    pub was_heard: bool,
    /// For [`signals`](super::signals): whether its trial is over, whether another transport has
    /// taken it, and how many of its frames have been delivered.
    pub is_settled: bool,
    pub is_abandoned: bool,
    pub delivered: u32,
}

impl Identified for Peer {
    #[inline(always)]
    fn id(&self) -> u64 {
        self.id
    }
}

impl Peer {
    #[inline]
    pub fn is_live(&self) -> bool {
        self.state != State::Lost
    }
}

#[derive(Default)]
pub struct Peers {
    table: Table<Peer>,
    /// What the sink has yet to hear of.
    pub unreported: Vec<(Slot, News)>,
}

impl Peers {
    pub fn add(&mut self, name: PeerId, id: u64, path: Path, stream: Stream) -> Slot {
        let (state, next_to_send, close_progress) =
            (State::Called, NextToSend::Any, CloseProgress::Untold);
        let slot = self.table.push(Peer {
            name,
            id,
            path,
            stream,
            partial: None,
            counted: Period::default(),
            state,
            next_to_send,
            close_progress,
            was_heard: false,
            is_settled: false,
            is_abandoned: false,
            delivered: 0,
        });
        if self.find(id).is_none() {
            self.index_by_id(slot);
        }
        slot
    }

    #[inline]
    pub fn is_live(&self, slot: Slot) -> bool {
        self.get(slot).is_some_and(Peer::is_live)
    }
}

impl Deref for Peers {
    type Target = Table<Peer>;

    #[inline(always)]
    fn deref(&self) -> &Table<Peer> {
        &self.table
    }
}

impl DerefMut for Peers {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Table<Peer> {
        &mut self.table
    }
}
