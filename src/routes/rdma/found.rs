//! Sorts the host's RDMA ports into those that look usable, and reasons why the others are not.

use tagwire_transports::rdma::device::verbs::{self, Absent, DeviceInfo, PortInfo, PortState};

use super::ranking::Usable;
use crate::settings::DeviceName;
use crate::{Error, Result};

const UNLISTED: &str = "libibverbs does not list it; install its driver (ibverbs-providers), and \
                        in a container pass /dev/infiniband through";

#[derive(Default)]
pub(super) struct Found<'a> {
    pub usable: Vec<Usable<'a>>,
    /// What is nobody's fault, such as a port with no cable.
    pub inactive: Vec<String>,
    /// What the user has to hear of.
    pub left_out: Vec<String>,
}

/// An adapter's port, or why the adapter tells of none.
type Candidate<'a> = (&'a DeviceInfo, Result<&'a PortInfo, String>);

impl<'a> Found<'a> {
    /// The ports that `wanted` names, in its order, or all if it is empty.
    pub fn among(
        listed: &'a Result<Vec<DeviceInfo>, Absent>,
        wanted: &[DeviceName],
    ) -> Result<Self> {
        let (mut found, devices) = (Self::default(), listed.as_deref().unwrap_or_default());
        candidates(devices, wanted)?.into_iter().for_each(|it| found.add(it));
        if wanted.is_empty() {
            let why = match listed {
                Err(why @ Absent::NoLibrary(_)) => why.to_string(),
                _ => UNLISTED.into(),
            };
            let mut unlisted = verbs::active_in_kernel();
            unlisted.retain(|name| devices.iter().all(|device| device.name != *name));
            found
                .left_out
                .extend(unlisted.iter().map(|name| format!("{name} is active, but {why}")));
        }
        if found.left_out.is_empty() {
            found.inactive.extend(listed.as_ref().err().map(ToString::to_string));
        }
        Ok(found)
    }

    fn add(&mut self, (DeviceInfo { name: device, numa_node, .. }, port): Candidate<'a>) {
        let &PortInfo { number, state, link, megabits, ref usable, .. } = match port {
            Ok(port) => port,
            Err(why) => return self.left_out.push(format!("{device} cannot be opened: {why}")),
        };
        let port = Usable { device, number, link, megabits, numa_node: *numa_node };
        let reasons =
            if state == PortState::Active { &mut self.left_out } else { &mut self.inactive };
        match usable {
            Ok(()) if self.usable.contains(&port) => {}
            Ok(()) => self.usable.push(port),
            Err(why) => reasons.push(format!("{port} is unusable: {why}")),
        }
    }
}

fn candidates<'a>(devices: &'a [DeviceInfo], wanted: &[DeviceName]) -> Result<Vec<Candidate<'a>>> {
    let all = || {
        devices.iter().flat_map(|device| match &device.ports {
            Ok(ports) => ports.iter().map(|port| (device, Ok(port))).collect(),
            Err(error) => vec![(device, Err(error.to_string()))],
        })
    };
    let number = |(_, port): &Candidate| port.as_ref().ok().map(|port| port.number);
    let mut found: Vec<_> = all().filter(|_| wanted.is_empty()).collect();
    for name in wanted {
        let before = found.len();
        found.extend(all().filter(|it| name.covers(&it.0.name, number(it))));
        if found.len() == before {
            let show = |it: Candidate| DeviceName::new(&it.0.name, number(&it)).to_string();
            return Err(unknown(name, &all().map(show).collect::<Vec<_>>().join(", ")));
        }
    }
    Ok(found)
}

pub(super) fn unknown(name: &DeviceName, known: &str) -> Error {
    Error::Open(format!("TAGWIRE_DEVICES names {name}, but this host's RDMA ports are: {known}"))
}
