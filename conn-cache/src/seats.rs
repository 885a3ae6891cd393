//! The seats that the cap counts: who holds one, who waits for one, and who has to give one up.
//!
//! A seat that is being vacated takes no new connections, so it empties. Those that came for it
//! queue up again behind everyone else, and the queue is served in order, so nobody starves.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use crate::Conn;
use crate::lists::Lists;
use crate::traffic::{Epoch, Heat};

/// A cap that the adapter has lowered goes up by one after this many epochs without a refusal.
const RECOVERY: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SeatId(u32);

impl SeatId {
    pub const NONE: Self = Self(u32::MAX);
}

/// Whom a seat is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Peer(u32),
    Node(u32),
}

/// What a connection does with its seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Use {
    Idle,
    /// It is opening, or is pinned.
    Busy,
    Closing,
}

#[derive(Clone, Copy)]
enum List {
    Unused,
    /// Not held yet.
    Queued,
    Idle,
    Busy,
    /// Being vacated, but still busy.
    Finishing,
    Closing,
}

#[derive(Clone, Debug, Hash)]
pub struct Seat {
    key: Key,
    pub holders: Vec<Conn>,
    waiting: Vec<Conn>,
    /// How many holders are in each [`Use`].
    uses: [u32; 3],
    pub is_vacating: bool,
    pub has_opened: bool,
    pub heat: Heat,
}

#[derive(Clone, Debug, Hash)]
pub struct Seats {
    table: Vec<Seat>,
    by_key: BTreeMap<Key, SeatId>,
    lists: Lists<6>,
    max: u32,
    pub cap: u32,
    cap_set: Epoch,
    pub peak: u32,
    pub evictions: u64,
}

impl Seats {
    pub fn new(max: u32) -> Self {
        let (table, by_key, cap_set) = Default::default();
        Self { table, by_key, lists: Lists::new(), max, cap: max, cap_set, peak: 0, evictions: 0 }
    }

    fn count(&self, list: List) -> u32 {
        self.lists.len(list as usize)
    }

    fn oldest(&self, list: List) -> Option<SeatId> {
        self.lists.oldest(list as usize).map(SeatId)
    }

    pub fn held(&self) -> u32 {
        self.table.len() as u32 - self.count(List::Unused) - self.count(List::Queued)
    }

    /// The seats that are held or waited for, and not about to be given back.
    fn demand(&self) -> u32 {
        self.held() + self.count(List::Queued) - self.count(List::Closing)
    }

    #[inline]
    pub fn touch(&mut self, id: SeatId, frames: u16, now: Epoch) {
        if let Some(seat) = self.table.get_mut(id.0 as usize) {
            seat.heat.add(frames.into(), now);
            self.lists.touch(id.0);
        }
    }

    /// Whether a connection that messages can do without should be made. It displaces the least
    /// recently used only with more than twice its traffic, so that the two never trade places.
    pub fn admits(&mut self, key: Key, heat: u32, now: Epoch) -> bool {
        self.recover(now);
        match self.by_key.get(&key) {
            Some(&id) => !self[id].is_vacating,
            None if self.demand() < self.cap => true,
            None => self.oldest(List::Idle).is_some_and(|id| heat / 2 > self[id].heat.at(now)),
        }
    }

    /// Puts a connection in line for its seat. Pairs with `leave`.
    pub fn join(&mut self, key: Key, conn: Conn, heat: u32, now: Epoch) -> SeatId {
        self.recover(now);
        let id = self.by_key.get(&key).copied().unwrap_or_else(|| self.add(key));
        self[id].waiting.push(conn);
        self[id].heat.add(heat, now);
        self.file(id);
        id
    }

    fn add(&mut self, key: Key) -> SeatId {
        let (holders, waiting, uses, heat) = Default::default();
        let seat =
            Seat { key, holders, waiting, uses, is_vacating: false, has_opened: false, heat };
        let id = self.oldest(List::Unused).unwrap_or_else(|| {
            self.table.push(seat.clone());
            SeatId(self.lists.add(List::Unused as usize))
        });
        self[id] = seat;
        self.by_key.insert(key, id);
        id
    }

