//! Real adapters, through libibverbs.
//!
//! The library is loaded on first use, so a program starts on a host without it. It has to be from
//! rdma-core 35 or later. Nothing here prints.
//!
//! # Fork
//! From Linux 5.12 on, a child gets its own copy of registered pages. On an older kernel `open`
//! calls `ibv_fork_init`, which keeps the parent's transfers right by leaving those pages out of
//! the child. A child must not use an inherited device; dropping one there harms nothing.

mod channel;
#[doc(hidden)]
pub mod cm;
mod context;
mod cq;
mod device;
mod domain;
mod extended;
mod groups;
mod memlock;
mod object;
mod options;
mod port;
mod post;
mod qp;
mod retries;
mod sizes;
mod srq;
#[doc(hidden)]
pub mod sys;

use std::ffi::OsStr;
use std::fs::DirEntry;
use std::path::PathBuf;
use std::sync::OnceLock;

pub use device::{NotDirect, VerbsDevice};
pub use groups::Manager;
pub use memlock::memlock_limit;
pub use options::PortOptions;
pub use port::{GidKind, PortGid, PortInfo, PortState};

use super::{Error, Result};
use context::{Context, DeviceList};

/// Why a host has no RDMA at all. Neither case is a fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absent {
    /// The library is missing or too old; the text is the loader's.
    #[error("libibverbs (rdma-core 35 or later) is not installed, or cannot be loaded: {0}")]
    NoLibrary(String),
    /// The library finds no device that it has a driver for.
    #[error("libibverbs finds no RDMA device")]
    NoDevice,
}

/// An adapter of this host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// Its name, such as `mlx5_0`.
    pub name: String,
    /// The NUMA node that it is attached to, if the kernel knows one.
    pub numa_node: Option<u32>,
    /// Its ports, or why it cannot be opened.
    pub ports: Result<Vec<PortInfo>>,
}

/// Lists the host's adapters and their ports, usable or not.
pub fn list() -> Result<Vec<DeviceInfo>, Absent> {
    Library::system()?.list()
}

/// The same, as [`open_with`] would find them.
pub fn list_with(options: PortOptions) -> Result<Vec<DeviceInfo>, Absent> {
    Library::system()?.list_with(options)
}

/// Opens a port, counted from 1, with the GID that [`list`] shows.
pub fn open(name: &str, port: u8) -> Result<VerbsDevice> {
    open_with(name, port, PortOptions::default())
}

/// The same with a site's own choices.
pub fn open_with(name: &str, port: u8, options: PortOptions) -> Result<VerbsDevice> {
    Library::system()?.open(name, port, options)
}

/// The adapters that the kernel shows with an active port, whether or not [`list`] has them.
pub fn active_in_kernel() -> Vec<String> {
    let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let is_active = |port: DirEntry| {
        std::fs::read_to_string(port.path().join("state")).is_ok_and(|it| it.contains("ACTIVE"))
    };
    let mut names: Vec<_> = entries("/sys/class/infiniband".into())
        .filter(|device| entries(device.path().join("ports")).any(is_active))
        .map(|device| device.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

/// Does now what opening a port does to make forks safe. On an old kernel that is possible only
/// until any library in the process has used an adapter.
pub fn prepare_for_forks() {
    // Opening a port reports a failure.
    let _ = Library::system().map(Library::make_fork_safe);
}

/// The kernel writes -1 for none.
fn numa_node(name: &str) -> Option<u32> {
    let text = std::fs::read_to_string(format!("/sys/class/infiniband/{name}/device/numa_node"));
    text.ok()?.trim().parse().ok()
}

impl From<Absent> for Error {
    fn from(absent: Absent) -> Self {
        Self::Unsupported(absent.to_string())
    }
}

/// A loaded libibverbs. Tests load a stand-in by its path.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Library(&'static sys::Functions);

impl Library {
    fn system() -> Result<Self, Absent> {
        static SYSTEM: OnceLock<Result<Library, Absent>> = OnceLock::new();
        // SAFETY: this is the name under which rdma-core keeps its interface stable.
        let library = SYSTEM.get_or_init(|| unsafe { Self::load("libibverbs.so.1") }).clone()?;
        // The library's start-up prints a warning about a low memlock limit, even with no device.
        let mut devices = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten();
        devices.next().map(|_| library).ok_or(Absent::NoDevice)
    }

    /// Loads a library for good: the drivers that it loads in turn cannot be unloaded.
    ///
    /// # Safety
    /// If it exists, it implements the functions of libibverbs that it exports.
    pub unsafe fn load(path: impl AsRef<OsStr>) -> Result<Self, Absent> {
        // SAFETY: the caller guarantees the library.
        let functions = unsafe { sys::Functions::new(path) };
        let functions = functions.map_err(|error| Absent::NoLibrary(error.to_string()))?;
        Ok(Self(Box::leak(Box::new(functions))))
    }

    /// As [`list`].
    pub fn list(self) -> Result<Vec<DeviceInfo>, Absent> {
        self.list_with(PortOptions::default())
    }

    fn list_with(self, options: PortOptions) -> Result<Vec<DeviceInfo>, Absent> {
        let describe = |context: Context, name: &str| {
            let device = context.query_device()?;
            let query = |number| port::Port::query(&context, &device, (name, number), options);
            (1..=device.phys_port_cnt).map(|number| Ok(query(number)?.info)).collect()
        };
        let devices = DeviceList::get(self.0).ok_or(Absent::NoDevice)?;
        let info = |(index, name): (_, String)| {
            let ports = devices.open(index).and_then(|context| describe(context, &name));
            DeviceInfo { numa_node: numa_node(&name), name, ports }
        };
        Ok(devices.names().into_iter().enumerate().map(info).collect())
    }

    /// As [`open_with`].
    pub fn open(self, name: &str, port: u8, options: PortOptions) -> Result<VerbsDevice> {
        let devices = DeviceList::get(self.0).ok_or(Absent::NoDevice)?;
        let (name, names) = (name.trim(), devices.names());
        let index = names.iter().position(|known| known.eq_ignore_ascii_case(name));
        let index = index.ok_or_else(|| {
            let names = names.join(", ");
            Error::Unsupported(format!("there is no RDMA device `{name}`; this host has {names}"))
        })?;
        self.make_fork_safe()?;
        VerbsDevice::open(devices.open(index)?, &names[index], port, options)
    }

    fn make_fork_safe(self) -> Result<()> {
        // SAFETY: neither function has a precondition.
        let safe = unsafe {
            self.0.ibv_is_fork_initialized() != sys::IBV_FORK_DISABLED
                || self.0.ibv_fork_init() == 0
        };
        let reason = "a fork would corrupt transfers, as this kernel does not copy pinned pages and \
                      ibv_fork_init failed; set RDMAV_FORK_SAFE=1, or use Linux 5.12 or later";
        if safe { Ok(()) } else { Err(Error::Unsupported(reason.into())) }
    }
}
