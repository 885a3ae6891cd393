//! Fetches on UD: gives each a QP from a small pool, and runs its rounds.
//!
//! Whatever a round misses, and the tail that is shorter than a slice, comes in patches through the
//! reliable stream. So a fetch ends however much is lost, and no slice is asked for twice.

use std::collections::VecDeque;
use std::ops::Range;

use super::qp::{Plan, ZeroCopyQp};
use crate::rdma::device::Polled;
use crate::rdma::pins::{Access, Span};
use crate::rdma::port::hub::Hub;
use crate::rdma::port::nic::Nic;
use crate::rdma::port::peer::Slot;
use crate::rdma::port::wire::{self, Record};
use crate::reliable::{NEVER, Nanos};

struct Fetch {
    peer: Slot,
    token: u32,
    exposure: u32,
    transfer: u32,
    into: Span,
    slice_len: usize,
    /// Whole slices that no round has covered yet.
    left: Range<u32>,
    /// The bytes that patches will bring, in their order.
    owed: VecDeque<Range<usize>>,
    failed: bool,
}

#[derive(Default)]
pub struct ZeroCopyReceiver {
    pool: Vec<(ZeroCopyQp, Option<Fetch>)>,
    busy: usize,
    last_transfer: u32,
}

impl ZeroCopyReceiver {
    pub fn new(qps: Vec<ZeroCopyQp>) -> Self {
        Self { pool: qps.into_iter().map(|qp| (qp, None)).collect(), ..Self::default() }
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy > 0
    }

    /// When a round is next to be closed or opened, if no packet comes.
    pub fn deadline(&self, nic: &Nic) -> Nanos {
        let each = self.pool.iter().map(|(qp, fetch)| match fetch {
            Some(_) if qp.awaits_cq_mark(nic) => 0,
            Some(_) => qp.closes_at(nic),
            None => NEVER,
        });
        each.min().unwrap_or(NEVER)
    }

    pub fn involves(&self, peer: Slot) -> bool {
        self.pool.iter().any(|(_, fetch)| fetch.as_ref().is_some_and(|fetch| fetch.peer == peer))
    }

    /// Returns false if no zero-copy QP is free, or the buffer cannot be pinned.
    ///
    /// # Safety
    /// The buffer stays writable and unused until `advance` reports the token, or `abandon`.
    pub unsafe fn start(
        &mut self,
        hub: &mut Hub,
        (peer, exposure): (Slot, u32),
        into: Span,
        token: u32,
    ) -> bool {
        let slice_len = wire::slice_len(hub.peers[peer].address.mtu);
        let free =
            |(qp, fetch): &&mut (ZeroCopyQp, Option<_>)| fetch.is_none() && qp.is_ready(&hub.nic);
        let (Some((qp, vacancy)), Ok(slices)) =
            (self.pool.iter_mut().find(free), u32::try_from(into.len / slice_len))
        else {
            return false;
        };
        self.last_transfer = self.last_transfer.wrapping_add(1);
        let (transfer, left, owed) = (self.last_transfer, 0..slices, VecDeque::new());
        let mut fetch =
            Fetch { peer, token, exposure, transfer, into, slice_len, left, owed, failed: false };
        fetch.next_round(hub, qp);
        if fetch.failed {
            qp.close(&mut hub.nic, drop);
            return false;
        }
        fetch.ask_for_patches(hub, slices as usize * slice_len..into.len);
        *vacancy = Some(fetch);
        self.busy += 1;
        true
    }

    pub fn landed(&mut self, qp: u8, round: u32, place: u16, done: Polled, hub: &Hub) {
        self.pool[usize::from(qp)].0.landed(round, place.into(), done, hub.now);
    }

    fn find(&mut self, peer: Slot, transfer: u32) -> Option<(&mut ZeroCopyQp, &mut Fetch)> {
        self.pool.iter_mut().find_map(|(qp, fetch)| {
            let fetch = fetch.as_mut()?;
            (fetch.peer == peer && fetch.transfer == transfer).then_some((qp, fetch))
        })
    }

    pub fn on_streamed(&mut self, hub: &Hub, peer: Slot, transfer: u32, first: u32) {
        if let Some((qp, _)) = self.find(peer, transfer) {
            qp.streamed(&hub.nic, first, hub.now);
        }
    }

    pub fn on_withdrawn(&mut self, peer: Slot, transfer: u32) {
        if let Some((_, fetch)) = self.find(peer, transfer) {
            fetch.failed = true;
        }
    }

