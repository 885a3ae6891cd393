//! Finds this host's RDMA ports and opens the transport on them.
//!
//! A host without RDMA is not at fault, and neither is one whose adapter is simply not plugged in.
//! A port that was asked for, or that looked usable and then refused, is.

use tagwire_rendezvous::registration::Cache;
use tagwire_transports::rdma::device::Device;
use tagwire_transports::rdma::device::verbs::{self, DeviceInfo};
use tagwire_transports::rdma::pins::PinCache;
use tagwire_transports::rdma::port::{Config, Pools, QpType};
use tagwire_transports::rdma::rails::{self, MAX_PORTS, PortParts, Rdma};

use super::{name_of, nearness};
use crate::routes::opening::Missing;
use crate::settings::{DeviceName, TransportName};
use crate::{Error, Result, Settings};

/// One for all endpoints, because processes of different jobs may connect at any time. Packets
/// meant for another endpoint are kept out by the receiver's random identity, which is in every
/// tag. The key also names the XRC domain, so a user's processes on a node share one.
const JOB_KEY: u64 = u64::from_le_bytes(*b"tagwire1");
/// The automatic pin budget where the memlock limit allows it.
const LARGEST_PIN_BUDGET: u64 = 4 << 30;
/// Unless ports are named, one is used for each so many bytes of the memlock limit. Each pins its
/// own buffers, which must not take the room of a second rank where the limit is the user's.
const MEMLOCK_PER_PORT: u64 = 8 << 20;

/// All that an engine needs in place of its host, to run in a simulation.
pub struct Simulated {
    /// The endpoint's identity, which no other may have.
    pub id: u64,
    /// Its device.
    pub device: Box<dyn Device>,
    /// Its registration cache.
    pub pins: Box<dyn PinCache>,
    /// Its buffer counts.
    pub pools: Pools,
    /// Lets the device work while a shut-down waits for it: a step of the fabric.
    pub pause: Box<dyn FnMut() + Send>,
}

/// Opens simulated ports.
pub(super) fn simulate(ports: Vec<Simulated>, settings: &Settings) -> Result<Rdma> {
    let (id, pools) = ports.first().map(|it| (it.id, it.pools)).unwrap_or_default();
    let port =
        |Simulated { device, pins, pause, .. }| PortParts { device, pins, pause: Some(pause) };
    let config = Config { pools, ..config(id, settings) };
    let rails = Rdma::open(ports.into_iter().map(port).collect(), &config);
    rails.map_err(|(_, error)| Error::Open(error.to_string()))
}

fn config(id: u64, settings: &Settings) -> Config {
    let allowed = |&qp_type: &QpType| settings.transports.allows(name_of(qp_type));
    let defaults = Config::new(id, JOB_KEY);
    Config {
        qp_types: QpType::ALL.into_iter().filter(allowed).collect(),
        credits: settings.credits.unwrap_or(defaults.credits),
        single_copy: settings.single_copy,
        peer_timeout: settings.longest_silence(),
        max_connections: settings.max_connections,
        ..defaults
    }
}

