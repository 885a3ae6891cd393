//! RDMA as a route: RC, XRC and UD over the host's ports.

mod adapter;
mod direct;
mod found;
mod groups;
mod pinning;
mod ranking;
mod state;

use std::time::Duration;

use tagwire_transports::PeerId;
use tagwire_transports::rdma::Rdma;
use tagwire_transports::rdma::port::{QpType, Unreachable};

pub use self::adapter::Simulated;
pub use self::groups::Groups;
use super::Routes;
use super::description::NetworkState;
use super::network::{Kind, Network, OpenNetwork};
use super::opening::{Host, Missing};
use crate::address::Part;
use crate::report::warning::Warning;
use crate::settings::TransportName;
use crate::{Result, Settings, Stats};

fn name_of(qp_type: QpType) -> TransportName {
    match qp_type {
        QpType::Xrc => TransportName::Xrc,
        QpType::Rc => TransportName::Rc,
        QpType::Ud => TransportName::Ud,
    }
}

fn qp_type_of(name: TransportName) -> QpType {
    QpType::ALL.into_iter().find(|&it| name_of(it) == name).expect("it is one of this network's")
}

pub(super) fn is_allowed(settings: &Settings) -> bool {
    Rdma::KIND.transports.iter().any(|&name| settings.transports.allows(name))
}

/// Lets endpoints open their adapters later, even if another library uses one first.
pub fn prepare_process() {
    tagwire_transports::rdma::device::verbs::prepare_for_forks();
}

impl OpenNetwork for Rdma {
    const KIND: &'static Kind = &Kind {
        title: "RDMA",
        transports: &[TransportName::Rc, TransportName::Xrc, TransportName::Ud],
        part: Part::Rdma,
        device: "RDMA port",
        polls_by_system_call: false,
    };

    fn open(host: &mut Host) -> Result<Result<Self, Missing>> {
        match host.devices.filter(|_| host.simulated.is_empty()) {
            Some(devices) => devices.open_rdma(|settings| adapter::open(host.id, settings)),
            None => adapter::simulate(std::mem::take(&mut host.simulated), host.settings).map(Ok),
        }
    }
}

impl Network for Rdma {
    fn address(&self) -> &[u8] {
        self.address()
    }

    fn reach(&self, theirs: &[u8]) -> Option<TransportName> {
        use Unreachable::{LimitedMembers, OtherNetwork, OtherPartition};
        static APART: Warning = Warning::new();
        let reach = self.reach(theirs);
        if let Err(why @ (OtherNetwork(..) | OtherPartition(..) | LimitedMembers(_))) = &reach {
            APART.give(format_args!("{} does not reach a peer: {why}", self.device_name()));
        }
        reach.ok().map(name_of)
    }

    fn obstacle(&self, name: TransportName, theirs: &[u8]) -> Option<String> {
        match self.reach(theirs) {
            Ok(best) if best <= qp_type_of(name) => None,
            Ok(_) | Err(Unreachable::NoCommonQpType { .. }) => {
                Some("the peer's adapter lacks it".into())
            }
            Err(why) => Some(why.to_string()),
        }
    }

    fn runs_on(&self, name: TransportName) -> Result<String, String> {
        let place = format!("on {}", self.device_name());
        self.unusable(qp_type_of(name))
            .map_or(Ok(place.clone()), |why| Err(format!("{place}, {why}")))
    }

    fn in_use(&self, peer: PeerId) -> Option<TransportName> {
        self.peer_stats().find(|it| it.peer == peer)?.qp_type.map(name_of)
    }

    fn register(&mut self, buffer: &[u8]) {
        self.register(buffer);
    }

    fn describe(&self) -> NetworkState {
        state::describe(self)
    }

    fn count(&self, stats: &mut Stats) {
        let held = self.connection_stats();
        stats.resends += self.total_stats().resends;
        stats.connections = held.connections.into();
        stats.pinned_bytes = held.pinned_bytes;
        stats.adapter_retries = self.adapter_retries();
    }
}

impl Routes {
    /// The RDMA transport, for its own counts and the time of its next work.
    pub fn rdma(&self) -> Option<&Rdma> {
        self.networks.0.get().ok()
    }

    /// Warns, once, of the active ports that are not used beside those that are.
    pub(super) fn warn_of_unused_ports(&self) {
        static UNUSED: Warning = Warning::new();
        if let Some(rdma) = self.rdma().filter(|it| !it.left_out.is_empty()) {
            let (used, reasons) = (rdma.device_name(), rdma.left_out.join("; "));
            UNUSED.give(format_args!(
                "RDMA uses only {used}: {reasons}; name the ports in TAGWIRE_DEVICES to end this \
                 warning"
            ));
        }
    }

    /// Each RDMA port in use, with its data path.
    pub(crate) fn data_paths(&self) -> Vec<(String, &'static str)> {
        let ports = self.rdma().into_iter().flat_map(Rdma::ports);
        ports.map(|port| (port.device_name().into(), direct::path_name(port))).collect()
    }

    /// The time by the first port's clock, which is the only one that a simulation has.
    pub(crate) fn device_time(&self) -> Duration {
        self.rdma().and_then(|it| it.ports().first()).map_or(Duration::ZERO, |port| port.time())
    }

    /// The most bytes of user buffers that these settings keep pinned.
    pub(crate) fn pin_budget(settings: &Settings) -> usize {
        pinning::budget(settings)
    }
}
