//! Every setting, declared once.
//!
//! Defaults, [`Settings::set`], the environment, [`Settings::describe`] and the table in
//! `docs/settings.md` all come from the `settings!` list below. A default is text, and goes through
//! the same parser as a user's value.

mod devices;
mod error;
mod kinds;
mod names;
mod site;
#[cfg(test)]
mod tests;
mod transports;

use std::ffi::OsString;
use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Once;
use std::time::Duration;

use tagwire_transports::rdma::device::PKey;
use tagwire_transports::rdma::device::verbs::PortOptions;

use self::devices::Devices;
pub(crate) use self::devices::{Author, DeviceList, DeviceName};
pub use self::error::SettingsError;
use self::kinds::{
    Count, Field, Kind, Limit, OneOf, OrAuto, OrOff, Partition, Ports, Size, Switch, Time,
};
pub use self::kinds::{parse_size, parse_time};
use self::transports::ListOf;
pub(crate) use self::transports::{TransportName, TransportSet};

const PREFIX: &str = "TAGWIRE_";

/// What moves messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Auto,
    Calls,
    Thread,
}

/// What a waiting thread is to save.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Preference {
    Latency,
    Cpu,
}

/// One setting, with its type erased.
struct Declaration {
    name: &'static str,
    default: &'static str,
    help: &'static str,
    accepts: fn() -> String,
    show: fn(&Settings) -> String,
    /// Gives `None`, and changes nothing, if the text is not a valid value.
    store: fn(&mut Settings, &str) -> Option<()>,
}

macro_rules! settings {
    ($($field:ident: $type:ty = $name:literal, $default:literal, $kind:expr, $help:literal;)*) => {
        /// How an endpoint is tuned. [`describe`](Self::describe) lists the settings.
        ///
        /// ```
        /// let settings = tagwire::Settings::from_env()?.set("unexpected-limit", "64 MiB")?;
        /// # Ok::<(), tagwire::SettingsError>(())
        /// ```
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Settings {
            $(#[doc = $help] pub(crate) $field: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $kind.parse($default).expect("a declared default is valid"),)* }
            }
        }

        const DECLARATIONS: &[Declaration] = &[$(Declaration {
            name: $name,
            default: $default,
            help: $help,
            accepts: || Kind::<$type>::accepts(&$kind),
            show: |settings| $kind.show(&settings.$field),
            store: |settings, text| $kind.parse(text).map(|value| settings.$field = value),
        },)*];
    };
}

