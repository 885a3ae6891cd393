//! Opens the transports that the settings allow, and puts the endpoint's address together.

use tagwire_transports::ip::Presence;
use tagwire_transports::loopback::Loopback;
use tagwire_transports::shm::{self, Shm};
use tagwire_transports::{Transport, explain};

use super::devices::Devices;
use super::table::Table;
use super::{Networks, Routes, Simulated};
use crate::address::{Address, Origin, Part};
use crate::report::warning::Warning;
use crate::settings::TransportName;
use crate::{Error, Result, Settings};

/// The automatic credits within a host, where a frame in flight holds nothing but ring space.
const LOCAL_CREDITS: u32 = 2048;

/// Why an endpoint lacks a network.
pub(super) enum Missing {
    /// There is none to be had, or none is allowed.
    Absent(String),
    /// There should have been.
    Failed(String),
}

impl Missing {
    pub fn reason(&self) -> &str {
        let (Self::Absent(reason) | Self::Failed(reason)) = self;
        reason
    }
}

/// What a network is opened with.
pub(super) struct Host<'a> {
    pub id: u64,
    pub settings: &'a Settings,
    /// `None` in a simulation, which takes nothing from the real host.
    pub devices: Option<&'a Devices<'a>>,
    /// Stand-ins for the host's RDMA ports.
    pub simulated: Vec<Simulated>,
    /// The parts of the address that the transports before it have.
    pub parts: Vec<(Part, Vec<u8>)>,
    /// The settings leave IP out, and it is open only for the sake of [names](super::naming).
    pub ip_only_looks_up: bool,
}

impl Host<'_> {
    /// How long the next part of the address may be.
    pub fn room(&self) -> usize {
        Address::room_after(self.parts.iter().map(|(_, part)| part.len()))
    }
}

pub(crate) fn random_id() -> Result<u64> {
    getrandom::u64().map_err(|error| Error::Open(format!("no random id: {error}")))
}

fn local_credits(settings: &Settings) -> u32 {
    settings.credits.unwrap_or(LOCAL_CREDITS)
}

/// `None` if it is not allowed.
pub(super) fn open_shm(settings: &Settings, id: u64) -> Result<Option<Shm>, String> {
    let Settings { single_copy, huge_pages, eager_limit, .. } = *settings;
    let (credits, long_frames) = (local_credits(settings), eager_limit.is_none());
    let config = shm::Config { id, credits, single_copy, huge_pages, long_frames };
    let shm = settings.transports.allows(TransportName::Shm).then(|| Shm::open(config));
    shm.transpose().map_err(|error| format!("shared memory cannot be set up: {}", explain(&error)))
}

impl Routes {
    /// Opens this host's transports for the endpoint with this identity.
    pub(crate) fn open(settings: &Settings, id: u64) -> Result<Self> {
        let routes = Self::open_quietly(settings, id)?;
        routes.complain()?;
        routes.warn_of_unused_ports();
        Ok(routes)
    }

    /// The same with no complaint, to see what there is.
    pub(crate) fn try_all(settings: &Settings) -> Result<Self> {
        Self::open_quietly(settings, random_id()?)
    }

    fn open_quietly(settings: &Settings, id: u64) -> Result<Self> {
        let (shm, failure) =
            open_shm(settings, id).map_or_else(|why| (None, Some(why)), |it| (it, None));
        let mut routes =
            Self::around(settings, id, shm, Some(&Devices::find(settings)), Vec::new())?;
        routes.shm_failure = failure;
        Ok(routes)
    }

    /// Opens the given ports, and nothing else. The first gives the identity.
    pub(crate) fn simulated(settings: &Settings, ports: Vec<Simulated>) -> Result<Self> {
        let id = ports.first().map_or(0, |port| port.id);
        Self::around(settings, id, None, None, ports)
    }

    pub(super) fn around(
        settings: &Settings,
        id: u64,
        shm: Option<Shm>,
        devices: Option<&Devices>,
        simulated: Vec<Simulated>,
    ) -> Result<Self> {
        let Settings { transports: allowed, eager_limit, .. } = *settings;
        let parts = shm.iter().map(|shm| (Part::Shm, shm.part().to_vec())).collect();
        let mut host = Host { id, settings, devices, simulated, parts, ip_only_looks_up: false };
        let networks = Networks::open(&mut host)?;
        host.parts.retain(|(part, _)| *part != Part::Ip || !host.ip_only_looks_up);
        // Without shared memory, peers on this host come by RDMA, which tells of no death.
        let needs_presence = shm.is_none() && devices.is_some() && networks.0.get().is_ok();
        let presence = needs_presence.then(|| Presence::open(id).ok()).flatten();
        let presence = presence.filter(|it| it.address().len() <= host.room());
        host.parts.extend(presence.iter().map(|it| (Part::Presence, it.address().to_vec())));
        let parts: Vec<_> = host.parts.iter().map(|(part, bytes)| (*part, &bytes[..])).collect();
        let origin = devices.map(|_| Origin::here());
        let address = Address::encode(
            id,
            settings.unexpected_budget() as u64,
            allowed,
            &parts,
            origin.as_ref(),
        );
        let mut routes = Self {
            shm,
            shm_failure: None,
            loopback: Loopback::new(local_credits(settings)),
            networks,
            ip_only_looks_up: host.ip_only_looks_up,
            presence,
            heap: None,
            id,
            address: address.clone(),
            allowed,
            eager_limit,
            wrote: false,
            has_joined_groups: false,
        };
        routes.set_introduction(&address);
        Ok(routes)
    }

    /// Warns, once, of a transport that should have opened and did not; or fails if nothing is left.
    fn complain(&self) -> Result<()> {
        static WARN: Warning = Warning::new();
        let (mut titles, mut reasons, mut best) = (Vec::new(), Vec::new(), None);
        if let Some(why) = &self.shm_failure {
            titles.push(TransportName::Shm.as_str());
            reasons.push(why.as_str());
        }
        for entry in self.networks.iter() {
            let only = entry.kind.transports.iter().find(|&&name| self.allowed.is_only(name));
            match (entry.network, only) {
                (Err(missing), Some(only)) if entry.kind.part != Part::Rdma => {
                    let why = missing.reason();
                    let why = format!("TAGWIRE_TRANSPORTS allows only {only}, but {why}");
                    return Err(Error::Open(why));
                }
                (Err(Missing::Failed(why)), _) => {
                    titles.push(entry.kind.title);
                    reasons.push(why.as_str());
                }
                (Err(Missing::Absent(_)), _) => {}
                (Ok(_), _) => best = best.or(Some((entry.kind.title, titles.is_empty()))),
            }
        }
        let (failed, why) = (titles.join(" and "), reasons.join("; "));
        let result = match best {
            _ if why.is_empty() => return Ok(()),
            Some((_, true)) => format!("{failed} is not used"),
            Some((best, false)) => format!("{failed} is not used, which leaves {best}"),
            None if self.shm.is_some() => "only peers on this host can be reached".into(),
            None => return Err(Error::Open(why)),
        };
        WARN.give(format_args!("{result}: {why}"));
        Ok(())
    }
}
