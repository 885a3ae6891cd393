//! Defaults that come from where the process runs. What the user has set stays.

use super::devices::{Author, DeviceList, Devices};
use super::kinds::{Kind, Ports};
use super::{Settings, SettingsError};

impl Settings {
    /// For a rank of a job that is all on this host, and so needs no outside interface.
    pub(crate) fn on_one_host(mut self) -> Self {
        self.devices.is_one_host = true;
        self
    }

    /// Follows an MPI library's `parameter`, which lists network interfaces as `TAGWIRE_DEVICES`
    /// does, unless that is set.
    #[doc(hidden)]
    pub fn or_interfaces(
        mut self,
        parameter: &'static str,
        list: &str,
    ) -> Result<Self, SettingsError> {
        if self.devices.author == Author::Nobody {
            let list = parse(&Devices, parameter, list)?;
            self.devices = DeviceList { author: Author::Site(parameter), ..list };
        }
        Ok(self)
    }

    /// The same for a range of ports.
    #[doc(hidden)]
    pub fn or_ports(mut self, parameter: &'static str, range: &str) -> Result<Self, SettingsError> {
        if self.ports.is_none() {
            self.ports = Some(parse(&Ports, parameter, range)?);
        }
        Ok(self)
    }
}

fn parse<T>(kind: &impl Kind<T>, name: &'static str, value: &str) -> Result<T, SettingsError> {
    let refusal =
        || SettingsError::InvalidValue { name, value: value.into(), expected: kind.accepts() };
    kind.parse(super::unquote(value)).ok_or_else(refusal)
}
