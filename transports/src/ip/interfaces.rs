//! This host's network interfaces, and the one address of each that an endpoint would publish.

use std::cmp::Reverse;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::sockopt::IpMtu;
use nix::sys::socket::{SockaddrStorage, getsockopt};

use super::address::{Address, IfAddr};
use super::sockopt::Ipv6Mtu;

/// The least MTU that IP promises to hosts.
const MIN_MTU: u16 = 576;

/// A network interface.
#[derive(Clone, Debug)]
pub struct Interface {
    /// As the kernel spells it.
    pub name: String,
    /// Its first IPv4 address, or else its first IPv6 one that is not link-local; or why it is of
    /// no use.
    pub if_addr: Result<IfAddr, &'static str>,
}

/// Every interface of the calling thread's network namespace, in the kernel's order.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let entries: Vec<_> = getifaddrs()?.map(Entry::from).collect();
    let gateways = default_routes();
    let ioctl_socket = UnixDatagram::unbound()?;
    let mut found: Vec<Interface> = Vec::new();
    for Entry { name, is_up, .. } in &entries {
        if found.iter().any(|known| known.name == *name) {
            continue;
        }
        let addresses = entries.iter().filter(|it| it.name == *name).filter_map(|it| it.address);
        let usable = addresses.filter(|(ip, _)| match ip {
            IpAddr::V4(_) => true,
            IpAddr::V6(ip) => !ip.is_unicast_link_local(),
        });
        let if_addr =
            match (is_up, usable.min_by_key(|(ip, _)| ip.is_ipv6()), mtu(&ioctl_socket, name)) {
                (false, ..) | (.., None) => Err("it is down"),
                (_, None, _) => Err("it has no IP address, link-local IPv6 aside"),
                (.., Some(..MIN_MTU)) => Err("its MTU is below 576"),
                (_, Some((ip, prefix)), Some(mtu)) => {
                    Ok(IfAddr { ip, prefix, mtu, routed: gateways.contains(name) })
                }
            };
        found.push(Interface { name: name.clone(), if_addr });
    }
    Ok(found)
}

/// The interfaces to use when none is named. Those with a default route are kept before others.
/// Of those kept, a larger MTU comes first, since it marks the network that was built for data.
pub fn preferred(interfaces: &[Interface]) -> Vec<Interface> {
    let mut usable: Vec<_> =
        interfaces.iter().filter_map(|it| Some((it.if_addr.ok()?, it))).collect();
    usable.sort_by_key(|(if_addr, _)| {
        (if_addr.ip.is_loopback(), !if_addr.routed, Reverse(if_addr.mtu))
    });
    usable.truncate(Address::MAX_IF_ADDRS);
    usable.sort_by_key(|(if_addr, _)| (if_addr.ip.is_loopback(), Reverse(if_addr.mtu)));
    usable.into_iter().map(|(_, interface)| interface.clone()).collect()
}

/// The MTU that the kernel now knows for the path to `to`. Nothing is sent.
pub(super) fn path_mtu(to: std::net::SocketAddr) -> Option<u16> {
    let any: IpAddr = if to.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(to).ok()?;
    let mtu = if to.is_ipv4() { getsockopt(&socket, IpMtu) } else { getsockopt(&socket, Ipv6Mtu) };
    mtu.ok().map(clamp_mtu)
}

fn clamp_mtu(mtu: i32) -> u16 {
    mtu.try_into().unwrap_or(u16::MAX)
}

/// The names of the interfaces that a default route leads out of.
fn default_routes() -> Vec<String> {
    let mut names = Vec::new();
    // The columns of the name and of the mask or the prefix length.
    for (table, name, mask) in [("route", 0, 7), ("ipv6_route", 9, 1)] {
        let text = std::fs::read_to_string(format!("/proc/thread-self/net/{table}"));
        for line in text.unwrap_or_default().lines() {
            let columns: Vec<_> = line.split_whitespace().collect();
            if columns.get(mask).is_some_and(|mask| mask.bytes().all(|digit| digit == b'0')) {
                names.extend(columns.get(name).map(ToString::to_string));
            }
        }
    }
    names
}

fn mtu(ioctl_socket: &impl AsRawFd, name: &str) -> Option<u16> {
    // SAFETY: all zeros is a request with an empty name.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as _;
    }
    // SAFETY: the call reads the name, and on success has written the MTU.
    unsafe {
        let answered =
            libc::ioctl(ioctl_socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) == 0;
        answered.then(|| clamp_mtu(request.ifr_ifru.ifru_mtu))
    }
}

/// What `getifaddrs` lists: an interface alone, or one of its addresses with the prefix length.
struct Entry {
    name: String,
    is_up: bool,
    address: Option<(IpAddr, u8)>,
}

impl From<InterfaceAddress> for Entry {
    fn from(entry: InterfaceAddress) -> Self {
        let prefix = entry.netmask.and_then(ip_of).map(|mask| match mask {
            IpAddr::V4(mask) => mask.to_bits().count_ones() as u8,
            IpAddr::V6(mask) => mask.to_bits().count_ones() as u8,
        });
        Self {
            name: entry.interface_name,
            is_up: entry.flags.contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_LOWER_UP),
            address: entry.address.and_then(ip_of).zip(prefix),
        }
    }
}

fn ip_of(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|it| it.ip().into()))
}
