//! A clock that moves only as a run says, so that timers fire soon, and alike in every run.

use std::cell::Cell;
use std::time::Duration;

/// What a look at the clock takes, which ends any loop that waits for it.
const READ: Duration = Duration::from_nanos(100);

thread_local! {
    static NOW: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// Has the monotonic clocks of this thread be the simulated one, meanwhile.
pub fn simulated<T>(run: impl FnOnce() -> T) -> T {
    NOW.set(Some(Duration::from_secs(1000)));
    let result = run();
    NOW.set(None);
    result
}

pub fn advance(by: Duration) {
    NOW.set(NOW.get().map(|now| now + by));
}

/// Takes the place of libc's.
///
/// # Safety
/// `time` is valid for a write.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> i32 {
    advance(READ);
    // SAFETY: the caller's promise.
    unsafe {
        // libFuzzer times a run by this one, from a signal handler.
        let Some(now) = NOW.get().filter(|_| clock != libc::CLOCK_REALTIME) else {
            return libc::syscall(libc::SYS_clock_gettime, clock, time) as i32;
        };
        time.write(libc::timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos() as _ });
    }
    0
}
