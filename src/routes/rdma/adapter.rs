//! Opens the transport on this host's RDMA ports.
//!
//! A host without RDMA is not at fault, and neither is one whose adapter is simply not plugged in.
//! A port that was asked for, or that is active and cannot be used, is.

use tagwire_transports::rdma::device::{self, Device, verbs};
use tagwire_transports::rdma::pins::PinCache;
use tagwire_transports::rdma::port::{Config, Pools, QpType};
use tagwire_transports::rdma::rails::{self, MAX_PORTS, PortParts, Rdma};

use super::found::{Found, unknown};
use super::name_of;
use super::pinning::{self, memlock_limit};
use super::ranking::{self, Usable};
use crate::routes::opening::Missing;
use crate::settings::{Progress, TransportName};
use crate::{Error, Result, Settings};

/// One for all endpoints, because processes of different jobs may connect at any time. Packets
/// meant for another endpoint are kept out by the receiver's random identity, which is in every
/// tag. The key also names the XRC domain, so a user's processes on a node share one.
const JOB_KEY: u64 = u64::from_le_bytes(*b"tagwire1");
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
        polls_may_be_rare: settings.progress == Progress::Calls,
        ..defaults
    }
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

/// Opens the ports that work, of those named or else from the best on. The outer error is a name
/// that is no device's, or too many of them.
pub(super) fn open(id: u64, settings: &Settings) -> Result<Result<Rdma, Missing>> {
    let config = config(id, settings);
    if config.qp_types.iter().next().is_none() {
        return Ok(Err(Missing::Absent("no RDMA transport is allowed".into())));
    }
    let devices = match (verbs::list(), settings.devices.first()) {
        (Ok(devices), _) => Ok(devices),
        (Err(why), None) => Err(why),
        (Err(why), Some(name)) => return Err(unknown(name, &format!("none ({why})"))),
    };
    let Found { mut usable, inactive, mut left_out } = Found::among(&devices, &settings.devices)?;
    let are_named = !settings.devices.is_empty();
    if !are_named {
        ranking::sort(&mut usable);
    } else if usable.len() > MAX_PORTS {
        return Err(Error::Open(format!(
            "TAGWIRE_DEVICES names {} usable ports, and an endpoint uses at most {MAX_PORTS}; \
             name fewer",
            usable.len()
        )));
    }
    // A port's shares depend on how many there are, so one that fails has the others start again.
    let (most, limit) = most_ports(settings);
    while let Some(best) = usable.first() {
        let too_slow = |port: &Usable| port.is_outrun_by(best).filter(|_| !are_named);
        let chosen: Vec<_> =
            usable.iter().filter(|port| too_slow(port).is_none()).take(most).copied().collect();
        match open_ports(&chosen, &config, settings) {
            Ok(mut rails) => {
                let why = |port| format!("{port}: {}", too_slow(port).unwrap_or(limit.into()));
                left_out.extend(usable.iter().filter(|port| !chosen.contains(port)).map(why));
                rails.left_out = left_out;
                return Ok(Ok(rails));
            }
            Err((nth, why)) => {
                usable.retain(|port| *port != chosen[nth]);
                left_out.push(why);
            }
        }
    }
    let missing = if are_named || !left_out.is_empty() { Missing::Failed } else { Missing::Absent };
    Ok(Err(missing([inactive, left_out].concat().join("; "))))
}

/// An error gives the place of the port at fault.
fn open_ports(
    ports: &[Usable],
    config: &Config,
    settings: &Settings,
) -> Result<Rdma, (usize, String)> {
    let options = settings.port_options();
    let hint =
        options.gid_index.map_or(String::new(), |it| format!(" (TAGWIRE_GID_INDEX is {it})"));
    let open = |(nth, port): (usize, &Usable)| {
        let device =
            verbs::open_with(port.device, port.number, options).map_err(|error| match error {
                device::Error::Unsupported(why) if why.starts_with(port.device) => {
                    format!("{why}{hint}")
                }
                error => format!("{port} cannot be opened: {error}{hint}"),
            });
        let mut device = Box::new(device.map_err(|why| (nth, why))?);
        super::direct::choose_path(&mut device, settings);
        let pins = pinning::cache(rails::share(pinning::budget(settings), ports.len(), nth));
        Ok(PortParts { device, pins, pause: None })
    };
    let pools = Pools::for_memlock(memlock_limit() / ports.len() as u64);
    let ports = ports.iter().enumerate().map(open).collect::<Result<_, _>>()?;
    Rdma::open(ports, &Config { pools, ..config.clone() })
        .map_err(|(nth, error)| (nth, error.to_string()))
}
