//! Reads of a peer's memory region, as a request and a reply. The peer answers when it polls.
//!
//! That is too little to offer `FI_RMA`. Intel MPI's windows read all the same.

use tagwire::raw::{Cancel, Completion, Engine, Outcome, PeerId, Receive, Send, Source, Target};
use zerocopy::{FromZeros, IntoBytes};

use super::Endpoint;
use super::bits::{self, READ, REPLY};
use super::buffer::Buffer;
use super::ledger::{Ledger, Operation, Queues, Role, start};
use crate::abi::*;
use crate::handle::{Result, require};

/// The request that is being received.
pub struct Request(Box<RmaIov>);

impl Endpoint {
    pub(super) fn read(
        &mut self,
        buffer: Buffer,
        (addr, wanted): (Addr, RmaIov),
        context: Context,
        flags: u64,
    ) -> Result {
        require(wanted.len == buffer.len(), libc::EINVAL)?;
        let flags = FI_RMA | FI_READ | (flags | self.send.always) & FI_COMPLETION;
        let (peer, key) = (self.destination(addr)?, self.ledger.operations.vacant_key());
        self.inject_bytes(peer, READ, key as u32, wanted.as_bytes())?;
        let (target, pieces) = buffer.target();
        let operation = Operation::new(Role::Read, context, flags, buffer.len(), pieces);
        self.post(bits::untagged(Some(peer.0), REPLY | key as u64), target, operation)?;
        // Its reply would be left for the next read with this number.
        self.ledger.operations[key].cancel = Cancel::Never;
        Ok(())
    }
}

impl Ledger {
    /// Starts the receive of a request that has come, unless one is under way.
    pub fn take_request(&mut self, engine: &mut Engine) {
        if self.request.is_some() {
            return;
        }
        let Ok(Some((_, claim))) = engine.claim(bits::untagged(None, READ)) else { return };
        let Request(wanted) = self.request.insert(Request(Box::new(RmaIov::new_zeroed())));
        let room = wanted.as_mut_bytes();
        // SAFETY: the box stays, untouched, until `reply` takes it at this receive's end.
        let target = unsafe { Target::new(room.as_mut_ptr(), room.len(), None) };
        let token = self.operations.insert(Operation::new(Role::Request, 0, 0, 0, None)) as u64;
        engine.recv_claimed(claim, Receive { target, token });
    }

    /// Follows the end of that receive.
    pub fn reply(&mut self, engine: &mut Engine, queues: &mut Queues, end: &Completion) {
        self.plain.is_due = true;
        let wanted = self.request.take().filter(|_| end.outcome == Outcome::Done);
        let found = wanted.and_then(|Request(it)| Some((self.regions.find(*it)?, it.len)));
        let (data, len) = found.unwrap_or((std::ptr::null(), 0));
        let send = Send {
            // SAFETY: a program keeps a region's memory for as long as peers are reading it.
            source: unsafe { Source::new(data, len, None) },
            bits: REPLY | u64::from(end.word),
            token: self.operations.insert(Operation::new(Role::Reply, 0, 0, 0, None)) as u64,
            peer: PeerId(end.peer),
            word: found.is_none().into(),
            synchronous: false,
            awaited: false,
        };
        start(engine, send).into_iter().for_each(|end| self.complete(engine, queues, &end));
    }
}
