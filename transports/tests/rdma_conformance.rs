//! The conformance suite over RC, XRC, UD and the hybrids on the simulated fabric and on the
//! mlx5 mock, and over those without XRC on Soft-RoCE.

mod conformance;
pub mod guest;
#[path = "mock/inside.rs"]
mod inside;
mod mlx5;
pub mod mock;
mod rails;

use std::process::Command;
use std::time::Duration;

use conformance::Rig;
use mlx5::Mlx5;
use rails::Railed;
use tagwire_rendezvous::registration::{Cache, ManualWatcher};
use tagwire_transports::rdma::device::sim::{Fabric, NodeConfig, NodeId};
use tagwire_transports::rdma::port::{Config, Port, QpType};

const PIN_BUDGET: usize = 64 << 20;
const XRC: usize = 1 << QpType::Xrc as usize;
const RC: usize = 1 << QpType::Rc as usize;
const UD: usize = 1 << QpType::Ud as usize;
/// Two connections at most, each opened after one frame.
const TIGHT: usize = 8;
const ONE_CONNECTION: usize = 16;
/// On adapters with its rules.
const EFA: usize = 32;

fn config(bits: usize, id: u64, credits: u32) -> Config {
    let qp_types = QpType::ALL.into_iter().filter(|&it| bits >> it as usize & 1 != 0).collect();
    let config =
        Config { qp_types, credits, peer_timeout: Duration::from_secs(4), ..Config::new(id, 9) };
    match bits & (TIGHT | ONE_CONNECTION) {
        0 => config,
        TIGHT => Config { max_connections: 2, promote_after: 1, ..config },
        _ => Config { max_connections: 1, ..config },
    }
}

fn with_address(rdma: Port) -> (Port, Vec<u8>) {
    let address = rdma.address().to_vec();
    (rdma, address)
}

/// One node for the first endpoint, and one that all the others share.
struct Simulated<const QP_TYPE: usize> {
    fabric: Fabric,
    nodes: [NodeId; 2],
    opened: u64,
    idle_rounds: u32,
    has_killed: bool,
}

impl<const QP_TYPE: usize> Default for Simulated<QP_TYPE> {
    fn default() -> Self {
        let fabric = Fabric::new(1);
        let node = if QP_TYPE & EFA == 0 { NodeConfig::default } else { NodeConfig::efa };
        let nodes = [(); 2].map(|()| fabric.add_node(node()));
        Self { fabric, nodes, opened: 0, idle_rounds: 0, has_killed: false }
    }
}

impl<const QP_TYPE: usize> Rig for Simulated<QP_TYPE> {
    type Transport = Port;
    const HAS_SINGLE_COPY: bool = QP_TYPE & EFA == 0;

    fn open(&mut self, credits: u32) -> (Port, Vec<u8>) {
        let device = self.fabric.open(self.nodes[usize::from(self.opened > 0)]);
        let pins = Cache::with_watcher(PIN_BUDGET, ManualWatcher::new().0);
        self.opened += 1;
        let config = config(QP_TYPE, self.opened, credits);
        let mut rdma = Port::open(Box::new(device), Box::new(pins), config).unwrap();
        let fabric = self.fabric.clone();
        rdma.set_pause(move || _ = fabric.step());
        with_address(rdma)
    }

    fn step(&mut self, idle: bool) {
        self.idle_rounds = if idle { (self.idle_rounds + 1).min(40) } else { 0 };
        self.fabric.advance(Duration::from_micros(1 << (self.idle_rounds / 4)));
    }

    fn kill(&mut self, transport: Port) {
        self.has_killed = true;
        transport.abort();
    }

    fn audit(&mut self) {
        assert_eq!(self.fabric.violations(), []);
        let counters = self.fabric.counters();
        assert!(QP_TYPE & RC != 0 || counters.rc.sent == 0);
        assert!(QP_TYPE & XRC != 0 || counters.xrc.sent == 0);
        // Besides set-up, UD returns credit to a peer that XRC reaches only the other way.
        let control = 4096 * self.opened + 100 * counters.xrc.received;
        // A death fails the queue pair that its neighbours share, so they go on over UD.
        let has_failed_over = self.has_killed && QP_TYPE & XRC != 0;
        assert!(
            QP_TYPE & (UD | TIGHT) != 0 || has_failed_over || counters.ud.received_bytes < control
        );
        // Whatever sends much more than its set-up has been promoted.
        let connected = counters.rc.received + counters.xrc.received;
        assert!(QP_TYPE == UD || QP_TYPE & EFA != 0 || counters.ud.received < 400 || connected > 0);
    }
}

struct SoftRoce<const QP_TYPE: usize> {
    opened: u64,
    before: [u64; 2],
}

/// The packets that the device has sent, and the messages that it has received.
fn traffic() -> [u64; 2] {
    ["sent_pkts", "rdma_recvs"].map(|name| guest::counter(guest::DEVICE, name))
}

