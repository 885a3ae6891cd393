//! The fabric, which holds nothing, and its event queues, in which nothing ever happens: control
//! calls end before they return, and there are no connections to report.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use nix::poll::{PollTimeout, poll};

use crate::abi::*;
use crate::handle::*;
use crate::{domain, info};

/// Each of its objects holds a clone. libfabric writes the second word, the program's API version.
type Fabric = Object<Arc<()>, 2>;
type Events = Object<Arc<()>, 1>;

static FID: Functions = functions![close, unsupported, unsupported, unsupported];
static OPS: Functions =
    functions![domain::open, unsupported, open_events, unsupported, unsupported];
static EVENTS_FID: Functions = functions![close_events, unsupported, unsupported, unsupported];
static EVENTS_OPS: Functions = functions![no_event, no_event, unsupported, await_event, explain];

pub unsafe extern "C" fn open(
    attr: *mut FabricAttr,
    out: *mut *mut Fid,
    context: Context,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        opening(attr, out, |attr| {
            require(info::is_ours(attr.name), libc::ENODATA)?;
            Ok(Fabric::create((FI_CLASS_FABRIC, context, FID), [word(OPS), 0], Arc::default()))
        })
    }
}

/// What keeps the fabric from closing, and the version of the API that its program uses.
///
/// # Safety
/// It is an open fabric.
pub unsafe fn join(fabric: *const Fid) -> (Arc<()>, u32) {
    // SAFETY: as promised.
    unsafe {
        let Fabric { words, own, .. } = &*fabric.cast();
        (own.clone(), (&raw const words[1]).cast::<u32>().read())
    }
}

unsafe extern "C" fn close(fid: *mut Fid) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        require(Arc::strong_count(Fabric::of(fid)) == 1, libc::EBUSY)?;
        Fabric::free(fid);
        Ok(())
    })
}

unsafe extern "C" fn open_events(
    fabric: *mut Fid,
    attr: *mut EqAttr,
    out: *mut *mut Fid,
    context: Context,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        opening(attr, out, |attr| {
            require(attr.flags & !FI_AFFINITY == 0, libc::ENOSYS)?;
            domain::may_wait(attr.wait_obj)?;
            let fid = (FI_CLASS_EQ, context, EVENTS_FID);
            Ok(Events::create(fid, [word(EVENTS_OPS)], join(fabric).0))
        })
    }
}

unsafe extern "C" fn close_events(fid: *mut Fid) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe { Events::free(fid) };
    0
}

extern "C" fn no_event() -> isize {
    -libc::EAGAIN as isize
}

extern "C" fn await_event(_: *mut Fid, _: *mut u32, _: *mut c_void, _: usize, ms: c_int) -> isize {
    let _ = poll(&mut [], PollTimeout::try_from(ms).unwrap_or(PollTimeout::NONE));
    no_event()
}

extern "C" fn explain() -> *const c_char {
    c"no error".as_ptr()
}
