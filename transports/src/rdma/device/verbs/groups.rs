//! Membership of multicast groups, through librdmacm, which is loaded at the first join.
//!
//! On InfiniBand the kernel asks the subnet administrator, and the port is named by its GID, so no
//! IP interface is needed. On RoCE it announces the group by IGMP or MLD. The library is given no
//! queue pair, so attaching one is left to this module.

use std::ffi::{OsStr, c_int, c_void};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;

use super::cm::*;
use super::object::{Owned, check, errno};
use super::port::Port;
use super::sys::{ibv_ah_attr, ibv_qp};
use crate::rdma::device::{Error, GROUP_QKEY, LinkLayer, Result};

const ANSWER_WAIT_MS: c_int = 30_000;

/// A loaded librdmacm. Tests load a stand-in by its path.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Manager(&'static Functions);

impl Manager {
    pub(super) fn system() -> Result<Self> {
        static SYSTEM: OnceLock<Result<Manager>> = OnceLock::new();
        // SAFETY: this is the name under which rdma-core keeps its interface stable.
        SYSTEM.get_or_init(|| unsafe { Self::load("librdmacm.so.1") }).clone()
    }

    /// Loads a library for good.
    ///
    /// # Safety
    /// If it exists, it implements the functions of librdmacm that it exports.
    pub unsafe fn load(path: impl AsRef<OsStr>) -> Result<Self> {
        // SAFETY: the caller guarantees the library.
        let functions = unsafe { Functions::load(path.as_ref()) }.map_err(|error| {
            Error::Unsupported(format!("multicast needs librdmacm; install it ({error})"))
        })?;
        Ok(Self(Box::leak(Box::new(functions))))
    }
}

struct Channel(NonNull<rdma_event_channel>, &'static Functions);

// SAFETY: librdmacm ties no object to a thread.
unsafe impl Send for Channel {}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: this is its last use. It only closes a descriptor, so a forked child may too.
        unsafe { (self.1.rdma_destroy_event_channel)(self.0.as_ptr()) }
    }
}

impl Channel {
    /// Waits for the one event that a join gives, and returns the way to the group.
    fn answer(&self) -> Result<ibv_ah_attr> {
        let refused = |why: &str| {
            Error::Unsupported(format!(
                "{why}; check the subnet manager and its limit on multicast groups"
            ))
        };
        // SAFETY: the channel is live.
        let fd = unsafe { self.0.as_ref() }.fd;
        let mut wanted = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        loop {
            // SAFETY: the pointer is to one live structure.
            match unsafe { libc::poll(&mut wanted, 1, ANSWER_WAIT_MS) } {
                0 => return Err(refused("the join was not answered")),
                1.. => break,
                _ if errno() == libc::EINTR => {}
                _ => return Err(Error::Os { call: "poll", errno: errno() }),
            }
        }
        let mut event = null_mut();
        // SAFETY: the channel is live, and the event is copied before it is given back.
        let rdma_cm_event { event, status, ud, .. } = unsafe {
            check("rdma_get_cm_event", (self.1.rdma_get_cm_event)(self.0.as_ptr(), &mut event))?;
            let copy = event.read();
            (self.1.rdma_ack_cm_event)(event);
            copy
        };
        if event != RDMA_CM_EVENT_MULTICAST_JOIN || status != 0 {
            let cause = std::io::Error::from_raw_os_error(status.saturating_abs());
            return Err(refused(&format!("the join was refused: {cause}")));
        }
        if ud.qkey != GROUP_QKEY.get() {
            return Err(Error::Unsupported(
                "other software uses that group, with another key; choose another".into(),
            ));
        }
        Ok(ud.ah_attr)
    }
}

/// A port's place in a group, with one queue pair attached. Dropping it ends both.
pub(super) struct Membership {
    qp: *mut ibv_qp,
    pub path: ibv_ah_attr,
    maker: u32,
    /// Destroying it leaves the group. It comes before its channel.
    _id: Owned<rdma_cm_id>,
    channel: Channel,
}

// SAFETY: libibverbs ties no queue pair to a thread.
unsafe impl Send for Membership {}

