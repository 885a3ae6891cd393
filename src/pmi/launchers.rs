//! What a process's environment says of its launcher, whether or not that serves PMI.

use std::env;

use super::pmi1;

/// A launcher, and the variables in which it gives each process its rank and their number. One that
/// others are started under comes after those. Each count is set only by a launch: a Slurm batch
/// script has `SLURM_PROCID=0` and `SLURM_NTASKS` too.
const LAUNCHERS: [(&str, &str, Option<&str>); 8] = [
    ("mpirun", "OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    ("mpirun_rsh", "MV2_COMM_WORLD_RANK", Some("MV2_COMM_WORLD_SIZE")),
    ("mpiexec", "PMI_ID", None),
    ("mpiexec", "PALS_RANKID", None),
    ("aprun", "ALPS_APP_PE", None),
    ("jsrun", "JSM_NAMESPACE_RANK", Some("JSM_NAMESPACE_SIZE")),
    ("flux", "FLUX_TASK_RANK", Some("FLUX_JOB_SIZE")),
    ("srun", "SLURM_PROCID", Some("SLURM_STEP_NUM_TASKS")),
];

fn number(name: &str) -> Option<usize> {
    env::var(name).ok()?.trim().parse().ok()
}

/// Whether this is rank 0, or no rank at all: the process that says what all would say alike.
pub(crate) fn speaks_for_job() -> bool {
    let names = ["PMIX_RANK", "PMI_RANK"].into_iter().chain(LAUNCHERS.map(|it| it.1));
    // The variables of an outer launcher outlive it, but its socket does not.
    let rank = pmi1::offer().ok().map(|(_, place)| place.rank);
    rank.or_else(|| names.filter_map(number).next()).is_none_or(|rank| rank == 0)
}

/// The launcher that has started this process as one of several, if any has.
pub fn launcher_of_several() -> Option<&'static str> {
    let is_one_of_several = |&(_, rank, count): &(_, &str, Option<&str>)| match count {
        Some(count) => number(count) > Some(1) || number(rank) > Some(0),
        None => number(rank).is_some(),
    };
    LAUNCHERS.into_iter().find(is_one_of_several).map(|it| it.0)
}
