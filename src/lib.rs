//! The point-to-point messaging core of an MPI runtime.

mod settings;

pub use settings::{SettingInfo, Settings, SettingsError};
