//! Real processes: the test binary runs the calling test again as each rank of a job.
//!
//! Ranks swap addresses through files. A test starts at most one job, before anything else.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tagwire::{Endpoint, Peer};

use super::{Changes, PATIENCE, open};

const PAUSE: Duration = Duration::from_millis(2);

/// One process of a job.
pub struct Rank {
    /// Its number.
    pub index: usize,
    size: usize,
    directory: PathBuf,
    round: Cell<u32>,
}

impl Rank {
    /// Gives every rank's bytes, by rank.
    pub fn exchange(&self, mine: &[u8]) -> Vec<Vec<u8>> {
        let paths = self.meet(|path| {
            let draft = path.with_extension("draft");
            fs::write(&draft, mine).and_then(|()| fs::rename(draft, path))
        });
        paths.iter().map(|path| fs::read(path).unwrap()).collect()
    }

    /// Waits for every rank, without any call to tagwire, and with no descriptor.
    pub fn barrier(&self) {
        self.meet(|path| fs::create_dir(path));
    }

    /// Makes this rank's path of the next round, and gives every rank's once those exist.
    fn meet(&self, make: impl FnOnce(&PathBuf) -> std::io::Result<()>) -> Vec<PathBuf> {
        let round = self.round.replace(self.round.get() + 1);
        let path = |rank| self.directory.join(format!("round-{round}-{rank}"));
        let paths: Vec<_> = (0..self.size).map(path).collect();
        make(&paths[self.index]).unwrap();
        for path in &paths {
            while !path.exists() {
                // Hundreds of ranks that look often would keep the last from starting.
                thread::sleep(PAUSE * self.size.div_ceil(4) as u32);
            }
        }
        paths
    }

    /// Opens an endpoint as every rank does, and gives the peers by rank.
    pub fn connect(&self, changes: Changes) -> (Endpoint, Vec<Peer>) {
        let endpoint = open(changes);
        let addresses = self.exchange(endpoint.address());
        let peers = addresses.iter().map(|it| endpoint.add_peer(it).unwrap()).collect();
        // A first message that came sooner would give its sender another number than its rank.
        self.barrier();
        (endpoint, peers)
    }

    /// Tells the job that this rank has done its part.
    pub fn pass(&self) {
        File::create(self.directory.join(format!("passed-{}", self.index))).unwrap();
    }

    /// Ends this rank by SIGKILL, which does not fail the job.
    pub fn die(&self) {
        self.pass();
        // SAFETY: a system call with no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

struct Children(Vec<Child>);

impl Drop for Children {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Runs `body` in `size` processes, and gives what each wrote to stderr.
pub fn run(size: usize, body: impl FnOnce(&Rank)) -> Vec<String> {
    run_under(&[], size, body)
}

/// Whether this process is a rank, and not the one that starts them.
pub fn is_rank() -> bool {
    env::var_os("TEST_RANK").is_some()
}

/// The same as `run`, with these words before each rank's command.
pub fn run_under(wrapper: &[&str], size: usize, body: impl FnOnce(&Rank)) -> Vec<String> {
    if let (Ok(index), Some(directory)) = (env::var("TEST_RANK"), env::var_os("TEST_DIRECTORY")) {
        let (index, directory) = (index.parse().unwrap(), directory.into());
        let rank = Rank { index, size, directory, round: Cell::new(0) };
        // SAFETY: system calls with no pointer. Under Yama they allow the ranks direct copies.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong) };
        body(&rank);
        rank.pass();
        std::process::exit(0);
    }
    let directory = tempfile::tempdir().unwrap();
    let path = |name, rank| directory.path().join(format!("{name}-{rank}"));
    let mut children = Children(Vec::new());
    for rank in 0..size {
        let mut words = wrapper.iter().map(PathBuf::from).chain([env::current_exe().unwrap()]);
        let child = Command::new(words.next().unwrap())
            .args(words)
            .args([
                thread::current().name().unwrap(),
                "--exact",
                "--nocapture",
                "--include-ignored",
            ])
            .env("TEST_RANK", rank.to_string())
            .env("TEST_DIRECTORY", directory.path())
            .stdout(Stdio::null())
            .stderr(File::create(path("stderr", rank)).unwrap())
            .spawn();
        children.0.push(child.unwrap());
    }
    let logs = || (0..size).map(|rank| fs::read_to_string(path("stderr", rank)).unwrap());
    let deadline = Instant::now() + Duration::from_secs((PATIENCE / 2).into());
    loop {
        let mut running = Vec::new();
        for (rank, child) in children.0.iter_mut().enumerate() {
            match child.try_wait().unwrap() {
                Some(_) if path("passed", rank).exists() => {}
                Some(end) => panic!("rank {rank} failed, {end}\n{}", logs().collect::<String>()),
                None => running.push(rank),
            }
        }
        if running.is_empty() {
            return logs().collect();
        }
        assert!(Instant::now() < deadline, "{running:?} hang\n{}", logs().collect::<String>());
        thread::sleep(5 * PAUSE);
    }
}

/// Each value of a field in the lines that `TAGWIRE_REPORT` prints.
pub fn reported(log: &str, field: &str) -> Vec<u64> {
    let values = log.split_whitespace().filter_map(|it| it.strip_prefix(field)?.strip_prefix('='));
    values.map(|value| value.parse().unwrap()).collect()
}