// field: type = variable, default, kind of value, help;
settings! {
    transports: TransportSet = "TAGWIRE_TRANSPORTS", "all", ListOf(TransportName::ALL),
        "Transports that may carry messages. Sends to oneself always work.";
    devices: DeviceList = "TAGWIRE_DEVICES", "auto", Devices,
        "RDMA ports and network interfaces to use, the preferred first. A kind that the list lacks is not used. With auto, all, unless Open MPI's parameters or tagwire run narrow the interfaces.";
    ports: Option<RangeInclusive<u16>> = "TAGWIRE_PORTS", "auto", OrAuto(Ports),
        "IP ports to listen on; each rank of a host takes one. With auto, Open MPI's range if that is set, and else any.";
    gid_index: Option<u32> = "TAGWIRE_GID_INDEX", "auto", OrAuto(Count(0..=255)),
        "The port's GID to use. With auto, a routable RoCE v2 one if there is any.";
    pkey: Option<PKey> = "TAGWIRE_PKEY", "auto", OrAuto(Partition),
        "The InfiniBand partition. With auto, the first of which the port is a full member.";
    service_level: Option<u8> = "TAGWIRE_SL", "auto", OrAuto(Field(15)),
        "The service level, or on RoCE the Ethernet priority, up to 7. With auto, 0, and a multicast group's own.";
    traffic_class: Option<u8> = "TAGWIRE_TRAFFIC_CLASS", "auto", OrAuto(Field(255)),
        "The traffic class: on RoCE v2, four times the DSCP plus the ECN bits. With auto, the one that a RoCE port is configured with, or else 0.";
    mlx5: bool = "TAGWIRE_MLX5", "on", Switch,
        "Write and read an mlx5 adapter's queues directly. With off, they are left to verbs, as on other adapters.";
    pin_budget: Option<usize> = "TAGWIRE_PIN_BUDGET", "auto", OrAuto(Size(0..=1 << 40)),
        "Most bytes of user buffers kept pinned. With auto, a quarter of the memlock limit, up to 4 GiB, or 4 GiB with CAP_IPC_LOCK.";
    peer_timeout: Option<Option<Duration>> = "TAGWIRE_PEER_TIMEOUT", "auto", OrAuto(OrOff(Time(10..=3_600_000_000))),
        "How long a peer on the network may be silent before it counts as lost. With auto, off under a launcher that watches its ranks, and else 10 min.";
    max_connections: u32 = "TAGWIRE_MAX_CONNECTIONS", "64", Limit(Count(1..=1 << 20)),
        "Most RC and XRC connections that an endpoint holds, and most over tcp. Other peers are reached over UD, or take turns on tcp.";
    unexpected_limit: Option<usize> = "TAGWIRE_UNEXPECTED_LIMIT", "auto", OrAuto(Size(0..=1 << 40)),
        "Most bytes of unmatched payload that an endpoint holds. With auto, 16 MiB, and more while the job would otherwise stand still.";
    eager_limit: Option<u32> = "TAGWIRE_EAGER_LIMIT", "auto", OrAuto(Size(0..=1 << 20)),
        "Largest message sent without waiting for its receive. With auto, any below 256 KiB.";
    credits: Option<u32> = "TAGWIRE_CREDITS", "auto", OrAuto(Limit(Count(1..=65536))),
        "Most frames in flight to one peer. With auto, 2048 in shared memory, 256 on RDMA and 64 on udp and tcp.";
    coalesce: bool = "TAGWIRE_COALESCE", "on", Switch,
        "Pack messages that wait for credit into one frame.";
    single_copy: bool = "TAGWIRE_SINGLE_COPY", "on", Switch,
        "Move large messages straight between the two buffers where the transport can.";
    huge_pages: bool = "TAGWIRE_HUGE_PAGES", "on", Switch,
        "Move a buffer that has carried many large local messages into transparent huge pages, from which single copy is faster.";
    progress: Progress = "TAGWIRE_PROGRESS", "auto", OneOf(&[("auto", Progress::Auto), ("calls", Progress::Calls), ("thread", Progress::Thread)]),
        "What moves messages besides calls: a helper thread while the program is away, nothing, or a thread that all traffic wakes and that also runs callbacks.";
    progress_cpu: Option<u32> = "TAGWIRE_PROGRESS_CPU", "auto", OrAuto(Count(0..=1023)),
        "The CPU that this thread is pinned to. With auto, those of the thread that opens the endpoint.";
    prefer: Preference = "TAGWIRE_PREFER", "latency", OneOf(&[("latency", Preference::Latency), ("cpu", Preference::Cpu)]),
        "A hint: whether a wait polls for 5 ms before it sleeps, or saves CPU time and sleeps almost at once.";
    expected_peers: Option<u32> = "TAGWIRE_EXPECTED_PEERS", "auto", OrAuto(Count(1..=1 << 24)),
        "A hint: how many peers will be added, so that their tables are sized once. With auto, they grow.";
    stall_report: Option<Duration> = "TAGWIRE_STALL_REPORT", "off", OrOff(Time(100..=3_600_000_000)),
        "Print what a rank waits for to stderr, when nothing has happened for this long.";
    report: bool = "TAGWIRE_REPORT", "off", Switch,
        "Print each peer's transport and counts to stderr at close.";
}

/// One setting and its value, from [`Settings::describe`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingInfo {
    /// The environment variable, such as `TAGWIRE_CREDITS`.
    pub name: &'static str,
    /// The value in force, in a form that [`Settings::set`] takes.
    pub value: String,
    /// The value when none is given.
    pub default: &'static str,
    /// What the setting does.
    pub help: &'static str,
}

impl Settings {
    /// The defaults, changed by the `TAGWIRE_*` environment variables.
    ///
    /// A `TAGWIRE_*` variable that is not a setting gets a warning on stderr, once in a job: from
    /// rank 0, or from a process that no launcher started.
    ///
    /// # Errors
    ///
    /// If a setting's value is not valid, or not UTF-8.
    pub fn from_env() -> Result<Self, SettingsError> {
        static WARN: Once = Once::new();
        let mut unknown = Vec::new();
        let settings = Self::from_variables(std::env::vars_os(), &mut unknown);
        if !unknown.is_empty() && crate::pmi::speaks_for_job() {
            WARN.call_once(|| {
                for error in unknown {
                    // One write keeps the line whole, and a closed stderr is no reason to fail.
                    let line = format!("tagwire: warning: {error}\n");
                    let _ = std::io::stderr().write_all(line.as_bytes());
                }
            });
        }
        settings
    }

