//! The names of the transports, and the set of them that may carry messages, which is never empty.

use std::fmt;

use super::kinds::Kind;

macro_rules! transport_names {
    ($($(#[$condition:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum TransportName {
            $($(#[$condition])* $variant,)*
        }

        impl TransportName {
            pub(crate) const ALL: &[Self] = &[$($(#[$condition])* Self::$variant,)*];

            pub(crate) fn as_str(self) -> &'static str {
                match self {
                    $($(#[$condition])* Self::$variant => $name,)*
                }
            }
        }
    };
}

transport_names! {
    Shm = "shm",
    Rc = "rc",
    Xrc = "xrc",
    Ud = "ud",
    Udp = "udp",
    Tcp = "tcp",
    #[cfg(test)]
    Test = "test",
}

impl TransportName {
    fn bit(self) -> u8 {
        1 << self as u8
    }
}

const _: () = assert!(TransportName::ALL.len() <= u8::BITS as usize);

impl fmt::Display for TransportName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The allowed ones, and whether they were asked for by name, which only a health check minds.
#[derive(Clone, Copy, Debug, Eq)]
pub(crate) struct TransportSet(u8, bool);

impl PartialEq for TransportSet {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl TransportSet {
    /// Its form in an address.
    pub(crate) fn to_bits(self) -> u8 {
        self.0
    }

    pub(crate) fn from_bits(bits: u8) -> Self {
        Self(bits, false)
    }

    pub(crate) fn is_only(self, name: TransportName) -> bool {
        self.0 == name.bit()
    }

    pub(crate) fn names(self, name: TransportName) -> bool {
        self.1 && self.allows(name)
    }

    pub(crate) fn allows(self, name: TransportName) -> bool {
        self.0 & name.bit() != 0
    }
}

impl fmt::Display for TransportSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed = TransportName::ALL.iter().copied().filter(|&name| self.allows(name));
        let names: Vec<_> = allowed.map(TransportName::as_str).collect();
        if names.len() == TransportName::ALL.len() { f.pad("all") } else { f.pad(&names.join(",")) }
    }
}

/// Some of these transports: `all`, a list, or `^` and a list to leave out.
pub(super) struct ListOf(pub(super) &'static [TransportName]);

impl Kind<TransportSet> for ListOf {
    fn parse(&self, text: &str) -> Option<TransportSet> {
        let all = self.0.iter().fold(0, |bits, name| bits | name.bit());
        if text.eq_ignore_ascii_case("all") {
            return Some(TransportSet(all, false));
        }
        // `^rc,^ud` can mean only one thing. `rc,^ud` is unclear, and fails as an unknown name.
        let leave_out = text.starts_with('^');
        let words = text.split(|c: char| c == ',' || c.is_whitespace() || (leave_out && c == '^'));
        let mut listed = 0;
        for word in words.filter(|word| !word.is_empty()) {
            listed |= self.0.iter().find(|name| word.eq_ignore_ascii_case(name.as_str()))?.bit();
        }
        let allowed = if leave_out { all & !listed } else { listed };
        (listed != 0 && allowed != 0).then_some(TransportSet(allowed, !leave_out))
    }

    fn show(&self, value: &TransportSet) -> String {
        value.to_string()
    }

    fn accepts(&self) -> String {
        let names: Vec<_> = self.0.iter().map(|name| name.as_str()).collect();
        format!("all, a list from {}, or ^ and some of them to leave out", names.join(","))
    }
}
