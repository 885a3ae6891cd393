//! Which transport carries a peer, and why not the others.
//!
//! The choice depends only on the two addresses, so both sides make the same one. It costs no
//! allocation; the reasons are put into words only when they are asked for.

use tagwire_transports::ip::udp::Udp;
use tagwire_transports::rdma::Rdma;
use tagwire_transports::rdma::port::{QpType, Unreachable};
use tagwire_transports::shm::Shm;

use super::missing::Missing;
use crate::address::{Address, Part};
use crate::settings::{TransportName, TransportSet};

/// The transport for one peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Loopback,
    Shm { pid: u32 },
    Rdma(QpType),
    Udp,
}

impl Route {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loopback => "self",
            Self::Shm { .. } => TransportName::Shm.as_str(),
            Self::Rdma(qp_type) => TransportName::from(qp_type).as_str(),
            Self::Udp => TransportName::Udp.as_str(),
        }
    }
}

/// What this side has to choose from.
#[derive(Clone, Copy)]
pub(super) struct Choice<'a> {
    pub id: u64,
    pub allowed: TransportSet,
    pub shm: Option<&'a Shm>,
    pub rdma: Result<&'a Rdma, &'a Missing>,
    pub udp: Result<&'a Udp, &'a Missing>,
}

/// The route to a peer that needs no network, which is always the best.
pub(super) fn within_host(id: u64, shm: Option<&Shm>, peer: &Address) -> Option<Route> {
    if peer.id == id {
        return Some(Route::Loopback);
    }
    shm?.reach(peer.part(Part::Shm)?).ok().map(|pid| Route::Shm { pid })
}

impl Choice<'_> {
    /// The best transport that both sides have.
    pub fn route(self, peer: &Address) -> Option<Route> {
        within_host(self.id, self.shm, peer)
            .or_else(|| self.rdma.ok()?.reach(peer.part(Part::Rdma)?).ok().map(Route::Rdma))
            .or_else(|| self.udp.ok()?.reach(peer.part(Part::Udp)?).ok().map(|_| Route::Udp))
    }

    /// Why a transport carries nothing from here, to any peer.
    pub fn lack(self, name: TransportName) -> Option<String> {
        match (name.qp_type(), self.rdma) {
            _ if !self.allowed.allows(name) => {
                Some(format!("TAGWIRE_TRANSPORTS is {} here", self.allowed))
            }
            (Some(qp_type), Ok(rdma)) => {
                rdma.unusable(qp_type).map(|why| format!("on {}, {why}", rdma.device_name()))
            }
            (Some(_), Err(missing)) => Some(missing.reason().into()),
            (None, _) if name == TransportName::Udp => self.udp.err().map(|it| it.reason().into()),
            (None, _) => None,
        }
    }

    /// Why a transport that was passed over does not reach a peer.
    fn obstacle(self, name: TransportName, peer: &Address) -> String {
        if let Some(lack) = self.lack(name) {
            return lack;
        }
        if !peer.allowed.allows(name) {
            return format!("TAGWIRE_TRANSPORTS is {} there", peer.allowed);
        }
        if name == TransportName::Udp {
            let reach = self.udp.ok().zip(peer.part(Part::Udp)).map(|(udp, part)| udp.reach(part));
            let none = "the peer has no usable network interface (run `tagwire info` there)";
            return reach.and_then(Result::err).map_or(none.into(), |why| why.to_string());
        }
        let Some(qp_type) = name.qp_type() else {
            let reach = self.shm.map(|shm| shm.reach(peer.part(Part::Shm).unwrap_or_default()));
            return reach.and_then(Result::err).unwrap_or("this endpoint has none").into();
        };
        match self.rdma.ok().zip(peer.part(Part::Rdma)).map(|(rdma, part)| rdma.reach(part)) {
            None => "the peer has no usable RDMA port (run `tagwire info` there)".into(),
            Some(Ok(best)) if best <= qp_type => "an adapter refused a queue pair".into(),
            Some(Ok(_) | Err(Unreachable::NoCommonQpType { .. })) => {
                "the peer's adapter lacks it".into()
            }
            Some(Err(why)) => why.to_string(),
        }
    }

    /// What rules out each transport that is better than `taken`, or each of all.
    pub fn obstacles(self, peer: &Address, taken: Option<TransportName>) -> String {
        let better = TransportName::BEST_FIRST.into_iter().take_while(|&name| Some(name) != taken);
        let reasons: Vec<_> = better.map(|name| (name, self.obstacle(name, peer))).collect();
        let clause = |alike: &[(TransportName, String)]| {
            let names: Vec<_> = alike.iter().map(|(name, _)| name.as_str()).collect();
            format!("{}: {}", names.join(", "), alike[0].1)
        };
        reasons.chunk_by(|a, b| a.1 == b.1).map(clause).collect::<Vec<_>>().join("; ")
    }
}