    /// The same with no warning, for a launcher whose rank 0 will give that.
    #[doc(hidden)]
    pub fn from_env_quietly() -> Result<Self, SettingsError> {
        Self::from_variables(std::env::vars_os(), &mut Vec::new())
    }

    fn from_variables(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        unknown: &mut Vec<SettingsError>,
    ) -> Result<Self, SettingsError> {
        let mut known = Vec::new();
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if names::normal(&name).starts_with(PREFIX) {
                match Declaration::named(&name) {
                    Ok(declaration) => known.push((name == declaration.name, declaration, value)),
                    Err(error) => unknown.push(error),
                }
            }
        }
        // Of two spellings of one name, the documented one is applied last and wins.
        known.sort_by_key(|&(exact, ..)| exact);
        known.into_iter().try_fold(Self::default(), |settings, (_, declaration, value)| {
            let value = value.to_str().ok_or(SettingsError::NotUtf8 { name: declaration.name })?;
            declaration.apply(settings, value)
        })
    }

    /// Changes one setting. An empty `value` means the default.
    ///
    /// `name` may leave out `TAGWIRE_`, and have `-` for `_`. Case, spacing and surrounding quotes
    /// don't matter in either argument.
    ///
    /// # Errors
    ///
    /// If there is no such setting, or `value` is not valid for it.
    pub fn set(self, name: &str, value: &str) -> Result<Self, SettingsError> {
        Declaration::named(name)?.apply(self, value)
    }

    /// The bytes of unmatched payload that an endpoint holds, short of a standstill.
    pub(crate) fn unexpected_budget(&self) -> usize {
        self.unexpected_limit.unwrap_or(16 << 20)
    }

    /// For a process whose launcher ends the job when a rank dies, so that silence need not.
    #[doc(hidden)]
    pub fn watched(mut self) -> Self {
        self.peer_timeout.get_or_insert(None);
        self
    }

    /// For an endpoint that peers will know only by its name. If that has no room for its address,
    /// it answers questions about the rest over IP, even where no message may go that way.
    #[doc(hidden)]
    pub fn named(mut self) -> Self {
        self.devices.needs_name = true;
        self
    }

    /// How RDMA ports are to be opened.
    #[doc(hidden)]
    pub fn port_options(&self) -> PortOptions {
        let &Self { gid_index, pkey, service_level, traffic_class, .. } = self;
        let gid_index = gid_index.map(|index| index as u8);
        PortOptions { gid_index, pkey, service_level, traffic_class }
    }

    /// The peer timeout as transports take it.
    pub(crate) fn longest_silence(&self) -> Duration {
        self.peer_timeout.map_or(Duration::from_secs(600), |set| set.unwrap_or(Duration::MAX))
    }

    /// Every setting, with its value, default and help.
    pub fn describe(&self) -> Vec<SettingInfo> {
        let describe = |&Declaration { name, default, help, show, .. }| SettingInfo {
            name,
            value: show(self),
            default,
            help,
        };
        DECLARATIONS.iter().map(describe).collect()
    }
}

impl Declaration {
    fn named(name: &str) -> Result<&'static Self, SettingsError> {
        let short = names::short(name);
        DECLARATIONS.iter().find(|it| it.name[PREFIX.len()..] == short).ok_or_else(|| {
            SettingsError::UnknownName { name: name.to_owned(), nearest: names::nearest(name).0 }
        })
    }

    fn apply(&self, mut settings: Settings, value: &str) -> Result<Settings, SettingsError> {
        let text = match unquote(value) {
            "" => self.default,
            text => text,
        };
        (self.store)(&mut settings, text).ok_or_else(|| SettingsError::InvalidValue {
            name: self.name,
            value: value.to_owned(),
            expected: (self.accepts)(),
        })?;
        Ok(settings)
    }
}

/// Job scripts and environment files often pass on quotes that a shell would have removed.
fn unquote(text: &str) -> &str {
    text.trim_matches(|c: char| c == '"' || c == '\'' || c.is_whitespace())
}
