//! The thread that waits on an endpoint for its tasks, and wakes each when its turn has come.
//!
//! It is one more caller of a shared endpoint, so it misses nothing that a blocking call would see,
//! whichever thread does the work. It is parked while no task waits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crate::Result;
use crate::driver::{Driver, Sleep, Waiter};
use crate::operations::Operations;

/// The thread, once a task has had to wait.
#[derive(Default)]
pub(crate) struct Reactor(Mutex<Option<(JoinHandle<()>, Arc<AtomicBool>)>>);

impl Reactor {
    /// Follows a task's beginning to wait on this shared driver.
    pub fn attend(&self, driver: &Driver<Operations>) -> Result<()> {
        let mut started = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((thread, _)) = &*started {
            thread.thread().unpark();
            return Ok(());
        }
        let stop = Arc::new(AtomicBool::new(false));
        let its_stop = stop.clone();
        *started = Some((driver.spawn_caller(move |driver| run(driver, &its_stop))?, stop));
        Ok(())
    }

    pub fn stop(&mut self, driver: &Driver<Operations>) {
        let started = self.0.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        let Some((thread, stop)) = started else { return };
        if driver.is_inherited() {
            return std::mem::forget(thread);
        }
        stop.store(true, Relaxed);
        // A waker may hold the endpoint's last owner. The thread then ends when this call has.
        if thread.thread().id() != thread::current().id() {
            // SAFETY: a driver that has this thread is shared.
            unsafe { driver.with(|it| it.engine.stir()) };
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn run(driver: &Driver<Operations>, stop: &AtomicBool) {
    let mut waiter = Waiter::default();
    let mut turn = || {
        // SAFETY: the driver is shared.
        let (due, any_left, is_over) = unsafe {
            driver.with(|it| {
                if it.engine.is_open() {
                    it.progress();
                }
                // Read under the lock, so that `stop` either is seen or stirs the engine later.
                let is_over = stop.load(Relaxed) || !it.engine.is_open();
                (it.tasks.take_due(&mut it.engine), it.tasks.any(), is_over)
            })
        };
        match (due.is_empty() && !is_over, any_left) {
            (false, _) => waiter = Waiter::default(),
            (true, false) => thread::park(),
            // SAFETY: as above.
            (true, true) => _ = unsafe { driver.idle(&mut waiter, Sleep::Soundly) },
        }
        // One executor's panic must not leave the others' tasks asleep.
        due.into_iter().for_each(|waker| _ = catch_unwind(AssertUnwindSafe(|| waker.wake())));
        is_over
    };
    // A panic has shut the engine down, and the next turn tells the tasks so.
    while !catch_unwind(AssertUnwindSafe(&mut turn)).unwrap_or(false) {}
}
