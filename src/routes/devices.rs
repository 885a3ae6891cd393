//! Shares `TAGWIRE_DEVICES` out between RDMA and UDP, and opens each on what is named for it.
//!
//! A list that names nothing of one kind leaves that kind out.

#[cfg(test)]
mod tests;

use tagwire_transports::ip::udp::{Config, Udp};
use tagwire_transports::ip::{self, Interface, Place};
use tagwire_transports::rdma::device::verbs;
use tagwire_transports::rdma::port::QpType;

use super::missing::Missing;
use crate::settings::{DeviceName, TransportName};
use crate::{Error, Result, Settings};

/// The network interfaces, and what the settings say of them.
pub(super) struct Interfaces<'a> {
    settings: &'a Settings,
    pub all: Result<Vec<Interface>, String>,
    /// The names of the RDMA devices, if any device is named.
    adapters: Vec<String>,
}

fn allows_rdma(settings: &Settings) -> bool {
    QpType::ALL.into_iter().any(|it| settings.transports.allows(it.into()))
}

/// Whether devices are named, and a network may use them.
fn is_shared_out(settings: &Settings) -> bool {
    !settings.devices.is_empty()
        && (allows_rdma(settings) || settings.transports.allows(TransportName::Udp))
}

impl<'a> Interfaces<'a> {
    /// Looks at the host only if the settings leave a use for that.
    pub fn find(settings: &'a Settings) -> Self {
        let matter = settings.transports.allows(TransportName::Udp) || !settings.devices.is_empty();
        let all = if matter { ip::interfaces() } else { Ok(Vec::new()) };
        let explain = |error| format!("the network interfaces cannot be listed: {error}");
        let adapters = is_shared_out(settings).then(verbs::list).into_iter().flatten().flatten();
        Self { settings, all: all.map_err(explain), adapters: adapters.map(|it| it.name).collect() }
    }

    fn named(&self, name: &DeviceName) -> Option<&Interface> {
        // An alias such as eth0:1 reads as a device and a port.
        self.all.iter().flatten().find(|it| it.name.eq_ignore_ascii_case(&name.to_string()))
    }

    /// Has `open` open RDMA with the names that are not interfaces'. Fails if one is nothing's.
    pub fn open_rdma<T>(
        &self,
        open: impl FnOnce(&Settings) -> Result<Result<T, Missing>>,
    ) -> Result<Result<T, Missing>> {
        if !is_shared_out(self.settings) {
            return open(self.settings);
        }
        let devices = &self.settings.devices;
        let is_adapter = |name: &DeviceName| self.adapters.iter().any(|it| name.covers(it, None));
        let others = devices.iter().filter(|name| is_adapter(name) || self.named(name).is_none());
        let settings = Settings { devices: others.cloned().collect(), ..self.settings.clone() };
        let opened = match settings.devices.iter().find(|name| !is_adapter(name)) {
            Some(name) if !allows_rdma(self.settings) => {
                Err(Error::Open(format!("TAGWIRE_DEVICES names {name}, which this host lacks")))
            }
            _ if settings.devices.is_empty() => {
                Ok(Err(Missing::Absent("TAGWIRE_DEVICES names no RDMA device".into())))
            }
            _ => open(&settings),
        };
        let names: Vec<_> = self.all.iter().flatten().map(|it| it.name.as_str()).collect();
        opened.map_err(|error| match error {
            Error::Open(why) => {
                Error::Open(format!("{why}; its network interfaces are: {}", names.join(", ")))
            }
            error => error,
        })
    }

    /// The interfaces to use, the best first; at least one.
    fn chosen(&self) -> Result<Vec<(String, Place)>, Missing> {
        let names = &self.settings.devices;
        let all = self.all.as_ref().map_err(|why| Missing::Absent(why.clone()))?;
        let mut listed = if names.is_empty() { ip::preferred(all) } else { Vec::new() };
        for interface in names.iter().filter_map(|name| self.named(name)) {
            if listed.iter().all(|it| it.name != interface.name) {
                let mut interface = interface.clone();
                interface.place.iter_mut().for_each(|place| place.routed = true);
                listed.push(interface);
            }
        }
        let usable = listed.iter().filter_map(|it| Some((it.name.clone(), it.place.ok()?)));
        let usable: Vec<_> = usable.collect();
        let flaw = |it: &Interface| Some(format!("{} is unusable: {}", it.name, it.place.err()?));
        match (usable.is_empty(), listed.is_empty()) {
            (false, _) => Ok(usable),
            (_, false) => {
                Err(Missing::Failed(listed.iter().filter_map(flaw).collect::<Vec<_>>().join("; ")))
            }
            _ if names.is_empty() => Err(Missing::Absent("no network interface is up".into())),
            _ => Err(Missing::Absent("TAGWIRE_DEVICES names no network interface".into())),
        }
    }

    /// Opens UDP with an address of at most `room` bytes, and says on which interfaces. Fails if
    /// more are named than fit.
    pub fn open_udp(&self, id: u64, room: usize) -> Result<Result<(Udp, Vec<String>), Missing>> {
        let Settings { transports, credits, single_copy, peer_timeout, .. } = *self.settings;
        if !transports.allows(TransportName::Udp) {
            return Ok(Err(Missing::Absent("udp is not allowed".into())));
        }
        let (mut names, places): (Vec<_>, _) = match self.chosen() {
            Ok(chosen) => chosen.into_iter().unzip(),
            Err(missing) => return Ok(Err(missing)),
        };
        let mut config = Config { single_copy, peer_timeout, ..Config::new(id, places) };
        config.credits = credits.unwrap_or(config.credits);
        config.places.truncate(Config::MAX_PLACES);
        while config.address_len() > room && config.places.pop().is_some() {}
        let (wanted, fitting) = (names.len(), config.places.len());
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
        Ok(Udp::open(config).map(|udp| (udp, names)).map_err(explain))
    }
}
