//! The slots that the cap counts: who holds one, who waits for one, and who has to give one up.
//!
//! A slot that is being vacated takes no new connections, so it empties. Those that came for it
//! queue up again behind everyone else, and the queue is served in order, so nobody starves. With
//! nobody in that queue, a node's slot is used again without emptying: one of its ranks may be
//! stopped, and never finish a handshake.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use crate::Conn;
use crate::lists::Lists;
use crate::traffic::{Epoch, RecentTraffic};

/// A cap that the adapter has lowered goes up by one after this many epochs without a refusal.
const RECOVERY: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SlotId(u32);

impl SlotId {
    pub const NONE: Self = Self(u32::MAX);
}

/// Whom a slot is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Peer(u32),
    Node(u32),
}

/// What a connection does with its slot.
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
pub struct Slot {
    key: Key,
    pub holders: Vec<Conn>,
    waiting: Vec<Conn>,
    /// How many holders are in each [`Use`].
    uses: [u32; 3],
    pub is_vacating: bool,
    pub has_opened: bool,
    /// Whether it is in `Slots::for_peers`.
    is_counted: bool,
    pub recent_traffic: RecentTraffic,
}

#[derive(Clone, Debug, Hash)]
pub struct Slots {
    table: Vec<Slot>,
    by_key: BTreeMap<Key, SlotId>,
    lists: Lists<6>,
    max: u32,
    pub cap: u32,
    cap_set: Epoch,
    pub peak: u32,
    pub evictions: u64,
    /// How much of the demand is for single peers.
    pub for_peers: u32,
}

impl Slots {
    pub fn new(max: u32) -> Self {
        let (table, by_key, cap_set) = Default::default();
        let (lists, peak, evictions, for_peers) = (Lists::new(), 0, 0, 0);
        Self { table, by_key, lists, max, cap: max, cap_set, peak, evictions, for_peers }
    }

    fn count(&self, list: List) -> u32 {
        self.lists.len(list as usize)
    }

    fn oldest(&self, list: List) -> Option<SlotId> {
        self.lists.oldest(list as usize).map(SlotId)
    }

    pub fn held(&self) -> u32 {
        self.table.len() as u32 - self.count(List::Unused) - self.count(List::Queued)
    }

    /// The slots that are held or waited for, and not about to be given back.
    fn demand(&self) -> u32 {
        self.held() + self.count(List::Queued) - self.count(List::Closing)
    }

    #[inline]
    pub fn touch(&mut self, id: SlotId, frames: u16, now: Epoch) {
        if let Some(slot) = self.table.get_mut(id.0 as usize) {
            slot.recent_traffic.add(frames.into(), now);
            self.lists.touch(id.0);
        }
    }

    /// Whether a connection that messages can do without should be made. It displaces the least
    /// recently used only with more than twice its traffic, so that the two never trade places.
    pub fn admits(&mut self, key: Key, recent_traffic: u32, now: Epoch) -> bool {
        self.recover(now);
        match self.by_key.get(&key) {
            Some(&id) => !self[id].is_vacating || self.may_revive(id),
            None if self.demand() < self.cap => true,
            None => self
                .oldest(List::Idle)
                .is_some_and(|id| recent_traffic / 2 > self[id].recent_traffic.at(now)),
        }
    }

    /// Whether a connection could have its slot at no other's cost.
    pub fn has_room(&self, key: Key) -> bool {
        self.by_key.contains_key(&key) || self.demand() < self.cap
    }

    fn may_revive(&self, id: SlotId) -> bool {
        let Slot { key, uses: [idle, busy, _], .. } = self[id];
        let is_wanted = self.has_waiters() || self.held() > self.cap;
        matches!(key, Key::Node(_)) && idle + busy == 0 && !is_wanted
    }

    /// Queues a connection for its slot. Pairs with `leave`.
    pub fn join(&mut self, key: Key, conn: Conn, recent_traffic: u32, now: Epoch) -> SlotId {
        self.recover(now);
        let id = self.by_key.get(&key).copied().unwrap_or_else(|| self.add(key));
        self[id].waiting.push(conn);
        self[id].recent_traffic.add(recent_traffic, now);
        self.file(id);
        id
    }

