//! The names of RDMA devices and network interfaces, as the user gives them. Which each is, if
//! either, is found out at opening.

use std::fmt;

use super::kinds::Kind;

/// A device, or one port of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeviceName {
    /// In lower case.
    name: String,
    port: Option<u8>,
}

impl DeviceName {
    pub(crate) fn new(name: &str, port: Option<u8>) -> Self {
        Self { name: name.to_ascii_lowercase(), port }
    }

    /// Whether it names this port, or a device whose ports are not known.
    pub(crate) fn covers(&self, device: &str, port: Option<u8>) -> bool {
        self.name.eq_ignore_ascii_case(device) && self.port.zip(port).is_none_or(|(a, b)| a == b)
    }

    fn parse(word: &str) -> Option<Self> {
        let (name, port) = match word.split_once(':') {
            Some((name, port)) => (name, Some(port.parse().ok().filter(|&port| port > 0)?)),
            None => (word, None),
        };
        (!name.is_empty() && !name.starts_with('^')).then(|| Self::new(name, port))
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// A list of names, which is empty for `all`.
pub(super) struct Devices;

impl Kind<Vec<DeviceName>> for Devices {
    fn parse(&self, text: &str) -> Option<Vec<DeviceName>> {
        if text.eq_ignore_ascii_case("all") {
            return Some(Vec::new());
        }
        let text = text.split(':').map(str::trim).collect::<Vec<_>>().join(":");
        let words = text.split(|c: char| c == ',' || c.is_whitespace());
        let names = words.filter(|word| !word.is_empty()).map(DeviceName::parse);
        names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())
    }

    fn show(&self, names: &Vec<DeviceName>) -> String {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        if names.is_empty() { "all".into() } else { names.join(",") }
    }

    fn accepts(&self) -> String {
        "all, or a list of names such as eth0 or mlx5_0, or with a port, mlx5_0:1".into()
    }
}
