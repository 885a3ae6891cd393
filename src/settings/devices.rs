//! The RDMA devices and network interfaces to use, as the user gives them: by name, glob or subnet.
//! Which of the host's each word means, if any, is found out at opening.

use std::ffi::CString;
use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;

use tagwire_transports::ip::Subnet;

use super::kinds::Kind;

/// One word of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DeviceName {
    /// A device or a glob, in lower case, or one port of it.
    Glob(String, Option<u8>),
    Subnet(Subnet),
}

impl DeviceName {
    pub(crate) fn new(name: &str, port: Option<u8>) -> Self {
        Self::Glob(name.to_ascii_lowercase(), port)
    }

    /// Whether it means one device on any host.
    pub(crate) fn is_exact(&self) -> bool {
        matches!(self, Self::Glob(name, _) if !name.contains(['*', '?', '[']))
    }

    /// Whether it names this port, or a device whose ports are not known.
    pub(crate) fn covers(&self, device: &str, port: Option<u8>) -> bool {
        matches!(self, Self::Glob(name, own)
            if fits(name, device) && own.zip(port).is_none_or(|(a, b)| a == b))
    }

    /// Whether it names this interface. An alias such as eth0:1 reads as a device and a port.
    pub(crate) fn covers_interface(&self, name: &str) -> bool {
        matches!(self, Self::Glob(..)) && fits(&self.to_string(), name)
    }

    pub(crate) fn covers_address(&self, ip: IpAddr) -> bool {
        matches!(self, Self::Subnet(subnet) if subnet.contains(ip))
    }

    fn parse(word: &str) -> Option<Self> {
        if word.contains('/') || word.parse::<IpAddr>().is_ok() {
            return Subnet::parse(word).map(Self::Subnet);
        }
        let (name, port) = match word.split_once(':') {
            Some((name, port)) => (name, Some(port.parse().ok().filter(|&port| port > 0)?)),
            None => (word, None),
        };
        (!name.is_empty()).then(|| Self::new(name, port))
    }
}

fn fits(glob: &str, name: &str) -> bool {
    let (Ok(glob), Ok(name)) = (CString::new(glob), CString::new(name.to_ascii_lowercase())) else {
        return false;
    };
    // SAFETY: both are C strings, which the call only reads.
    unsafe { libc::fnmatch(glob.as_ptr(), name.as_ptr(), 0) == 0 }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Glob(name, None) => f.write_str(name),
            Self::Glob(name, Some(port)) => write!(f, "{name}:{port}"),
            Self::Subnet(subnet) => subnet.fmt(f),
        }
    }
}

/// Who made a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Author {
    #[default]
    Nobody,
    User,
    /// This parameter of an MPI library, which is about network interfaces alone.
    Site(&'static str),
}

/// A list of devices. As a slice, it is those that are asked for, and empty if any will do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DeviceList {
    pub wanted: Vec<DeviceName>,
    pub unwanted: Vec<DeviceName>,
    pub author: Author,
    /// Whether only loopback is used, unless the list asks for more.
    pub is_one_host: bool,
    /// Whether the endpoint has to have a name, even if that takes interfaces beyond the list.
    pub needs_name: bool,
}

impl DeviceList {
    /// Whether a `^` rules out this RDMA port, or a device whose ports are not known.
    pub(crate) fn leaves_out(&self, device: &str, port: Option<u8>) -> bool {
        self.unwanted.iter().any(|name| name.covers(device, port))
    }

    /// What to call it in a message.
    pub(crate) fn title(&self) -> &'static str {
        if let Author::Site(parameter) = self.author { parameter } else { "TAGWIRE_DEVICES" }
    }
}

impl Deref for DeviceList {
    type Target = [DeviceName];

    fn deref(&self) -> &[DeviceName] {
        &self.wanted
    }
}

/// `auto`, `all`, or a list in which all that follows a `^` is left out.
pub(super) struct Devices;

impl Kind<DeviceList> for Devices {
    fn parse(&self, text: &str) -> Option<DeviceList> {
        let by_user = DeviceList { author: Author::User, ..DeviceList::default() };
        match text.to_ascii_lowercase().as_str() {
            "auto" => return Some(DeviceList::default()),
            "all" => return Some(by_user),
            _ => {}
        }
        // There may be spaces around a port's colon, but `::1` is a word of its own.
        let words = |text: &str| {
            let tight = |text: &str, mark: &str| {
                text.split(mark).map(str::trim).collect::<Vec<_>>().join(mark)
            };
            let text = tight(text, "/");
            let parts = text.split([',', '^']);
            let parts = parts.map(|it| if it.contains("::") { it.into() } else { tight(it, ":") });
            let parts: Vec<String> = parts.collect();
            parts.iter().flat_map(|it| it.split_whitespace()).map(DeviceName::parse).collect()
        };
        let (wanted, unwanted) = text.split_once('^').unwrap_or((text, ""));
        let [wanted, unwanted]: [Option<Vec<_>>; 2] = [words(wanted), words(unwanted)];
        let list = DeviceList { wanted: wanted?, unwanted: unwanted?, ..by_user };
        let last = if text.contains('^') { &list.unwanted } else { &list.wanted };
        (!last.is_empty()).then_some(list)
    }

    fn show(&self, list: &DeviceList) -> String {
        let unwanted = list.unwanted.iter().map(|name| format!("^{name}"));
        let names: Vec<_> = list.wanted.iter().map(ToString::to_string).chain(unwanted).collect();
        match list.author {
            Author::User if names.is_empty() => "all".into(),
            Author::User => names.join(","),
            Author::Nobody | Author::Site(_) => "auto".into(),
        }
    }

    fn accepts(&self) -> String {
        "auto, all, or a list such as eth0, mlx5_0:1, ib* or 10.1.0.0/16; what follows ^ is left out"
            .into()
    }
}
