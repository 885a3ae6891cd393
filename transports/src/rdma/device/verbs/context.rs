//! An opened adapter: its queries, its events, and the operations that the header's inline
//! functions reach through its tables.

use std::ffi::{CStr, c_int};
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr::NonNull;

use super::object::{Owned, check, errno};
use super::sys::*;
use crate::fork::CloseOnFork;
use crate::rdma::device::{Cq, Error, Event, PKey, QpNum, Result, Srq};

/// The host's adapters; never empty.
pub(super) struct DeviceList {
    verbs: &'static Functions,
    devices: NonNull<[*mut ibv_device]>,
}

impl DeviceList {
    pub fn get(verbs: &'static Functions) -> Option<Self> {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        let first = NonNull::new(unsafe { verbs.ibv_get_device_list(&mut count) })?;
        let list = Self { verbs, devices: NonNull::slice_from_raw_parts(first, count as usize) };
        (count > 0).then_some(list)
    }

    fn devices(&self) -> &[*mut ibv_device] {
        // SAFETY: the library keeps the array until the list is freed.
        unsafe { self.devices.as_ref() }
    }

    pub fn names(&self) -> Vec<String> {
        // SAFETY: a listed device has a name, which lasts as long as the list.
        let name = |&device| unsafe { CStr::from_ptr(self.verbs.ibv_get_device_name(device)) };
        self.devices().iter().map(|device| name(device).to_string_lossy().into_owned()).collect()
    }

    pub fn open(&self, index: usize) -> Result<Context> {
        let verbs = self.verbs;
        // SAFETY: the device is listed, and an opened one outlives the list.
        let raw = CloseOnFork::open(|| unsafe {
            Owned::new(verbs.ibv_open_device(self.devices()[index]), verbs.ibv_close_device)
        });
        let raw = raw.map_err(|errno| match errno {
            libc::EACCES | libc::ENOENT => Error::Unsupported(
                "the device cannot be opened; check that this user can write /dev/infiniband/uverbs*"
                    .into(),
            ),
            _ => Error::Os { call: "ibv_open_device", errno },
        })?;
        // SAFETY: the context is live, and owns the descriptor.
        let code =
            unsafe { libc::fcntl((*raw.as_ptr()).async_fd, libc::F_SETFL, libc::O_NONBLOCK) };
        check("fcntl", code).map(|()| Context { verbs, raw })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list came from this library, and this is its last use.
        unsafe { self.verbs.ibv_free_device_list(self.devices.as_ptr().cast()) }
    }
}

pub(super) struct Context {
    pub verbs: &'static Functions,
    /// While any process has it open, its queue pairs answer peers as if this one lived.
    raw: CloseOnFork<Owned<ibv_context>>,
}

impl AsRawFd for Owned<ibv_context> {
    fn as_raw_fd(&self) -> RawFd {
        // SAFETY: the context is live.
        unsafe { (*self.as_ptr()).cmd_fd }
    }
}

/// Defines a getter for each extended operation, with the checks of `verbs_get_ctx_op`.
macro_rules! extended_operations {
    ($($name:ident: fn($($argument:ty),*) -> $result:ty;)*) => {$(
        pub fn $name(&self) -> Result<unsafe extern "C" fn($($argument),*) -> $result> {
            let table = self.extension(offset_of!(verbs_context, $name));
            // SAFETY: `extension` has checked that the table reaches back to this field.
            let operation = table.and_then(|table| unsafe { (*table).$name });
            operation.ok_or_else(|| {
                Error::Unsupported(concat!("the driver lacks ", stringify!($name)).into())
            })
        }
    )*};
}

impl Context {
    pub fn as_ptr(&self) -> *mut ibv_context {
        self.raw.as_ptr()
    }

