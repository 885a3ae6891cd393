//! libfabric's structures, as far as the provider reads or writes them.
//!
//! Releases only append to a structure. Tables of functions are with the code that fills them.

mod constants;

use std::ffi::{c_char, c_int, c_void};

pub use self::constants::*;

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// A program's own pointer, which is only handed back.
pub type Context = usize;
/// An index into an address vector.
pub type Addr = u64;

#[repr(C)]
pub struct Provider {
    pub version: u32,
    pub fi_version: u32,
    pub context: [usize; 4],
    pub name: *const c_char,
    pub getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const Info,
        *mut *mut Info,
    ) -> c_int,
    pub fabric: unsafe extern "C" fn(*mut FabricAttr, *mut *mut Fid, Context) -> c_int,
    pub cleanup: Option<extern "C" fn()>,
}

/// The start of every object.
#[repr(C)]
pub struct Fid {
    pub class: usize,
    pub context: Context,
    pub ops: *const c_void,
}

#[repr(C)]
pub struct Info {
    pub next: *mut Info,
    pub caps: u64,
    pub mode: u64,
    pub addr_format: u32,
    pub src_addrlen: usize,
    pub dest_addrlen: usize,
    pub src_addr: *mut c_void,
    pub dest_addr: *mut c_void,
    pub handle: *mut Fid,
    pub tx_attr: *mut TxAttr,
    pub rx_attr: *mut RxAttr,
    pub ep_attr: *mut EpAttr,
    pub domain_attr: *mut DomainAttr,
    pub fabric_attr: *mut FabricAttr,
    pub nic: *mut c_void,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TxAttr {
    pub caps: u64,
    pub mode: u64,
    pub op_flags: u64,
    pub msg_order: u64,
    pub comp_order: u64,
    pub inject_size: usize,
    pub size: usize,
    pub iov_limit: usize,
    pub rma_iov_limit: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RxAttr {
    pub caps: u64,
    pub mode: u64,
    pub op_flags: u64,
    pub msg_order: u64,
    pub comp_order: u64,
    pub total_buffered_recv: usize,
    pub size: usize,
    pub iov_limit: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct EpAttr {
    pub kind: c_int,
    pub protocol: u32,
    pub protocol_version: u32,
    pub max_msg_size: usize,
    pub msg_prefix_size: usize,
    pub max_order_sizes: [usize; 3],
    pub mem_tag_format: u64,
    pub tx_ctx_cnt: usize,
    pub rx_ctx_cnt: usize,
    pub auth_key_size: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct DomainAttr {
    pub domain: *mut Fid,
    pub name: *mut c_char,
    pub threading: c_int,
    pub control_progress: c_int,
    pub data_progress: c_int,
    pub resource_mgmt: c_int,
    pub av_type: c_int,
    pub mr_mode: c_int,
    pub mr_key_size: usize,
    pub cq_data_size: usize,
    pub cq_cnt: usize,
    pub ep_cnt: usize,
    pub tx_ctx_cnt: usize,
    pub rx_ctx_cnt: usize,
    pub max_ep_tx_ctx: usize,
    pub max_ep_rx_ctx: usize,
    pub max_ep_stx_ctx: usize,
    pub max_ep_srx_ctx: usize,
    pub cntr_cnt: usize,
    pub mr_iov_limit: usize,
    pub caps: u64,
    pub mode: u64,
    pub auth_key: *mut u8,
    pub auth_key_size: usize,
    pub max_err_data: usize,
    pub mr_cnt: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct FabricAttr {
    pub fabric: *mut Fid,
    pub name: *mut c_char,
    pub prov_name: *mut c_char,
    pub prov_version: u32,
    pub api_version: u32,
}

#[repr(C)]
pub struct AvAttr {
    pub kind: c_int,
    pub rx_ctx_bits: c_int,
    pub count: usize,
    pub ep_per_node: usize,
    pub name: *const c_char,
    pub map_addr: *mut c_void,
    pub flags: u64,
}

#[repr(C)]
pub struct CqAttr {
    pub size: usize,
    pub flags: u64,
    pub format: c_int,
    pub wait_obj: c_int,
}

#[repr(C)]
pub struct EqAttr {
    pub size: usize,
    pub flags: u64,
    pub wait_obj: c_int,
}

#[repr(C)]
pub struct CntrAttr {
    pub events: c_int,
    pub wait_obj: c_int,
    pub wait_set: *mut c_void,
    pub flags: u64,
}

#[repr(C)]
pub struct MrAttr {
    pub iov: *const libc::iovec,
    pub iov_count: usize,
    pub access: u64,
    pub offset: u64,
    pub requested_key: u64,
    pub context: Context,
}

/// How `fi_msg`, `fi_msg_tagged` and `fi_msg_rma` begin.
#[repr(C)]
pub struct MsgHead {
    pub iov: *const libc::iovec,
    pub desc: *mut c_void,
    pub iov_count: usize,
    pub addr: Addr,
}

#[repr(C)]
pub struct Msg {
    pub head: MsgHead,
    pub context: Context,
    pub data: u64,
}

#[repr(C)]
pub struct MsgTagged {
    pub head: MsgHead,
    pub tag: u64,
    pub ignore: u64,
    pub context: Context,
    pub data: u64,
}

#[repr(C)]
pub struct MsgRma {
    pub head: MsgHead,
    pub rma_iov: *const RmaIov,
    pub rma_iov_count: usize,
    pub context: Context,
}

#[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct RmaIov {
    pub addr: u64,
    pub len: usize,
    pub key: u64,
}

/// `fi_cq_tagged_entry`. Each other format is its first few words.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CqEntry {
    pub context: Context,
    pub flags: u64,
    pub len: usize,
    pub buf: usize,
    pub data: u64,
    pub tag: u64,
}

/// A program's own ends after `err_data` before version 1.5, and before `src_addr` before 1.20.
#[repr(C)]
pub struct CqErrEntry {
    pub entry: CqEntry,
    pub olen: usize,
    pub err: c_int,
    pub prov_errno: c_int,
    pub err_data: *mut c_char,
    pub err_data_size: usize,
    pub src_addr: Addr,
}
