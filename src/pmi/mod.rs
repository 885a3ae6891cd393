//! A process's session with its launcher, which tells it its rank and keeps what the ranks publish.
//!
//! Launchers speak PMI-1 or PMIx. In both, what a rank has put can be got by any other once all
//! have passed a barrier, and at any time after that.

mod launchers;
mod pmi1;
mod pmix;
#[cfg(test)]
mod tests;

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io, process};

use tagwire_transports::{explain, shortage};

pub use self::launchers::launcher_of_several;
pub(crate) use self::launchers::speaks_for_job;
use self::pmi1::Pmi1;
use self::pmix::Pmix;

/// With only some of a launcher's variables, going on as a job of one would hide a broken launch.
const PMI1_VARIABLES: [&str; 4] = ["PMI_FD", "PMI_PORT", "PMI_RANK", "PMI_SIZE"];
const PMIX_VARIABLES: [&str; 2] = ["PMIX_NAMESPACE", "PMIX_RANK"];
/// As many peers as an endpoint can know.
const MAX_RANKS: usize = (1 << 26) - 1;

/// Why a process could not join or leave its job through the launcher.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PmiError {
    /// A variable that the launcher should have set is missing or wrong.
    #[error(
        "{name} {problem}; start the program with `tagwire run`, mpirun, mpiexec.hydra, \
         `srun --mpi=pmix` or `srun --mpi=pmi2`"
    )]
    Environment {
        /// The variable.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// The connection to the launcher can be claimed only once.
    #[error("this process has already joined its job; join once and share the result")]
    AlreadyJoined,
    /// The session belongs to the process that joined.
    #[error("a forked child cannot use its parent's launcher")]
    Forked,
    /// The launcher stopped answering.
    #[error("lost the launcher ({0}); it or another rank has probably failed")]
    Lost(String),
    /// This process has run out of something.
    #[error("cannot talk to the launcher: {0}")]
    Shortage(String),
    /// The launcher refused a request, or its reply made no sense.
    #[error("the launcher answered the PMI-1 request `{request}` with `{reply}`")]
    Reply {
        /// The line sent.
        request: String,
        /// The line received.
        reply: String,
    },
    /// A key or value does not fit, or the job is too large.
    #[error("a PMI {what} of {len} is over the limit of {limit}")]
    TooLong {
        /// What did not fit.
        what: &'static str,
        /// Its length.
        len: usize,
        /// The most allowed.
        limit: usize,
    },
    /// The launcher speaks PMIx, and the library for that cannot be loaded.
    #[error(
        "the launcher speaks PMIx, but {0}; install libpmix (on Debian, libpmix2), or add the \
         directory of the launcher's own to LD_LIBRARY_PATH"
    )]
    Library(String),
    /// A call of the PMIx library failed.
    #[error("PMIx could not {task} ({status}); {advice}")]
    Pmix {
        /// What it was asked to do.
        task: String,
        /// The library's name for the failure.
        status: String,
        /// What to check.
        advice: &'static str,
    },
    /// What a rank published is not what it should be.
    #[error("rank {0} published something else than it should; run one release of tagwire in all")]
    Foreign(usize),
}

impl PmiError {
    fn shortage(error: &io::Error) -> Option<Self> {
        shortage(error).map(|_| Self::Shortage(explain(error)))
    }
}

/// One way of talking to a launcher.
trait Session: std::fmt::Debug + Send {
    fn put(&mut self, name: &str, bytes: &[u8]) -> Result<(), PmiError>;
    fn barrier(&mut self) -> Result<(), PmiError>;
    fn get(&mut self, name: &str, rank: usize) -> Result<Vec<u8>, PmiError>;
    fn finalize(&mut self) -> Result<(), PmiError>;
    fn is_tagwire_run(&self) -> bool {
        false
    }
}

/// Where a process stands in its job.
#[derive(Clone, Copy, Debug)]
struct Place {
    rank: usize,
    size: usize,
}

/// This process's session with its launcher.
#[derive(Debug)]
pub struct Pmi {
    session: Box<dyn Session>,
    place: Place,
    process: u32,
}

fn any_is_set(names: &[&str]) -> bool {
    names.iter().any(|name| env::var_os(name).is_some())
}

impl Pmi {
    /// Whether the launcher is `tagwire run`, whose jobs are on one host.
    pub(crate) fn is_tagwire_run(&self) -> bool {
        self.session.is_tagwire_run()
    }

    /// Whether a launcher started this process.
    pub fn is_offered() -> bool {
        any_is_set(&PMI1_VARIABLES) || any_is_set(&PMIX_VARIABLES)
    }

    /// Greets the launcher, or gives `None` if no launcher started this process.
    pub fn from_env() -> Result<Option<Pmi>, PmiError> {
        static CLAIMED: AtomicBool = AtomicBool::new(false);

        if !Self::is_offered() {
            return Ok(None);
        }
        if CLAIMED.swap(true, Ordering::Relaxed) {
            return Err(PmiError::AlreadyJoined);
        }
        // One launcher may have started another. Variables outlive that, but sockets are closed.
        match pmi1::offer() {
            // SAFETY: `CLAIMED` lets only one caller get here.
            Ok((fd, place)) => Self::new(unsafe { Pmi1::claim(fd, place.rank) }?, place),
            Err(_) if any_is_set(&PMIX_VARIABLES) => {
                Pmix::connect().and_then(|(session, place)| Self::new(session, place))
            }
            Err(error) => {
                CLAIMED.store(false, Ordering::Relaxed);
                Err(error)
            }
        }
        .map(Some)
    }

    /// Greets a PMI-1 launcher at the other end of a socket, whatever the environment says.
    pub fn over(socket: &UnixStream, rank: usize, size: usize) -> Result<Self, PmiError> {
        Self::new(Pmi1::greet(socket, rank)?, Place { rank, size })
    }

    fn new(session: impl Session + 'static, place: Place) -> Result<Self, PmiError> {
        fits("job size", place.size, MAX_RANKS)?;
        Ok(Self { session: Box::new(session), place, process: process::id() })
    }

    fn session(&mut self) -> Result<&mut dyn Session, PmiError> {
        if self.process == process::id() { Ok(&mut *self.session) } else { Err(PmiError::Forked) }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.place.size
    }

    /// Publishes this rank's bytes, if it has any, and waits until every rank has called it. A name
    /// is a short word, and is used once.
    pub fn publish(&mut self, name: &str, mine: Option<&[u8]>) -> Result<(), PmiError> {
        let session = self.session()?;
        mine.map_or(Ok(()), |bytes| session.put(name, bytes))?;
        session.barrier()
    }

    /// Has these bytes go with the next `publish`.
    pub fn put(&mut self, name: &str, mine: &[u8]) -> Result<(), PmiError> {
        self.session()?.put(name, mine)
    }

    /// What a rank has published under this name.
    pub fn fetch(&mut self, name: &str, rank: usize) -> Result<Vec<u8>, PmiError> {
        self.session()?.get(name, rank)
    }

    /// Tells the launcher that this rank is leaving on purpose. A forked child tells it nothing.
    pub fn finalize(mut self) -> Result<(), PmiError> {
        self.session().map_or(Ok(()), Session::finalize)
    }
}

fn fits(what: &'static str, len: usize, limit: usize) -> Result<(), PmiError> {
    if len <= limit { Ok(()) } else { Err(PmiError::TooLong { what, len, limit }) }
}
