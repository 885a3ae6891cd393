//! Which CPUs each rank may use. A core is the allowed hardware threads that share one.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::Result;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Bind {
    /// Each rank on a core of its own
    Core,
    /// Wherever the kernel likes
    None,
}

/// The CPUs of each rank, or an empty list to leave the ranks unbound.
pub fn plan(bind: Option<Bind>, ranks: usize) -> Result<Vec<CpuSet>> {
    if bind == Some(Bind::None) {
        return Ok(Vec::new());
    }
    let cores = allowed_cores()?;
    match (cores.get(..ranks), bind) {
        (Some(cores), _) => Ok(cores.to_vec()),
        (None, None) => Ok(Vec::new()),
        (None, Some(_)) => Err(format!(
            "--bind core needs {ranks} cores, but this process may use {}; \
             start fewer ranks or pass --bind none",
            cores.len()
        )
        .into()),
    }
}

fn allowed_cores() -> Result<Vec<CpuSet>> {
    let allowed = sched_getaffinity(Pid::this())
        .map_err(|error| format!("cannot list the allowed CPUs ({error}); pass --bind none"))?;
    let mut cores: Vec<(String, CpuSet)> = Vec::new();
    for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)) {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let siblings = fs::read_to_string(path).unwrap_or_else(|_| cpu.to_string());
        let core = cores.iter().position(|(known, _)| *known == siblings).unwrap_or_else(|| {
            cores.push((siblings, CpuSet::new()));
            cores.len() - 1
        });
        cores[core].1.set(cpu)?;
    }
    Ok(cores.into_iter().map(|(_, cpus)| cpus).collect())
}