    /// Readable while `next_event` has something to read.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the context is live, and keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.as_ptr()).async_fd) }
    }

    pub fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the context is live, and its table does not change.
        unsafe { &(*self.as_ptr()).ops }
    }

    /// The table of extended operations lies before the context, and grows toward lower addresses.
    fn extension(&self, field: usize) -> Option<*const verbs_context> {
        let context = self.as_ptr();
        let table: *const verbs_context =
            context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast();
        // SAFETY: the context is live, and one that is marked as extended follows its table's size.
        let reaches = unsafe {
            (*context).abi_compat.addr() == usize::MAX
                && (*table).sz >= size_of::<verbs_context>() - field
        };
        reaches.then_some(table)
    }

    extended_operations! {
        query_port: fn(*mut ibv_context, u8, *mut ibv_port_attr, usize) -> c_int;
        open_xrcd: fn(*mut ibv_context, *mut ibv_xrcd_init_attr) -> *mut ibv_xrcd;
        close_xrcd: fn(*mut ibv_xrcd) -> c_int;
        create_srq_ex: fn(*mut ibv_context, *mut ibv_srq_init_attr_ex) -> *mut ibv_srq;
        get_srq_num: fn(*mut ibv_srq, *mut u32) -> c_int;
        create_qp_ex: fn(*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp;
        create_cq_ex: fn(*mut ibv_context, *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex;
        alloc_td: fn(*mut ibv_context, *mut ibv_td_init_attr) -> *mut ibv_td;
        dealloc_td: fn(*mut ibv_td) -> c_int;
        alloc_parent_domain: fn(*mut ibv_context, *mut ibv_parent_domain_init_attr) -> *mut ibv_pd;
    }

    pub fn query_device(&self) -> Result<ibv_device_attr> {
        let mut attributes = ibv_device_attr::default();
        // SAFETY: the context is live, and the pointer is to a live structure.
        let code = unsafe { self.verbs.ibv_query_device(self.as_ptr(), &mut attributes) };
        check("ibv_query_device", code).map(|()| attributes)
    }

    pub fn port_attributes(&self, port: u8) -> Result<ibv_port_attr> {
        let mut attributes = ibv_port_attr::default();
        let into = &raw mut attributes;
        // SAFETY: the context is live, and the older call fills a prefix of the same structure.
        let code = unsafe {
            match self.query_port() {
                Ok(query) => query(self.as_ptr(), port, into, size_of::<ibv_port_attr>()),
                Err(_) => self.verbs.ibv_query_port(self.as_ptr(), port, into.cast()),
            }
        };
        check("ibv_query_port", code).map(|()| attributes)
    }

    /// The GID and its `ibv_gid_type`; `None` for an empty entry.
    pub fn gid(&self, port: u8, index: u8) -> Option<([u8; 16], u32)> {
        let mut entry = ibv_gid_entry::default();
        let (context, size) = (self.as_ptr(), size_of::<ibv_gid_entry>());
        // SAFETY: the context and the entry are live, and any bytes are a valid GID.
        let (code, gid) = unsafe {
            let code = self.verbs._ibv_query_gid_ex(
                context,
                port.into(),
                index.into(),
                &mut entry,
                0,
                size,
            );
            (code, entry.gid.raw)
        };
        (code == 0 && gid != [0; 16]).then_some((gid, entry.gid_type))
    }

    pub fn pkey(&self, port: u8, index: u16) -> Option<PKey> {
        let mut key = 0;
        // SAFETY: the context and the integer are live.
        let code =
            unsafe { self.verbs.ibv_query_pkey(self.as_ptr(), port, index.into(), &mut key) };
        (code == 0).then_some(PKey(u16::from_be(key)))
    }

    /// Events are acknowledged at once, because destroying an object waits for that. A completion
    /// queue or shared receive queue has its handle as its user context.
    pub fn next_event(&self, port: u8) -> Option<Event> {
        loop {
            let mut raw = ibv_async_event::default();
            // SAFETY: the context and the event are live.
            if unsafe { self.verbs.ibv_get_async_event(self.as_ptr(), &mut raw) } != 0 {
                if errno() == libc::EINTR {
                    continue;
                }
                return None;
            }
            // SAFETY: the type says which element is set, and its object lives until the event is
            // acknowledged.
            let event = unsafe {
                let about = &raw.element;
                let event = match raw.event_type {
                    IBV_EVENT_QP_LAST_WQE_REACHED => {
                        Some(Event::LastWqe(QpNum((*about.qp).qp_num)))
                    }
                    IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                        Some(Event::QpFatal(QpNum((*about.qp).qp_num)))
                    }
                    IBV_EVENT_CQ_ERR => {
                        Some(Event::CqFatal(Cq((*about.cq).cq_context.addr() as u32)))
                    }
                    IBV_EVENT_SRQ_ERR => {
                        Some(Event::SrqFatal(Srq((*about.srq).srq_context.addr() as u32)))
                    }
                    IBV_EVENT_PORT_ERR if about.port_num == port.into() => Some(Event::PortDown),
                    IBV_EVENT_PORT_ACTIVE if about.port_num == port.into() => Some(Event::PortUp),
                    IBV_EVENT_DEVICE_FATAL => Some(Event::DeviceFatal),
                    _ => None,
                };
                self.verbs.ibv_ack_async_event(&mut raw);
                event
            };
            if event.is_some() {
                return event;
            }
        }
    }
}
