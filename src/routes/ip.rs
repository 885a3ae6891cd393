//! UDP as a route, on the best of the host's interfaces or on those that are named.

use tagwire_transports::ip::udp::{self, Config, Udp};
use tagwire_transports::ip::{self, IfAddr, Interface};

use super::Routes;
use super::description::{NetworkState, Value, numbers};
use super::devices::Devices;
use super::network::{Kind, Network, OpenNetwork};
use super::opening::{Host, Missing};
use crate::address::Part;
use crate::settings::{Author, DeviceName, TransportName};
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
    /// Opens UDP with an address of at most `room` bytes. Fails if more are named than fit.
    fn open_udp(&self, id: u64, room: usize) -> Result<Result<Udp, Missing>> {
        let Settings { transports, credits, single_copy, .. } = *self.settings;
        let peer_timeout = self.settings.longest_silence();
        if !transports.allows(TransportName::Udp) {
            return Ok(Err(Missing::Absent("udp is not allowed".into())));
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
        ip::fit(&mut chosen, room, ip::own_name_addresses);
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
        let (all_names, if_addrs): (Vec<_>, _) = chosen.into_iter().unzip();
        let mut names = Vec::new();
        for name in all_names {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let ports = self.settings.ports.clone();
        let is_asked_for = !list.is_empty() || ports.is_some();
        let mut config = Config { single_copy, peer_timeout, ports, ..Config::new(id, if_addrs) };
        config.credits = credits.unwrap_or(config.credits);
        // A sandbox that forbids sockets is no fault of a job that did not ask for them.
        let kind = if is_asked_for { Missing::Failed } else { Missing::Absent };
        let explain = |error| kind(format!("no UDP socket can be opened: {error}"));
        let mut opened = Udp::open(config).map_err(explain);
        opened.iter_mut().for_each(|udp| udp.interface_names = std::mem::take(&mut names));
        Ok(opened)
    }
}
