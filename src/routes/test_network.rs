//! A network for tests, which joins the endpoints of one thread. It shows all that a new one needs
//! besides its entries in `routes/mod.rs`, `settings/transports.rs` and `address.rs`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use tagwire_transports::{Fault, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

use super::description::{NetworkState, numbers};
use super::network::{Kind, Network, OpenNetwork};
use super::opening::{Host, Missing};
use crate::address::Part;
use crate::settings::TransportName;
use crate::{Endpoint, Result, Settings, Stats};

const FRAME: usize = 1000;

/// With its sender's whole address.
type Frame = (Vec<u8>, Header, Vec<u8>);

thread_local! {
    static IN_FLIGHT: RefCell<HashMap<Vec<u8>, Vec<Frame>>> = RefCell::default();
}

#[derive(Default)]
pub(super) struct TestNetwork {
    address: Vec<u8>,
    introduction: Vec<u8>,
    links: Vec<Vec<u8>>,
    frames: u64,
}

impl OpenNetwork for TestNetwork {
    const KIND: &'static Kind = &Kind {
        title: "the test network",
        transports: &[TransportName::Test],
        part: Part::Test,
        device: "test network",
        polls_by_system_call: false,
    };

    fn open(host: &mut Host) -> Result<Result<Self, Missing>> {
        let is_wanted = host.settings.transports.is_only(TransportName::Test);
        let network = || Self { address: host.id.to_le_bytes().into(), ..Self::default() };
        Ok(is_wanted.then(network).ok_or_else(|| Missing::Absent("it was not asked for".into())))
    }
}

impl Network for TestNetwork {
    fn address(&self) -> &[u8] {
        &self.address
    }

    fn reach(&self, _: &[u8]) -> Option<TransportName> {
        Some(TransportName::Test)
    }

    fn obstacle(&self, _: TransportName, _: &[u8]) -> Option<String> {
        None
    }

    fn runs_on(&self, _: TransportName) -> Result<String, String> {
        Ok("within this thread".into())
    }

    fn describe(&self) -> NetworkState {
        NetworkState { totals: numbers([("test_frames", self.frames)]), ..NetworkState::default() }
    }

    fn count(&self, _: &mut Stats) {}
}

impl Transport for TestNetwork {
    fn set_introduction(&mut self, address: &[u8]) {
        self.introduction = address.into();
    }

    fn connect(&mut self, _: PeerId, address: &[u8]) -> Link {
        self.links.push(address.into());
        Link { id: LinkId(self.links.len() as u32 - 1), eager_limit: FRAME as u32, arrival: None }
    }

    fn send_with(
        &mut self,
        link: LinkId,
        _: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let mut payload = vec![0; want.min(FRAME)];
        let (header, len) = fill(&mut payload);
        payload.truncate(len);
        let (to, frame) =
            (self.links[link.0 as usize].clone(), (self.introduction.clone(), header, payload));
        IN_FLIGHT.with_borrow_mut(|all| all.entry(to).or_default().push(frame));
        self.frames += 1;
        true
    }

    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        let fill = |room: &mut [u8]| {
            room.copy_from_slice(payload);
            (header, payload.len())
        };
        payload.len() <= FRAME && self.send_with(link, Lane::Data, payload.len(), fill)
    }

    unsafe fn expose(&mut self, _: LinkId, _: *const u8, _: usize) -> Option<Handle> {
        None
    }

    fn retract(&mut self, _: LinkId, _: Handle) {}

    unsafe fn fetch(&mut self, _: LinkId, _: Handle, _: *mut u8, _: usize, _: u32) -> bool {
        false
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let frames = IN_FLIGHT.with_borrow_mut(|all| all.remove(&self.address)).unwrap_or_default();
        for (sender, header, payload) in &frames {
            let peer = sink.introduce(sender).expect("nothing better reaches it");
            let _ = sink.frame(peer, *header, payload);
        }
        !frames.is_empty()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn arm(&mut self) -> Duration {
        Duration::ZERO
    }

    fn disconnect(&mut self, _: LinkId, fault: Fault) {
        panic!("a sound peer was given up: {fault}");
    }

    fn finish(&mut self) -> bool {
        true
    }

    fn shut_down(&mut self) {}
}

#[test]
fn a_new_network_is_chosen_carries_messages_and_is_reported() {
    let settings = Settings::default().set("transports", "test").unwrap();
    let [a, b] = [(); 2].map(|()| Endpoint::open_with(&settings).unwrap());
    let to_b = a.add_peer(b.address()).unwrap();
    for len in [0, 8, 100_000] {
        let data: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        let mut send = a.context(0).isend(to_b, 1, data.clone()).unwrap();
        let mut receive = b.context(0).irecv(None, 1, vec![0u8; len]).unwrap();
        let mut have_ended = || send.test().unwrap().is_some() & receive.test().unwrap().is_some();
        assert!((0..1000).any(|_| have_ended()));
        assert_eq!(receive.into_buffer(), data);
    }
    let report = a.with(|it| Ok(it.engine.report())).unwrap();
    assert!(report.contains(" transport=test ") && report.contains(" test_frames=1"), "{report}");
}