    pub fn give_up(&mut self, peer: Slot) {
        let fetches = self.pool.iter_mut().filter_map(|(_, fetch)| fetch.as_mut());
        fetches.for_each(|fetch| fetch.failed |= fetch.peer == peer);
    }

    pub fn on_patch(&mut self, peer: Slot, transfer: u32, offset: u64, bytes: &[u8]) {
        let Some((_, fetch)) = self.find(peer, transfer) else { return };
        let asked =
            |owed: &&mut Range<usize>| owed.start as u64 == offset && bytes.len() <= owed.len();
        let Some(owed) = fetch.owed.front_mut().filter(asked) else {
            fetch.failed = true;
            return;
        };
        let place = std::ptr::with_exposed_provenance_mut(fetch.into.start + owed.start);
        // SAFETY: what is owed lies in the lent buffer, and outside any open round.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), place, bytes.len()) };
        owed.start += bytes.len();
        if owed.start == owed.end {
            fetch.owed.pop_front();
        }
    }

    /// Closes and opens rounds as they are due, and tells `ended` of the fetches that end.
    pub fn advance(&mut self, hub: &mut Hub, mut ended: impl FnMut(u32, bool)) {
        for (qp, vacancy) in &mut self.pool {
            let Some(fetch) = vacancy else { continue };
            fetch.failed |= !hub.peers[fetch.peer].is_live();
            if !fetch.failed && qp.closes_at(&hub.nic) <= hub.now {
                let mut runs = Vec::new();
                let repairs = qp.close(&mut hub.nic, |run| runs.push(run));
                hub.peers[fetch.peer].peer_counts.rare_counts().zero_copy_repairs += repairs;
                runs.into_iter().for_each(|run| fetch.ask_for_patches(hub, fetch.bytes_of(&run)));
            }
            if !fetch.failed && qp.is_ready(&hub.nic) {
                fetch.next_round(hub, qp);
            }
            let complete = fetch.left.is_empty() && fetch.owed.is_empty() && !qp.is_open();
            if complete || fetch.failed {
                qp.close(&mut hub.nic, drop);
                hub.peers[fetch.peer].peer_counts.rare_counts().zero_copy_fetches +=
                    u64::from(complete);
                ended(fetch.token, complete);
                *vacancy = None;
                self.busy -= 1;
            }
        }
    }

    /// Destroys the queue pairs and releases every pin.
    pub fn abandon(self, nic: &mut Nic) {
        for (mut qp, _) in self.pool {
            qp.destroy(nic);
            qp.close(nic, drop);
        }
    }
}

impl Fetch {
    fn bytes_of(&self, slices: &Range<u32>) -> Range<usize> {
        slices.start as usize * self.slice_len..slices.end as usize * self.slice_len
    }

    fn next_round(&mut self, hub: &mut Hub, qp: &mut ZeroCopyQp) {
        if self.left.is_empty() {
            return;
        }
        let Some(capacity) = qp.capacity(&mut hub.nic) else {
            self.failed = true;
            return;
        };
        let most = capacity.min((hub.nic.chunk() / self.slice_len) as u32);
        let (first, count) = (self.left.start, most.min(self.left.len() as u32));
        let slices = first..first + count;
        let bytes = self.bytes_of(&slices);
        let into = Span { start: self.into.start + bytes.start, len: bytes.len() };
        let Self { exposure, transfer, slice_len, .. } = *self;
        let tag = hub.ud.tag(hub.local.id);
        let qp_num = hub.nic.pin(into, Access::LocalWrite).ok().and_then(|pin| {
            let plan = Plan { tag, transfer, slices, slice_len, into, pin };
            // SAFETY: the bytes lie in the lent buffer, and the round is closed before that ends.
            unsafe { qp.open(&mut hub.nic, plan) }
        });
        match qp_num {
            Some(qp_num) => {
                self.left.start += count;
                hub.tell(
                    self.peer,
                    Record::Stream { exposure, transfer, qp: qp_num.0, first, count },
                );
            }
            None => self.failed = true,
        }
    }

    fn ask_for_patches(&mut self, hub: &mut Hub, bytes: Range<usize>) {
        if !bytes.is_empty() {
            let Self { exposure, transfer, .. } = *self;
            let (offset, len) = (bytes.start as u64, bytes.len() as u32);
            hub.tell(self.peer, Record::Repair { exposure, transfer, offset, len });
            self.owed.push_back(bytes);
        }
    }
}
