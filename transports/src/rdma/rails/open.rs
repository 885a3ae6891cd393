//! Opens an endpoint's ports, and divides among them what is limited for the whole.

use super::address::port_id;
use super::{MAX_PORTS, PathId};
use crate::rdma::device::Device;
use crate::rdma::pins::PinCache;
use crate::rdma::port::{Config, OpenError, Port, QpType};

/// What one port is made from.
pub struct PortParts {
    /// The opened port.
    pub device: Box<dyn Device>,
    /// Its registration cache, with its [`share`] of the budget.
    pub pins: Box<dyn PinCache>,
    /// Replaces the default of [`Port::set_pause`].
    pub pause: Option<Box<dyn FnMut() + Send>>,
}

/// What the `nth` of so many `ports` gets of a total. The earlier ones get what is left over.
pub fn share(total: usize, ports: usize, nth: usize) -> usize {
    total / ports + usize::from(nth < total % ports)
}

pub fn open(ports: Vec<PortParts>, config: &Config) -> Result<Vec<Port>, (usize, OpenError)> {
    let (count, mut opened) = (ports.len(), Vec::<Port>::with_capacity(ports.len()));
    if !(1..=MAX_PORTS).contains(&count) {
        return Err((
            count.min(MAX_PORTS),
            OpenError::Setting("an endpoint uses from 1 to 4 ports"),
        ));
    }
    for (nth, PortParts { device, pins, pause }) in ports.into_iter().enumerate() {
        let mut config = Config { id: port_id(config.id, nth), ..config.clone() };
        match share(config.max_connections as usize, count, nth) {
            0 if nth > 0 && config.qp_types.contains(QpType::Ud) => {
                (config.qp_types, config.max_connections) = (QpType::Ud.into(), 1);
            }
            0 if nth > 0 => {
                let why = "there are more ports than connections; raise that cap, or allow ud";
                return Err((nth, OpenError::Setting(why)));
            }
            share => config.max_connections = share as u32,
        }
        let mut port = Port::open(device, pins, config).map_err(|error| (nth, error))?;
        let domain =
            |port: &Port| port.unusable(QpType::Xrc).is_none().then(|| port.local().domain);
        if opened.iter().find_map(domain).zip(domain(&port)).is_some_and(|(a, b)| a != b) {
            let why = "the ports cannot share an XRC domain; mount /proc, or leave out xrc";
            return Err((nth, OpenError::Setting(why)));
        }
        pause.into_iter().for_each(|pause| port.set_pause(pause));
        // A bond drains its own stream, and its other paths may never answer.
        port.excuse(|peer| PathId::of(peer).is_some());
        opened.push(port);
    }
    Ok(opened)
}
