//! Runs a scene of `scenes.c`, and asks `tagwire why` about it from the host of rank 0.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tagwire_mpi_tests::{Finished, Job, Layer, Mpi, staged_program};

pub const RANKS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(120);

pub fn job(mpi: Mpi) -> Job {
    // A killed job would leave the files of Open MPI's shared memory, and take seconds to end.
    Job::with(mpi, Layer::Tagwire, RANKS).mca("btl", "self").mca("odls_base_sigkill_timeout", "0")
}

fn program(mpi: Mpi) -> &'static str {
    static PROGRAMS: [OnceLock<String>; 4] = [const { OnceLock::new() }; 4];
    PROGRAMS[mpi as usize].get_or_init(|| {
        let path = format!("{}/scenes-{mpi:?}", env!("CARGO_TARGET_TMPDIR"));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/why/scenes.c");
        let flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", source, "-o", &path];
        assert!(mpi.mpicc().args(flags).status().unwrap().success());
        path
    })
}

/// A job that runs. Unless it is let go on, its ranks are killed when this is dropped.
pub struct Scene {
    folder: PathBuf,
    pub pids: Vec<i32>,
}

impl Scene {
    fn started_in(folder: &Path) -> Self {
        let start = Instant::now();
        let pid = |rank| loop {
            let text = fs::read_to_string(folder.join(format!("pid.{rank}"))).unwrap_or_default();
            if let Some(pid) = text.strip_suffix('\n') {
                break pid.parse().unwrap();
            }
            assert!(start.elapsed() < TIMEOUT, "{:?}", fs::read_to_string(folder.join("log")));
            thread::sleep(Duration::from_millis(10));
        };
        Self { folder: folder.into(), pids: (0..RANKS).map(pid).collect() }
    }

    pub fn ask(&self, options: &[&str]) -> String {
        let pid = self.pids[0].to_string();
        let mut command = Command::new("nsenter");
        for (kind, option) in [("user", "--user"), ("net", "--net")] {
            let [ours, its] =
                ["self", &pid].map(|it| fs::read_link(format!("/proc/{it}/ns/{kind}")).unwrap());
            command.args((ours != its).then_some(option));
        }
        command.args(["--preserve-credentials", "--target", &pid]).arg(staged_program());
        let output =
            command.args(["why", &pid]).args(options).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Asks until the answer has this verdict and these lines, since a rank may be late. It may say
    /// "deadlock" at no time unless that is the verdict. A `*` in a line stands for anything.
    #[track_caller]
    pub fn until(&self, verdict: &str, lines: &[&str]) {
        let start = Instant::now();
        let fits = |(line, pattern): (&str, &&str)| {
            let line = &line[2..];
            let ends = pattern.split_once('*');
            ends.map_or(line == *pattern, |(head, tail)| {
                line.starts_with(head) && line.ends_with(tail)
            })
        };
        loop {
            let output = self.ask(&[]);
            let (head, rest) = output.split_once('\n').unwrap();
            let has_lines =
                rest.lines().count() == lines.len() && rest.lines().zip(lines).all(fits);
            if has_lines && head.contains(&format!("), {RANKS} ranks: {verdict}")) {
                return;
            }
            let is_wrong = head.contains(": deadlock") && verdict != "deadlock";
            assert!(!is_wrong && start.elapsed() < TIMEOUT, "{output}");
        }
    }

    pub fn signal(&self, rank: usize, signal: i32) {
        // SAFETY: a system call with no pointer.
        unsafe { libc::kill(self.pids[rank], signal) };
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap_or_default()
    }

    /// Ends the computing of its late ranks.
    pub fn go_on(mut self) {
        fs::write(self.folder.join("go"), "").unwrap();
        self.pids.clear();
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        (0..self.pids.len()).for_each(|rank| self.signal(rank, libc::SIGKILL));
    }
}

/// Says whether the job has succeeded.
pub fn play(job: Job, scene: &str, during: impl FnOnce(Scene)) -> (bool, Finished) {
    let program = program(job.mpi());
    job.run_while(&[program, scene], |folder| {
        during(Scene::started_in(folder));
        folder.join("go").exists()
    })
}

/// A broken program gets this diagnosis.
pub fn hangs(job: Job, scene: &str, verdict: &str, lines: &[&str]) {
    play(job, scene, |scene| scene.until(verdict, lines));
}

/// A correct one gets this, and then ends well.
pub fn is_slow(job: Job, scene: &str, verdict: &str, lines: &[&str]) {
    let (has_succeeded, job) = play(job, scene, |scene| {
        scene.until(verdict, lines);
        scene.go_on();
    });
    assert!(has_succeeded, "{}", job.log);
}
