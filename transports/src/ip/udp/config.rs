//! What the transport is opened with.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::ip::address::{Address, IfAddr};

/// What an endpoint's transport is opened with.
#[derive(Clone, Debug)]
pub struct Config {
    /// The endpoint's random identity. Datagrams that do not start with it are dropped.
    pub id: u64,
    /// Where peers may reach it, the best first: from one to [`MAX_IF_ADDRS`](Self::MAX_IF_ADDRS).
    pub if_addrs: Vec<IfAddr>,
    /// The most data frames in flight to one peer.
    pub credits: u32,
    /// Whether buffers are exposed and fetched.
    pub single_copy: bool,
    /// How long a peer may be silent; [`Duration::MAX`] for no limit.
    pub peer_timeout: Duration,
    /// The size to ask for each of the socket's buffers. The kernel may grant less.
    pub buffer: usize,
    /// The ports that it may listen on, if not any.
    pub ports: Option<RangeInclusive<u16>>,
    /// The most connections that tcp keeps.
    pub max_connections: u32,
}

impl Config {
    /// The most IP addresses of one endpoint.
    pub const MAX_IF_ADDRS: usize = Address::MAX_IF_ADDRS;

    /// The defaults.
    pub fn new(id: u64, if_addrs: Vec<IfAddr>) -> Self {
        let peer_timeout = Duration::from_secs(600);
        Self {
            id,
            if_addrs,
            credits: 64,
            single_copy: true,
            peer_timeout,
            buffer: 4 << 20,
            ports: None,
            max_connections: 64,
        }
    }

    /// What the socket is bound to: its IP address if it has only one, and else every address.
    pub(in crate::ip) fn listening_ip(&self) -> io::Result<IpAddr> {
        match &self.if_addrs[..] {
            [only] => Ok(only.ip),
            all if all.is_empty() || all.len() > Self::MAX_IF_ADDRS => {
                Err(io::Error::other("it takes from one to eight addresses"))
            }
            all if all.iter().any(|it| it.ip.is_ipv6()) => Ok(Ipv6Addr::UNSPECIFIED.into()),
            _ => Ok(Ipv4Addr::UNSPECIFIED.into()),
        }
    }
}
