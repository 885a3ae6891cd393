//! What an endpoint would find on this host, learned by opening its transports.

use tagwire_rendezvous::registration::Monitor;
use tagwire_transports::ip::Interface;
use tagwire_transports::rdma::device::verbs::{self, Absent, DeviceInfo};

use super::adapter;
use super::choice::Choice;
use super::interfaces::Interfaces;
use super::opening::{Networks, open_shm, random_id};
use crate::settings::TransportName;
use crate::{Result, Settings};

/// This host as `tagwire info` shows it.
pub struct Survey {
    /// Its RDMA adapters.
    pub devices: Result<Vec<DeviceInfo>, Absent>,
    /// Its network interfaces, if the settings leave a use for them.
    pub interfaces: Vec<Interface>,
    /// Each transport, the best first, with what it would run on or why it is unusable.
    pub transports: Vec<(&'static str, Result<String, String>)>,
    /// If RDMA is usable: the registration cache's budget in bytes, or why nothing is cached.
    pub cache: Option<Result<usize, String>>,
    /// Why ports that look usable would not be used.
    pub left_out: Vec<String>,
}

impl Survey {
    /// Fails only if the settings name a device that this host lacks.
    pub fn take(settings: &Settings) -> Result<Self> {
        let id = random_id()?;
        let (shm, interfaces) = (open_shm(settings), Interfaces::find(settings));
        let near = shm.as_ref().ok().and_then(Option::as_ref);
        let Networks { rdma, udp: opened } = Networks::open(&interfaces, id, near)?;
        let udp = opened.as_ref().map(|(udp, _)| udp);
        let choice =
            Choice { id, allowed: settings.transports, shm: None, rdma: rdma.as_ref(), udp };
        let socket = opened.as_ref().ok().map(|(udp, names)| {
            format!("on {}, with a buffer of {} KiB", names.join(", "), udp.stats().buffer >> 10)
        });
        let state = |name: TransportName| match (choice.lack(name), name.qp_type(), &rdma) {
            (Some(lack), ..) => Err(lack),
            (None, Some(_), Ok(rdma)) => Ok(format!("on {}", rdma.device_name())),
            _ if name == TransportName::Udp => Ok(socket.clone().unwrap_or_default()),
            _ => shm.as_ref().map(|_| "within this host".into()).map_err(String::clone),
        };
        let cache = || Monitor::start().map(|()| adapter::pin_budget(settings));
        Ok(Self {
            devices: verbs::list(),
            interfaces: interfaces.all.unwrap_or_default(),
            transports: TransportName::BEST_FIRST.map(|name| (name.as_str(), state(name))).into(),
            cache: rdma.is_ok().then(|| cache().map_err(ToString::to_string)),
            left_out: rdma.iter().flat_map(|rails| rails.left_out.clone()).collect(),
        })
    }
}
