//! An endpoint: one engine, and what libfabric adds to it.

pub mod bits;
mod buffer;
mod calls;
mod cancel;
mod control;
mod ledger;
mod peers;
mod plain;
mod reads;
mod transfers;

use std::collections::HashMap;
use std::os::fd::RawFd;

use tagwire::Settings;
use tagwire::raw::why::Dialect;
use tagwire::raw::{Claim, Driver, Engine, Poller};

use self::bits::{HAS_DATA, PLAIN, RECEIPT};
pub use self::control::open;
pub use self::ledger::Direction;
use self::ledger::{Ledger, Queues};
use self::peers::Peers;
use crate::abi::*;
use crate::domain::{Domain, Member};
use crate::handle::{Object, Result};
use crate::info::Attributes;
use crate::table::Name;

pub const INJECT_SIZE: usize = 8192;
pub const IOV_LIMIT: usize = 64;
pub const MAX_MESSAGE: usize = isize::MAX as usize;

/// The levels of completion. A receive's data is in place when it completes, which meets them all.
const LEVELS: u64 = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// The flags that an endpoint may have for calls that take none.
pub const SEND_DEFAULTS: u64 = FI_COMPLETION | FI_INJECT | LEVELS | FI_MATCH_COMPLETE;
pub const RECV_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV | LEVELS;

/// Variables that a launcher gives its ranks. It ends the job when one dies.
const LAUNCHED: [&str; 3] = ["PMI_RANK", "PMI_ID", "PMIX_RANK"];
/// How many polls one call makes while they find work and end no operation.
const POLLS_PER_CALL: usize = 64;

type Handle = Object<Member, 7>;

/// The sending or the receiving half.
#[derive(Default)]
struct Half {
    /// The program has asked for it, and so has to bind a queue.
    is_wanted: bool,
    is_enabled: bool,
    defaults: u64,
    /// `FI_COMPLETION`, unless completion is selective.
    always: u64,
}

pub struct Endpoint {
    // It drops first, and so lets go of the iovecs in the ledger.
    driver: Driver<Engine>,
    ledger: Ledger,
    poller: Poller,
    send: Half,
    recv: Half,
    is_directed: bool,
    has_table: bool,
    has_threads: bool,
    /// The messages that peeks have claimed, by the contexts of those.
    claims: HashMap<Context, Claim>,
    name: Name,
}

impl Endpoint {
    fn open(domain: &Domain, attr: &Attributes) -> tagwire::Result<Self> {
        let mut settings = Settings::from_env()?.named();
        if LAUNCHED.iter().any(|name| std::env::var_os(name).is_some()) {
            settings = settings.watched();
        }
        let mut engine = Engine::open(&settings)?;
        engine.retire_context(bits::context(RECEIPT));
        engine.set_dialect(Dialect::Bits, HAS_DATA);
        engine.watch_contexts(bits::context(PLAIN));
        let (name, mut driver) = (engine.name()?, Driver::new(engine, &settings)?);
        if domain.has_threads() {
            // Calls never overlap, but one has to wake a thread that sleeps outside the domain.
            driver.share();
        }
        let half = |direction, defaults| {
            let is_wanted = attr.caps & direction != 0 || attr.caps & (FI_SEND | FI_RECV) == 0;
            Half { is_wanted, defaults, ..Half::default() }
        };
        let peers = Peers::new(attr.caps & FI_SOURCE != 0);
        Ok(Self {
            driver,
            ledger: Ledger { peers, regions: domain.regions.clone(), ..Ledger::default() },
            poller: Poller::default(),
            send: half(FI_SEND, attr.tx.op_flags),
            recv: half(FI_RECV, attr.rx.op_flags),
            is_directed: attr.caps & FI_DIRECTED_RECV != 0,
            has_table: false,
            has_threads: domain.has_threads(),
            claims: HashMap::new(),
            name,
        })
    }

    /// Uses the engine, unless a panic has shut it down.
    #[inline(always)]
    fn with<R>(&mut self, action: impl FnOnce(&mut Engine, &mut Ledger) -> R) -> Result<R> {
        let ledger = &mut self.ledger;
        // SAFETY: the borrow is exclusive.
        unsafe {
            self.driver.with(
                #[inline(always)]
                move |engine| match engine.is_open() {
                    true => Ok(action(engine, ledger)),
                    false => Err(FI_EOPBADSTATE),
                },
            )
        }
    }

    /// Makes progress, and moves what has ended to the queues.
    #[inline(always)]
    pub fn poll_inline(&mut self, queues: &mut Queues) -> Result {
        self.with(
            #[inline(always)]
            |engine, ledger| {
                if engine.progress_inline() {
                    if !engine.has_completions() {
                        keep_polling(engine);
                    }
                    ledger.collect(engine, queues);
                }
                if engine.take_watched() || ledger.plain.is_due {
                    serve_untagged(engine, ledger, queues);
                }
            },
        )
    }

    #[inline(never)]
    pub fn poll(&mut self, queues: &mut Queues) {
        // One that is shut down has nothing more to tell.
        let _ = self.poll_inline(queues);
    }

    /// Follows a read that found nothing, and takes an answer that comes within a moment.
    #[inline(always)]
    pub fn linger(&mut self, queues: &mut Queues) {
        // SAFETY: the borrow is exclusive.
        if unsafe { self.driver.linger(&mut self.poller) } {
            let _ = self.with(|engine, ledger| ledger.collect(engine, queues));
        }
    }

    /// Follows a call that found nothing, and gives way if the program seems to be waiting.
    #[inline(always)]
    pub fn polled_in_vain(&mut self) {
        // SAFETY: the borrow is exclusive.
        unsafe { self.driver.polled_in_vain(&mut self.poller) };
    }

    /// A descriptor to sleep on, or `None` if there is something to poll for first.
    pub fn arm(&mut self) -> Option<RawFd> {
        // SAFETY: the borrow is exclusive.
        unsafe { self.driver.descriptor().ok().filter(|_| self.driver.arm()) }
    }

    /// Tells those who sleep on that of something that the engine has not seen.
    pub fn notify(&mut self) {
        if self.has_threads {
            let _ = self.with(|engine, _| engine.stir());
        }
    }

    /// How many operations of a kind have succeeded, and how many have failed.
    pub fn counts(&self, direction: Direction) -> [u64; 2] {
        self.ledger.counts[direction as usize]
    }

    /// Discards what the program has started, and waits until all that it was told is sent has left.
    fn close(mut self) {
        if !self.driver.is_inherited() {
            let _ = self.with(|engine, ledger| {
                for (key, operation) in &ledger.operations {
                    engine.cancel_operation(operation.cancel, key as u64);
                }
            });
        }
        self.driver.close();
    }
}

/// Takes what has arrived for a program that calls only now and then, since a poll does little.
#[inline(never)]
fn keep_polling(engine: &mut Engine) {
    for _ in 1..POLLS_PER_CALL {
        if !engine.progress() || engine.has_completions() {
            break;
        }
    }
}

#[inline(never)]
fn serve_untagged(engine: &mut Engine, ledger: &mut Ledger, queues: &mut Queues) {
    loop {
        ledger.hand_out(engine, queues);
        ledger.take_request(engine);
        ledger.collect(engine, queues);
        if !ledger.plain.is_due {
            break;
        }
    }
}