impl Membership {
    /// # Safety
    /// The queue pair is of this port, and outlives the result.
    pub unsafe fn join(
        Manager(cm): Manager,
        port: &Port,
        qp: &Owned<ibv_qp>,
        group: u16,
    ) -> Result<Self> {
        let [mut ours, mut theirs] = addresses(port, group)?;
        // SAFETY: it has no precondition.
        let channel = NonNull::new(unsafe { (cm.rdma_create_event_channel)() }).ok_or_else(|| {
            let cause = std::io::Error::last_os_error();
            Error::Unsupported(format!(
                "librdmacm cannot start: {cause}; load the kernel's rdma_ucm module, and check that \
                 this user can write /dev/infiniband/rdma_cm"
            ))
        })?;
        let (channel, mut id) = (Channel(channel, cm), null_mut());
        // SAFETY: the channel outlives the identifier, and the addresses are live during the calls.
        let id = unsafe {
            check(
                "rdma_create_id",
                (cm.rdma_create_id)(channel.0.as_ptr(), &mut id, null_mut(), DATAGRAM_PORT_SPACE),
            )?;
            let id = Owned::new(id, cm.rdma_destroy_id)
                .map_err(|errno| Error::Os { call: "rdma_create_id", errno })?;
            check("rdma_bind_addr", (cm.rdma_bind_addr)(id.as_ptr(), ours.as_ptr()))?;
            check(
                "rdma_join_multicast",
                (cm.rdma_join_multicast)(id.as_ptr(), theirs.as_ptr(), null_mut()),
            )?;
            id
        };
        let (path, qp) = (channel.answer()?, qp.as_ptr());
        // SAFETY: the queue pair is live.
        check("ibv_attach_mcast", unsafe { (cm.ibv_attach_mcast)(qp, &path.grh.dgid, path.dlid) })?;
        Ok(Self { qp, path, maker: std::process::id(), _id: id, channel })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.maker == std::process::id() {
            // SAFETY: the queue pair outlives this. A failure leaves the rest to the kernel.
            unsafe {
                (self.channel.1.ibv_detach_mcast)(self.qp, &self.path.grh.dgid, self.path.dlid)
            };
        }
    }
}

#[repr(C)]
union SocketAddress {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
    ib: sockaddr_ib,
}

impl SocketAddress {
    fn as_ptr(&mut self) -> *mut c_void {
        std::ptr::from_mut(self).cast()
    }

    fn ip(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(ip) => {
                let sin_addr = libc::in_addr { s_addr: ip.to_bits().to_be() };
                Self {
                    v4: libc::sockaddr_in {
                        sin_family: libc::AF_INET as _,
                        sin_port: 0,
                        sin_addr,
                        sin_zero: [0; 8],
                    },
                }
            }
            IpAddr::V6(ip) => {
                let (sin6_family, sin6_addr) =
                    (libc::AF_INET6 as _, libc::in6_addr { s6_addr: ip.octets() });
                Self {
                    v6: libc::sockaddr_in6 {
                        sin6_family,
                        sin6_port: 0,
                        sin6_flowinfo: 0,
                        sin6_addr,
                        sin6_scope_id: 0,
                    },
                }
            }
        }
    }
}

/// The port's address and the group's.
fn addresses(port: &Port, group: u16) -> Result<[SocketAddress; 2]> {
    // "tw", where a group's GID has its user's signature.
    const SIGNATURE: u16 = 0x7477;
    let (gid, [high, low]) = (Ipv6Addr::from(port.address().gid.0), group.to_be_bytes());
    if port.info.link == LinkLayer::Efa {
        return Err(Error::Unsupported("EFA has no multicast".into()));
    }
    if port.info.link == LinkLayer::Ethernet {
        let theirs = match gid.to_canonical() {
            IpAddr::V4(_) => Ipv4Addr::new(239, 192, high, low).into(),
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                let why = "it has only a link-local GID; give its interface an IP address";
                return Err(Error::Unsupported(why.into()));
            }
            IpAddr::V6(_) => Ipv6Addr::new(0xff15, 0, 0, 0, 0, 0, SIGNATURE, group).into(),
        };
        return Ok([gid.to_canonical(), theirs].map(SocketAddress::ip));
    }
    // Full and limited members of a partition have to name the same group.
    let (partition, sib_pkey) = (port.info.pkey.to_full().0, port.info.pkey.0.to_be());
    Ok([gid, Ipv6Addr::new(0xff12, SIGNATURE, partition, 0, 0, 0, 0, group)].map(|gid| {
        SocketAddress {
            ib: sockaddr_ib {
                sib_family: AF_IB,
                sib_pkey,
                sib_flowinfo: 0,
                sib_addr: gid.octets(),
                sib_sid: DATAGRAM_SERVICE_ID.to_be(),
                sib_sid_mask: RDMA_IB_IP_PS_MASK.to_be(),
                sib_scope_id: 0,
            },
        }
    }))
}
