//! `fi_getinfo`: what the provider offers, and the refusal of hints that ask for more.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use tagwire::NAME_LEN;

use crate::NAME;
use crate::abi::*;
use crate::endpoint::bits::TAG;
use crate::endpoint::{INJECT_SIZE, IOV_LIMIT, MAX_MESSAGE, RECV_DEFAULTS, SEND_DEFAULTS};
use crate::handle::{Result, guarded, require};
use crate::queue::LONGEST_EXPLANATION;

const KINDS: u64 = FI_MSG | FI_TAGGED;
const DIRECTIONS: u64 = FI_SEND | FI_RECV;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const TX_CAPS: u64 = KINDS | FI_SEND;
const RX_CAPS: u64 = KINDS | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
const CAPS: u64 = TX_CAPS | RX_CAPS | REACH;

const PROTOCOL: u32 = FI_PROV_SPECIFIC | u16::from_be_bytes(*b"tw") as u32;
const CQ_DATA_SIZE: usize = 4;
/// Queues grow, and only memory limits the objects. These are what a program may plan with.
const DEPTH: usize = 1 << 16;
const MOST: usize = 1 << 24;
const OBJECTS: usize = 1024;
/// More than any release's structure takes, since `fi_dupinfo` copies its own idea of one.
const STRUCTURE_ROOM: usize = 1024;

/// An `fi_info` by value. A part that is missing is all zeros, which asks for nothing.
#[derive(Default)]
pub struct Attributes {
    pub caps: u64,
    pub tx: TxAttr,
    pub rx: RxAttr,
    pub ep: EpAttr,
    pub domain: DomainAttr,
    destination: Option<[u8; NAME_LEN]>,
}

/// # Safety
/// It is null or a string.
pub unsafe fn is_ours(name: *const c_char) -> bool {
    // SAFETY: as promised.
    name.is_null()
        || unsafe { CStr::from_ptr(name) }.to_bytes().eq_ignore_ascii_case(NAME.to_bytes())
}

impl Attributes {
    /// Refuses addresses and names that are another provider's.
    ///
    /// # Safety
    /// Its pointers are null or valid.
    pub unsafe fn read(info: &Info) -> Option<Self> {
        // SAFETY: as promised.
        unsafe {
            let domain = info.domain_attr.as_ref().copied().unwrap_or_default();
            let fabric = info.fabric_attr.as_ref().copied().unwrap_or_default();
            let destination = match info.dest_addrlen {
                _ if info.dest_addr.is_null() => None,
                NAME_LEN => Some(info.dest_addr.cast::<[u8; NAME_LEN]>().read()),
                _ => return None,
            };
            let fits = info.addr_format == 0
                && info.src_addr.is_null()
                && destination.is_none_or(|name| tagwire::raw::check_name(&name).is_ok())
                && is_ours(domain.name)
                && is_ours(fabric.name);
            fits.then(|| Self {
                caps: info.caps,
                tx: info.tx_attr.as_ref().copied().unwrap_or_default(),
                rx: info.rx_attr.as_ref().copied().unwrap_or_default(),
                ep: info.ep_attr.as_ref().copied().unwrap_or_default(),
                domain,
                destination,
            })
        }
    }

