//! A seeded network on a virtual clock. Each host has one socket, and hangs on a switch by a link of
//! its own, in whose queue all that is sent to the host waits its turn.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use tagwire_transports::ip::IfAddr;
use tagwire_transports::ip::udp::{Config, Device, Message, SLOT, Udp};
use tagwire_transports::reliable::{NEVER, Nanos};

pub const MICROSECOND: Nanos = 1000;
pub const MILLISECOND: Nanos = 1000 * MICROSECOND;
pub const SECOND: Nanos = 1000 * MILLISECOND;

const FIRST_IP: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
const PORT: u16 = 9;
const IP_AND_UDP: usize = 28;
const ETHERNET: usize = 14;
/// What the kernel charges a socket for a datagram, beyond its length.
const BOOKKEEPING: usize = 800;

/// The way to a host.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub megabits: u64,
    /// In bytes. What does not fit is dropped.
    pub queue: usize,
    pub delay: Nanos,
    /// Longer packets are dropped. Their senders hear of that only if there is `icmp`.
    pub mtu: u16,
    pub icmp: bool,
    /// The shares of packets that are lost, that come twice, and that are up to `lateness` late.
    pub loss: f64,
    pub duplicates: f64,
    pub reordering: f64,
    pub lateness: Nanos,
}

impl Link {
    pub const CLEAN: Self = Self {
        megabits: 10_000,
        queue: 4 << 20,
        delay: 10 * MICROSECOND,
        mtu: u16::MAX,
        icmp: false,
        loss: 0.0,
        duplicates: 0.0,
        reordering: 0.0,
        lateness: 200 * MICROSECOND,
    };

    /// How long it takes to send so many bytes.
    pub fn time_for(&self, bytes: usize) -> Nanos {
        bytes as Nanos * 8000 / self.megabits
    }
}

struct Host {
    link: Link,
    /// When the link's queue will be empty.
    busy_until: Nanos,
    listens: bool,
    buffer: usize,
    received: VecDeque<Vec<u8>>,
    charged: usize,
    reports: VecDeque<(i32, Vec<u8>)>,
    /// What ICMP has told its kernel of the ways to other hosts.
    mtus: BTreeMap<usize, u16>,
}

pub struct State {
    pub now: Nanos,
    pub random: fastrand::Rng,
    hosts: Vec<Host>,
    /// By time of arrival, then by number: the sender, the receiver and the datagram.
    under_way: BTreeMap<(Nanos, u64), (usize, usize, Vec<u8>)>,
    sent: u64,
}

impl State {
    pub fn link(&mut self, host: usize) -> &mut Link {
        &mut self.hosts[host].link
    }

    /// Puts an IP packet on the link to a host, and says when it arrives, if it does.
    pub fn carry(&mut self, to: usize, len: usize) -> Option<Nanos> {
        let Host { link, busy_until, .. } = &mut self.hosts[to];
        let end = self.now.max(*busy_until) + link.time_for(len + ETHERNET);
        if end - self.now > link.time_for(link.queue) {
            return None;
        }
        *busy_until = end;
        let is_late = self.random.f64() < link.reordering;
        let lateness = if is_late { self.random.u64(..link.lateness) } else { 0 };
        (self.random.f64() >= link.loss).then_some(end + link.delay + lateness)
    }

    fn send(&mut self, from: usize, to: SocketAddr, bytes: &[u8]) -> io::Result<()> {
        let (to, len) = (host_at(to), bytes.len() + IP_AND_UDP);
        let link = self.hosts[to].link;
        if self.hosts[from].mtus.get(&to).is_some_and(|&mtu| len > mtu.into()) {
            return Err(io::Error::from_raw_os_error(libc::EMSGSIZE));
        }
        if len > link.mtu.into() {
            if link.icmp {
                self.hosts[from].mtus.insert(to, link.mtu);
                self.hosts[from].reports.push_back((libc::EMSGSIZE, bytes.into()));
            }
            return Ok(());
        }
        for _ in 0..1 + u8::from(self.random.f64() < link.duplicates) {
            if let Some(at) = self.carry(to, len) {
                self.sent += 1;
                self.under_way.insert((at, self.sent), (from, to, bytes.into()));
            }
        }
        Ok(())
    }

    pub fn next_arrival(&self) -> Nanos {
        self.under_way.first_key_value().map_or(NEVER, |(&(at, _), _)| at)
    }

    /// Whether a host's descriptor would wake a sleeper.
    pub fn is_readable(&self, host: usize) -> bool {
        !(self.hosts[host].received.is_empty() && self.hosts[host].reports.is_empty())
    }

