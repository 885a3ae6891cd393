//! Who sleeps until an engine has something to do, and how they are woken.
//!
//! A sleeper waits on the transports' descriptors, which traffic makes readable. Another thread may
//! get to that traffic first, so each sleeper also has an event of its own, and whoever changes the
//! engine signals them all. Nobody goes to sleep unless the engine is as it was when they last looked.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::activity::Activity;
use crate::engine::Engine;

/// The longest sleep, which keeps every timeout within the kernel's types.
const LONGEST: Duration = Duration::from_secs(3600);
/// How often a sleeper that got no descriptor for its event looks for itself.
const WITHOUT_EVENT: Duration = Duration::from_millis(1);

fn new_event() -> nix::Result<Arc<EventFd>> {
    EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).map(Arc::new)
}

/// What one thread sleeps on. Pairs with [`Sleepers::end_sleep`].
pub(super) struct WaitSet {
    descriptors: Vec<RawFd>,
    event: Option<Arc<EventFd>>,
    timeout: Duration,
}

impl WaitSet {
    /// Returns at a wake-up or a signal, or after `longest`; or with true if `also` is readable.
    ///
    /// # Safety
    /// The engine has not been dropped, and `also` is open.
    pub unsafe fn sleep(&self, also: Option<RawFd>, longest: Duration) -> bool {
        let transports = also.iter().chain(&self.descriptors);
        // SAFETY: the rest are the engine's, and open for as long as that exists.
        let transports = transports.map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let all = transports.chain(self.event.iter().map(|event| event.as_fd()));
        let mut all: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = ppoll(&mut all, Some(self.timeout.min(longest).into()), None);
        also.is_some() && all[0].any() == Some(true)
    }
}

/// The one descriptor that an event loop waits on.
struct EventDescriptor {
    all: Epoll,
    event: Arc<EventFd>,
    timer: TimerFd,
    /// The engine as the loop last saw it.
    seen: Option<Activity>,
}

impl EventDescriptor {
    fn new(engine: &Engine) -> io::Result<Self> {
        let all = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let (event, timer) = (new_event()?, TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?);
        for fd in engine.descriptors().into_iter().chain([event.as_fd(), timer.as_fd()]) {
            all.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Self { all, event, timer, seen: None })
    }
}

#[derive(Default)]
pub(super) struct Sleepers {
    asleep: Vec<Arc<EventFd>>,
    /// The engine as all of `asleep` left it.
    activity: Activity,
    /// How many threads are between `begin_sleep` and `end_sleep`.
    in_calls: usize,
    spare: Vec<Arc<EventFd>>,
    descriptor: Option<EventDescriptor>,
}

impl Sleepers {
    /// With `others`, the first sleeper's event is made now, while descriptors are to be had.
    pub fn new(others: bool) -> Self {
        let spare = others.then(new_event).and_then(Result::ok).into_iter().collect();
        Self { spare, ..Self::default() }
    }

    /// Wakes everyone if the engine has changed.
    #[inline(always)]
    pub fn notice(&mut self, engine: &Engine) {
        if !self.asleep.is_empty() && engine.activity() != self.activity {
            self.wake_all();
        }
    }

    #[cold]
    pub fn wake_all(&mut self) {
        // An event cannot overflow: it is read before it is used again.
        self.asleep.drain(..).for_each(|event| _ = event.write(1));
    }

    pub fn any(&self) -> bool {
        !self.asleep.is_empty()
    }

    pub fn in_calls(&self) -> usize {
        self.in_calls
    }

    /// Arms the engine, and says for how long it can be left, unless it has changed since `seen`.
    fn arm(&mut self, engine: &mut Engine, seen: Activity) -> Option<Duration> {
        if !engine.is_open() || engine.activity() != seen {
            return None;
        }
        let timeout = engine.arm().min(LONGEST);
        self.notice(engine);
        self.activity = engine.activity();
        (self.activity == seen).then_some(timeout)
    }

    /// What to sleep on, unless the engine has changed since `seen`. With `others`, their calls end the sleep.
    pub fn begin_sleep(
        &mut self,
        engine: &mut Engine,
        seen: Activity,
        others: bool,
    ) -> Option<WaitSet> {
        let mut timeout = self.arm(engine, seen)?;
        let event = others.then(|| self.spare.pop().or_else(|| new_event().ok())).flatten();
        if others && event.is_none() {
            timeout = timeout.min(WITHOUT_EVENT);
        }
        self.asleep.extend(event.clone());
        self.in_calls += 1;
        let descriptors = engine.descriptors().iter().map(AsRawFd::as_raw_fd).collect();
        Some(WaitSet { descriptors, event, timeout })
    }

    pub fn end_sleep(&mut self, wait_set: WaitSet) {
        self.in_calls -= 1;
        if let Some(event) = wait_set.event {
            withdraw(&mut self.asleep, &event);
            self.spare.push(event);
        }
    }

    /// The descriptor for an event loop, which is open for as long as `self` exists.
    pub fn descriptor(&mut self, engine: &Engine) -> io::Result<RawFd> {
        let descriptor = self.descriptor.take().map_or_else(|| EventDescriptor::new(engine), Ok)?;
        Ok(self.descriptor.insert(descriptor).all.0.as_raw_fd())
    }

    /// Makes that descriptor readable exactly when something is next due. Returns false instead if
    /// the engine has changed since the last call.
    pub fn arm_descriptor(&mut self, engine: &mut Engine) -> bool {
        let Some(mut descriptor) = self.descriptor.take() else { return false };
        withdraw(&mut self.asleep, &descriptor.event);
        let timeout = descriptor.seen.and_then(|seen| self.arm(engine, seen));
        descriptor.seen = Some(engine.activity());
        // Setting a timer clears its expiry, and a time of zero would switch it off.
        let armed = timeout.is_some_and(|timeout| {
            let once = Expiration::OneShot(timeout.max(Duration::from_nanos(1)).into());
            descriptor.timer.set(once, TimerSetTimeFlags::empty()).is_ok()
        });
        self.asleep.extend(armed.then(|| descriptor.event.clone()));
        self.descriptor = Some(descriptor);
        armed
    }
}

/// Takes an event off the list, or clears it if it was taken off to be signalled.
fn withdraw(asleep: &mut Vec<Arc<EventFd>>, event: &Arc<EventFd>) {
    match asleep.iter().position(|it| Arc::ptr_eq(it, event)) {
        Some(index) => drop(asleep.swap_remove(index)),
        None => drop(event.read()),
    }
}
