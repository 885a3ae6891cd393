//! This host's network interfaces, and which of their addresses an endpoint publishes.

use std::cmp::Reverse;
use std::io;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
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

/// A network interface, with one of its addresses.
#[derive(Clone, Debug)]
pub struct Interface {
    /// As the kernel spells it.
    pub name: String,
    /// An address other than a link-local IPv6 one, or why the interface is of no use.
    pub if_addr: Result<IfAddr, &'static str>,
}

/// Every interface of the calling thread's network namespace, in the kernel's order, once for each
/// of its addresses. IPv4 comes first.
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
        let mut usable: Vec<_> = usable.collect();
        usable.sort_by_key(|(ip, _)| ip.is_ipv6());
        let routed = gateways.contains(name);
        let if_addrs = match (is_up, mtu(&ioctl_socket, name)) {
            (false, _) | (_, None) => vec![Err("it is down")],
            _ if usable.is_empty() => vec![Err("it has no IP address, link-local IPv6 aside")],
            (_, Some(..MIN_MTU)) => vec![Err("its MTU is below 576")],
            (_, Some(mtu)) => {
                usable.iter().map(|&(ip, prefix)| Ok(IfAddr { ip, prefix, mtu, routed })).collect()
            }
        };
        found.extend(if_addrs.into_iter().map(|if_addr| Interface { name: name.clone(), if_addr }));
    }
    Ok(found)
}

/// The usable ones, the best first. A larger MTU marks the network that was built for data; then
/// come default routes, and each interface's first address. One loopback address is enough.
pub fn preferred(interfaces: &[Interface]) -> Vec<Interface> {
    let mut usable = Vec::new();
    for (nth, interface) in interfaces.iter().enumerate() {
        let Ok(IfAddr { ip, mtu, routed, .. }) = interface.if_addr else { continue };
        let is_second = interfaces[..nth].iter().any(|it| it.name == interface.name);
        usable.push(((ip.is_loopback(), Reverse(mtu), is_second, !routed), interface));
    }
    usable.sort_by_key(|&(rank, _)| rank);
    usable.truncate(usable.iter().filter(|((is_loopback, ..), _)| !is_loopback).count() + 1);
    usable.into_iter().map(|(_, interface)| interface.clone()).collect()
}

/// Leaves as many of these addresses as an endpoint can publish in `room` bytes, in their order.
/// If some have to go, those of the host's `own_name` are kept first, then one for each interface,
/// and routed ones before others.
pub fn fit(all: &mut Vec<(String, IfAddr)>, room: usize, own_name: impl FnOnce() -> Vec<IpAddr>) {
    let len = |all: &[(String, IfAddr)]| all.iter().map(|it| it.1.encoded_len()).sum::<usize>();
    let fits =
        |all: &[_]| all.len() <= Address::MAX_IF_ADDRS && Address::FIXED_LEN + len(all) <= room;
    if fits(all) {
        return;
    }
    let own = own_name();
    let mut by_worth = all.clone();
    by_worth.sort_by_key(|(name, IfAddr { ip, routed, .. })| {
        let is_second = all.iter().find(|it| it.0 == *name).is_some_and(|it| it.1.ip != *ip);
        (ip.is_loopback(), !own.contains(ip), is_second, !routed)
    });
    let mut kept = Vec::new();
    for next in by_worth {
        kept.push(next);
        kept.truncate(kept.len() - usize::from(!fits(&kept)));
    }
    all.retain(|it| kept.contains(it));
}

/// What the host's name resolves to. This may wait for a name server.
pub fn own_name_addresses() -> Vec<IpAddr> {
    let name = nix::unistd::gethostname().unwrap_or_default();
    let found = (&*name.to_string_lossy(), 0).to_socket_addrs();
    found.into_iter().flatten().map(|it| it.ip()).collect()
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
