//! A thread that calls on the program's behalf, and waits as one of the program's threads does.

use std::mem::ManuallyDrop;
use std::thread::JoinHandle;

use super::background::Background;
use super::waiter::WaitPolicy;
use super::{Core, Driver, threads};
use crate::settings::Preference;
use crate::{Error, Result};

impl<C: Core> Driver<C> {
    /// Runs `work` on a new thread, with a handle to this shared driver whose waits sleep almost at
    /// once. The engine lives at least until `work` returns.
    pub(crate) fn spawn_caller(
        &self,
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        assert!(self.locking, "only a shared driver has several callers");
        let handle = Self {
            shared: ManuallyDrop::new((*self.shared).clone()),
            locking: true,
            policy: WaitPolicy::new(Preference::Cpu),
            catching_up: Default::default(),
            background: None,
            helper: None,
            is_asked: self.is_asked.clone(),
            leaves_questions: self.helper.is_some()
                || self.background.as_ref().is_some_and(Background::answers),
            process: self.process,
        };
        threads::spawn(None, move || work(&handle))?.map_err(|error| {
            Error::Open(format!("no thread to wake tasks: {}", threads::explain_failure(&error)))
        })
    }
}
