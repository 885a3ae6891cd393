//! Which transport carries a peer, and why not the others.
//!
//! The choice depends only on the two addresses, so both sides make the same one. It costs no
//! allocation; the reasons are put into words only when they are asked for.

use tagwire_transports::PeerId;
use tagwire_transports::shm::Shm;

use super::Routes;
use super::description::InUse;
use super::table::{Entry, Table};
use crate::address::{Address, Part};
use crate::settings::TransportName;

/// The transport for one peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Loopback,
    Shm { pid: u32 },
    Network { nth: u32, part: Part, name: TransportName },
}

impl Route {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loopback => "self",
            Self::Shm { .. } => TransportName::Shm.as_str(),
            Self::Network { name, .. } => name.as_str(),
        }
    }

    /// The same route, on which another of its network's transports is in use, if any is given.
    pub fn using(self, in_use: Option<TransportName>) -> Self {
        match (self, in_use) {
            (Self::Network { nth, part, .. }, Some(name)) => Self::Network { nth, part, name },
            _ => self,
        }
    }

    /// Where its peer is, for a message.
    pub fn place(self, peer: &Address) -> String {
        match self {
            Self::Loopback => "this endpoint".into(),
            Self::Shm { pid } if peer.origin().is_none() => format!("process {pid} on this host"),
            _ => peer.place(),
        }
    }
}

/// The route to a peer that needs no network, which is always the best.
pub(super) fn within_host(id: u64, shm: Option<&Shm>, peer: &Address) -> Option<Route> {
    if peer.id == id {
        return Some(Route::Loopback);
    }
    shm?.reach(peer.part(Part::Shm)?).ok().map(|pid| Route::Shm { pid })
}

impl Routes {
    /// The best transport that both sides have.
    pub(crate) fn route(&self, peer: &Address) -> Option<Route> {
        within_host(self.id, self.shm.as_ref(), peer).or_else(|| {
            (0..).zip(self.networks.iter()).find_map(|(nth, Entry { kind, network })| {
                let network = network.ok().filter(|_| !self.only_looks_up(kind.part))?;
                let name = network.reach(peer.part(kind.part)?)?;
                Some(Route::Network { nth, part: kind.part, name })
            })
        })
    }

    /// The transport in use, which on a network may be a worse one than was chosen.
    pub(crate) fn route_in_use(&self, peer: PeerId, address: &Address) -> Option<Route> {
        let mut networks = self.networks.iter().filter_map(|entry| entry.network.ok());
        Some(self.route(address)?.using(networks.find_map(|network| network.in_use(peer))))
    }

    /// The first network that both sides have opened, whether or not it joins them. None if both have
    /// shared memory.
    pub(super) fn any_in_common(&self, peer: &Address) -> Option<Route> {
        if self.shm.is_some() && peer.part(Part::Shm).is_some() {
            return None;
        }
        (0..).zip(self.networks.iter()).find_map(|(nth, Entry { kind, network })| {
            let route = Route::Network { nth, part: kind.part, name: kind.transports[0] };
            let is_open = network.is_ok() && !self.only_looks_up(kind.part);
            (is_open && peer.part(kind.part).is_some()).then_some(route)
        })
    }

    /// Every transport, best first, with its network unless it is shared memory.
    fn transports(&self) -> impl Iterator<Item = (TransportName, Option<Entry<'_>>)> {
        let of = |entry: Entry<'_>| entry.kind.transports.iter().copied();
        let networks =
            self.networks.iter().flat_map(move |entry| of(entry).map(move |it| (it, Some(entry))));
        [(TransportName::Shm, None)].into_iter().chain(networks)
    }

    /// What a transport runs on, or why it carries nothing from here, to any peer.
    fn runs_on(&self, name: TransportName, entry: Option<Entry>) -> Result<String, String> {
        match entry.map(|entry| entry.network) {
            _ if !self.allowed.allows(name) => {
                Err(format!("TAGWIRE_TRANSPORTS is {} here", self.allowed))
            }
            Some(Ok(_)) if entry.is_some_and(|it| self.only_looks_up(it.kind.part)) => {
                Err("TAGWIRE_DEVICES names no network interface".into())
            }
            Some(Ok(network)) => network.runs_on(name),
            Some(Err(missing)) => Err(missing.reason().into()),
            None => self.shm_failure.clone().map_or(Ok("within this host".into()), Err),
        }
    }

    /// The same for each transport, best first.
    pub(crate) fn survey(&self) -> impl Iterator<Item = (TransportName, Result<String, String>)> {
        self.transports().map(|(name, entry)| (name, self.runs_on(name, entry)))
    }

    /// Why a transport cannot carry a peer, if so.
    fn obstacle(
        &self,
        name: TransportName,
        entry: Option<Entry>,
        peer: &Address,
    ) -> Option<String> {
        if let Err(lack) = self.runs_on(name, entry) {
            return Some(lack);
        }
        if !peer.allowed.allows(name) {
            return Some(format!("TAGWIRE_TRANSPORTS is {} there", peer.allowed));
        }
        let Some(Entry { kind, network }) = entry else {
            let Some(part) = peer.part(Part::Shm) else {
                return Some("the peer has no shared memory (run `tagwire info` there)".into());
            };
            let why = self.shm.as_ref().and_then(|shm| shm.reach(part).err());
            return Some(why.unwrap_or("this endpoint has none").into());
        };
        match network.ok().zip(peer.part(kind.part)) {
            Some((network, part)) => network.obstacle(name, part),
            None => {
                Some(format!("the peer has no usable {} (run `tagwire info` there)", kind.device))
            }
        }
    }

    /// What rules out each transport that is better than `taken`, or each of all.
    pub(super) fn obstacles(&self, peer: &Address, taken: Option<InUse>) -> Vec<String> {
        let better =
            self.transports().take_while(|&(name, _)| taken.is_none_or(|it| it.name != name));
        let held_back_by = || taken.map_or("", |it| it.held_back_by).into();
        let reasons: Vec<_> = better
            .map(|(name, entry)| {
                (name, self.obstacle(name, entry, peer).unwrap_or_else(held_back_by))
            })
            .collect();
        let clause = |alike: &[(TransportName, String)]| {
            let names: Vec<_> = alike.iter().map(|(name, _)| name.as_str()).collect();
            format!("{}: {}", names.join(", "), alike[0].1)
        };
        reasons.chunk_by(|a, b| a.1 == b.1).map(clause).collect()
    }

    /// Why a peer has this route and no better one.
    pub(crate) fn reason(
        &self,
        peer: &Address,
        route: Option<Route>,
        in_use: Option<InUse>,
    ) -> String {
        match route {
            None if peer.part(Part::Brief).is_some() => "only its name is known".into(),
            None => "unreachable".into(),
            Some(Route::Loopback) => "this endpoint".into(),
            Some(Route::Shm { .. }) => "same host".into(),
            Some(Route::Network { name, .. }) => {
                let taken = in_use.unwrap_or(InUse { name, held_back_by: "" });
                format!("not {}", self.obstacles(peer, Some(taken)).join("; not "))
            }
        }
    }
}
