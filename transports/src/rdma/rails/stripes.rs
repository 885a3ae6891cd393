//! Large buffers, cut into one stripe for each path.
//!
//! The owner of a buffer cuts it, exposes each stripe on its path, and lists them in the stream.
//! The handle only names that list. A fetch ends when all its stripes have, and is complete only if
//! each of them is. A list is kept until the next one under its key, so ending it takes no message.

use std::collections::VecDeque;

use hashbrown::HashMap;
use slab::Slab;
use smallvec::{SmallVec, smallvec};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::BONDED;
use super::address::cover;
use super::paths::{Health, Paths};
use crate::rdma::pins::Span;
use crate::rdma::port::Port;
use crate::{Handle, LinkId, Transport};

/// A path that would get less than this is left out.
const MIN_STRIPE: usize = 32 << 10;
/// Every stripe but the last is a multiple of this.
const GRAIN: usize = 4096;

/// The wire form of a stripe. Each starts where the one before it ends.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Stripe {
    path: u8,
    len: U64,
    ticket: [u8; 16],
}

pub type List = SmallVec<[Stripe; 2]>;

/// Names an exposure: its key in the low half, and in the high half how many came before it.
pub fn name(handle: Handle) -> u64 {
    u128::from_le_bytes(handle.0) as u64
}

/// Each path's share of `len` bytes. Paths that have a port in common divide its speed.
fn cut(paths: &Paths, ports: &[Port], len: usize) -> SmallVec<[(usize, usize); 8]> {
    let all = paths.all.iter().enumerate();
    let sound = all.filter(|(_, it)| it.link().is_some() && it.health == Health::Sound);
    let mut chosen = cover(sound.map(|(nth, it)| (nth, it.pair)));
    while chosen.len() > 1 {
        let pairs = || chosen.iter().map(|&nth| paths.all[nth].pair);
        let speed = |&nth: &usize| {
            let path = &paths.all[nth];
            let near = pairs().filter(|it| it.local == path.pair.local).count() as u32;
            let far = pairs().filter(|it| it.remote == path.pair.remote).count() as u32;
            let ends =
                [ports[usize::from(path.pair.local)].megabits() / near, path.far_megabits / far];
            ends.into_iter().filter(|&speed| speed > 0).min()
        };
        // If a port does not tell its speed, all count alike.
        let speeds: Option<SmallVec<[u32; 8]>> = chosen.iter().map(speed).collect();
        let speeds = speeds.unwrap_or_else(|| smallvec![1; chosen.len()]);
        let total: u128 = speeds.iter().map(|&speed| u128::from(speed)).sum();
        let share =
            |&speed: &u32| (len as u128 * u128::from(speed) / total) as usize / GRAIN * GRAIN;
        let mut shares: SmallVec<[usize; 8]> = speeds.iter().map(share).collect();
        match (0..shares.len()).rev().min_by_key(|&at| shares[at]) {
            Some(least) if shares[least] < MIN_STRIPE => _ = chosen.remove(least),
            _ => {
                shares.pop();
                shares.push(len - shares.iter().sum::<usize>());
                return chosen.into_iter().zip(shares).collect();
            }
        }
    }
    smallvec![(chosen.first().copied().unwrap_or(paths.current), len)]
}

/// The buffers that one peer may fetch.
#[derive(Default)]
pub struct Exposures {
    table: Slab<SmallVec<[(u8, LinkId, Handle); 2]>>,
    count: u32,
}

impl Exposures {
    /// Gives the handle, and the list that the peer needs to use it. Pairs with `retract`.
    ///
    /// # Safety
    /// As for [`Transport::expose`].
    pub unsafe fn expose(
        &mut self,
        paths: &Paths,
        ports: &mut [Port],
        data: Span,
    ) -> Option<(Handle, List)> {
        let (key, mut list, mut start) =
            (self.table.insert(SmallVec::new()), List::new(), data.start);
        let handle = Handle((u128::from(self.count) << 32 | key as u128).to_le_bytes());
        for (nth, len) in cut(paths, ports, data.len) {
            let (path, at) = (&paths.all[nth], std::ptr::with_exposed_provenance(start));
            // SAFETY: the stripe lies in the buffer, and is retracted with it.
            let expose = |link| Some((link, unsafe { path.port(ports).expose(link, at, len) }?));
            let Some((link, ticket)) = path.link().and_then(expose) else {
                self.retract(ports, handle);
                return None;
            };
            self.table[key].push((path.pair.local, link, ticket));
            list.push(Stripe { path: nth as u8, len: (len as u64).into(), ticket: ticket.0 });
            start += len;
        }
        self.count = self.count.wrapping_add(1);
        Some((handle, list))
    }

    pub fn retract(&mut self, ports: &mut [Port], handle: Handle) {
        let stripes = self.table.try_remove(name(handle) as u32 as usize).unwrap_or_default();
        stripes.into_iter().for_each(|(port, link, it)| ports[usize::from(port)].retract(link, it));
    }
}

