//! Multicast: one datagram to every member of a group.

use crate::buffer::{self, TAGWIRE_IOVEC};
use crate::growable::{self, Growable};
use crate::guard::Endpoint;
use crate::ledger::Taker;
use crate::progress;
use crate::send::SendArgs;
use crate::status::*;

fn number(group: u32) -> Result<u16> {
    let why = format_args!("there is no group {group}: they are numbered from 0 to 65535");
    group.try_into().map_err(|_| fail(TAGWIRE_ERR_ARGUMENT, why))
}

/// Joins the multicast group with this number, from 0 to 65535, and waits for the network to agree.
/// It needs an RDMA port. Unless `max_len` is null, it gets the length of the longest message.
///
/// A group's messages come by ordinary receives and probes, and only from known peers. One may be
/// lost; none comes twice, or after a later one of its sender to that group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_group_join(
    endpoint: *mut Endpoint,
    group: u32,
    max_len: *mut usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            progress::may_wait()?;
            let group = number(group)?;
            call.with(|state| {
                let mut groups = state.groups()?;
                groups.join(group)?;
                store(max_len, groups.max_len());
                Ok(TAGWIRE_OK)
            })
        })
    }
}

/// Sends a message to every other member, and returns when its buffer is free. It waits for no
/// member. `peer` and `token` are not read, and the only flag is TAGWIRE_IOVEC.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_group_send(
    endpoint: *mut Endpoint,
    group: u32,
    args: *const SendArgs,
) -> Status {
    // SAFETY: the header's contract. The engine keeps nothing of the source.
    unsafe {
        Endpoint::call(endpoint, |call| {
            progress::may_wait()?;
            let (group, args) = (number(group)?, growable::read(args, "args")?);
            check_flags(args.flags, TAGWIRE_IOVEC.into())?;
            Taker::request(args.callback)?;
            let (source, _pieces) = buffer::source((args.data, args.len, args.pack), args.flags)?;
            progress::until(call, tagwire::raw::Awaited::default, |state| {
                Ok(state.groups()?.send(group, args.bits, args.word, source)?.then_some(TAGWIRE_OK))
            })
        })
    }
}

/// Leaves a group. Messages that have arrived can still be received, and those sent still go.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_group_leave(endpoint: *mut Endpoint, group: u32) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let group = number(group)?;
            call.with(|state| Ok(state.groups()?.leave(group)?))?;
            Ok(TAGWIRE_OK)
        })
    }
}

/// What an endpoint has counted of one group.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct GroupStats {
    /// The caller sets it to sizeof(tagwire_group_stats).
    pub size: usize,
    /// Messages sent to the group.
    pub sent: u64,
    /// Messages that were given to a receive, or kept for one.
    pub received: u64,
    /// Messages that peers are known to have sent, and that will never be received here.
    pub missed: u64,
    /// Those of the missed that came, matched no receive, and found no room to wait.
    pub overflowed: u64,
    /// Messages dropped because their sender is not a known peer.
    pub strangers: u64,
}

// SAFETY: see the fields.
unsafe impl Growable for GroupStats {
    const NAME: &str = "tagwire_group_stats";
    const LEAST: usize = 16;
}

/// Gives a group's counts so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_get_group_stats(
    endpoint: *mut Endpoint,
    group: u32,
    stats: *mut GroupStats,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let (group, size) = (number(group)?, growable::size(stats, "stats")?);
            let tagwire::GroupCounts { sent, received, missed, overflowed, strangers, .. } =
                call.with(|state| Ok(state.groups()?.counts(group)))?;
            let counts = GroupStats { size, sent, received, missed, overflowed, strangers };
            growable::write(stats, "stats", counts).map(|()| TAGWIRE_OK)
        })
    }
}
