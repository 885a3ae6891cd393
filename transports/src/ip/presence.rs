//! Asks a kernel whether an endpoint is still there, for a network on which nothing else tells.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use siphasher::sip::SipHasher24;
use zerocopy::IntoBytes;

use super::address::NetNamespace;
use super::fallback::Part;
use crate::fork::CloseOnFork;

/// A name that an endpoint holds in its network namespace, until it is dropped or its process ends.
pub struct Presence {
    _socket: CloseOnFork<UnixDatagram>,
    netns: NetNamespace,
}

fn name(id: u64) -> io::Result<SocketAddr> {
    // Any user can list the names, and the identity is what lets a peer in.
    let hash = SipHasher24::new_with_keys(id, 0).hash(b"presence");
    SocketAddr::from_abstract_name(format!("tagwire-endpoint-{hash:016x}"))
}

impl Presence {
    /// Takes the name of the endpoint with this identity.
    pub fn open(id: u64) -> io::Result<Self> {
        let socket = CloseOnFork::open(|| UnixDatagram::bind_addr(&name(id)?))?;
        Ok(Self { _socket: socket, netns: NetNamespace::this()? })
    }

    /// Its part of the endpoint's address.
    pub fn address(&self) -> &[u8] {
        self.netns.as_bytes()
    }

    /// Whether the endpoint with this identity and part was in our namespace, and is no longer.
    pub fn has_ended(id: u64, address: &[u8]) -> bool {
        let connect = || UnixDatagram::unbound()?.connect_addr(&name(id)?);
        NetNamespace::this().is_ok_and(|ours| ours.as_bytes() == address)
            && connect().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }
}

/// Empty datagrams to an endpoint's UDP port, which its host refuses once that is closed.
pub struct PortProbe(UdpSocket);

impl PortProbe {
    /// Takes the IP parts of our address and of the peer's. `None` if there is no way there.
    pub fn open(ours: &[u8], theirs: &[u8]) -> Option<Self> {
        let (ours, theirs) = (Part::parse(ours).ok()?, Part::parse(theirs).ok()?);
        let to = ours.udp.destination_of(&theirs.udp).ok().filter(|_| ours.shares(&theirs)[0])?.to;
        let any: IpAddr =
            if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(to).and_then(|()| socket.set_nonblocking(true)).ok()?;
        Some(Self(socket))
    }

    /// Sends another, and says whether the last was refused. A firewall may refuse it too.
    pub fn is_refused(&self) -> bool {
        self.0.send(&[]).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }
}
