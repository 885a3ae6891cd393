//! The transfer calls of `fi_msg`, `fi_tagged` and `fi_rma`, which differ only in how they are spelt.

use std::ffi::c_void;

use libc::iovec;

use super::buffer::Buffer;
use super::ledger::Queues;
use super::transfers::{Envelope, Wanted};
use super::{Endpoint, Handle, RECV_DEFAULTS, SEND_DEFAULTS};
use crate::abi::*;
use crate::handle::*;

/// A memory region's descriptor, which no transfer needs.
type Desc = *mut c_void;

const SEND_FLAGS: u64 = SEND_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE;
const RECV_FLAGS: u64 = RECV_DEFAULTS | FI_MORE;
/// Flags that mean nothing to the call, or only repeat its name. Programs pass them.
const HARMLESS: u64 = FI_SEND | FI_RECV | FI_REMOTE_CQ_DATA | FI_MSG | FI_TAGGED;

pub static MESSAGES: Functions =
    functions![recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata];
pub static TAGGED: Functions =
    functions![trecv, trecvv, trecvmsg, tsend, tsendv, tsendmsg, tinject, tsenddata, tinjectdata];
pub static RMA: Functions = functions![
    read,
    readv,
    readmsg,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
];

/// Defines functions that take an endpoint and then these arguments. Each body may rely on
/// libfabric's contract for them.
macro_rules! calls {
    ($(fn $name:ident($($argument:tt: $type:ty),*) |$it:ident, $queues:pat_param| $body:expr;)*) => {$(
        unsafe extern "C" fn $name(fid: *mut Fid, $($argument: $type),*) -> isize {
            counted(
                #[inline(always)]
                // SAFETY: libfabric's contract.
                move || unsafe {
                    Handle::of(fid).enter(
                        #[inline(always)]
                        move |state, key| {
                            let ($it, $queues) = (&mut state.endpoints[key], &mut state.queues);
                            let result: Result = $body;
                            result.map(|()| 0)
                        },
                    )
                },
            )
        }
    )*};
}

calls! {
    fn recv(start: *mut u8, len: usize, _: Desc, addr: Addr, context: Context) |it, _|
        it.recv(Buffer::new(start, len)?, any(addr), context, it.recv.defaults | FI_MSG);
    fn recvv(iov: *const iovec, _: Desc, count: usize, addr: Addr, context: Context) |it, _|
        it.recv(Buffer::vector(iov, count)?, any(addr), context, it.recv.defaults | FI_MSG);
    fn recvmsg(msg: *const Msg, flags: u64) |it, _| {
        let Msg { head, context, .. } = msg.as_ref().ok_or(libc::EINVAL)?;
        it.recv(buffer(head)?, any(head.addr), *context, checked(flags, RECV_FLAGS)? | FI_MSG)
    };
    fn send(start: *const u8, len: usize, _: Desc, addr: Addr, context: Context) |it, queues|
        it.send_as_usual(queues, Buffer::new(start, len)?, to(addr, 0, 0), context, FI_MSG);
    fn sendv(iov: *const iovec, _: Desc, count: usize, addr: Addr, context: Context) |it, queues|
        it.send_as_usual(queues, Buffer::vector(iov, count)?, to(addr, 0, 0), context, FI_MSG);
    fn sendmsg(msg: *const Msg, flags: u64) |it, queues| {
        let &Msg { ref head, context, data } = msg.as_ref().ok_or(libc::EINVAL)?;
        let flags = checked(flags, SEND_FLAGS)? | FI_MSG;
        it.send(queues, buffer(head)?, to(head.addr, 0, data), context, flags)
    };
    fn inject(start: *const u8, len: usize, addr: Addr) |it, _|
        it.inject(array(start, len)?, to(addr, 0, 0), FI_MSG);
    fn senddata(start: *const u8, len: usize, _: Desc, data: u64, addr: Addr, context: Context)
    |it, queues| {
        let flags = FI_MSG | FI_REMOTE_CQ_DATA;
        it.send_as_usual(queues, Buffer::new(start, len)?, to(addr, 0, data), context, flags)
    };
    fn injectdata(start: *const u8, len: usize, data: u64, addr: Addr) |it, _|
        it.inject(array(start, len)?, to(addr, 0, data), FI_MSG | FI_REMOTE_CQ_DATA);

    fn trecv(
        start: *mut u8, len: usize, _: Desc, addr: Addr, tag: u64, ignore: u64, context: Context
    ) |it, _| {
        let flags = it.recv.defaults & FI_COMPLETION | FI_TAGGED;
        it.recv(Buffer::new(start, len)?, Wanted { addr, tag, ignore }, context, flags)
    };
    fn trecvv(
        iov: *const iovec, _: Desc, count: usize, addr: Addr, tag: u64, ignore: u64, context: Context
    ) |it, _| {
        let flags = it.recv.defaults & FI_COMPLETION | FI_TAGGED;
        it.recv(Buffer::vector(iov, count)?, Wanted { addr, tag, ignore }, context, flags)
    };
    fn trecvmsg(msg: *const MsgTagged, flags: u64) |it, queues|
        recv_tagged(it, queues, msg.as_ref().ok_or(libc::EINVAL)?, flags);
    fn tsend(start: *const u8, len: usize, _: Desc, addr: Addr, tag: u64, context: Context)
    |it, queues|
        it.send_as_usual(queues, Buffer::new(start, len)?, to(addr, tag, 0), context, FI_TAGGED);
    fn tsendv(iov: *const iovec, _: Desc, count: usize, addr: Addr, tag: u64, context: Context)
    |it, queues|
        it.send_as_usual(queues, Buffer::vector(iov, count)?, to(addr, tag, 0), context, FI_TAGGED);
    fn tsendmsg(msg: *const MsgTagged, flags: u64) |it, queues| {
        let &MsgTagged { ref head, tag, context, data, .. } = msg.as_ref().ok_or(libc::EINVAL)?;
        let flags = checked(flags, SEND_FLAGS)? | FI_TAGGED;
        it.send(queues, buffer(head)?, to(head.addr, tag, data), context, flags)
    };
    fn tinject(start: *const u8, len: usize, addr: Addr, tag: u64) |it, _|
        it.inject(array(start, len)?, to(addr, tag, 0), FI_TAGGED);
    fn tsenddata(
        start: *const u8, len: usize, _: Desc, data: u64, addr: Addr, tag: u64, context: Context
    ) |it, queues| {
        let flags = FI_TAGGED | FI_REMOTE_CQ_DATA;
        it.send_as_usual(queues, Buffer::new(start, len)?, to(addr, tag, data), context, flags)
    };
    fn tinjectdata(start: *const u8, len: usize, data: u64, addr: Addr, tag: u64) |it, _|
        it.inject(array(start, len)?, to(addr, tag, data), FI_TAGGED | FI_REMOTE_CQ_DATA);

    fn read(start: *mut u8, len: usize, _: Desc, from: Addr, addr: u64, key: u64, context: Context)
    |it, _|
        it.read(Buffer::new(start, len)?, (from, RmaIov { addr, len, key }), context, it.send.defaults);
    fn readv(
        iov: *const iovec, _: Desc, count: usize, from: Addr, addr: u64, key: u64, context: Context
    ) |it, _| {
        let buffer = Buffer::vector(iov, count)?;
        it.read(buffer, (from, RmaIov { addr, len: buffer.len(), key }), context, it.send.defaults)
    };
    fn readmsg(msg: *const MsgRma, flags: u64) |it, _| {
        let msg = msg.as_ref().ok_or(libc::EINVAL)?;
        let &[wanted] = array(msg.rma_iov, msg.rma_iov_count)? else { return Err(libc::EINVAL) };
        it.read(buffer(&msg.head)?, (msg.head.addr, wanted), msg.context, checked(flags, SEND_FLAGS)?)
    };
}

