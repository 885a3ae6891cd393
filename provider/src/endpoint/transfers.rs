//! Starting sends and receives. Flags here also say whether one is `FI_TAGGED` or `FI_MSG`.

use tagwire::raw::{Cancel, Found, Pattern, PeerId, Receive, Send, Target};

use super::bits::{self, PLAIN};
use super::buffer::Buffer;
use super::ledger::{Direction, Operation, Queues, Role, received, start};
use super::{Endpoint, INJECT_SIZE};
use crate::abi::*;
use crate::counter::DONE;
use crate::handle::{Result, require};
use crate::queue::Failure;

const KINDS: u64 = FI_MSG | FI_TAGGED;
const CONFIRMED: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// How many polls a peek makes while messages keep coming and its own is not among them.
const POLLS_PER_PEEK: usize = 64;

/// Where a message goes, and what travels with it.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub addr: Addr,
    pub tag: u64,
    pub data: u64,
}

/// The messages that a receive accepts.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub addr: Addr,
    pub tag: u64,
    pub ignore: u64,
}

impl Envelope {
    #[inline(always)]
    fn encode(self, flags: u64) -> Result<(u64, u32)> {
        let word = if flags & FI_REMOTE_CQ_DATA == 0 { 0 } else { self.data as u32 };
        Ok((bits::of_message(self.tag, flags)?, word))
    }
}

impl Endpoint {
    #[inline(always)]
    fn peer(&mut self, addr: Addr) -> Result<PeerId> {
        match self.ledger.peers.get(addr) {
            Some(peer) => Ok(peer),
            None => self.find_peer(addr),
        }
    }

    #[cold]
    #[inline(never)]
    fn find_peer(&mut self, addr: Addr) -> Result<PeerId> {
        self.with(|engine, ledger| ledger.peers.find(engine, addr))?
    }

    #[inline(always)]
    pub(super) fn destination(&mut self, addr: Addr) -> Result<PeerId> {
        require(self.send.is_enabled, FI_EOPBADSTATE)?;
        self.peer(addr)
    }

    #[inline(always)]
    fn pattern(&mut self, wanted: Wanted, flags: u64) -> Result<Pattern> {
        require(self.recv.is_enabled, FI_EOPBADSTATE)?;
        let is_directed = self.is_directed && wanted.addr != FI_ADDR_UNSPEC;
        let source = if is_directed { Some(self.peer(wanted.addr)?.0) } else { None };
        match flags & FI_TAGGED {
            0 => Ok(bits::untagged(source, PLAIN)),
            _ => bits::tagged(source, wanted.tag, wanted.ignore),
        }
    }

    #[inline(always)]
    pub(super) fn inject_bytes(&mut self, to: PeerId, bits: u64, word: u32, data: &[u8]) -> Result {
        // SAFETY: the borrow is exclusive.
        match unsafe { self.driver.send_short(to, bits, word, data) } {
            true => Ok(()),
            false => self.inject_any(to, bits, word, data),
        }
    }

    #[inline(never)]
    fn inject_any(&mut self, to: PeerId, bits: u64, word: u32, data: &[u8]) -> Result {
        require(data.len() <= INJECT_SIZE, libc::EMSGSIZE)?;
        // SAFETY: the borrow is exclusive.
        let taken = unsafe {
            match self.driver.send_now::<true>(to, bits, word, data) {
                true => Ok(true),
                false => self.driver.inject(to, bits, word, data),
            }
        };
        require(taken.map_err(|error| self.ledger.peers.refuse(&error))?, libc::EAGAIN)
    }

    #[inline(always)]
    pub(super) fn inject(&mut self, data: &[u8], envelope: Envelope, flags: u64) -> Result {
        let (peer, (bits, word)) = (self.destination(envelope.addr)?, envelope.encode(flags)?);
        self.inject_bytes(peer, bits, word, data)?;
        self.ledger.counts[Direction::Send as usize][DONE] += 1;
        Ok(())
    }

    pub(super) fn send(
        &mut self,
        queues: &mut Queues,
        buffer: Buffer,
        envelope: Envelope,
        context: Context,
        flags: u64,
    ) -> Result {
        let (peer, (bits, word)) = (self.destination(envelope.addr)?, envelope.encode(flags)?);
        let shown = FI_SEND | (flags | self.send.always) & (KINDS | FI_COMPLETION);
        let synchronous = flags & FI_MATCH_COMPLETE != 0;
        let role = if flags & CONFIRMED == 0 { Role::Send } else { Role::Confirmed };
        if flags & FI_INJECT != 0 {
            require(buffer.len() <= INJECT_SIZE, libc::EMSGSIZE)?;
            require(!synchronous, FI_EBADFLAGS)?;
            self.inject_bytes(peer, bits, word, &buffer.bytes())?;
            return self.with(|engine, ledger| match role {
                Role::Send => {
                    let entry = CqEntry { context, flags: shown, ..CqEntry::default() };
                    ledger.succeed(queues, Direction::Send, entry, FI_ADDR_UNSPEC);
                }
                _ => {
                    let key =
                        ledger.operations.insert(Operation::new(role, context, shown, 0, None));
                    ledger.ask_for_receipt(engine, queues, peer, key);
                }
            });
        }
        let (source, pieces) = buffer.source();
        let operation = Operation::new(role, context, shown, 0, pieces);
        self.with(|engine, ledger| {
            let operation = Operation { cancel: Cancel::Send(peer), ..operation };
            let token = ledger.operations.insert(operation) as u64;
            let send = Send { source, bits, token, peer, word, synchronous, awaited: false };
            if let Some(end) = start(engine, send) {
                // Programs expect sends to complete in order, although that is not promised.
                ledger.collect(engine, queues);
                ledger.complete(engine, queues, &end);
            }
        })
    }

