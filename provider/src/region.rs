//! Memory regions. Transfers need none, so one only says what a peer may [read](crate::endpoint).

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use crate::abi::*;
use crate::domain::{Domain, lock};
use crate::handle::*;

struct Region {
    start: usize,
    len: usize,
}

#[derive(Default)]
struct Keys {
    readable: HashMap<u64, Region>,
    last_chosen: u64,
}

/// A domain's regions that peers may use.
#[derive(Default)]
pub struct Regions {
    keys: Mutex<Keys>,
    chooses_keys: bool,
    /// Peers give virtual addresses, and not offsets.
    by_address: bool,
}

/// It has the key, if that is in use.
type Handle = Object<(Arc<Domain>, Option<u64>), 2>;

pub static OPS: Functions = functions![register, register_vector, register_by_attributes];
static FID: Functions = functions![close, unsupported, unsupported, unsupported];

impl Regions {
    pub fn new(mode: c_int) -> Self {
        let has = |bit| mode & (bit | FI_MR_BASIC) != 0;
        let keys = Mutex::default();
        Self { keys, chooses_keys: has(FI_MR_PROV_KEY), by_address: has(FI_MR_VIRT_ADDR) }
    }

    /// The start of the bytes that a peer asks for, if it may read them.
    pub fn find(&self, wanted: RmaIov) -> Option<*const u8> {
        let keys = lock(&self.keys);
        let &Region { start, len } = keys.readable.get(&wanted.key)?;
        let offset = (wanted.addr as usize).checked_sub(if self.by_address { start } else { 0 })?;
        (wanted.len <= len.checked_sub(offset)?)
            .then(|| std::ptr::with_exposed_provenance(start + offset))
    }
}

unsafe extern "C" fn register_by_attributes(
    domain: *mut Fid,
    attr: *mut MrAttr,
    flags: u64,
    out: *mut *mut Fid,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        opening(attr, out, |attr| {
            require(flags == 0, FI_EBADFLAGS)?;
            let ([piece], 0) = (array(attr.iov, attr.iov_count)?, attr.offset) else {
                return Err(libc::EINVAL);
            };
            let domain = Domain::of(domain);
            let (mut keys, mut key) = (lock(&domain.regions.keys), attr.requested_key);
            if domain.regions.chooses_keys {
                keys.last_chosen += 1;
                key = keys.last_chosen;
            }
            let is_readable = attr.access & FI_REMOTE_READ != 0;
            if is_readable {
                require(!keys.readable.contains_key(&key), FI_ENOKEY)?;
                let start = piece.iov_base.expose_provenance();
                keys.readable.insert(key, Region { start, len: piece.iov_len });
            }
            let own = (domain.clone(), is_readable.then_some(key));
            Ok(Handle::create((FI_CLASS_MR, attr.context, FID), [0, key as usize], own))
        })
    }
}

unsafe extern "C" fn register_vector(
    domain: *mut Fid,
    iov: *const libc::iovec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut *mut Fid,
    context: Context,
) -> c_int {
    let mut attr = MrAttr { iov, iov_count, access, offset, requested_key, context };
    // SAFETY: libfabric's contract.
    unsafe { register_by_attributes(domain, &mut attr, flags, out) }
}

unsafe extern "C" fn register(
    domain: *mut Fid,
    iov_base: *mut libc::c_void,
    iov_len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut *mut Fid,
    context: Context,
) -> c_int {
    let piece = libc::iovec { iov_base, iov_len };
    // SAFETY: libfabric's contract.
    unsafe { register_vector(domain, &piece, 1, access, offset, key, flags, out, context) }
}

unsafe extern "C" fn close(fid: *mut Fid) -> c_int {
    guarded(|| {
        // SAFETY: libfabric's contract.
        let (domain, key) = unsafe { Handle::free(fid) };
        key.and_then(|key| lock(&domain.regions.keys).readable.remove(&key));
        Ok(())
    })
}
