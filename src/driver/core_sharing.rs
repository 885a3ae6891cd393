//! Who else wants a waiter's core, as its yields show.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use nix::sched::sched_getcpu;
use nix::sys::resource::{UsageWho, getrusage};
use tagwire_transports::shm::RingSigns;

use super::helper;

const WATCHED_YIELDS: u32 = 16;
/// How long and how often to spin for a peer that is about to run: a few switches each time.
const SPIN: Duration = Duration::from_micros(5);
const MOST_SPINS: u32 = 3;
/// A wait that ends sooner shows that the others on this core have work, as in a collective.
const YIELDS_BEFORE_SPIN: u32 = 2;
const YIELDS_PER_SAMPLE: u32 = 32;
/// In switches.
const FORGOTTEN_PER_SAMPLE: i64 = 2;
const MOST_REMEMBERED: i64 = 256;
/// A yield this long gave away a time slice. The kernel's shortest is 0.7 ms.
const SLICE: Duration = Duration::from_micros(600);
/// So many samples that each gave away a slice, with few quick ones between, are no accident.
const SLICES_FOR_A_BUSY_THREAD: u32 = 3;
const QUICK_YIELDS_FORGIVEN: u32 = 8;
/// How long yields are avoided then. Finding out whether the busy thread is still there costs a slice.
const BUSY_REMEMBERED: Duration = Duration::from_millis(200);

/// The helper threads of other processes take the core about this often at most.
const MICROS_PER_EXCUSE: i64 = 5000;

/// What one thread has seen of its yields.
#[derive(Clone, Copy, Default)]
struct Sample {
    /// Whether `switches` has been read. Those of a program's start say nothing of its waits.
    has_begun: bool,
    yields: u32,
    switches: i64,
    /// How many of those helper threads may have caused.
    excused: i64,
    score: i64,
    slices: u32,
    /// How many more yields are timed because of those slices.
    suspicion: u32,
}

thread_local! {
    static LAST: Cell<Sample> = Cell::default();
}

/// Whether news came in time.
fn spin_on(signs: &RingSigns) -> bool {
    let start = Instant::now();
    while !signs.has_news() {
        if start.elapsed() >= SPIN {
            return false;
        }
    }
    true
}

pub(super) struct CoreSharing {
    crowded: AtomicBool,
    /// In microseconds since `epoch`, or zero.
    busy_until: AtomicU64,
    epoch: Instant,
}

impl CoreSharing {
    pub fn new() -> Self {
        Self { crowded: false.into(), busy_until: 0.into(), epoch: Instant::now() }
    }

    pub fn micros(&self) -> u64 {
        self.epoch.elapsed().as_micros() as u64
    }

    /// Whether yields switch to threads that soon yield back. The one waited for may be among them.
    #[inline(always)]
    pub fn is_oversubscribed(&self) -> bool {
        self.crowded.load(Relaxed)
    }

    /// Whether a yield would lose the core for a whole time slice, which a sleeper does not.
    pub fn has_busy_thread(&self) -> bool {
        let until = self.busy_until.load(Relaxed);
        let still = until != 0 && self.micros() < until;
        if until != 0 && !still {
            self.busy_until.store(0, Relaxed);
        }
        still
    }

    /// Yields once; or with signs, up to a few times until they show news.
    pub fn yield_until(&self, signs: Option<RingSigns>) {
        let mut sample = LAST.get();
        if sample.yields >= YIELDS_PER_SAMPLE || sample.suspicion > 0 || !sample.has_begun {
            return LAST.set(self.yield_and_sample(sample));
        }
        let mut spins = MOST_SPINS;
        for yields in 0..WATCHED_YIELDS {
            if let Some(signs) = &signs
                && sched_getcpu().is_ok_and(|cpu| signs.is_next(cpu as u32))
                && yields >= YIELDS_BEFORE_SPIN
                && spins > 0
            {
                spins -= 1;
                if spin_on(signs) {
                    break;
                }
            }
            std::thread::yield_now();
            sample.yields += 1;
            if signs.as_ref().is_none_or(RingSigns::has_news) {
                break;
            }
        }
        LAST.set(sample);
    }

    /// Times one yield, and asks the kernel whether yields have been switching threads.
    ///
    /// On a crowded core the scheduler may still pick the same thread many times in a row, and a
    /// spin then makes the others do likewise. So many switches are remembered for long; one alone
    /// is forgotten at the next sample.
    #[cold]
    fn yield_and_sample(&self, last: Sample) -> Sample {
        let before = Instant::now();
        std::thread::yield_now();
        let took = before.elapsed();
        let usage = getrusage(UsageWho::RUSAGE_THREAD);
        let switches = usage.map_or(last.switches, |usage| usage.involuntary_context_switches());
        let excused = helper::WAKE_UPS.load(Relaxed) + self.micros() as i64 / MICROS_PER_EXCUSE;
        let recent = switches - last.switches - (excused - last.excused).max(0);
        let recent = if last.has_begun { recent.clamp(0, YIELDS_PER_SAMPLE.into()) } else { 0 };
        let score = ((last.score - FORGOTTEN_PER_SAMPLE).max(0) + recent).min(MOST_REMEMBERED);
        let (slices, suspicion) = match last.suspicion {
            _ if took >= SLICE && switches > last.switches => {
                (last.slices + 1, QUICK_YIELDS_FORGIVEN)
            }
            0 | 1 => (0, 0),
            left => (last.slices, left - 1),
        };
        let is_busy = slices >= SLICES_FOR_A_BUSY_THREAD && slices > last.slices;
        if is_busy {
            self.busy_until.store(self.micros() + BUSY_REMEMBERED.as_micros() as u64, Relaxed);
        }
        self.crowded.store(score > 0 && !is_busy, Relaxed);
        Sample { has_begun: true, yields: 0, switches, excused, score, slices, suspicion }
    }
}
