//! First contact with a peer, and what is done by the clock: answering peers, and checking on them.
//!
//! A link is open at once if `/proc` gives the peer's segment. Otherwise it asks the peer for that
//! (`passing`), and refuses frames until the answer has come. A request shows in no shared word, so
//! polls look for one at each tick of the coarse clock, and all the time while contacts are made.

use std::fs::File;
use std::io;
use std::mem::replace;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use zerocopy::{FromBytes, FromZeros};

use super::address::Address;
use super::links::{Contact, Links};
use super::liveness_timer::coarse_now;
use super::outbound::Outbound;
use super::passing::{Answer, Client, Server, Sockets, Wanted};
use super::spares::Spares;
use super::{EAGER_LIMIT, Shm};
use crate::{Fault, Link, LinkId, PeerId, Sink};

/// Milliseconds after a request or an answer in which the next is expected.
const LIVELY_FOR: u64 = 20;
/// The longest sleep while a connection could not be made or accepted.
const RETRY: Duration = Duration::from_millis(5);

pub(super) struct Contacts {
    sockets: Sockets,
    server: Server,
    client: Client,
    lively_until: u64,
    /// When what had failed was last tried again.
    retried_at: u64,
}

impl Contacts {
    pub fn new(address: &Address, spares: Spares) -> io::Result<Self> {
        let sockets = Sockets::new(spares)?;
        let (server, client) = (Server::new(address, &sockets)?, Client::default());
        Ok(Self { sockets, server, client, lively_until: 0, retried_at: 0 })
    }

    pub fn spares(&self) -> &Spares {
        &self.sockets.spares
    }

    /// Drops the requests to a peer that is lost.
    pub fn forget(&mut self, link: LinkId) {
        self.client.cancel(link);
    }

    fn is_behind(&self) -> bool {
        self.server.is_behind() || self.client.is_behind()
    }

    pub fn close(&mut self) {
        self.client = Client::default();
        self.server.close();
    }
}

impl Shm {
    pub(super) fn make_contact(&mut self, peer: PeerId, address: &[u8]) -> Link {
        let reached = self.reach(address.get(size_of::<u64>()..).unwrap_or_default());
        let address = Address::read_from_bytes(address).unwrap_or(Address::new_zeroed());
        let contact = match reached {
            Ok(_) => self.open_or_ask(address),
            Err(why) => Err(Fault::Other(why.into())),
        };
        let arrival = match &contact {
            Ok(Contact::Open(outbound)) => Some(outbound.arrival),
            _ => None,
        };
        let id = self.links.add(peer, address, contact, self.config.single_copy);
        Link { id, eager_limit: EAGER_LIMIT, arrival }
    }

    fn open_or_ask(&mut self, address: Address) -> Result<Contact, Fault> {
        let (Contacts { sockets, client, .. }, name) = (&mut self.contacts, address.name());
        let open = || address.part.open(address.part.fd.get().into(), name.to_string().as_bytes());
        match sockets.spares.open(open) {
            Ok(file) => {
                let (spares, credits) = (&sockets.spares, self.config.credits);
                Outbound::open(&file, name, spares, &self.introduction, credits).map(Contact::Open)
            }
            Err(error) => {
                log::debug!("process {} is asked for its segment: {error}", address.part.pid());
                client.ask(sockets, (self.links.next_id(), address), Wanted::Segment)?;
                self.expect_answer();
                Ok(Contact::Asked(Instant::now()))
            }
        }
    }

    /// Asks for the heaps that copies could not map. Later copies gain by the answers.
    #[cold]
    pub(super) fn ask_for_windows(&mut self) {
        let Contacts { sockets, client, .. } = &mut self.contacts;
        let is_open = |&(link, _): &(LinkId, u64)| self.links[link].outbound().is_some();
        for (link, at) in self.windows.take_wanted().into_iter().filter(is_open) {
            let _ = client.ask(sockets, (link, *self.links[link].address()), Wanted::Heap(at));
        }
        self.expect_answer();
    }

    fn expect_answer(&mut self) {
        self.contacts.lively_until = coarse_now() + LIVELY_FOR;
        self.liveness_timer.hurry(true);
    }

    /// Does what is due when the timer says so, and says whether there was anything.
    #[cold]
    #[inline(never)]
    pub(super) fn on_timer(&mut self, sink: &mut impl Sink) -> bool {
        let worked = self.pass_descriptors();
        if self.liveness_timer.take_check() {
            self.check_peers();
            self.links.silent().for_each(|(peer, silence)| _ = sink.silent(peer, silence));
        }
        worked
    }

    #[inline(never)]
    pub(super) fn check_peers(&mut self) {
        self.contacts.spares().replenish();
        self.links.check(self.address.name(), &self.inbox, self.contacts.spares());
    }

    /// Says whether there was anything to do. Mostly there is not, which is quick to find.
    #[inline(always)]
    fn pass_descriptors(&mut self) -> bool {
        let Self { liveness_timer, contacts, .. } = self;
        (liveness_timer.is_hurried() || contacts.is_behind() || contacts.sockets.has_news())
            && self.serve_and_take_answers()
    }

    #[inline(never)]
    fn serve_and_take_answers(&mut self) -> bool {
        let Self { contacts, links, windows, inbox, introduction, config, .. } = self;
        let (ready, now) = (contacts.sockets.ready(), coarse_now());
        let retry = contacts.is_behind() && replace(&mut contacts.retried_at, now) != now;
        let Contacts { sockets, server, client, lively_until, .. } = contacts;
        let mut worked = ready.any();
        if worked || retry {
            let heap = self.heap.as_ref().and_then(|heap| heap.descriptor());
            server.serve(sockets, &ready, [Some(self.segment_file.as_fd()), heap]);
            client.work(sockets, &ready, retry, |Answer { link, wanted, file }| {
                let open = |links: &Links, file: &File| {
                    let name = links[link].address().name();
                    Outbound::open(file, name, &sockets.spares, introduction, config.credits)
                };
                match (wanted, file) {
                    (Wanted::Segment, _) if !links[link].is_asked() => {}
                    (Wanted::Segment, file) => {
                        let opened = file.map_err(Fault::from).and_then(|file| open(links, &file));
                        links.on_answer(link, opened, inbox);
                    }
                    (Wanted::Heap(at), Ok(file)) => windows.add((links, link), at, &file),
                    (Wanted::Heap(_), Err(why)) => log::debug!("a heap is not mapped: {why:?}"),
                }
                worked = true;
            });
        }
        if worked {
            *lively_until = now + LIVELY_FOR;
        }
        self.liveness_timer.hurry(now < *lively_until);
        worked
    }

    /// It is readable when a peer has asked for this endpoint's memory, or answered for its own.
    pub fn contact_descriptor(&self) -> BorrowedFd<'_> {
        self.contacts.sockets.descriptor()
    }

    /// The part of [`Transport::arm`](crate::Transport::arm) that goes with that descriptor.
    pub fn arm_contacts(&mut self) -> Duration {
        match self.pass_descriptors() {
            true => Duration::ZERO,
            false if self.contacts.is_behind() => RETRY,
            false => Duration::MAX,
        }
    }
}