/// A stripe that a port is fetching. Its key, with [`BONDED`], is the port's token for it.
pub struct Running {
    pub bond: u32,
    fetch: usize,
    path: usize,
}

struct Fetch {
    token: u32,
    name: u64,
    into: Span,
    stripes: usize,
    is_complete: bool,
}

/// A stripe that has yet to be given to its port.
struct Queued {
    fetch: usize,
    path: usize,
    ticket: Handle,
    into: Span,
}

/// The fetches from one peer.
#[derive(Default)]
pub struct Fetches {
    lists: HashMap<u32, (u64, List)>,
    /// How many lists have come.
    count: u32,
    table: Slab<Fetch>,
    /// Those whose list has not been looked at.
    uncut: VecDeque<usize>,
    queued: VecDeque<Queued>,
    /// The tokens of those that have ended, and whether each is complete.
    pub ended: Vec<(u32, bool)>,
}

impl Fetches {
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn on_list(&mut self, name: u64, bytes: &[u8], paths: usize) -> Result<(), &'static str> {
        let known = |list: &&[Stripe]| list.iter().all(|it| usize::from(it.path) < paths);
        let list = <[Stripe]>::ref_from_bytes(bytes).ok().filter(known);
        self.lists.insert(name as u32, (name, list.ok_or("a damaged list of stripes")?.into()));
        self.count = self.count.wrapping_add(1);
        Ok(())
    }

    /// `advance` has to follow.
    ///
    /// # Safety
    /// The buffer stays writable and unused until its token is in `ended`, or the ports shut down.
    pub unsafe fn add(&mut self, from: Handle, into: Span, token: u32) {
        let fetch = Fetch { token, name: name(from), into, stripes: 1, is_complete: true };
        self.uncut.push_back(self.table.insert(fetch));
    }

    pub fn on_fetched(&mut self, paths: &mut Paths, stripe: Running, complete: bool) {
        paths.all[stripe.path].stripe_ended();
        self.end_stripe(stripe.fetch, complete);
    }

    fn end_stripe(&mut self, key: usize, complete: bool) {
        let fetch = &mut self.table[key];
        (fetch.stripes, fetch.is_complete) = (fetch.stripes - 1, fetch.is_complete && complete);
        if fetch.stripes == 0 {
            let Fetch { token, is_complete, .. } = self.table.remove(key);
            self.ended.push((token, is_complete));
        }
    }

    /// Queues a fetch's stripes, or returns false if its list is still to come.
    fn queue(&mut self, key: usize) -> bool {
        let fetch = &mut self.table[key];
        if ((fetch.name >> 32) as u32).wrapping_sub(self.count) as i32 >= 0 {
            return false;
        }
        let list = self.lists.get(&(fetch.name as u32)).filter(|it| it.0 == fetch.name);
        let mut rest = fetch.into;
        for stripe in list.into_iter().flat_map(|it| &it.1) {
            let into = Span { len: stripe.len.get().min(rest.len as u64) as usize, ..rest };
            rest = Span { start: rest.start + into.len, len: rest.len - into.len };
            if into.len > 0 {
                let (path, ticket) = (stripe.path.into(), Handle(stripe.ticket));
                self.queued.push_back(Queued { fetch: key, path, ticket, into });
                fetch.stripes += 1;
            }
        }
        self.end_stripe(key, rest.len == 0);
        true
    }

    /// Fails all that no port is working on.
    pub fn fail_waiting(&mut self) {
        let queued = std::mem::take(&mut self.queued).into_iter().map(|it| it.fetch);
        queued.chain(std::mem::take(&mut self.uncut)).for_each(|key| self.end_stripe(key, false));
    }

    /// Starts what can start. A stripe that its port refuses waits if one that is under way on its
    /// path will make room, and otherwise fails.
    pub fn advance(
        &mut self,
        bond: u32,
        paths: &mut Paths,
        ports: &mut [Port],
        running: &mut Slab<Running>,
    ) {
        for _ in 0..self.uncut.len() {
            let key = self.uncut.pop_front().filter(|&key| !self.queue(key));
            self.uncut.extend(key);
        }
        let mut full = 0u16;
        for _ in 0..self.queued.len() {
            let Some(stripe @ Queued { fetch, path: nth, ticket, into }) = self.queued.pop_front()
            else {
                break;
            };
            let (path, token) = (&mut paths.all[nth], BONDED | running.vacant_key() as u32);
            let link = path.usable().filter(|_| self.table[fetch].is_complete);
            let at = std::ptr::with_exposed_provenance_mut(into.start);
            // SAFETY: the stripe lies in the buffer, whose fetch does not end before the stripe.
            let start = |link| unsafe { path.port(ports).fetch(link, ticket, at, into.len, token) };
            if full >> nth & 1 == 0 && link.is_some_and(start) {
                running.insert(Running { bond, fetch, path: nth });
                path.stripe_started();
            } else if link.is_some() && path.is_fetching() {
                full |= 1 << nth;
                self.queued.push_back(stripe);
            } else {
                self.end_stripe(fetch, false);
            }
        }
    }
}
