//! The buffers that peers may fetch, and the pins that let them read.
//!
//! An exposure may never be fetched, so those that are pinned beforehand, to be taken in one read,
//! hold at most half of the pin budget. Any other is pinned a piece at a time, while its peer asks.

use std::collections::{BTreeMap, VecDeque};

use hashbrown::HashMap;

use super::hub::Hub;
use super::nic::{Nic, PAGE};
use super::peer::Slot;
use super::wire::{Record, Ticket};
use crate::rdma::pins::{Access, Pin, Span};

/// The most registrations that waiting exposures may hold.
const MAX_WAITING_PINS: usize = 1024;
/// More pieces than a reader ever has of one exposure.
const MAX_PIECES: usize = 16;

struct Exposure {
    span: Span,
    whole: Option<Pin>,
    granted: Vec<(u32, Pin)>,
    /// Pieces that may fit once a granted one is released.
    deferred: VecDeque<(u32, Span)>,
}

#[derive(Default)]
pub struct Exposures {
    table: BTreeMap<(Slot, u32), Exposure>,
    last_id: u32,
    /// For each registration that waiting exposures hold: how many, and the bytes charged.
    waiting: HashMap<u32, (usize, usize)>,
    waiting_bytes: usize,
}

impl Exposures {
    /// Pairs with `retract`. The peer is going to `read` it, or else ask for it on UD.
    pub fn expose(&mut self, nic: &mut Nic, slot: Slot, span: Span, read: bool) -> Ticket {
        self.last_id = self.last_id.wrapping_add(1);
        while self.table.contains_key(&(slot, self.last_id)) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        let whole = if read { self.pin_whole(nic, span) } else { None };
        let (addr, rkey) = whole.as_ref().map_or((0, 0), |pin| (span.start, pin.keys.remote));
        let exposure = Exposure { span, whole, granted: Vec::new(), deferred: VecDeque::new() };
        self.table.insert((slot, self.last_id), exposure);
        Ticket { addr: (addr as u64).into(), rkey: rkey.into(), exposure: self.last_id.into() }
    }

    fn pin_whole(&mut self, nic: &mut Nic, span: Span) -> Option<Pin> {
        let bytes = (span.start % PAGE + span.len).next_multiple_of(PAGE);
        let share = nic.pins.budget() / 2;
        let fits = self.waiting_bytes + bytes <= share && self.waiting.len() < MAX_WAITING_PINS;
        let pin = match nic.pin_if_known(span, Access::RemoteRead) {
            Some(pin) => pin,
            None if fits && span.len <= nic.chunk() => nic.pin(span, Access::RemoteRead).ok()?,
            None => return None,
        };
        if !fits && !self.waiting.contains_key(&pin.entry) {
            nic.unpin([pin]);
            return None;
        }
        let (users, charged) = self.waiting.entry(pin.entry).or_default();
        self.waiting_bytes += bytes.saturating_sub(*charged);
        (*users, *charged) = (*users + 1, bytes.max(*charged));
        Some(pin)
    }

    pub fn retract(&mut self, hub: &mut Hub, slot: Slot, id: u32) {
        let Some(exposure) = self.table.remove(&(slot, id)) else { return };
        if let Some(pin) = &exposure.whole
            && let Some((users, charged)) = self.waiting.get_mut(&pin.entry)
        {
            *users -= 1;
            if *users == 0 {
                self.waiting_bytes -= *charged;
                self.waiting.remove(&pin.entry);
            }
        }
        hub.nic.unpin(exposure.granted.into_iter().map(|(_, pin)| pin).chain(exposure.whole));
        exposure.deferred.into_iter().for_each(|(piece, _)| hub.tell(slot, Record::Deny { piece }));
    }

    /// Retracts all that was exposed to a peer.
    pub fn forget(&mut self, hub: &mut Hub, slot: Slot) {
        while let Some((&(_, id), _)) = self.table.range((slot, 0)..=(slot, u32::MAX)).next() {
            self.retract(hub, slot, id);
        }
    }

    /// A part of a buffer, if that is exposed to this peer and has such a part.
    pub fn part(&self, slot: Slot, id: u32, offset: u64, len: usize) -> Option<Span> {
        let span = self.table.get(&(slot, id))?.span;
        let offset = usize::try_from(offset).ok()?;
        (len > 0 && offset.checked_add(len)? <= span.len)
            .then(|| Span { start: span.start + offset, len })
    }

    /// The bytes of such a part.
    pub fn bytes(&self, slot: Slot, id: u32, offset: u64, len: usize) -> Option<&[u8]> {
        let start = std::ptr::with_exposed_provenance(self.part(slot, id, offset, len)?.start);
        // SAFETY: the part lies in an exposed buffer, which is readable and unchanged until it is
        // retracted, and the borrow prevents that.
        Some(unsafe { std::slice::from_raw_parts(start, len) })
    }

    pub fn on_pull(&mut self, hub: &mut Hub, slot: Slot, id: u32, piece: u32, part: (u64, u32)) {
        let span = self.part(slot, id, part.0, part.1 as usize);
        match span.zip(self.table.get_mut(&(slot, id))) {
            Some((span, exposure))
                if exposure.granted.len() + exposure.deferred.len() < MAX_PIECES =>
            {
                exposure.deferred.push_back((piece, span));
                exposure.grant(hub, slot);
            }
            _ => hub.tell(slot, Record::Deny { piece }),
        }
    }

    pub fn on_release(&mut self, hub: &mut Hub, slot: Slot, id: u32, piece: u32) {
        let Some(exposure) = self.table.get_mut(&(slot, id)) else { return };
        let released = exposure.granted.extract_if(.., |granted| granted.0 == piece);
        hub.nic.unpin(released.map(|(_, pin)| pin));
        exposure.grant(hub, slot);
    }
}

impl Exposure {
    fn grant(&mut self, hub: &mut Hub, slot: Slot) {
        while let Some(&(piece, span)) = self.deferred.front() {
            let answer = match hub.nic.pin(span, Access::RemoteRead) {
                Ok(pin) => {
                    let (addr, rkey) = (span.start as u64, pin.keys.remote);
                    self.granted.push((piece, pin));
                    Record::Grant { piece, addr, rkey }
                }
                Err(_) if self.granted.is_empty() => Record::Deny { piece },
                Err(_) => return,
            };
            self.deferred.pop_front();
            hub.tell(slot, answer);
            // The peer reads this piece while the next is being registered.
            hub.flush();
        }
    }
}
