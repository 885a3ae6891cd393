//! Finds this user's jobs on this host, by the names of their sockets. It asks no rank anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nix::unistd::geteuid;
use tagwire::raw::why::{Identity, OtherRelease, text};

use super::sockets;
use crate::Result;

/// What `/proc/net/unix` shows of a socket that listens.
const LISTENING: &str = "00010000";

/// A job's endpoints on this host, by rank.
pub struct Job {
    pub endpoints: Vec<Identity>,
    pub program: String,
}

impl Job {
    fn new(mut endpoints: Vec<Identity>) -> Self {
        endpoints.sort_by_key(|it| (it.rank, it.pid));
        let line = fs::read(format!("/proc/{}/cmdline", endpoints[0].pid)).unwrap_or_default();
        let program = line.split(|&it| it == 0).next().unwrap_or_default();
        Self { endpoints, program: String::from_utf8_lossy(program).into() }
    }

    /// That of its first rank here.
    pub fn pid(&self) -> u32 {
        self.endpoints[0].pid
    }

    pub fn name(&self) -> String {
        format!("job {} ({})", self.pid(), text(&self.program))
    }
}

/// A field of a process's status, such as its parent or its effective user.
fn status(pid: u32, name: &str, nth: usize) -> Option<u32> {
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    let all = String::from_utf8_lossy(&bytes);
    let line = all.lines().find_map(|line| line.strip_prefix(name))?;
    line.split_whitespace().nth(nth)?.parse().ok()
}

pub fn user_of(pid: u32) -> Option<u32> {
    status(pid, "Uid:", 1)
}

/// Whether a process is that one, or was started by it.
fn descends_from(pid: u32, ancestor: u32) -> bool {
    std::iter::successors(Some(pid), |&it| status(it, "PPid:", 0))
        .take(256)
        .any(|it| it == ancestor)
}

/// The names in the abstract namespace that are listened on.
fn socket_names() -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    // A reading may skip a line while other sockets come and go.
    for _ in 0..3 {
        let table = fs::read("/proc/net/unix");
        let table =
            table.map_err(|error| format!("cannot look for jobs in /proc/net/unix: {error}"))?;
        for line in String::from_utf8_lossy(&table).lines() {
            if let [_, _, _, LISTENING, _, _, _, path] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            {
                names.extend(path.strip_prefix('@').map(String::from));
            }
        }
    }
    Ok(names)
}

/// The job of this process, or else the only one; and all its user's endpoints on this host.
pub fn choose(pid: Option<u32>) -> Result<(Job, Vec<Identity>)> {
    let me = geteuid();
    let owner = |pid| user_of(pid).ok_or(format!("there is no process {pid} on this host"));
    // Root may name anyone's job, whose launcher may be root's own.
    let user = pid.map(owner).transpose()?.filter(|it| !me.is_root() && *it != me.as_raw());
    if let (Some(pid), Some(_)) = (pid, user) {
        return Err(
            format!("process {pid} is another user's; only that user or root may ask").into()
        );
    }
    let is_named = |it| pid.is_none_or(|pid| descends_from(it, pid));
    let is_allowed = |it| user_of(it) == Some(me.as_raw()) || (me.is_root() && pid.is_some());
    let (mut all, mut other_release) = (Vec::new(), None);
    for found in socket_names()?.iter().filter_map(|name| Identity::from_socket_name(name)) {
        match found {
            Ok(who) if is_allowed(who.pid) => all.push(who),
            Err(OtherRelease(it)) if is_allowed(it) && is_named(it) => other_release = Some(it),
            _ => {}
        }
    }
    let job_of = |who: &Identity| (who.job, who.size, user_of(who.pid));
    let mut jobs: BTreeMap<_, Vec<_>> =
        all.iter().filter(|it| is_named(it.pid)).map(|it| (job_of(it), Vec::new())).collect();
    for who in &all {
        if let Some(job) = jobs.get_mut(&job_of(who)).filter(|_| sockets::is_genuine(who)) {
            job.push(who.clone());
        }
    }
    let mut jobs: Vec<_> = jobs.into_values().filter(|it| !it.is_empty()).map(Job::new).collect();
    // A rank may have started other jobs.
    let has_it = |job: &Job| job.endpoints.iter().any(|it| Some(it.pid) == pid);
    if let Some(nth) = jobs.iter().position(has_it) {
        jobs = vec![jobs.swap_remove(nth)];
    }
    jobs.sort_by_key(Job::pid);
    match jobs.len() {
        0 => Err(none_found(pid, other_release).into()),
        1 => {
            let user = user_of(jobs[0].pid());
            all.retain(|it| user_of(it.pid) == user);
            Ok((jobs.remove(0), all))
        }
        count => {
            let line = |job: &Job| {
                let (here, size) = (job.endpoints.len(), job.endpoints[0].size);
                let of = if size > 0 { format!("of {size} ranks") } else { "endpoints".into() };
                format!(
                    "\n  tagwire why {:<8} # {}, {here} {of} here",
                    job.pid(),
                    text(&job.program)
                )
            };
            let lines: String = jobs.iter().map(line).collect();
            Err(format!("{count} jobs run on this host; choose one:{lines}").into())
        }
    }
}

fn none_found(pid: Option<u32>, other_release: Option<u32>) -> String {
    match (other_release, pid) {
        (Some(pid), _) => {
            format!("process {pid} has another release of tagwire; use that one's `tagwire why`")
        }
        (None, Some(pid)) => format!(
            "process {pid} has no tagwire endpoint, and has started none on this host; \
             `tagwire why` alone lists your jobs"
        ),
        (None, None) => {
            "no job of yours uses tagwire on this host; run this on a host that has one \
                         of its ranks, and in its container if it has one"
                .into()
        }
    }
}
