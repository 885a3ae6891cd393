//! What the kernel says of threads.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

/// A thread's folder in `/proc`.
pub struct Task(PathBuf);

impl Task {
    pub fn current() -> Self {
        Self(fs::canonicalize("/proc/thread-self").unwrap())
    }

    pub fn all_of(process: u32) -> Vec<Self> {
        let entries = fs::read_dir(format!("/proc/{process}/task")).unwrap();
        entries.map(|entry| Self(entry.unwrap().path())).collect()
    }

    /// The threads that the library has started in this process.
    pub fn of_the_library() -> Vec<Self> {
        let all = Self::all_of(std::process::id()).into_iter();
        all.filter(|task| task.field("Name") == "tagwire").collect()
    }

    /// A field of its status, which is empty if it has ended.
    pub fn field(&self, name: &str) -> String {
        let status = fs::read_to_string(self.0.join("status")).unwrap_or_default();
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim().into()
    }

    /// How often it has gone to sleep.
    pub fn sleeps(&self) -> u64 {
        self.field("voluntary_ctxt_switches").parse().unwrap_or(0)
    }

    pub fn is_asleep(&self) -> bool {
        self.field("State").starts_with('S')
    }

    pub fn cpu_time(&self) -> Duration {
        let figures = fs::read_to_string(self.0.join("schedstat")).unwrap();
        Duration::from_nanos(figures.split(' ').next().unwrap().parse().unwrap())
    }

    /// Asserts that over `action`, which lasts about `IDLE`, it sleeps soundly and hardly runs.
    pub fn assert_rests(&self, what: &str, action: impl FnOnce()) {
        let (time, sleeps) = (self.cpu_time(), self.sleeps());
        action();
        let (time, sleeps) = (self.cpu_time() - time, self.sleeps() - sleeps);
        assert!(time < IDLE / 20, "{what} used {time:?}");
        // It checks on its peers five times a second.
        assert!((1..200).contains(&sleeps), "{what} slept {sleeps} times");
    }
}

pub const IDLE: Duration = Duration::from_secs(2);

/// Waits without a call to the library. The job's time limit bounds it.
pub fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        std::thread::sleep(Duration::from_millis(1));
    }
}
