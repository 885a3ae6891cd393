//! udp and tcp as one route, on the best of the host's addresses or on those that are named.

use std::io;

use tagwire_transports::PeerId;
use tagwire_transports::ip::tcp::{self, Tcp};
use tagwire_transports::ip::udp::{self, Udp};
use tagwire_transports::ip::{self, Config, IfAddr, Interface, Ip};

use super::Routes;
use super::description::{InUse, NetworkState, Value, numbers};
use super::devices::Devices;
use super::network::{Kind, Network, OpenNetwork};
use super::opening::{Host, Missing};
use crate::address::{Part, name};
use crate::settings::{Author, DeviceName, TransportName};
use crate::{Error, Result, Settings, Stats};

const TRANSPORTS: [TransportName; 2] = [TransportName::Udp, TransportName::Tcp];

pub(super) fn is_allowed(settings: &Settings) -> bool {
    TRANSPORTS.iter().any(|&name| settings.transports.allows(name))
}

impl OpenNetwork for Ip {
    const KIND: &'static Kind = &Kind {
        title: "IP",
        transports: &TRANSPORTS,
        part: Part::Ip,
        device: "network interface",
        polls_by_system_call: true,
    };

    fn open(host: &mut Host) -> Result<Result<Self, Missing>> {
        let Some(devices) = host.devices else {
            return Ok(Err(Missing::Absent("a simulated host has no sockets".into())));
        };
        let opened = devices.open_ip(host.id, host.room())?;
        if opened.is_ok() || !host.settings.devices.needs_name || name::holds(&host.parts) {
            return Ok(opened);
        }
        host.ip_only_looks_up = true;
        open_for_lookups(host)
    }
}

/// Opens both protocols on the interfaces that the settings list, or else on the usual ones.
fn open_for_lookups(host: &Host) -> Result<Result<Ip, Missing>> {
    let transports = Settings::default().transports;
    let mut settings = Settings { transports, ..host.settings.clone() };
    if Devices::find(&settings).chosen().is_err() {
        settings.devices.wanted.clear();
    }
    Devices::find(&settings).open_ip(host.id, host.room())
}

impl Network for Ip {
    fn address(&self) -> &[u8] {
        self.address()
    }

    fn reach(&self, theirs: &[u8]) -> Option<TransportName> {
        let shared = self.reach(theirs).ok()?;
        TRANSPORTS.into_iter().zip(shared).find_map(|(name, is_shared)| is_shared.then_some(name))
    }

    fn obstacle(&self, name: TransportName, theirs: &[u8]) -> Option<String> {
        match self.reach(theirs) {
            Ok(shared) if shared[usize::from(name == TransportName::Tcp)] => None,
            Ok(_) => Some("the peer could not open it (run `tagwire info` there)".into()),
            Err(why) => Some(why.to_string()),
        }
    }

    fn runs_on(&self, name: TransportName) -> Result<String, String> {
        let place = format!("on {}", self.interface_names.join(", "));
        match (name, self.udp(), self.tcp()) {
            (TransportName::Udp, Some(udp), _) => {
                Ok(format!("{place}, with a buffer of {} KiB", udp.stats().buffer >> 10))
            }
            (TransportName::Tcp, _, Some(_)) => Ok(place),
            _ => Err(self.failure.clone()),
        }
    }

    fn in_use(&self, peer: PeerId) -> Option<TransportName> {
        self.is_on_tcp(peer).then_some(TransportName::Tcp)
    }

    fn describe(&self) -> NetworkState {
        let mut state = NetworkState::default();
        self.udp().into_iter().for_each(|udp| describe_udp(udp, &mut state));
        state.peers.retain(|&(peer, ..)| !self.is_on_tcp(peer));
        let Some(tcp) = self.tcp() else { return state };
        let of_peer = |tcp::PeerStats { peer, to, connects }| {
            let held_back_by = "no datagram got through both ways";
            let mut fields = numbers([("connects", connects)]);
            fields.extend(to.map(|to| ("address", Value::Word(to.to_string()))));
            (peer, Some(InUse { name: TransportName::Tcp, held_back_by }), fields)
        };
        state.peers.extend(tcp.peer_stats().filter(|it| self.is_on_tcp(it.peer)).map(of_peer));
        let tcp::Stats { port, evictions, foreign, .. } = tcp.stats();
        let totals =
            [("tcp_port", port.into()), ("tcp_evictions", evictions), ("tcp_foreign", foreign)];
        state.totals.extend(numbers(totals));
        state
    }

    fn count(&self, stats: &mut Stats) {
        let peers = self.udp().into_iter().flat_map(Udp::peer_stats);
        stats.resends += peers.map(|it| it.counts.resends).sum::<u64>();
    }
}