#[inline(always)]
fn to(addr: Addr, tag: u64, data: u64) -> Envelope {
    Envelope { addr, tag, data }
}

fn any(addr: Addr) -> Wanted {
    Wanted { addr, tag: 0, ignore: 0 }
}

/// Refuses flags that would have to do something else.
#[inline(always)]
fn checked(flags: u64, known: u64) -> Result<u64> {
    require(flags & !(known | HARMLESS) == 0, FI_EBADFLAGS).map(|()| flags & known)
}

/// # Safety
/// As for [`Buffer::vector`].
#[inline(always)]
unsafe fn buffer(head: &MsgHead) -> Result<Buffer<'_>> {
    // SAFETY: as promised.
    unsafe { Buffer::vector(head.iov, head.iov_count) }
}

/// # Safety
/// As for `buffer`, unless the flags say that there is none.
#[inline(always)]
unsafe fn recv_tagged(
    it: &mut Endpoint,
    queues: &mut Queues,
    msg: &MsgTagged,
    flags: u64,
) -> Result {
    const PROBING: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;
    let &MsgTagged { ref head, tag, ignore, context, .. } = msg;
    let flags = checked(flags, RECV_FLAGS & !FI_MULTI_RECV | PROBING)? | FI_TAGGED;
    // SAFETY: as promised.
    let (wanted, buffer) = (Wanted { addr: head.addr, tag, ignore }, || unsafe { buffer(head) });
    match flags & PROBING {
        0 => it.recv(buffer()?, wanted, context, flags),
        FI_CLAIM => it.recv_claimed(Some(buffer()?), context, flags),
        FI_DISCARD | PROBING => Err(FI_EBADFLAGS),
        _ if flags & FI_PEEK != 0 => it.peek(queues, wanted, context, flags),
        _ => it.recv_claimed(None, context, flags),
    }
}

impl Endpoint {
    /// A send with the endpoint's own flags.
    #[inline(always)]
    fn send_as_usual(
        &mut self,
        queues: &mut Queues,
        buffer: Buffer,
        envelope: Envelope,
        context: Context,
        flags: u64,
    ) -> Result {
        self.send(queues, buffer, envelope, context, flags | self.send.defaults)
    }
}
