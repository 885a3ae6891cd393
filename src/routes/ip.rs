//! UDP as a route, on the best of the host's interfaces or on those that are named.

use tagwire_transports::ip::udp::{self, Config, Udp};
use tagwire_transports::ip::{self, IfAddr, Interface};

use super::Routes;
use super::description::{NetworkState, Value, numbers};
use super::devices::Devices;
use super::network::{Kind, Network, OpenNetwork};
use super::opening::{Host, Missing};
use crate::address::Part;
use crate::settings::TransportName;
use crate::{Error, Result, Settings, Stats};

impl OpenNetwork for Udp {
    const KIND: &'static Kind = &Kind {
        title: "udp",
        transports: &[TransportName::Udp],
        part: Part::Udp,
        device: "network interface",
        polls_by_system_call: true,
    };

    fn open(host: &mut Host) -> Result<Result<Self, Missing>> {
        match host.devices {
            Some(devices) => devices.open_udp(host.id, host.room()),
            None => Ok(Err(Missing::Absent("a simulated host has no sockets".into()))),
        }
    }
}

impl Network for Udp {
    fn address(&self) -> &[u8] {
        self.address()
    }

    fn reach(&self, theirs: &[u8]) -> Option<TransportName> {
        self.reach(theirs).ok().map(|_| TransportName::Udp)
    }

    fn obstacle(&self, _: TransportName, theirs: &[u8]) -> Option<String> {
        self.reach(theirs).err().map(|why| why.to_string())
    }

    fn runs_on(&self, _: TransportName) -> Result<String, String> {
        let (names, buffer) = (self.interface_names.join(", "), self.stats().buffer >> 10);
        Ok(format!("on {names}, with a buffer of {buffer} KiB"))
    }

    fn describe(&self) -> NetworkState {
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
        let udp::Stats { port, buffer, foreign, malformed } = self.stats();
        let totals = numbers([
            ("udp_port", port.into()),
            ("udp_buffer", buffer as u64),
            ("udp_foreign", foreign),
            ("udp_malformed", malformed),
        ]);
        NetworkState { totals, parts: Vec::new(), peers: self.peer_stats().map(of_peer).collect() }
    }

    fn count(&self, stats: &mut Stats) {
        stats.resends += self.peer_stats().map(|it| it.counts.resends).sum::<u64>();
    }
}

impl Routes {
    /// The UDP transport, for its own counts.
    pub fn udp(&self) -> Option<&Udp> {
        self.networks.1.0.get().ok()
    }

    /// The host's network interfaces, if the settings leave a use for them.
    pub(crate) fn interfaces(settings: &Settings) -> Vec<Interface> {
        Devices::find(settings).interfaces.unwrap_or_default()
    }
}

impl Devices<'_> {
    /// The interfaces to use, the best first; at least one.
    pub(super) fn chosen(&self) -> Result<Vec<(String, IfAddr)>, Missing> {
        let names = &self.settings.devices;
        let all = self.interfaces.as_ref().map_err(|why| Missing::Absent(why.clone()))?;
        let mut listed = if names.is_empty() { ip::preferred(all) } else { Vec::new() };
        for interface in names.iter().filter_map(|name| self.named(name)) {
            if listed.iter().all(|it| it.name != interface.name) {
                let mut interface = interface.clone();
                interface.if_addr.iter_mut().for_each(|if_addr| if_addr.routed = true);
                listed.push(interface);
            }
        }
        let usable = listed.iter().filter_map(|it| Some((it.name.clone(), it.if_addr.ok()?)));
        let usable: Vec<_> = usable.collect();
        let flaw = |it: &Interface| Some(format!("{} is unusable: {}", it.name, it.if_addr.err()?));
        match (usable.is_empty(), listed.is_empty()) {
            (false, _) => Ok(usable),
            (_, false) => {
                Err(Missing::Failed(listed.iter().filter_map(flaw).collect::<Vec<_>>().join("; ")))
            }
            _ if names.is_empty() => Err(Missing::Absent("no network interface is up".into())),
            _ => Err(Missing::Absent("TAGWIRE_DEVICES names no network interface".into())),
        }
    }

    /// Opens UDP with an address of at most `room` bytes. Fails if more are named than fit.
    fn open_udp(&self, id: u64, room: usize) -> Result<Result<Udp, Missing>> {
        let Settings { transports, credits, single_copy, .. } = *self.settings;
        let peer_timeout = self.settings.longest_silence();
        if !transports.allows(TransportName::Udp) {
            return Ok(Err(Missing::Absent("udp is not allowed".into())));
        }
        let (mut names, if_addrs): (Vec<_>, _) = match self.chosen() {
            Ok(chosen) => chosen.into_iter().unzip(),
            Err(missing) => return Ok(Err(missing)),
        };
        let mut config = Config { single_copy, peer_timeout, ..Config::new(id, if_addrs) };
        config.credits = credits.unwrap_or(config.credits);
        config.if_addrs.truncate(Config::MAX_IF_ADDRS);
        while config.address_len() > room && config.if_addrs.pop().is_some() {}
        let (wanted, fitting) = (names.len(), config.if_addrs.len());
        if fitting < wanted && !self.settings.devices.is_empty() {
            return Err(Error::Open(format!(
                "TAGWIRE_DEVICES names {wanted} network interfaces, and an address has room for \
                 {fitting}; name fewer devices"
            )));
        }
        if fitting == 0 {
            let why =
                "the RDMA ports leave it no room in the address; name fewer in TAGWIRE_DEVICES";
            return Ok(Err(Missing::Absent(why.into())));
        }
        names.truncate(fitting);
        // A sandbox that forbids sockets is no fault of a job that did not ask for them.
        let kind = if self.settings.devices.is_empty() { Missing::Absent } else { Missing::Failed };
        let explain = |error| kind(format!("no UDP socket can be opened: {error}"));
        let mut opened = Udp::open(config).map_err(explain);
        opened.iter_mut().for_each(|udp| udp.interface_names = std::mem::take(&mut names));
        Ok(opened)
    }
}