    /// Whether those who wait for this seat can have it without queueing.
    pub fn is_shared(&self, id: SeatId) -> bool {
        !self[id].holders.is_empty() && !self[id].is_vacating
    }

    pub fn has_line(&self) -> bool {
        self.oldest(List::Queued).is_some()
    }

    /// The seat that has been waited for longest, if there is room for it.
    pub fn next_in_line(&self) -> Option<SeatId> {
        self.oldest(List::Queued).filter(|_| self.held() < self.cap)
    }

    /// Turns all who wait for a seat into busy holders, and names them.
    pub fn grant(&mut self, id: SeatId) -> Vec<Conn> {
        let seat = &mut self[id];
        let granted = std::mem::take(&mut seat.waiting);
        seat.holders.extend(&granted);
        seat.uses[Use::Busy as usize] += granted.len() as u32;
        self.file(id);
        self.peak = self.peak.max(self.held());
        granted
    }

    /// Chooses a seat to vacate, if one more has to be. An idle one goes first; a busy one is
    /// asked only when no other is on its way out, and then goes once its transfers have ended.
    pub fn evict(&mut self) -> Option<SeatId> {
        let excess = self.demand().checked_sub(self.cap).filter(|&excess| excess > 0)?;
        let busy = self.oldest(List::Busy).filter(|_| excess > self.count(List::Finishing));
        let id = self.oldest(List::Idle).or(busy)?;
        self.evictions += 1;
        self.vacate(id);
        Some(id)
    }

    pub fn vacate(&mut self, id: SeatId) {
        self[id].is_vacating = true;
        self.file(id);
    }

    pub fn change(&mut self, id: SeatId, from: Use, to: Use) {
        self[id].uses[from as usize] -= 1;
        self[id].uses[to as usize] += 1;
        self.file(id);
    }

    /// Takes out a connection that holds the seat for this use, or, with none, waits for it.
    pub fn leave(&mut self, id: SeatId, conn: Conn, held: Option<Use>) {
        let seat = &mut self[id];
        match held {
            Some(held) => {
                seat.uses[held as usize] -= 1;
                seat.holders.retain(|&other| other != conn);
            }
            None => seat.waiting.retain(|&other| other != conn),
        }
        self.file(id);
    }

    /// The adapter has refused a holder its queue pair, so it has room for the others at most.
    pub fn lower_cap(&mut self, now: Epoch) {
        (self.cap, self.cap_set) = (self.cap.min(self.held() - 1).max(1), now);
    }

    /// Other processes share the adapter, so what it refused once it may grant later.
    fn recover(&mut self, now: Epoch) {
        if self.cap < self.max && now.since(self.cap_set) >= RECOVERY {
            (self.cap, self.cap_set) = (self.cap + 1, now);
        }
    }

    /// Puts a seat on the list that its state calls for.
    fn file(&mut self, id: SeatId) {
        let seat = &mut self.table[id.0 as usize];
        let [idle, busy, closing] = seat.uses.map(|count| count > 0);
        seat.is_vacating = if idle || busy { seat.is_vacating } else { closing };
        seat.has_opened &= !seat.holders.is_empty();
        let list = match (seat.is_vacating, busy) {
            _ if seat.holders.is_empty() && seat.waiting.is_empty() => {
                self.by_key.remove(&seat.key);
                List::Unused
            }
            _ if seat.holders.is_empty() => List::Queued,
            (false, false) => List::Idle,
            (false, true) => List::Busy,
            (true, true) => List::Finishing,
            (true, false) => List::Closing,
        };
        self.lists.put(id.0, list as usize);
    }
}

impl Index<SeatId> for Seats {
    type Output = Seat;

    fn index(&self, id: SeatId) -> &Seat {
        &self.table[id.0 as usize]
    }
}

impl IndexMut<SeatId> for Seats {
    fn index_mut(&mut self, id: SeatId) -> &mut Seat {
        &mut self.table[id.0 as usize]
    }
}
