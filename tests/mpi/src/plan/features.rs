//! What a program may use besides sends, receives and probes on communicators that last.

use std::{fmt, str::FromStr};

/// A set of features. It prints and parses as a list such as `errors,windows`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features(u16);

/// In the order of the bits.
const NAMES: [&str; 12] = [
    "communicators",
    "errors",
    "persistent",
    "requests",
    "cancels",
    "datatypes",
    "windows",
    "pt2pt",
    "spawn",
    "threads",
    "inter",
    "small-tags",
];

impl Features {
    /// None of them.
    pub const NONE: Self = Self(0);
    /// Communicators that are made and freed with traffic pending.
    pub const COMMUNICATORS: Self = Self(1 << 0);
    /// Receives that are too short for their message.
    pub const ERRORS: Self = Self(1 << 1);
    /// Persistent requests.
    pub const PERSISTENT: Self = Self(1 << 2);
    /// `MPI_Request_free`, `MPI_Request_get_status`, and a collective's request among the others.
    pub const REQUESTS: Self = Self(1 << 3);
    /// Cancels that race with the message, or come after it.
    pub const CANCELS: Self = Self(1 << 4);
    /// Every predefined datatype, alone and in derived ones.
    pub const DATATYPES: Self = Self(1 << 5);
    /// Windows, with every kind of epoch.
    pub const WINDOWS: Self = Self(1 << 6);
    /// The job runs with `--mca osc pt2pt`, which refuses `MPI_THREAD_MULTIPLE`.
    pub const PT2PT: Self = Self(1 << 7);
    /// In every tenth seed, children are spawned and take part in some rounds.
    pub const SPAWN: Self = Self(1 << 8);
    /// `MPI_THREAD_MULTIPLE`, with several threads in MPI at once.
    pub const THREADS: Self = Self(1 << 9);
    /// Some of the communicators that are made and freed are intercommunicators.
    pub const INTER: Self = Self(1 << 10);
    /// Tags stay below 2¹⁹, since an MPI over libfabric has fewer bits for them.
    pub const SMALL_TAGS: Self = Self(1 << 11);

    /// All that works on any transport and across hosts, and starts no process or thread.
    pub const PORTABLE: Self = Self::COMMUNICATORS
        .with(Self::INTER)
        .with(Self::ERRORS)
        .with(Self::PERSISTENT)
        .with(Self::REQUESTS)
        .with(Self::CANCELS)
        .with(Self::DATATYPES)
        .with(Self::WINDOWS)
        .with(Self::PT2PT);

    /// These and those.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// These but not those.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether all of those are among these.
    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl fmt::Display for Features {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let bits = (0..NAMES.len()).filter(|bit| self.has(Self(1 << bit)));
        let names: Vec<_> = bits.map(|bit| NAMES[bit]).collect();
        formatter.write_str(&if names.is_empty() { "none".into() } else { names.join(",") })
    }
}

impl FromStr for Features {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        list.split(',').filter(|&name| name != "none").try_fold(Self::NONE, |all, name| {
            let bit = NAMES.iter().position(|&known| known == name);
            let bit = bit.ok_or_else(|| format!("{name} is not one of {}", NAMES.join(", ")))?;
            Ok(all.with(Self(1 << bit)))
        })
    }
}