    /// Whether the provider has all that these ask for.
    pub fn can_be_met(&self) -> bool {
        let Self { caps, tx, rx, ep, domain, .. } = self;
        let flags = [
            (*caps, CAPS),
            (tx.caps, CAPS),
            (rx.caps, CAPS),
            (domain.caps, REACH),
            (tx.op_flags, SEND_DEFAULTS),
            (rx.op_flags, RECV_DEFAULTS),
            (tx.msg_order | rx.msg_order, FI_ORDER_SAS),
            (tx.comp_order | rx.comp_order, 0),
            (ep.mem_tag_format, TAG),
        ];
        let sizes = [
            (tx.inject_size, INJECT_SIZE),
            (tx.size.max(rx.size).max(domain.mr_cnt), MOST),
            (tx.iov_limit.max(rx.iov_limit), IOV_LIMIT),
            (ep.max_msg_size, MAX_MESSAGE),
            (ep.max_order_sizes.into_iter().fold(tx.rma_iov_limit, usize::max), 0),
            (ep.tx_ctx_cnt.max(ep.rx_ctx_cnt), 1),
            (ep.protocol_version as usize, 1),
            (ep.auth_key_size.max(domain.auth_key_size), 0),
            (domain.cq_data_size, CQ_DATA_SIZE),
            (domain.mr_key_size, size_of::<u64>()),
            (domain.mr_iov_limit, 1),
            (domain.cq_cnt.max(domain.ep_cnt).max(domain.cntr_cnt), OBJECTS),
            (domain.tx_ctx_cnt.max(domain.rx_ctx_cnt), OBJECTS),
            (domain.max_ep_tx_ctx.max(domain.max_ep_rx_ctx), 1),
            (domain.max_ep_stx_ctx.max(domain.max_ep_srx_ctx), 0),
            (domain.max_err_data, LONGEST_EXPLANATION),
        ];
        let old_modes = domain.mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE);
        flags.iter().all(|(wanted, offered)| wanted & !offered == 0)
            && sizes.iter().all(|(wanted, offered)| wanted <= offered)
            && [0, FI_EP_RDM].contains(&ep.kind)
            && [0, PROTOCOL].contains(&ep.protocol)
            && (0..=FI_THREAD_ENDPOINT).contains(&domain.threading)
            && (0..=FI_PROGRESS_CONTROL_UNIFIED).contains(&domain.control_progress)
            // Messages move by themselves, but completions and multi-receive buffers need calls.
            && [0, FI_PROGRESS_MANUAL].contains(&domain.data_progress)
            && (0..=FI_RM_ENABLED).contains(&domain.resource_mgmt)
            && (0..=FI_AV_TABLE).contains(&domain.av_type)
            && (old_modes == 0 || [FI_MR_BASIC, FI_MR_SCALABLE].contains(&domain.mr_mode))
    }

    /// What is offered for these hints.
    fn answer(&self, api: u32) -> Self {
        let Self { tx, rx, ep, domain, destination, .. } = *self;
        let or = |wanted, default| if wanted == 0 { default } else { wanted };
        let either = |wanted: u64, group| if wanted & group == 0 { group } else { 0 };
        let wanted = if self.caps == 0 { CAPS } else { self.caps | tx.caps | rx.caps };
        let caps = wanted | either(wanted, KINDS) | either(wanted, DIRECTIONS) | REACH;
        let side = |direction, all| if caps & direction == 0 { 0 } else { caps & all };
        let mr_mode = match domain.mr_mode {
            mode @ (FI_MR_BASIC | FI_MR_SCALABLE) => mode,
            _ if api < version(1, 5) => FI_MR_SCALABLE,
            _ => 0,
        };
        let tx = TxAttr {
            caps: side(FI_SEND, TX_CAPS),
            op_flags: tx.op_flags,
            msg_order: FI_ORDER_SAS,
            inject_size: INJECT_SIZE,
            size: tx.size.max(DEPTH),
            iov_limit: IOV_LIMIT,
            ..TxAttr::default()
        };
        let rx = RxAttr {
            caps: side(FI_RECV, RX_CAPS),
            op_flags: rx.op_flags,
            msg_order: FI_ORDER_SAS,
            size: rx.size.max(DEPTH),
            iov_limit: IOV_LIMIT,
            ..RxAttr::default()
        };
        let ep = EpAttr {
            kind: FI_EP_RDM,
            protocol: PROTOCOL,
            protocol_version: 1,
            max_msg_size: MAX_MESSAGE,
            mem_tag_format: tag_format(ep.mem_tag_format),
            tx_ctx_cnt: 1,
            rx_ctx_cnt: 1,
            ..EpAttr::default()
        };
        let domain = DomainAttr {
            threading: or(domain.threading, FI_THREAD_SAFE),
            control_progress: or(domain.control_progress, FI_PROGRESS_AUTO),
            data_progress: FI_PROGRESS_MANUAL,
            resource_mgmt: FI_RM_ENABLED,
            av_type: or(domain.av_type, FI_AV_TABLE),
            mr_mode,
            mr_key_size: size_of::<u64>(),
            cq_data_size: CQ_DATA_SIZE,
            cq_cnt: OBJECTS,
            ep_cnt: OBJECTS,
            tx_ctx_cnt: OBJECTS,
            rx_ctx_cnt: OBJECTS,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            cntr_cnt: OBJECTS,
            mr_iov_limit: 1,
            caps: REACH,
            max_err_data: LONGEST_EXPLANATION,
            mr_cnt: MOST,
            ..DomainAttr::default()
        };
        Self { caps, tx, rx, ep, domain, destination }
    }

    /// Makes the `fi_info`, all of whose parts `fi_freeinfo` gives to `free`.
    fn allocate(self) -> *mut Info {
        let name = || allocate(*b"tagwire\0").cast();
        allocate(Info {
            next: ptr::null_mut(),
            caps: self.caps,
            mode: 0,
            addr_format: 0,
            src_addrlen: 0,
            dest_addrlen: self.destination.map_or(0, |name| name.len()),
            src_addr: ptr::null_mut(),
            dest_addr: self.destination.map_or(ptr::null_mut(), allocate).cast(),
            handle: ptr::null_mut(),
            tx_attr: allocate(self.tx),
            rx_attr: allocate(self.rx),
            ep_attr: allocate(self.ep),
            domain_attr: allocate(DomainAttr { name: name(), ..self.domain }),
            fabric_attr: allocate(FabricAttr { name: name(), ..FabricAttr::default() }),
            nic: ptr::null_mut(),
        })
    }
}

/// Any mask works, so a program's own fields serve. Without any, each bit is a field.
fn tag_format(wanted: u64) -> u64 {
    /// Lower values name a convention, such as `FI_TAG_MPI`.
    const FIRST_LAYOUT: u64 = 1 << 16;
    const ALTERNATING: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    if wanted < FIRST_LAYOUT { ALTERNATING >> TAG.leading_zeros() } else { wanted }
}

/// A structure from `calloc`, with zeros after it.
fn allocate<T>(value: T) -> *mut T {
    const { assert!(size_of::<T>() <= STRUCTURE_ROOM) };
    // SAFETY: the block is large enough, and aligned for anything.
    unsafe {
        let block = libc::calloc(1, STRUCTURE_ROOM).cast::<T>();
        assert!(!block.is_null(), "out of memory");
        block.write(value);
        block
    }
}

/// Reads the `fi_info` with which a program opens an object.
///
/// # Safety
/// As for [`Attributes::read`].
pub unsafe fn accept(info: &Info) -> Result<Attributes> {
    // SAFETY: as promised.
    unsafe { Attributes::read(info) }.filter(Attributes::can_be_met).ok_or(libc::EINVAL)
}

pub unsafe extern "C" fn getinfo(
    api: u32,
    node: *const c_char,
    service: *const c_char,
    _flags: u64,
    hints: *const Info,
    out: *mut *mut Info,
) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        let hints = hints.as_ref().map_or(Some(Attributes::default()), |it| Attributes::read(it));
        let hints = hints.filter(Attributes::can_be_met).ok_or(libc::ENODATA)?;
        // An endpoint has no name until it is open, so none follows from a host and a port.
        require(node.is_null() && service.is_null(), libc::ENODATA)?;
        out.write(hints.answer(api).allocate());
        Ok(())
    })
}