    #[inline(always)]
    pub(super) fn recv(
        &mut self,
        buffer: Buffer,
        wanted: Wanted,
        context: Context,
        flags: u64,
    ) -> Result {
        let pattern = self.pattern(wanted, flags)?;
        let shown = self.shown(flags);
        if flags & FI_TAGGED == 0 && (flags & FI_MULTI_RECV != 0 || !self.ledger.plain.is_empty()) {
            return self.keep_plain(buffer, pattern, context, flags);
        }
        let (target, pieces) = buffer.target();
        self.post(pattern, target, Operation::new(Role::Recv, context, shown, buffer.len(), pieces))
    }

    /// The flags of a receive's operation.
    #[inline(always)]
    fn shown(&self, flags: u64) -> u64 {
        FI_RECV | (flags | self.recv.always) & (KINDS | FI_COMPLETION)
    }

    #[inline(always)]
    pub(super) fn post(&mut self, pattern: Pattern, target: Target, it: Operation) -> Result {
        let token = self.ledger.operations.vacant_key() as u64;
        let posted = self.with(
            #[inline(always)]
            move |engine, _| engine.recv(pattern, Receive { target, token }),
        )?;
        let ticket = posted.map_err(|error| self.ledger.peers.refuse(&error))?;
        self.ledger.operations.insert(Operation { cancel: ticket.into(), ..it });
        self.poller.expect();
        Ok(())
    }

    #[inline(never)]
    fn keep_plain(&mut self, buffer: Buffer, of: Pattern, context: Context, flags: u64) -> Result {
        let (shown, len) = (self.shown(flags), buffer.len());
        if flags & FI_MULTI_RECV == 0 {
            let (target, pieces) = buffer.target();
            let operation = Operation::new(Role::Recv, context, shown, len, pieces);
            let token = self.ledger.operations.insert(operation) as u64;
            self.ledger.plain.add_single(of, Receive { target, token });
        } else {
            let start = buffer.start().ok_or(libc::EINVAL)?;
            // SAFETY: as promised for the buffer.
            unsafe { self.ledger.plain.add_multi(of, (start, len), context, shown) };
        }
        self.notify();
        Ok(())
    }

    /// A receive with `FI_PEEK`.
    pub(super) fn peek(
        &mut self,
        queues: &mut Queues,
        wanted: Wanted,
        context: Context,
        flags: u64,
    ) -> Result {
        let (pattern, shown) = (self.pattern(wanted, flags)?, self.shown(flags));
        let claims = flags & (FI_CLAIM | FI_DISCARD) == FI_CLAIM;
        require(!claims || (context != 0 && !self.claims.contains_key(&context)), libc::EINVAL)?;
        let found = self.with(|engine, ledger| {
            for _ in 0..POLLS_PER_PEEK {
                let before = engine.activity();
                if matches!(engine.probe(pattern), Ok(Some(_))) {
                    break;
                }
                engine.progress();
                if engine.activity() == before {
                    break;
                }
            }
            let found = match flags & (FI_CLAIM | FI_DISCARD) {
                0 => engine.probe(pattern).map(|it| it.map(|found| (found, None))),
                _ => engine.claim(pattern).map(|it| it.map(|(found, it)| (found, Some(it)))),
            };
            found.map_err(|error| ledger.peers.refuse(&error))
        })??;
        let Some((Found { bits, len, peer, word }, claim)) = found else {
            let entry = CqEntry { context, flags: shown, tag: wanted.tag, ..CqEntry::default() };
            self.ledger.fail(queues, Direction::Recv, entry, Failure::new(libc::ENOMSG));
            self.polled_in_vain();
            return Ok(());
        };
        self.claims.extend(claim.map(|claim| (context, claim)));
        if flags & FI_DISCARD != 0 {
            return self.recv_claimed(None, context, flags);
        }
        self.with(|engine, ledger| {
            let from = ledger.peers.source(engine, peer);
            ledger.tell(queues, Direction::Recv, received(context, shown, len, bits, word), from);
        })
    }

    /// Receives the message that was claimed with this context, or with no buffer discards it.
    pub(super) fn recv_claimed(
        &mut self,
        buffer: Option<Buffer>,
        context: Context,
        flags: u64,
    ) -> Result {
        let (claim, shown) = (self.claims.remove(&context).ok_or(libc::EINVAL)?, self.shown(flags));
        let (target, pieces) = buffer.map_or((Target::empty(), None), Buffer::target);
        let role = if buffer.is_some() { Role::Recv } else { Role::Discard };
        let operation = Operation::new(role, context, shown, target.capacity(), pieces);
        self.with(|engine, ledger| {
            let token = ledger.operations.insert(operation) as u64;
            engine.recv_claimed(claim, Receive { target, token });
        })
    }
}
