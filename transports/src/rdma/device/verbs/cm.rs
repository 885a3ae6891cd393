//! The little of librdmacm's interface that multicast uses, under its headers' names unless a
//! comment gives them. A test holds it against those headers.

#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{OsStr, c_int, c_uint, c_void};

use super::sys::{ibv_ah_attr, ibv_gid, ibv_qp};

pub const AF_IB: u16 = 27;
/// `RDMA_PS_UDP`, which selects UD queue pairs.
pub const DATAGRAM_PORT_SPACE: c_uint = 0x111;
pub const RDMA_CM_EVENT_MULTICAST_JOIN: c_uint = 12;
/// `RDMA_IB_IP_PS_UDP`.
pub const DATAGRAM_SERVICE_ID: u64 = 0x111_0000;
pub const RDMA_IB_IP_PS_MASK: u64 = !0xffff;

#[repr(C)]
pub struct rdma_cm_id([u8; 0]);

#[repr(C)]
pub struct rdma_event_channel {
    pub fd: c_int,
}

#[repr(C)]
pub struct rdma_ud_param {
    pub private_data: *const c_void,
    pub private_data_len: u8,
    pub ah_attr: ibv_ah_attr,
    pub qp_num: u32,
    pub qkey: u32,
}

/// With the larger member of its union.
#[repr(C)]
pub struct rdma_cm_event {
    pub id: *mut rdma_cm_id,
    pub listen_id: *mut rdma_cm_id,
    pub event: c_uint,
    pub status: c_int,
    pub ud: rdma_ud_param,
}

/// All but the family and the scope are in network byte order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct sockaddr_ib {
    pub sib_family: u16,
    pub sib_pkey: u16,
    pub sib_flowinfo: u32,
    pub sib_addr: [u8; 16],
    pub sib_sid: u64,
    pub sib_sid_mask: u64,
    pub sib_scope_id: u64,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Functions {
            _library: libloading::Library,
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            /// # Safety
            /// If the library exists, the functions that it has are these.
            pub unsafe fn load(path: &OsStr) -> Result<Self, libloading::Error> {
                // SAFETY: the caller guarantees the library, which is kept with its functions.
                unsafe {
                    let library = libloading::Library::new(path)?;
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    rdma_create_event_channel() -> *mut rdma_event_channel;
    rdma_destroy_event_channel(*mut rdma_event_channel);
    rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, c_uint) -> c_int;
    rdma_destroy_id(*mut rdma_cm_id) -> c_int;
    rdma_bind_addr(*mut rdma_cm_id, *mut c_void) -> c_int;
    rdma_join_multicast(*mut rdma_cm_id, *mut c_void, *mut c_void) -> c_int;
    rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    // The loader finds these in libibverbs, on which librdmacm depends.
    ibv_attach_mcast(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
    ibv_detach_mcast(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
}