    pub fn advance_to(&mut self, time: Nanos) {
        self.now = self.now.max(time);
        while let Some(first) = self.under_way.first_entry().filter(|it| it.key().0 <= time) {
            let (from, to, bytes) = first.remove();
            let host = &mut self.hosts[to];
            if !host.listens {
                self.hosts[from].reports.push_back((libc::ECONNREFUSED, bytes));
            } else if host.charged < host.buffer {
                host.charged += bytes.len() + BOOKKEEPING;
                host.received.push_back(bytes);
            }
        }
    }
}

fn host_at(address: SocketAddr) -> usize {
    let IpAddr::V4(ip) = address.ip() else { panic!("{address} is no simulated host") };
    (ip.to_bits() - FIRST_IP) as usize
}

#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    pub fn new(seed: u64) -> Self {
        let (random, (hosts, under_way)) = (fastrand::Rng::with_seed(seed), Default::default());
        Self(Arc::new(Mutex::new(State { now: SECOND, random, hosts, under_way, sent: 0 })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Adds a host with an endpoint. `adjust` gets the defaults, with an MTU of 1500.
    pub fn open(&self, link: Link, adjust: impl FnOnce(&mut Config)) -> Udp {
        let host = self.state().hosts.len();
        let ip = Ipv4Addr::from_bits(FIRST_IP + host as u32).into();
        let if_addr = IfAddr { ip, prefix: 8, mtu: 1500, routed: false };
        let mut config = Config::new(self.state().random.u64(..), vec![if_addr]);
        adjust(&mut config);
        let (received, reports, mtus) = Default::default();
        self.state().hosts.push(Host {
            link,
            busy_until: 0,
            listens: true,
            // The kernel grants twice what is asked for.
            buffer: 2 * config.buffer,
            received,
            charged: 0,
            reports,
            mtus,
        });
        Udp::open_on(Box::new(Socket { network: self.clone(), host }), config).unwrap()
    }
}

struct Socket {
    network: Network,
    host: usize,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.stop_listening();
    }
}

impl Device for Socket {
    fn now(&self) -> Nanos {
        self.network.state().now
    }

    fn port(&self) -> io::Result<u16> {
        Ok(PORT)
    }

    fn receive_buffer(&self) -> io::Result<usize> {
        Ok(self.network.state().hosts[self.host].buffer)
    }

    fn segments(&self) -> bool {
        true
    }

    fn path_mtu(&self, to: SocketAddr) -> Option<u16> {
        self.network.state().hosts[self.host].mtus.get(&host_at(to)).copied()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn stop_listening(&self) {
        self.network.state().hosts[self.host].listens = false;
    }

    fn send_one(&self, to: SocketAddr, bytes: &[u8]) -> io::Result<()> {
        self.network.state().send(self.host, to, bytes)
    }

    fn send<'a>(&self, messages: &mut dyn Iterator<Item = Message<'a>>) -> io::Result<usize> {
        let Message { to, bytes, segment } = messages.next().expect("a message");
        assert!(bytes.len() + IP_AND_UDP <= u16::MAX.into());
        assert!(bytes.len().div_ceil(segment.into()) <= 64);
        bytes.chunks(segment.into()).try_for_each(|it| self.send_one(to, it)).map(|()| 1)
    }

    fn receive(&self, slots: &mut [u8], lens: &mut [usize]) -> io::Result<usize> {
        let mut state = self.network.state();
        let host = &mut state.hosts[self.host];
        if let Some(&(code, _)) = host.reports.front() {
            return Err(io::Error::from_raw_os_error(code));
        }
        let mut count = 0;
        while count < lens.len() && !host.received.is_empty() {
            // As the kernel may, it joins one sender's datagrams of one length, and a shorter last.
            let (first, mut len) = (host.received[0].clone(), 0);
            while let Some(bytes) = host.received.pop_front_if(|it| {
                let fits = it.len() <= first.len() && len + it.len() <= SLOT;
                fits && len % first.len() == 0 && it[..16] == first[..16]
            }) {
                slots[count * SLOT + len..][..bytes.len()].copy_from_slice(&bytes);
                (len, host.charged) = (len + bytes.len(), host.charged - bytes.len() - BOOKKEEPING);
            }
            (lens[count], count) = (len, count + 1);
        }
        if count == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(count) }
    }

    fn take_report(&self, quote: &mut [u8]) -> Option<(i32, usize)> {
        let (code, bytes) = self.network.state().hosts[self.host].reports.pop_front()?;
        let len = quote.len().min(bytes.len());
        quote[..len].copy_from_slice(&bytes[..len]);
        Some((code, len))
    }
}
