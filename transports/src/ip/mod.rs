//! Transports over IP, and what they share: the host's interfaces, and the choice among them.

mod address;
mod fallback;
mod findings;
mod interfaces;
mod ports;
mod presence;
mod sockopt;
mod subnet;
pub mod tcp;
#[cfg(test)]
mod tests;
pub mod udp;

pub use address::{IfAddr, Unreachable};
pub use fallback::Ip;
pub use interfaces::{Interface, fit, interfaces, own_name_addresses, preferred};
pub use presence::{PortProbe, Presence};
pub use subnet::Subnet;
pub use udp::Config;