fn memlock_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only writes `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    limit.rlim_cur
}

/// The most bytes of user buffers to keep pinned. A quarter of the memlock limit leaves room for
/// the fixed buffers, and for a second rank where the limit is the user's.
pub(super) fn pin_budget(settings: &Settings) -> usize {
    settings.pin_budget.unwrap_or_else(|| (memlock_limit() / 4).min(LARGEST_PIN_BUDGET) as usize)
}

/// How many ports may be used, and what says so.
fn most_ports(settings: &Settings) -> (usize, &'static str) {
    let by_memlock = (memlock_limit() / MEMLOCK_PER_PORT).clamp(1, MAX_PORTS as u64) as usize;
    let limits = [
        Some((MAX_PORTS, "an endpoint uses at most 4 ports")),
        settings.devices.is_empty().then_some((
            by_memlock,
            "each port takes 8 MiB of the memlock limit, unless TAGWIRE_DEVICES names it",
        )),
        (!settings.transports.allows(TransportName::Ud)).then_some((
            settings.max_connections as usize,
            "without ud, each port takes one of TAGWIRE_MAX_CONNECTIONS",
        )),
    ];
    limits.into_iter().flatten().min_by_key(|limit| limit.0).expect("the first always holds")
}

/// Opens the ports that work, of those named or else from the nearest on. The outer error is a name
/// that is no device's, or too many of them.
pub(super) fn open(id: u64, settings: &Settings) -> Result<Result<Rdma, Missing>> {
    let (config, absent) = (config(id, settings), |why| Ok(Err(Missing::Absent(why))));
    if config.qp_types.iter().next().is_none() {
        return absent("no RDMA transport is allowed".into());
    }
    let mut devices = match (verbs::list(), settings.devices.first()) {
        (Ok(devices), _) => devices,
        (Err(why), None) => return absent(why.to_string()),
        (Err(why), Some(name)) => return Err(unknown(name, &format!("none ({why})"))),
    };
    devices.retain_mut(|DeviceInfo { name, ports, .. }| {
        let is_kept = |port| !settings.devices.leaves_out(name, port);
        ports.iter_mut().for_each(|ports| ports.retain(|port| is_kept(Some(port.number))));
        ports.as_ref().map_or_else(|_| is_kept(None), |ports| !ports.is_empty())
    });
    let are_named = !settings.devices.is_empty();
    if !are_named {
        nearness::sort(&mut devices);
    }
    let (mut usable, mut reasons, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    for Candidate { device, port } in candidates(&devices, &settings.devices)? {
        match port {
            Ok((port, Ok(()))) if usable.contains(&(device, port)) => {}
            Ok((port, Ok(()))) => usable.push((device, port)),
            Ok((port, Err(why))) => reasons.push(format!("{device}:{port} is unusable: {why}")),
            Err(why) => left_out.push(format!("{device} cannot be opened: {why}")),
        }
    }
    if are_named && usable.len() > MAX_PORTS {
        return Err(Error::Open(format!(
            "TAGWIRE_DEVICES names {} usable ports, and an endpoint uses at most {MAX_PORTS}; \
             name fewer",
            usable.len()
        )));
    }
    // A port's shares depend on how many there are, so one that fails has the others start again.
    let (most, limit) = most_ports(settings);
    while !usable.is_empty() {
        let (chosen, rest) = usable.split_at(most.min(usable.len()));
        match open_ports(chosen, &config, settings) {
            Ok(mut rails) => {
                left_out.extend(rest.iter().map(|(name, port)| format!("{name}:{port}: {limit}")));
                left_out.iter().for_each(|why| log::info!("an RDMA port is left out: {why}"));
                rails.left_out = left_out;
                return Ok(Ok(rails));
            }
            Err((nth, why)) => {
                usable.remove(nth);
                left_out.push(why);
            }
        }
    }
    let missing = if are_named || !left_out.is_empty() { Missing::Failed } else { Missing::Absent };
    Ok(Err(missing([reasons, left_out].concat().join("; "))))
}

/// An error gives the place of the port at fault.
fn open_ports(
    ports: &[(&str, u8)],
    config: &Config,
    settings: &Settings,
) -> Result<Rdma, (usize, String)> {
    let open = |(nth, &(name, port)): (usize, &(&str, u8))| {
        let device = match settings.gid_index {
            Some(index) => verbs::open_with_gid(name, port, index as u8)
                .map_err(|error| format!("{error} (TAGWIRE_GID_INDEX is {index})")),
            None => verbs::open(name, port).map_err(|error| error.to_string()),
        };
        let mut device = Box::new(device.map_err(|why| (nth, why))?);
        super::direct::choose_path(&mut device, settings);
        let pins = Box::new(Cache::new(rails::share(pin_budget(settings), ports.len(), nth)));
        Ok(PortParts { device, pins, pause: None })
    };
    let pools = Pools::for_memlock(memlock_limit() / ports.len() as u64);
    let ports = ports.iter().enumerate().map(open).collect::<Result<_, _>>()?;
    Rdma::open(ports, &Config { pools, ..config.clone() })
        .map_err(|(nth, error)| (nth, error.to_string()))
}

struct Candidate<'a> {
    device: &'a str,
    /// Its number and whether it is usable, or why the device tells nothing.
    port: Result<(u8, Result<(), String>), String>,
}

/// The ports that `wanted` names, in its order, or all if it is empty.
fn candidates<'a>(devices: &'a [DeviceInfo], wanted: &[DeviceName]) -> Result<Vec<Candidate<'a>>> {
    let all = || {
        devices.iter().flat_map(|DeviceInfo { name, ports, .. }| {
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
