//! The transport between processes of one host.
//!
//! Each endpoint owns one segment (`layout`), in which every sender takes a slot (`outbound`)
//! with a ring (`ring`) that the owner polls (`inbox`). Large messages bypass the rings (`direct`),
//! and those in buffers from the endpoint's `heap` the kernel too. `contact` gets a peer's segment.

mod address;
mod bell;
mod contact;
mod copy_choice;
mod cost;
mod direct;
mod frame;
mod heap;
mod inbox;
mod layout;
mod links;
mod liveness_timer;
mod load_choice;
mod mapping;
mod memfd;
mod outbound;
mod passing;
mod process;
mod reply;
mod ring;
mod segment;
mod signs;
mod slots;
mod spares;
mod store_choice;
#[cfg(test)]
mod tests;
mod wake_socket;

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use self::address::{Address, Part};
pub use self::bell::Bell;
use self::contact::Contacts;
use self::direct::BufferLocation;
use self::direct::assist::CopyHelper;
use self::direct::fetch::Fetcher;
use self::direct::huge_pages::HugePages;
use self::heap::windows::Windows;
pub use self::heap::{Block, HEAP_NAME, Heap, HeapError};
use self::inbox::{Events, Inbox};
use self::links::Links;
use self::liveness_timer::LivenessTimer;
use self::outbound::Data;
use self::segment::Segment;
pub use self::signs::RingSigns;
use self::spares::Spares;
use self::wake_socket::WakeSocket;
use crate::bytes::Store;
use crate::{Fault, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

/// Up to this size, two copies through the ring that overlap beat the system calls of a direct one.
/// Above it they may, and `copy_choice` finds out.
const EAGER_LIMIT: u32 = 32 << 10;

/// A peer that publishes as a flag goes up may see neither the flag nor be seen, since its path has
/// no fence. Its store is visible within microseconds, so the first sleep after that is this short.
const SECOND_LOOK: Duration = Duration::from_millis(1);

/// What the user may choose.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The endpoint's identity, which no other may have. Whoever knows it may ask for its memory.
    pub id: u64,
    /// The most data frames in flight to one peer.
    pub credits: u32,
    /// Whether to use `process_vm_readv` and `process_vm_writev`.
    pub single_copy: bool,
    /// Whether much-used buffers may be moved to huge pages, which makes those calls faster.
    pub huge_pages: bool,
    /// Whether a message above the eager limit may go through the ring, where that measures faster.
    pub long_frames: bool,
}

/// The shared-memory transport of one endpoint.
pub struct Shm {
    inbox: Inbox,
    links: Links,
    heap: Option<Arc<Heap>>,
    windows: Windows,
    huge_pages: HugePages,
    control_sink: ControlSink,
    liveness_timer: LivenessTimer,
    /// Peers take its absence for death.
    wake_socket: WakeSocket,
    contacts: Contacts,
    /// Whether a helper thread is polling.
    is_helper: bool,
    /// The link that `ring_for_help` last looked at.
    bell_cursor: usize,
    config: Config,
    address: Address,
    introduction: Box<[u8]>,
    /// Dropped after the wake socket: a peer that finds another file in its place asks about that.
    segment_file: File,
}

