//! This host's network interfaces, and the one address of each that an endpoint would publish.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use super::address::{Address, Place};

/// The least MTU that IP promises to hosts.
const MIN_MTU: u16 = 576;

/// A network interface.
#[derive(Clone, Debug)]
pub struct Interface {
    /// As the kernel spells it.
    pub name: String,
    /// Its first IPv4 address, or else its first IPv6 one that is not link-local; or why it is of
    /// no use.
    pub place: Result<Place, &'static str>,
}

/// Every interface of the calling thread's network namespace, in the kernel's order.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let (entries, gateways) = (entries()?, default_routes());
    let asker = UnixDatagram::unbound()?;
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
        let place = match (is_up, usable.min_by_key(|(ip, _)| ip.is_ipv6()), mtu(&asker, name)) {
            (false, ..) | (.., None) => Err("it is down"),
            (_, None, _) => Err("it has no IP address, link-local IPv6 aside"),
            (.., Some(..MIN_MTU)) => Err("its MTU is below 576"),
            (_, Some((ip, prefix)), Some(mtu)) => {
                Ok(Place { ip, prefix, mtu, routed: gateways.contains(name) })
            }
        };
        found.push(Interface { name: name.clone(), place });
    }
    Ok(found)
}

/// The interfaces to use when none is named. Those with a default route are kept before others.
/// Of those kept, a larger MTU comes first, since it marks the network that was built for data.
pub fn preferred(interfaces: &[Interface]) -> Vec<Interface> {
    let mut usable: Vec<_> =
        interfaces.iter().filter_map(|it| Some((it.place.ok()?, it))).collect();
    usable.sort_by_key(|(place, _)| (place.ip.is_loopback(), !place.routed, Reverse(place.mtu)));
    usable.truncate(Address::MAX_PLACES);
    usable.sort_by_key(|(place, _)| (place.ip.is_loopback(), Reverse(place.mtu)));
    usable.into_iter().map(|(_, interface)| interface.clone()).collect()
}

/// The MTU that the kernel now knows for the path to `to`. Nothing is sent.
pub(super) fn path_mtu(to: std::net::SocketAddr) -> Option<u16> {
    let (any, level, option): (IpAddr, _, _) = match to.ip() {
        IpAddr::V4(_) => ([0u8; 4].into(), libc::IPPROTO_IP, libc::IP_MTU),
        IpAddr::V6(_) => ([0u8; 16].into(), libc::IPPROTO_IPV6, libc::IPV6_MTU),
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(to).ok()?;
    super::udp::socket::option(&socket, level, option).ok().map(clamp_mtu)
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

fn mtu(asker: &impl AsRawFd, name: &str) -> Option<u16> {
    // SAFETY: all zeros is a request with an empty name.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as _;
    }
    // SAFETY: the call reads the name, and on success has written the MTU.
    unsafe {
        let answered = libc::ioctl(asker.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) == 0;
        answered.then(|| clamp_mtu(request.ifr_ifru.ifru_mtu))
    }
}

/// What `getifaddrs` lists: an interface alone, or one of its addresses with the prefix length.
struct Entry {
    name: String,
    is_up: bool,
    address: Option<(IpAddr, u8)>,
}

fn entries() -> io::Result<Vec<Entry>> {
    const UP: u32 = (libc::IFF_UP | libc::IFF_LOWER_UP) as u32;
    let (mut list, mut entries) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is read only between the two calls, and its strings and socket addresses are
    // as their types and families say.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return Err(io::Error::last_os_error());
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let prefix = ip_at(entry.ifa_netmask).map(|mask| match mask {
                IpAddr::V4(mask) => mask.to_bits().count_ones() as u8,
                IpAddr::V6(mask) => mask.to_bits().count_ones() as u8,
            });
            entries.push(Entry {
                name: CStr::from_ptr(entry.ifa_name).to_string_lossy().into(),
                is_up: entry.ifa_flags & UP == UP,
                address: ip_at(entry.ifa_addr).zip(prefix),
            });
        }
        libc::freeifaddrs(list);
    }
    Ok(entries)
}

/// # Safety
/// `address` is null, or points to a socket address that is as long as its family says.
unsafe fn ip_at(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(address.sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}
