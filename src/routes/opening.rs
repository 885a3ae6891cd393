//! Opens the transports that the settings allow, and puts the endpoint's address together.

use tagwire_transports::ip::udp::Udp;
use tagwire_transports::loopback::Loopback;
use tagwire_transports::rdma::Rdma;
use tagwire_transports::shm::{self, Shm};

use super::adapter::{self, Simulated};
use super::interfaces::Interfaces;
use super::missing::{Missing, complain};
use crate::address::{Address, Origin, Part};
use crate::settings::TransportName;
use crate::{Error, Result, Settings};

/// The automatic credits within a host, where a frame in flight holds nothing but ring space.
const LOCAL_CREDITS: u32 = 2048;

fn local_credits(settings: &Settings) -> u32 {
    settings.credits.unwrap_or(LOCAL_CREDITS)
}

pub(super) fn open_shm(settings: &Settings) -> Result<Option<Shm>, String> {
    let config =
        shm::Config { credits: local_credits(settings), single_copy: settings.single_copy };
    let shm = settings.transports.allows(TransportName::Shm).then(|| Shm::open(config));
    shm.transpose().map_err(|error| {
        format!(
            "shared memory cannot be set up: {error}; it needs memfd_create, a mounted /proc \
             and a free file descriptor, or set TAGWIRE_TRANSPORTS=^shm"
        )
    })
}

pub(crate) fn random_id() -> Result<u64> {
    getrandom::u64().map_err(|error| Error::Open(format!("no random id: {error}")))
}

/// This host's networks, each open or with the reason why not.
pub(super) struct Networks {
    pub rdma: Result<Rdma, Missing>,
    /// With the names of its interfaces.
    pub udp: Result<(Udp, Vec<String>), Missing>,
}

impl Networks {
    /// UDP comes last, and takes the room that the others leave in the address.
    pub fn open(interfaces: &Interfaces, id: u64, shm: Option<&Shm>) -> Result<Self> {
        let rdma = interfaces.open_rdma(|settings| adapter::open(id, settings))?;
        let taken = shm.map(Shm::address).into_iter().chain(rdma.iter().map(Rdma::address));
        let udp = interfaces.open_udp(id, Address::room_after(taken.map(<[u8]>::len)))?;
        Ok(Self { rdma, udp })
    }
}

/// An endpoint's transports, before any is used.
pub(super) struct Opened {
    pub id: u64,
    pub shm: Option<Shm>,
    pub loopback: Loopback,
    pub rdma: Result<Rdma, Missing>,
    pub udp: Result<Udp, Missing>,
    pub origin: Option<Origin>,
}

impl Opened {
    pub fn on_host(settings: &Settings, id: u64) -> Result<Self> {
        let shm = open_shm(settings).map_err(Error::Open)?;
        let Networks { rdma, udp } = Networks::open(&Interfaces::find(settings), id, shm.as_ref())?;
        complain(settings, shm.is_some(), rdma.as_ref().err(), udp.as_ref().err())?;
        let (udp, origin) = (udp.map(|(udp, _)| udp), Some(Origin::here()));
        Ok(Self { id, shm, loopback: Loopback::new(local_credits(settings)), rdma, udp, origin })
    }

    /// Opens RDMA on the given devices, and nothing else.
    pub fn simulated(settings: &Settings, ports: Vec<Simulated>) -> Result<Self> {
        let (id, rdma) = adapter::simulate(ports, settings)?;
        let udp = Err(Missing::Absent("a simulated host has no sockets".into()));
        let loopback = Loopback::new(local_credits(settings));
        Ok(Self { id, shm: None, loopback, rdma: Ok(rdma), udp, origin: None })
    }

    pub fn address(&self, settings: &Settings) -> Box<[u8]> {
        let shm = self.shm.iter().map(|it| (Part::Shm, it.address()));
        let rdma = self.rdma.iter().map(|it| (Part::Rdma, it.address()));
        let udp = self.udp.iter().map(|it| (Part::Udp, it.address()));
        let parts: Vec<_> = shm.chain(rdma).chain(udp).collect();
        let limit = settings.unexpected_limit as u64;
        Address::encode(self.id, limit, settings.transports, &parts, self.origin.as_ref())
    }
}