/// Takes what the inbox finds that is for the transport itself.
#[derive(Default)]
struct ControlSink {
    fetcher: Fetcher,
    copy_helper: CopyHelper,
    corrupt: Vec<(PeerId, &'static str)>,
}

impl Events for ControlSink {
    fn own_frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        if header.kind == frame::PIECE {
            if !self.fetcher.take_piece(from, header, payload) {
                self.corrupt(from, "a piece that is not the next of its message");
            }
        } else if header.kind != frame::ASSIST || !self.copy_helper.accept(from, payload) {
            self.corrupt(from, "a request that is damaged, or for a buffer not offered to it");
        }
        // Two that swap messages would otherwise take turns, and the faster side would stand idle.
        if self.copy_helper.is_relaying() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn corrupt(&mut self, from: PeerId, what: &'static str) {
        self.corrupt.push((from, what));
    }
}

fn given_up() -> Fault {
    Fault::Other("it has given up on this endpoint; its own error says why".into())
}

impl Shm {
    /// Makes this endpoint's segment.
    pub fn open(config: Config) -> io::Result<Self> {
        let mut address = Address { id: config.id.into(), part: Part::new_zeroed() };
        let spares = Spares::default();
        let (segment_file, segment) = Segment::create(address.name(), &spares)?;
        address.part = Part::new(segment_file.as_raw_fd())?;
        let wake_socket = WakeSocket::new(address.name())?;
        let contacts = Contacts::new(&address, spares.clone())?;
        spares.replenish();
        Ok(Self {
            inbox: Inbox::new(segment),
            links: Links::default(),
            heap: None,
            windows: Windows::new(spares),
            huge_pages: HugePages::new(config.huge_pages),
            control_sink: ControlSink::default(),
            liveness_timer: LivenessTimer::new(),
            wake_socket,
            contacts,
            is_helper: false,
            bell_cursor: 0,
            config,
            address,
            introduction: Box::default(),
            segment_file,
        })
    }

    /// What [`Transport::connect`] takes: the identity, and then the [`part`](Self::part).
    pub fn address(&self) -> &[u8] {
        self.address.as_bytes()
    }

    /// This transport's part of the endpoint's address, which has the identity elsewhere.
    pub fn part(&self) -> &[u8] {
        self.address.part.as_bytes()
    }

    /// Puts an [`address`](Self::address) together again.
    pub fn address_of(id: u64, part: &[u8]) -> Vec<u8> {
        [&id.to_le_bytes(), part].concat()
    }

    /// Whether polls seem to be a millisecond or more apart.
    #[inline(always)]
    pub fn is_polled_seldom(&self) -> bool {
        self.liveness_timer.is_slow()
    }

    /// Lets peers map the endpoint's heap. An endpoint has only one in its life.
    pub fn share(&mut self, heap: &Arc<Heap>) {
        self.inbox.header().heap.store(heap.identity(), SeqCst);
        self.heap = Some(heap.clone());
    }

    fn location_of(&self, data: *const u8, len: usize) -> BufferLocation {
        BufferLocation::of(self.heap.as_deref(), data, len)
    }

    /// What would announce a frame, unless there is copying to do as well. `source` is the peer
    /// that is waited for, if that is known.
    pub fn ring_signs(&self, source: Option<PeerId>) -> Option<RingSigns> {
        let awaited = source.and_then(|peer| Some((peer, self.links.awaited(peer)?)));
        self.has_no_copying().then(|| self.inbox.ring_signs(awaited))
    }

    /// Waits for one peer's next frame while `patient` says so, and offers it to `take`, which may
    /// leave it to a poll. It does nothing if there is copying to do.
    #[inline(always)]
    pub fn await_frame<T>(
        &mut self,
        from: PeerId,
        patient: impl FnMut() -> bool,
        take: impl FnOnce(Header, &[u8]) -> Option<T>,
    ) -> Option<T> {
        if self.has_no_copying() { self.inbox.await_frame(from, patient, take) } else { None }
    }

    #[inline(always)]
    fn has_no_copying(&self) -> bool {
        self.control_sink.fetcher.is_idle() && self.control_sink.copy_helper.is_idle()
    }

    /// The common case of [`Transport::send`], which cannot panic: a short payload, with room
    /// known to be there. In any other, or for no link of this transport, it returns false.
    #[inline(always)]
    pub fn send_short(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        match self.links.outbound(link) {
            Some(outbound) => outbound.send_short(header, payload, &mut self.inbox.reply_line),
            None => false,
        }
    }