impl<const QP_TYPE: usize> Default for SoftRoce<QP_TYPE> {
    fn default() -> Self {
        Self { opened: 0, before: traffic() }
    }
}

impl<const QP_TYPE: usize> Rig for SoftRoce<QP_TYPE> {
    type Transport = Port;

    fn open(&mut self, credits: u32) -> (Port, Vec<u8>) {
        self.opened += 1;
        let (device, pins) = (Box::new(guest::open()), Box::new(Cache::new(PIN_BUDGET)));
        with_address(Port::open(device, pins, config(QP_TYPE, self.opened, credits)).unwrap())
    }

    fn step(&mut self, _: bool) {
        // Soft-RoCE works in kernel threads, which need the processor.
        std::thread::yield_now();
    }

    fn kill(&mut self, transport: Port) {
        transport.abort();
    }

    fn audit(&mut self) {
        let after = traffic();
        let [packets, messages] = [0, 1].map(|nth| after[nth] - self.before[nth]);
        assert!(packets > 0);
        // A datagram is one packet; on RC the device adds its own acknowledgements. That shows
        // wherever a case sends much more than its set-up.
        let acknowledged = 4 * packets > 5 * messages;
        assert!(
            messages < 400 || QP_TYPE & TIGHT != 0 || acknowledged == (QP_TYPE == RC),
            "{packets} for {messages}"
        );
    }
}

macro_rules! suites {
    ($($name:ident: $rig:ty $(, $attribute:meta)?;)*) => {$(
        mod $name {
            use super::*;
            crate::conformance!($rig $(, $attribute)?);
        }
    )*};
}

suites! {
    simulated_xrc: Simulated<XRC>;
    simulated_rc: Simulated<RC>;
    simulated_ud: Simulated<UD>;
    simulated_efa: Simulated<{ XRC | RC | UD | EFA }>;
    simulated_capped_rc: Simulated<{ RC | TIGHT }>;
    simulated_xrc_with_ud: Simulated<{ XRC | UD | TIGHT }>;
    simulated_rc_with_ud: Simulated<{ RC | UD | TIGHT }>;
    one_rail: Railed<{ RC | UD }, 1, 1>;
    two_rails_rc: Railed<RC, 2, 2>;
    uneven_rails_ud: Railed<UD, 1, 2>;
    uneven_rails_capped: Railed<{ XRC | RC | UD | TIGHT }, 3, 2>;
    mlx5_xrc: Mlx5<XRC>, ignore = "runs on the mlx5 mock";
    mlx5_rc: Mlx5<RC>, ignore = "runs on the mlx5 mock";
    mlx5_ud: Mlx5<UD>, ignore = "runs on the mlx5 mock";
    mlx5_capped_xrc: Mlx5<{ XRC | ONE_CONNECTION }>, ignore = "runs on the mlx5 mock";
    mlx5_capped_rc: Mlx5<{ RC | ONE_CONNECTION }>, ignore = "runs on the mlx5 mock";
    mlx5_xrc_with_ud: Mlx5<{ XRC | UD | TIGHT }>, ignore = "runs on the mlx5 mock";
    soft_roce_rc_with_ud: SoftRoce<{ RC | UD | TIGHT }>, ignore = "runs in the Soft-RoCE guest";
    soft_roce_rc: SoftRoce<RC>, ignore = "runs in the Soft-RoCE guest";
    soft_roce_ud: SoftRoce<UD>, ignore = "runs in the Soft-RoCE guest";
}

/// Slow cases that the guest leaves out, because other tests there take the same paths.
const LEFT_OUT: [&str; 7] = [
    "soft_roce_rc::a_peer_that_was_gone_before_the_first_contact_is_reported",
    "soft_roce_rc::frames_of_every_size_arrive_once_whole_and_in_order",
    "soft_roce_rc::many_senders_each_keep_their_order",
    "soft_roce_rc::two_blocked_senders_do_not_deadlock",
    "soft_roce_ud::a_killed_peer_is_reported_once_and_others_go_on",
    "soft_roce_ud::a_peer_that_was_gone_before_the_first_contact_is_reported",
    "soft_roce_ud::many_senders_each_keep_their_order",
];

fn ignored_tests(prefix: &str) -> Vec<String> {
    let mut list = Command::new(std::env::current_exe().unwrap());
    let listing = String::from_utf8(list.args(["--list", "--ignored"]).output().unwrap().stdout);
    let listing = listing.unwrap();
    let cases = listing.lines().filter_map(|line| line.strip_suffix(": test"));
    cases.filter(|case| case.starts_with(prefix)).map(String::from).collect()
}

#[test]
fn the_suite_passes_on_soft_roce() {
    let mut cases = ignored_tests("soft_roce_");
    cases.retain(|case| !LEFT_OUT.contains(&case.as_str()));
    guest::run(&cases);
}
