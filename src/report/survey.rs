//! What an endpoint would find on this host, learned by opening its transports.

use tagwire_rendezvous::registration::Monitor;
use tagwire_transports::ip::Interface;
use tagwire_transports::rdma::device::verbs::{self, Absent, DeviceInfo};

use crate::routes::Routes;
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
    /// Each RDMA port that would be used, with its data path: `mlx5` or `verbs`.
    pub data_paths: Vec<(String, &'static str)>,
    /// Why ports that look usable, or devices that are named, would not be used.
    pub left_out: Vec<String>,
    /// What the settings ask for by name and this host cannot give, with the reasons.
    pub unmet: Vec<String>,
}

impl Survey {
    /// Fails only if the settings name no device that this host has.
    pub fn take(settings: &Settings) -> Result<Self> {
        let routes = Routes::try_all(settings)?;
        let cache = || Monitor::start().map(|()| Routes::pin_budget(settings));
        Ok(Self {
            devices: verbs::list_with(settings.port_options()),
            interfaces: Routes::interfaces(settings),
            transports: routes.survey().map(|(name, state)| (name.as_str(), state)).collect(),
            cache: routes.rdma().map(|_| cache().map_err(ToString::to_string)),
            unmet: routes.unmet(settings),
            data_paths: routes.data_paths(),
            left_out: (routes.rdma().iter().flat_map(|rdma| rdma.left_out.clone()))
                .chain(Routes::unknown_devices(settings))
                .collect(),
        })
    }
}