    fn add(&mut self, key: Key) -> SlotId {
        let (holders, waiting, uses, recent_traffic) = Default::default();
        let slot = Slot {
            key,
            holders,
            waiting,
            uses,
            is_vacating: false,
            has_opened: false,
            is_counted: false,
            recent_traffic,
        };
        let id = self.oldest(List::Unused).unwrap_or_else(|| {
            self.table.push(slot.clone());
            SlotId(self.lists.add(List::Unused as usize))
        });
        self[id] = slot;
        self.by_key.insert(key, id);
        id
    }

    /// Whether those who wait for this slot can have it without queueing.
    pub fn is_shared(&self, id: SlotId) -> bool {
        !self[id].holders.is_empty() && (!self[id].is_vacating || self.may_revive(id))
    }

    pub fn has_waiters(&self) -> bool {
        self.oldest(List::Queued).is_some()
    }

    /// The slot that has been waited for longest, if there is room for it.
    pub fn next_waiter(&self) -> Option<SlotId> {
        self.oldest(List::Queued).filter(|_| self.held() < self.cap)
    }

    /// Turns all who wait for a slot into busy holders, and names them.
    pub fn grant(&mut self, id: SlotId) -> Vec<Conn> {
        let slot = &mut self[id];
        let granted = std::mem::take(&mut slot.waiting);
        slot.holders.extend(&granted);
        slot.is_vacating = false;
        slot.uses[Use::Busy as usize] += granted.len() as u32;
        self.file(id);
        self.peak = self.peak.max(self.held());
        granted
    }

    /// Chooses a slot to vacate, if one more has to be. An idle one goes first; a busy one is
    /// asked only when no other is on its way out, and then goes once its transfers have ended.
    pub fn evict(&mut self) -> Option<SlotId> {
        let excess = self.demand().checked_sub(self.cap).filter(|&excess| excess > 0)?;
        let busy = self.oldest(List::Busy).filter(|_| excess > self.count(List::Finishing));
        let id = self.oldest(List::Idle).or(busy)?;
        self.evictions += 1;
        self.vacate(id);
        Some(id)
    }

    pub fn vacate(&mut self, id: SlotId) {
        self[id].is_vacating = true;
        self.file(id);
    }

    pub fn change(&mut self, id: SlotId, from: Use, to: Use) {
        self[id].uses[from as usize] -= 1;
        self[id].uses[to as usize] += 1;
        self.file(id);
    }

    /// Takes out a connection that holds the slot for this use, or, with none, waits for it.
    pub fn leave(&mut self, id: SlotId, conn: Conn, held: Option<Use>) {
        let slot = &mut self[id];
        match held {
            Some(held) => {
                slot.uses[held as usize] -= 1;
                slot.holders.retain(|&other| other != conn);
            }
            None => slot.waiting.retain(|&other| other != conn),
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

    /// Puts a slot on the list that its state calls for.
    fn file(&mut self, id: SlotId) {
        let slot = &mut self.table[id.0 as usize];
        let [idle, busy, closing] = slot.uses.map(|count| count > 0);
        slot.is_vacating = if idle || busy { slot.is_vacating } else { closing };
        slot.has_opened &= !slot.holders.is_empty();
        let list = match (slot.is_vacating, busy) {
            _ if slot.holders.is_empty() && slot.waiting.is_empty() => {
                self.by_key.remove(&slot.key);
                List::Unused
            }
            _ if slot.holders.is_empty() => List::Queued,
            (false, false) => List::Idle,
            (false, true) => List::Busy,
            (true, true) => List::Finishing,
            (true, false) => List::Closing,
        };
        let counts =
            matches!((slot.key, list), (Key::Peer(_), List::Queued | List::Idle | List::Busy));
        self.for_peers += u32::from(counts);
        self.for_peers -= u32::from(std::mem::replace(&mut slot.is_counted, counts));
        self.lists.put(id.0, list as usize);
    }
}

impl Index<SlotId> for Slots {
    type Output = Slot;

    fn index(&self, id: SlotId) -> &Slot {
        &self.table[id.0 as usize]
    }
}

impl IndexMut<SlotId> for Slots {
    fn index_mut(&mut self, id: SlotId) -> &mut Slot {
        &mut self.table[id.0 as usize]
    }
}
