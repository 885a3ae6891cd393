//! The peers that an endpoint has dealt with. A peer's slot is its link and its channel too.

use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use super::assembly::Partial;
use super::congestion::room::Period;
use super::path::Path;
use super::stream::Stream;
use crate::reliable::ChannelId;
use crate::{Fault, PeerId, Silence};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(pub u32);

impl Slot {
    pub fn channel(self) -> ChannelId {
        ChannelId(self.0)
    }
}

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

impl Peer {
    #[inline]
    pub fn is_live(&self) -> bool {
        self.state != State::Lost
    }
}

#[derive(Default)]
pub struct Peers {
    table: Vec<Peer>,
    by_id: HashMap<u64, Slot>,
    /// What the sink has yet to hear of.
    pub unreported: Vec<(Slot, News)>,
}

impl Peers {
    pub fn add(&mut self, name: PeerId, id: u64, path: Path, stream: Stream) -> Slot {
        let slot = Slot(self.table.len() as u32);
        let (state, next_to_send, close_progress) =
            (State::Called, NextToSend::Any, CloseProgress::Untold);
        self.table.push(Peer {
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
        self.by_id.entry(id).or_insert(slot);
        slot
    }

    #[inline]
    pub fn find(&self, id: u64) -> Option<Slot> {
        self.by_id.get(&id).copied()
    }

    #[inline]
    pub fn is_live(&self, slot: Slot) -> bool {
        self.table.get(slot.0 as usize).is_some_and(Peer::is_live)
    }

    pub fn count(&self) -> u32 {
        self.table.len() as u32
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.count()).map(Slot)
    }
}

impl Index<Slot> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, slot: Slot) -> &Peer {
        &self.table[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Peers {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut Peer {
        &mut self.table[slot.0 as usize]
    }
}
