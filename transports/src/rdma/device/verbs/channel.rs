//! The completion channel, whose descriptor tells a sleeper that an armed queue has a completion.
//!
//! A notice is acknowledged as it is read, because destroying its queue would wait for that. Those
//! that were never read go with the queue.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use super::context::Context;
use super::object::{Owned, check, errno};
use super::sys::*;
use crate::rdma::device::{Cq, Error, Result};

pub(super) struct Channel {
    verbs: &'static Functions,
    raw: Owned<ibv_comp_channel>,
    notify: unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
}

impl Channel {
    /// # Safety
    /// It is dropped before the context.
    pub unsafe fn new(context: &Context) -> Result<Self> {
        let (verbs, notify) = (context.verbs, context.operations().req_notify_cq);
        let notify =
            notify.ok_or_else(|| Error::Unsupported("the driver lacks req_notify_cq".into()))?;
        // SAFETY: the context is live, and outlives the channel.
        let raw = unsafe {
            let raw = verbs.ibv_create_comp_channel(context.as_ptr());
            Owned::new(raw, verbs.ibv_destroy_comp_channel)
        };
        let raw = raw.map_err(|errno| Error::Os { call: "ibv_create_comp_channel", errno })?;
        // SAFETY: the channel is live, and owns the descriptor. The kernel made it close-on-exec.
        let code = unsafe { libc::fcntl((*raw.as_ptr()).fd, libc::F_SETFL, libc::O_NONBLOCK) };
        check("fcntl", code).map(|()| Self { verbs, raw, notify })
    }

    pub fn as_ptr(&self) -> *mut ibv_comp_channel {
        self.raw.as_ptr()
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.as_ptr()).fd) }
    }

    /// Reads the old notices, and names each one's queue. It comes before a new one is asked for,
    /// which must not be read with them.
    pub fn drop_notices(&self, mut dropped: impl FnMut(Cq)) -> Result<()> {
        let (mut from, mut tag) = (null_mut(), null_mut());
        // SAFETY: the channel is live, and so is a queue until its notice is acknowledged.
        unsafe {
            while self.verbs.ibv_get_cq_event(self.as_ptr(), &mut from, &mut tag) == 0 {
                self.verbs.ibv_ack_cq_events(from, 1);
                dropped(Cq(tag.addr() as u32));
            }
        }
        match errno() {
            libc::EAGAIN => Ok(()),
            errno => Err(Error::Os { call: "ibv_get_cq_event", errno }),
        }
    }

    pub fn arm(&self, cq: &Owned<ibv_cq>) -> Result<()> {
        // SAFETY: the queue is live. Zero asks for any completion, solicited or not.
        check("ibv_req_notify_cq", unsafe { (self.notify)(cq.as_ptr(), 0) })
    }
}
