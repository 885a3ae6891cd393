//! The part of an endpoint's address that both transports share.
//!
//! It is the address of udp, followed by the port of tcp. A port of zero is a transport that the
//! endpoint lacks.

use crate::ip::address::{Address, Unreachable};

#[derive(Clone)]
pub struct Part {
    pub udp: Address,
    pub tcp_port: u16,
}

impl Part {
    /// What it has besides the address of udp.
    pub const EXTRA_LEN: usize = size_of::<u16>();

    pub fn parse(bytes: &[u8]) -> Result<Self, Unreachable> {
        let (udp, &port) = bytes.split_last_chunk().ok_or(Unreachable::Damaged)?;
        let udp = Address::parse(udp).ok_or(Unreachable::Damaged)?;
        Ok(Self { udp, tcp_port: u16::from_le_bytes(port) })
    }

    pub fn encode(&self) -> Vec<u8> {
        [self.udp.encode(), self.tcp_port.to_le_bytes().into()].concat()
    }

    pub fn tcp(&self) -> Address {
        Address { port: self.tcp_port, ..self.udp.clone() }
    }

    /// Whether both have udp, and whether both have tcp.
    pub fn shares(&self, other: &Self) -> [bool; 2] {
        [self.udp.port.min(other.udp.port) != 0, self.tcp_port.min(other.tcp_port) != 0]
    }
}
