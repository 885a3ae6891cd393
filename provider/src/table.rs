//! Address vectors: tables of names, which each endpoint turns into peers of its own.
//!
//! Any thread may change a table at any time, so it touches no endpoint. It lists its changes, and
//! an endpoint catches up with those when it is next given an address.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int};
use std::fmt::Write;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tagwire::NAME_LEN;

use crate::abi::*;
use crate::domain::{Domain, lock};
use crate::handle::*;

pub type Name = [u8; NAME_LEN];

#[derive(Default)]
struct Rows {
    names: Vec<Option<Name>>,
    free: BTreeSet<usize>,
    /// The index of each insertion and removal, in order.
    changes: Vec<usize>,
}

#[derive(Default)]
pub struct Table {
    rows: Mutex<Rows>,
    /// The length of `changes`.
    version: AtomicUsize,
}

pub type Handle = Object<(Arc<Table>, Arc<Domain>), 1>;

static FID: Functions = functions![close, unsupported, unsupported, unsupported];
static OPS: Functions = functions![
    insert,
    unsupported,
    unsupported,
    remove,
    lookup,
    describe,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
];

impl Table {
    /// How many changes there have been.
    #[inline(always)]
    pub fn version(&self) -> usize {
        self.version.load(Relaxed)
    }

    /// Shows each row that has changed since a version, and gives the present one.
    pub fn replay(&self, since: usize, mut see: impl FnMut(usize, Option<&Name>)) -> usize {
        let rows = lock(&self.rows);
        rows.changes[since..].iter().for_each(|&index| see(index, rows.names[index].as_ref()));
        rows.changes.len()
    }

    pub fn name(&self, addr: Addr) -> Option<Name> {
        *lock(&self.rows).names.get(addr as usize)?
    }

    fn set(&self, rows: &mut Rows, index: usize, name: Option<Name>) {
        rows.names.resize(rows.names.len().max(index + 1), None);
        rows.names[index] = name;
        rows.changes.push(index);
        self.version.store(rows.changes.len(), Relaxed);
    }

    fn insert(&self, name: &Name) -> tagwire::Result<Addr> {
        tagwire::raw::check_name(name)?;
        let rows = &mut *lock(&self.rows);
        let index = rows.free.pop_first().unwrap_or(rows.names.len());
        self.set(rows, index, Some(*name));
        Ok(index as Addr)
    }

    fn remove(&self, addr: Addr) -> Result {
        let (rows, index) = (&mut *lock(&self.rows), addr as usize);
        require(rows.names.get(index).is_some_and(Option::is_some), libc::EINVAL)?;
        rows.free.insert(index);
        self.set(rows, index, None);
        Ok(())
    }
}

pub unsafe extern "C" fn open(
    domain: *mut Fid,
    attr: *mut AvAttr,
    out: *mut *mut Fid,
    context: Context,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        opening(attr, out, |attr| {
            require((0..=FI_AV_TABLE).contains(&attr.kind), libc::EINVAL)?;
            let is_plain = attr.flags & !FI_SYMMETRIC == 0 && attr.rx_ctx_bits == 0;
            require(is_plain && attr.name.is_null(), libc::ENOSYS)?;
            if attr.kind == 0 {
                attr.kind = FI_AV_TABLE;
            }
            let own = (Arc::default(), Domain::of(domain).clone());
            Ok(Handle::create((FI_CLASS_AV, context, FID), [word(OPS)], own))
        })
    }
}

unsafe extern "C" fn close(fid: *mut Fid) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        require(Arc::strong_count(&Handle::of(fid).0) == 1, libc::EBUSY)?;
        Handle::free(fid);
        Ok(())
    })
}

unsafe extern "C" fn insert(
    fid: *mut Fid,
    names: *const Name,
    count: usize,
    addrs: *mut Addr,
    flags: u64,
    errors: *mut c_int,
) -> c_int {
    // SAFETY: libfabric's contract.
    let inserted = counted(|| unsafe {
        require(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
        require(flags & FI_SYNC_ERR == 0 || !errors.is_null(), libc::EINVAL)?;
        let (table, mut inserted) = (&Handle::of(fid).0, 0);
        for (nth, name) in array(names, count)?.iter().enumerate() {
            let result = table.insert(name);
            match &result {
                Ok(_) => inserted += 1,
                Err(error) if inserted == nth => complain(error),
                Err(_) => {}
            }
            if flags & FI_SYNC_ERR != 0 {
                errors.add(nth).write(if result.is_ok() { 0 } else { libc::EINVAL });
            }
            if !addrs.is_null() {
                addrs.add(nth).write(result.unwrap_or(FI_ADDR_UNSPEC));
            }
        }
        Ok(inserted)
    });
    inserted as c_int
}

unsafe extern "C" fn remove(fid: *mut Fid, addrs: *const Addr, count: usize, flags: u64) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        require(flags == 0, FI_EBADFLAGS)?;
        let all = array(addrs, count)?.iter().map(|&addr| Handle::of(fid).0.remove(addr));
        all.fold(Ok(()), Result::and)
    })
}

/// Copies as much of a name as fits, and stores its length. Says whether that was all.
///
/// # Safety
/// Unless it is null, `len` says how many bytes `into` has.
pub unsafe fn copy_name(name: &Name, into: *mut u8, len: *mut usize) -> Result<bool> {
    // SAFETY: as promised.
    unsafe {
        let room = std::mem::replace(len.as_mut().ok_or(libc::EINVAL)?, NAME_LEN);
        let room = if into.is_null() { 0 } else { room.min(NAME_LEN) };
        into.copy_from(name.as_ptr(), room);
        Ok(room == NAME_LEN)
    }
}

unsafe extern "C" fn lookup(fid: *mut Fid, addr: Addr, into: *mut u8, len: *mut usize) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        copy_name(&Handle::of(fid).0.name(addr).ok_or(libc::EINVAL)?, into, len).map(drop)
    })
}

unsafe extern "C" fn describe(
    _: *mut Fid,
    name: *const Name,
    into: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: libfabric's contract.
    let status = guarded(|| unsafe {
        let (name, len) = name.as_ref().zip(len.as_mut()).ok_or(libc::EINVAL)?;
        let mut text = String::from("tagwire://");
        name.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
        copy_text(text.as_bytes(), into, std::mem::replace(len, text.len() + 1));
        Ok(())
    });
    if status == 0 { into } else { std::ptr::null() }
}
