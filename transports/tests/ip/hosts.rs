//! Two hosts for one thread: network namespaces that a few cables join.

use std::fs::File;
use std::os::fd::AsRawFd;

use tagwire_transports::ip::tcp::Tcp;
use tagwire_transports::ip::udp::Udp;
use tagwire_transports::ip::{self, Config, Ip};
use tagwire_transports::{Fault, Handle, Link, LinkId, PeerId, Sink};

use super::*;
use crate::udp::namespaces::sh;

/// The namespaces of the calling thread's hosts.
type Hosts = [File; 2];

thread_local! {
    static HOSTS: std::cell::OnceCell<Hosts> = const { std::cell::OnceCell::new() };
}

fn enter(host: usize) {
    let fd = HOSTS.with(|hosts| hosts.get().unwrap()[host].as_raw_fd());
    // SAFETY: a system call with no pointer.
    assert_eq!(unsafe { libc::setns(fd, libc::CLONE_NEWNET) }, 0);
}

/// Runs a script on each host, with `$n` as 1 and as 2.
pub fn on_both(script: &str) {
    for host in 0..2 {
        enter(host);
        sh(&format!("n={}; {script}", host + 1));
    }
}

/// Adds a rule for what arrives on a host, or with `None`, on both.
pub fn filter(host: Option<usize>, rule: &str) {
    let is_meant = host.map_or("true".into(), |host| format!("[ $n = {} ]", host + 1));
    on_both(&format!(
        "! {is_meant} || nft 'add table inet t; \
         add chain inet t c {{ type filter hook input priority 0; }}; add rule inet t c {rule}'"
    ));
}

/// Makes the thread's own namespace the first host, and another the second. `data0` joins them with
/// 10.1.0.0/24, and `admin0` with 10.2.0.0/24.
pub fn make() {
    let this = || File::open("/proc/thread-self/ns/net").unwrap();
    let first = this();
    // SAFETY: a system call with no pointer.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
    let there = format!("/proc/{}/fd/{}", std::process::id(), first.as_raw_fd());
    for link in ["data0", "admin0"] {
        sh(&format!("ip link add {link} type veth peer name {link} netns {there}"));
    }
    HOSTS.with(|hosts| hosts.set([first, this()]).unwrap());
    on_both(
        "ip address add 10.1.0.$n/24 dev data0; ip address add 10.2.0.$n/24 dev admin0
         for link in lo data0 admin0; do ip link set $link up; done",
    );
    // The kernel brings a link into use a moment after both its ends are up.
    on_both("while ip link show up | grep -q 'NO-CARRIER\\|state DOWN'; do sleep 0.01; done");
}

/// A transport that makes each call on its own host, since tcp opens sockets as it goes.
pub struct OnHost(pub Ip, usize);

impl OnHost {
    pub fn ip(&mut self) -> &mut Ip {
        enter(self.1);
        &mut self.0
    }
}

/// The first endpoint is on the first host, and the others on the second. `PROTOCOLS` has a bit for
/// udp and one for tcp.
#[derive(Default)]
pub struct TwoHosts<const PROTOCOLS: u8 = 3>(usize);

impl<const PROTOCOLS: u8> Rig for TwoHosts<PROTOCOLS> {
    type Transport = OnHost;

    fn open(&mut self, credits: u32) -> (OnHost, Vec<u8>) {
        let host = std::mem::replace(&mut self.0, 1);
        enter(host);
        let interfaces = ip::preferred(&ip::interfaces().unwrap());
        let if_addrs = interfaces.iter().map(|it| it.if_addr.unwrap()).collect();
        let peer_timeout = Duration::MAX;
        let config = Config { if_addrs, peer_timeout, ..crate::udp::config(credits, 0) };
        let udp = (PROTOCOLS & 1 != 0).then(|| Udp::open(config.clone()).unwrap());
        let tcp = (PROTOCOLS & 2 != 0).then(|| Tcp::open(&config).unwrap());
        let ip = Ip::new(&config, udp, tcp).unwrap();
        let address = ip.address().to_vec();
        (OnHost(ip, host), address)
    }

    fn step(&mut self, idle: bool) {
        step(idle);
    }
}

macro_rules! pass_on {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        $(fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
            self.ip().$name($($argument),*)
        })*
    };
}

impl Transport for OnHost {
    pass_on! {
        fn set_introduction(address: &[u8]);
        fn connect(peer: PeerId, address: &[u8]) -> Link;
        fn send_with(link: LinkId, lane: Lane, want: usize, fill: impl FnOnce(&mut [u8]) -> (Header, usize)) -> bool;
        fn send(link: LinkId, header: Header, payload: &[u8]) -> bool;
        fn retract(link: LinkId, handle: Handle);
        fn poll(sink: &mut impl Sink) -> bool;
        fn arm() -> Duration;
        fn disconnect(link: LinkId, fault: Fault);
        fn finish() -> bool;
        fn shut_down();
    }

    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.ip().expose(link, data, len) }
    }

    unsafe fn fetch(
        &mut self,
        link: LinkId,
        from: Handle,
        to: *mut u8,
        len: usize,
        token: u32,
    ) -> bool {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.ip().fetch(link, from, to, len, token) }
    }

    fn descriptors(&self) -> Vec<std::os::fd::BorrowedFd<'_>> {
        self.0.descriptors()
    }
}