    /// The process behind a [`part`](Self::part), or why this transport cannot reach it.
    pub fn reach(&self, part: &[u8]) -> Result<u32, &'static str> {
        let part = Part::read_from_bytes(part).or(Err("the peer's address is damaged"))?;
        self.address.part.host.obstacle(&part.host).map_or(Ok(part.pid()), Err)
    }

    /// Relays a few pieces, or else copies one chunk: a fetch's if there is one, since the peer then
    /// has its own to do.
    #[inline(never)]
    fn copy(&mut self, sink: &mut impl Sink) -> bool {
        // The number of a process that died long ago may be another's by now.
        let has_news = self.liveness_timer.is_due_now() && self.on_timer(sink);
        let Self { inbox, links, windows, control_sink, huge_pages, .. } = self;
        let report = |token, complete, buffer| {
            huge_pages.note(buffer);
            sink.fetched(token, complete);
        };
        let ControlSink { fetcher, copy_helper, .. } = control_sink;
        inbox.header().presence.note_copying();
        let relayed = !self.is_helper && copy_helper.relay(links);
        let may_read = !(relayed || self.is_helper && fetcher.is_assisted(inbox.header()));
        let worked = fetcher.work(inbox, links, windows, may_read, report)
            || relayed
            || (!self.is_helper && copy_helper.work(links, windows));
        inbox.header().presence.note_poll();
        if self.windows.any_wanted() {
            self.ask_for_windows();
        }
        worked || has_news
    }

    #[cold]
    fn report_losses(&mut self, sink: &mut impl Sink) -> bool {
        let mut any = false;
        for (peer, what) in std::mem::take(&mut self.control_sink.corrupt) {
            match self.links.find(peer) {
                Some(link) => self.links.fail(link, Fault::Corrupt(what)),
                None => {
                    let failed = Err(Fault::Corrupt(what));
                    self.links.add(peer, Address::new_zeroed(), failed, false);
                }
            }
        }
        while let Some((link, fault)) =
            self.links.next_lost(|link| self.control_sink.fetcher.uses(link))
        {
            self.windows.forget(link);
            self.contacts.forget(link);
            let remote = &self.links[link];
            // A peer that is closing or exiting can look like one that gave up or is out of reach.
            let closed = matches!(fault, Fault::Other(_)) && self.inbox.has_closed(remote.peer);
            let fault = if closed { Fault::Closed } else { fault };
            let ended = matches!(fault, Fault::Closed | Fault::Died | Fault::Gone);
            self.inbox.dismiss(remote.peer, ended, sink, &mut self.control_sink);
            sink.lost(remote.peer, fault);
            any = true;
        }
        any
    }
}

