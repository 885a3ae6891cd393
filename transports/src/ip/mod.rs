//! Transports over IP, and what they share: the host's interfaces, and the choice among them.

mod address;
mod interfaces;
mod presence;
mod sockopt;
pub mod udp;

pub use address::{IfAddr, Unreachable};
pub use interfaces::{Interface, interfaces, preferred};
pub use presence::{PortProbe, Presence};
