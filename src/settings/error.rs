//! Why a setting was refused. Each message names the setting and what to give instead.

/// A setting that could not be applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// No setting has this name.
    #[error("{name:?} is not a setting; {}", advice(name))]
    #[non_exhaustive]
    UnknownName {
        /// The name as it was given.
        name: String,
        /// The setting whose name is most like it. The message gives that only if it is near.
        nearest: &'static str,
    },
    /// The setting does not take this value.
    #[error("{name} cannot be {value:?}: it takes {expected}")]
    #[non_exhaustive]
    InvalidValue {
        /// The setting.
        name: &'static str,
        /// The value as it was given.
        value: String,
        /// The valid values, or their range.
        expected: String,
    },
    /// The environment variable's value is not UTF-8.
    #[error("the value of {name} is not UTF-8: set it again, or unset it for the default")]
    #[non_exhaustive]
    NotUtf8 {
        /// The setting.
        name: &'static str,
    },
}

fn advice(unknown: &str) -> String {
    match super::names::nearest(unknown) {
        (name, true) => format!("the nearest is {name}"),
        (_, false) => "`tagwire info` lists those".into(),
    }
}