impl Transport for Shm {
    fn set_introduction(&mut self, address: &[u8]) {
        self.introduction = address.into();
    }

    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        self.make_contact(peer, address)
    }

    #[inline]
    fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        self.links.outbound(link).is_some_and(|outbound| outbound.send_with(lane, want, fill))
    }

    #[inline]
    fn send_copy(
        &mut self,
        link: LinkId,
        want: usize,
        fill: impl FnOnce(&mut [u8], Store) -> (Header, usize),
    ) -> bool {
        let fill = |room: &mut [u8], store, _: &mut Vec<u8>| fill(room, store);
        self.links
            .outbound(link)
            .is_some_and(|it| it.send_piece(Lane::Data, want, Data::Contiguous, fill))
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        match self.links.outbound(link) {
            Some(outbound) => {
                outbound.send_short(header, payload, &mut self.inbox.reply_line)
                    || outbound.send(header, payload)
            }
            None => false,
        }
    }

    fn prefers_frames(&mut self, link: LinkId, data: *const u8, len: usize, awaited: bool) -> bool {
        self.config.long_frames
            && !self.location_of(data, len).is_in_heap()
            && self.links.outbound(link).is_some_and(|it| it.prefers_frames(len, awaited))
    }

    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        let location = self.location_of(data, len);
        let worthwhile =
            (self.config.single_copy || location.is_in_heap()) && len > EAGER_LIMIT as usize;
        let peer = self.links[link].peer;
        let relays = self.config.long_frames
            && !location.is_in_heap()
            && self.links.outbound(link).is_some_and(|it| it.prefers_relay(len));
        // SAFETY: the caller keeps the buffer until `retract`, or until the link has failed.
        worthwhile.then(|| unsafe {
            self.control_sink.copy_helper.expose(link, peer, data, len, location, relays)
        })
    }

    fn retract(&mut self, link: LinkId, handle: Handle) {
        let Some(it) = self.control_sink.copy_helper.retract(handle) else { return };
        let has_moved = self.links[link].may_write
            && !it.in_heap
            && self.huge_pages.note(it.data..it.data + it.len);
        match self.links.outbound(link) {
            Some(outbound) if it.awaits_relay => outbound.copy_choice.note_absence(),
            Some(outbound) if has_moved => outbound.copy_choice.try_direct(),
            _ => {}
        }
    }

    unsafe fn fetch(
        &mut self,
        link: LinkId,
        from: Handle,
        into: *mut u8,
        len: usize,
        token: u32,
    ) -> bool {
        if !direct::is_sound(from) {
            self.links.fail(link, Fault::Corrupt("an offer with a damaged address"));
        }
        let possible = self.links[link].is_readable(BufferLocation::offered(from));
        if possible {
            let into = (into, self.location_of(into, len));
            let ControlSink { fetcher, copy_helper, .. } = &mut self.control_sink;
            // SAFETY: the caller keeps the buffer until it is reported, which `shut_down` awaits.
            unsafe { fetcher.add(link, from, into, len, token, copy_helper.has_offers()) };
            fetcher.start(self.inbox.header(), &mut self.links);
        }
        possible
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut worked = self.inbox.poll(sink, &mut self.control_sink);
        if !self.has_no_copying() {
            worked |= self.copy(sink);
        } else if self.liveness_timer.is_due() {
            worked |= self.on_timer(sink);
        }
        if self.links.any_failing() || !self.control_sink.corrupt.is_empty() {
            worked |= self.report_losses(sink);
        }
        worked
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.wake_socket.descriptor(), self.contact_descriptor()]
    }

    fn arm(&mut self) -> Duration {
        self.wake_socket.drain();
        let contacts = self.arm_contacts();
        let news = self.inbox.arm(&self.wake_socket) | self.links.arm(&self.wake_socket);
        let check = self.liveness_timer.before_sleep();
        // The end of a sender's chunk rings no doorbell either, and is never far off.
        contacts.min(if news || !self.has_no_copying() { SECOND_LOOK } else { check })
    }

    fn undelivered_at(&mut self, link: LinkId) -> Option<Duration> {
        // Without a slot there, the peer could not be told why the link ends.
        self.links[link].is_asked().then(|| Duration::from_millis(liveness_timer::coarse_now()))
    }

    fn disconnect(&mut self, link: LinkId, fault: Fault) {
        self.links.fail(link, fault);
    }

    fn finish(&mut self) -> bool {
        // A published frame lies in the receiver's own memory.
        true
    }

    fn shut_down(&mut self) {
        // In this order: a peer that sees `closed` gives this endpoint's slot to another.
        self.links.fail_all();
        self.inbox.header().closed.store(layout::hung_up::CLOSED, SeqCst);
        self.contacts.close();
        while !self.control_sink.fetcher.is_idle() {
            if !self.control_sink.fetcher.work(
                &self.inbox,
                &mut self.links,
                &mut self.windows,
                true,
                |_, _, _| (),
            ) {
                std::thread::yield_now();
                if self.liveness_timer.is_due_now() && self.liveness_timer.take_check() {
                    self.check_peers();
                }
            }
        }
    }
}
