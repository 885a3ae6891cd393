//! Finds this host's RDMA port and opens the transport on it.
//!
//! A host without RDMA is not at fault, and neither is one whose adapter is simply not plugged in.
//! A port that was asked for, or that looked usable and then refused, is.

use tagwire_rendezvous::registration::Cache;
use tagwire_transports::device::Device;
use tagwire_transports::device::verbs::{self, DeviceInfo};
use tagwire_transports::pins::PinCache;
use tagwire_transports::rdma::{Carrier, Config, Pools, Rdma};

use crate::settings::{DeviceName, TransportName};
use crate::{Error, Result, Settings};

/// One for all endpoints, because processes of different jobs may connect at any time. Packets
/// meant for another endpoint are kept out by the receiver's random identity, which is in every
/// tag. The key also names the XRC domain, so a user's processes on a node share one.
const JOB_KEY: u64 = u64::from_le_bytes(*b"tagwire1");
/// The automatic pin budget where the memlock limit allows it.
const LARGEST_PIN_BUDGET: u64 = 4 << 30;

/// All that an engine needs in place of its host, to run in a simulation.
pub struct Simulated {
    /// The endpoint's identity, which no other may have.
    pub id: u64,
    /// Its one device.
    pub device: Box<dyn Device>,
    /// Its registration cache.
    pub pins: Box<dyn PinCache>,
    /// Its buffer counts.
    pub pools: Pools,
    /// Lets the device work while a shut-down waits for it: a step of the fabric.
    pub pause: Box<dyn FnMut() + Send>,
}

impl Simulated {
    pub(super) fn open(self, settings: &Settings) -> Result<Rdma> {
        let config = Config { pools: self.pools, ..config(self.id, settings) };
        let rdma = Rdma::open(self.device, self.pins, config);
        let mut rdma = rdma.map_err(|error| Error::Open(error.to_string()))?;
        rdma.set_pause(self.pause);
        Ok(rdma)
    }
}

/// Why an endpoint has no RDMA.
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

fn config(id: u64, settings: &Settings) -> Config {
    let allowed = |&carrier: &Carrier| settings.transports.allows(TransportName::from(carrier));
    let defaults = Config::new(id, JOB_KEY);
    Config {
        carriers: Carrier::ALL.into_iter().filter(allowed).collect(),
        credits: settings.credits.unwrap_or(defaults.credits),
        single_copy: settings.single_copy,
        peer_timeout: settings.peer_timeout,
        max_connections: settings.max_connections,
        ..defaults
    }
}

/// The most bytes of user buffers to keep pinned. A quarter of the memlock limit leaves room for
/// the fixed buffers, and for a second rank where the limit is the user's.
pub(super) fn pin_budget(settings: &Settings) -> usize {
    settings.pin_budget.unwrap_or_else(|| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call only writes `limit`.
        unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
        (limit.rlim_cur / 4).min(LARGEST_PIN_BUDGET) as usize
    })
}

/// Opens the first port that works. The outer error is a name that is no device's.
pub(super) fn open(id: u64, settings: &Settings) -> Result<Result<Rdma, Missing>> {
    let config = config(id, settings);
    if config.carriers.iter().next().is_none() {
        return Ok(Err(Missing::Absent("no RDMA transport is allowed".into())));
    }
    let devices = match (verbs::list(), settings.devices.first()) {
        (Ok(devices), _) => devices,
        (Err(absent), None) => return Ok(Err(Missing::Absent(absent.to_string()))),
        (Err(absent), Some(name)) => return Err(unknown(name, &format!("none ({absent})"))),
    };
    let (mut reasons, mut failed) = (Vec::new(), !settings.devices.is_empty());
    for Candidate { device, port } in candidates(&devices, &settings.devices)? {
        let opened = match port {
            Ok((port, Ok(()))) => open_port(device, port, config.clone(), settings),
            Ok((port, Err(why))) => {
                reasons.push(format!("{device}:{port} is unusable: {why}"));
                continue;
            }
            Err(why) => Err(format!("{device} cannot be opened: {why}")),
        };
        match opened {
            Ok(rdma) => return Ok(Ok(rdma)),
            Err(why) => reasons.push(why),
        }
        failed = true;
    }
    Ok(Err(if failed { Missing::Failed } else { Missing::Absent }(reasons.join("; "))))
}

fn open_port(name: &str, port: u8, config: Config, settings: &Settings) -> Result<Rdma, String> {
    let device = match settings.gid_index {
        Some(index) => verbs::open_with_gid(name, port, index as u8)
            .map_err(|error| format!("{error} (TAGWIRE_GID_INDEX is {index})")),
        None => verbs::open(name, port).map_err(|error| error.to_string()),
    };
    let pins = Box::new(Cache::new(pin_budget(settings)));
    Rdma::open(Box::new(device?), pins, config).map_err(|error| error.to_string())
}

struct Candidate<'a> {
    device: &'a str,
    /// Its number and whether it is usable, or why the device tells nothing.
    port: Result<(u8, Result<(), String>), String>,
}

/// The ports that `wanted` names, in its order, or all if it is empty.
fn candidates<'a>(devices: &'a [DeviceInfo], wanted: &[DeviceName]) -> Result<Vec<Candidate<'a>>> {
    let all = || {
        devices.iter().flat_map(|DeviceInfo { name, ports }| {
            let ports = match ports {
                Ok(ports) => ports.iter().map(|it| Ok((it.number, it.usable.clone()))).collect(),
                Err(error) => vec![Err(error.to_string())],
            };
            ports.into_iter().map(|port| Candidate { device: name, port })
        })
    };
    let mut found: Vec<_> = all().filter(|_| wanted.is_empty()).collect();
    for name in wanted {
        let before = found.len();
        found.extend(all().filter(|it| name.covers(it.device, it.number())));
        if found.len() == before {
            let show = |it: Candidate| DeviceName::new(it.device, it.number()).to_string();
            return Err(unknown(name, &all().map(show).collect::<Vec<_>>().join(", ")));
        }
    }
    Ok(found)
}

impl Candidate<'_> {
    fn number(&self) -> Option<u8> {
        self.port.as_ref().ok().map(|port| port.0)
    }
}

fn unknown(name: &DeviceName, known: &str) -> Error {
    Error::Open(format!("TAGWIRE_DEVICES names {name}, but this host's RDMA ports are: {known}"))
}
