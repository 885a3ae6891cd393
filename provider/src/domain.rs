//! A domain, which owns its endpoints, completion queues and counters, and says who may use them.
//!
//! Under `FI_THREAD_DOMAIN` the program serialises its calls. Under any other model each call takes
//! the domain's lock, and sleeps without it. Address vectors and memory regions have locks of their own.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use slab::Slab;

use crate::abi::*;
use crate::counter::{self, Counter};
use crate::endpoint::{self, Endpoint};
use crate::handle::*;
use crate::queue::{self, Queue};
use crate::region::{self, Regions};
use crate::{fabric, info, table};

/// How long a blocking call polls before it sleeps.
const SPIN: Duration = Duration::from_micros(100);
/// How often it looks for itself if no endpoint can wake it.
const UNWOKEN: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct State {
    pub endpoints: Slab<Endpoint>,
    pub queues: Slab<Queue>,
    pub counters: Slab<Counter>,
}

pub struct Domain {
    state: UnsafeCell<State>,
    lock: Option<Mutex<()>>,
    pub regions: Arc<Regions>,
    /// The version of the API that the program uses.
    pub api: u32,
    _fabric: Arc<()>,
}

// SAFETY: only `enter` reaches the state, and its callers keep to the threading model.
unsafe impl Sync for Domain {}

/// An endpoint, queue or counter, by its key in the state.
pub struct Member {
    pub domain: Arc<Domain>,
    pub key: usize,
}

type Handle = Object<Arc<Domain>, 2>;

static FID: Functions = functions![close, unsupported, unsupported, unsupported];
static OPS: Functions = functions![
    table::open,
    queue::open,
    endpoint::open,
    unsupported,
    counter::open,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
];

/// A panic leaves nothing behind that a later call must not see: it shuts its engine down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether an object with this wait object has blocking calls. None is exported.
pub fn may_wait(wait_obj: c_int) -> Result<bool> {
    match wait_obj {
        FI_WAIT_NONE => Ok(false),
        FI_WAIT_UNSPEC | FI_WAIT_YIELD => Ok(true),
        _ => Err(libc::ENOSYS),
    }
}

impl Domain {
    /// # Safety
    /// It is an open domain.
    pub unsafe fn of<'a>(fid: *const Fid) -> &'a Arc<Self> {
        // SAFETY: as promised.
        unsafe { Handle::of(fid) }
    }

    pub fn has_threads(&self) -> bool {
        self.lock.is_some()
    }

    /// # Safety
    /// The program keeps to the threading model, and this is not within another `enter`.
    #[inline(always)]
    pub unsafe fn enter<R>(&self, action: impl FnOnce(&mut State) -> R) -> R {
        let _held = self.lock.as_ref().map(lock);
        // SAFETY: as promised, this is the only reference.
        action(unsafe { &mut *self.state.get() })
    }

    /// Calls `look` until it gives anything but `EAGAIN`, for so many milliseconds or, if that is
    /// negative, for ever. Between calls it sleeps on the endpoints that `endpoints` lists.
    ///
    /// # Safety
    /// As for `enter`.
    pub unsafe fn block<R>(
        &self,
        milliseconds: c_int,
        endpoints: impl Fn(&State) -> Vec<usize>,
        mut look: impl FnMut(&mut State) -> Result<R>,
    ) -> Result<R> {
        let start = Instant::now();
        let limit = milliseconds.try_into().map_or(Duration::MAX, Duration::from_millis);
        loop {
            let waited = start.elapsed();
            let turn = |state: &mut State| match look(state) {
                Err(libc::EAGAIN) if waited < SPIN.min(limit) => Err(None),
                Err(libc::EAGAIN) if waited < limit => {
                    let armed = endpoints(state).into_iter().map(|key| state.endpoints[key].arm());
                    Err(armed.collect::<Option<Vec<_>>>())
                }
                ended => Ok(ended),
            };
            // SAFETY: the caller's promise is passed on.
            let armed = match unsafe { self.enter(turn) } {
                Ok(ended) => return ended,
                Err(None) => continue,
                Err(Some(armed)) => armed,
            };
            // Another thread may bind or close an endpoint meanwhile.
            let most = if armed.is_empty() { UNWOKEN } else { 100 * UNWOKEN };
            // SAFETY: one that is closed by then ends the sleep at worst.
            let armed = armed.into_iter().map(|it| unsafe { BorrowedFd::borrow_raw(it) });
            let mut all: Vec<_> = armed.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
            if ppoll(&mut all, Some(most.min(limit - waited).into()), None) == Err(Errno::EINTR) {
                return Err(libc::EAGAIN);
            }
        }
    }
}

impl Member {
    /// # Safety
    /// As for [`Domain::enter`].
    #[inline(always)]
    pub unsafe fn enter<R>(&self, action: impl FnOnce(&mut State, usize) -> R) -> R {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            self.domain.enter(
                #[inline(always)]
                move |state| action(state, self.key),
            )
        }
    }
}

pub unsafe extern "C" fn open(
    fabric: *mut Fid,
    info: *mut Info,
    out: *mut *mut Fid,
    context: Context,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        opening(info, out, |info| {
            let (attr, (fabric, api)) = (info::accept(info)?.domain, fabric::join(fabric));
            let domain = Arc::new(Domain {
                state: UnsafeCell::default(),
                lock: (attr.threading != FI_THREAD_DOMAIN).then(Mutex::default),
                regions: Arc::new(Regions::new(attr.mr_mode)),
                api,
                _fabric: fabric,
            });
            let words = [word(OPS), word(region::OPS)];
            Ok(Handle::create((FI_CLASS_DOMAIN, context, FID), words, domain))
        })
    }
}

unsafe extern "C" fn close(fid: *mut Fid) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        require(Arc::strong_count(Domain::of(fid)) == 1, libc::EBUSY)?;
        Handle::free(fid);
        Ok(())
    })
}