fn describe_udp(udp: &Udp, state: &mut NetworkState) {
    let of_peer = |udp::PeerStats { peer, to, mtu, counts, .. }| {
        let mut fields = numbers([
            ("packets", counts.packets),
            ("drops", counts.drops),
            ("resends", counts.resends),
            ("duplicates", counts.duplicates),
        ]);
        fields.push(("address", Value::Word(to.to_string())));
        fields.push(("mtu", Value::Number(mtu as u64)));
        (peer, None, fields)
    };
    let udp::Stats { port, buffer, foreign, malformed } = udp.stats();
    state.totals = numbers([
        ("udp_port", port.into()),
        ("udp_buffer", buffer as u64),
        ("udp_foreign", foreign),
        ("udp_malformed", malformed),
    ]);
    state.peers = udp.peer_stats().map(of_peer).collect();
}

impl Routes {
    pub(super) fn ip(&self) -> Option<&Ip> {
        self.networks.1.0.get().ok()
    }

    /// The UDP transport, for its own counts.
    pub fn udp(&self) -> Option<&Udp> {
        self.ip()?.udp()
    }

    /// The same for TCP.
    pub fn tcp(&self) -> Option<&Tcp> {
        self.ip()?.tcp()
    }

    /// A sentence for each word of `TAGWIRE_DEVICES` that means nothing on this host.
    pub(crate) fn unknown_devices(settings: &Settings) -> Vec<String> {
        let lacks = |name| format!("TAGWIRE_DEVICES names {name}, which this host lacks");
        Devices::find(settings).unknown().map(lacks).collect()
    }

    /// The host's network interfaces, if the settings leave a use for them.
    pub(crate) fn interfaces(settings: &Settings) -> Vec<Interface> {
        Devices::find(settings).interfaces.unwrap_or_default()
    }
}

impl Devices<'_> {
    /// Opens IP with an address of at most `room` bytes. Fails if more are named than fit.
    fn open_ip(&self, id: u64, room: usize) -> Result<Result<Ip, Missing>> {
        if !is_allowed(self.settings) {
            return Ok(Err(Missing::Absent("neither udp nor tcp is allowed".into())));
        }
        let mut chosen = match self.chosen() {
            Ok(chosen) => chosen,
            Err(missing) => return Ok(Err(missing)),
        };
        let list = &self.settings.devices;
        let count_named = |chosen: &[(String, IfAddr)]| {
            let is_used = |name: &&DeviceName| chosen.iter().any(|it| name.covers_interface(&it.0));
            list.iter().filter(|name| name.is_exact()).filter(is_used).count()
        };
        let wanted = count_named(&chosen);
        ip::fit(&mut chosen, room.saturating_sub(Ip::EXTRA_LEN), ip::own_name_addresses);
        let fitting = count_named(&chosen);
        if fitting < wanted && list.author == Author::User {
            return Err(Error::Open(format!(
                "TAGWIRE_DEVICES names {wanted} network interfaces, and an address has room for \
                 {fitting}; name fewer devices"
            )));
        }
        if chosen.is_empty() {
            let why =
                "the RDMA ports leave it no room in the address; name fewer in TAGWIRE_DEVICES";
            return Ok(Err(Missing::Absent(why.into())));
        }
        // A sandbox that forbids sockets is no fault of a job that did not ask for them.
        let is_asked_for = !list.is_empty() || self.settings.ports.is_some();
        let kind = if is_asked_for { Missing::Failed } else { Missing::Absent };
        Ok(open_sockets(self.settings, id, chosen).map_err(kind))
    }
}

/// One of the two is enough.
fn open_sockets(settings: &Settings, id: u64, chosen: Vec<(String, IfAddr)>) -> Result<Ip, String> {
    let Settings { transports, credits, single_copy, max_connections, .. } = *settings;
    let (peer_timeout, ports) = (settings.longest_silence(), settings.ports.clone());
    let defaults = Config::new(id, chosen.iter().map(|it| it.1).collect());
    let credits = credits.unwrap_or(defaults.credits);
    let config = Config { credits, single_copy, peer_timeout, ports, max_connections, ..defaults };
    let mut failure = None;
    let mut explain = |what: &str, error: io::Error| {
        failure.get_or_insert(format!("no {what} socket can be opened: {error}"));
    };
    let udp = transports.allows(TransportName::Udp).then(|| Udp::open(config.clone()));
    let udp = udp.and_then(|it| it.map_err(|error| explain("UDP", error)).ok());
    let tcp = transports.allows(TransportName::Tcp).then(|| Tcp::open(&config));
    let tcp = tcp.and_then(|it| it.map_err(|error| explain("TCP", error)).ok());
    let failure = failure.unwrap_or_default();
    if udp.is_none() && tcp.is_none() {
        return Err(failure);
    }
    let mut ip = Ip::new(&config, udp, tcp).map_err(|error| error.to_string())?;
    for (name, _) in chosen {
        if !ip.interface_names.contains(&name) {
            ip.interface_names.push(name);
        }
    }
    ip.failure = failure;
    Ok(ip)
}
