//! `tagwire run`: starts a job on this host and sees it to its end.
//!
//! The launcher is two processes, so that either can clean up when the other is killed. The one
//! that the user started only relays signals. Its child, the supervisor, is the ranks' parent.
//! All stay in the caller's process group, so the terminal treats the job as one command: rank 0
//! can read from it, and Ctrl-C and Ctrl-Z reach everyone. A signal that was sent to the whole
//! group is therefore not passed on within it; each of the two has a witness to tell which were.

mod bind;
mod forwarding;
mod pmi_server;
mod rank;
mod signals;
mod supervisor;
mod tree;
mod witness;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use nix::poll::PollTimeout;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use self::bind::Bind;
use self::signals::{Event, Signals};
use self::witness::Witness;
use crate::{Result, parse};

const MAX_RANKS: usize = 1024;

/// Start N copies of a program on this host, as one job.
///
/// Rank 0 gets standard input. When a rank fails, the others are ended and its status is the
/// job's. Signals are passed on to the ranks. No process that a rank started outlives the job.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tagwire run -n 4 ./halo")]
pub struct Args {
    /// How many ranks to start, from 1 to 1024
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: usize,
    /// Where ranks may run [default: core if there are enough cores, else none]
    #[arg(long, value_parser = parse::word::<Bind>())]
    bind: Option<Bind>,
    /// The program and its arguments
    #[arg(value_name = "PROG", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn parse_ranks(text: &str) -> std::result::Result<usize, String> {
    parse::count(1..=MAX_RANKS)(text).map_err(|_| format!("a job has from 1 to {MAX_RANKS} ranks"))
}

/// Refuses a command's own `--ranks`, if a launcher has started another number.
pub fn check_launched(asked: Option<usize>, started: usize) -> Result<()> {
    match asked.filter(|&asked| asked != started) {
        Some(asked) => {
            Err(format!("-n is {asked}, but the launcher started {started}; drop -n").into())
        }
        None => Ok(()),
    }
}

/// Refuses to go on as one of several processes that their launcher has not made a job.
pub fn check_alone() -> Result<()> {
    let Some(launcher) = tagwire::raw::launcher_of_several() else { return Ok(()) };
    let remedy = match launcher {
        "srun" => "add --mpi=pmix or --mpi=pmi2",
        _ => "have it serve PMIx or PMI-1",
    };
    Err(format!(
        "{launcher} has started this process with no way to find the others, so each would test \
         only its own host; {remedy}. To test each host by itself, put `tagwire run -n 2` before \
         this command"
    )
    .into())
}

/// Starts a job whose ranks run this process's own command line.
pub fn again_as_job(ranks: usize) -> Result<ExitCode> {
    check_alone()?;
    let command = [env::current_exe()?.into()].into_iter().chain(env::args_os().skip(1)).collect();
    main(&Args { ranks, bind: None, command })
}

/// Runs the job. The process must not have started a thread.
pub fn main(args: &Args) -> Result<ExitCode> {
    let cores = bind::plan(args.bind, args.ranks)?;
    allow_sockets(args.ranks)?;
    let signals = Signals::catch()?;
    // A shell that runs this program by `exec` hands over its own children, which are not ours.
    let strangers = tree::descendants(&[]);
    let launcher = Pid::this();
    prctl::set_child_subreaper(true)?;
    // SAFETY: there is only one thread, so the child inherits no lock that another holds.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => relay(child, &signals, &strangers),
        ForkResult::Child => {
            prctl::set_child_subreaper(true)?;
            // Only this signal is seen by a supervisor that has been stopped.
            rank::signal_on_death(launcher, Signal::SIGCONT)?;
            supervisor::supervise(args, &cores, &signals, launcher).map(ExitCode::from)
        }
    }
}

fn relay(supervisor: Pid, signals: &Signals, strangers: &[Pid]) -> Result<ExitCode> {
    let mut witness = Witness::start()?;
    loop {
        signals.wait(PollTimeout::NONE)?;
        for event in signals.take(&mut witness)? {
            match event {
                // The supervisor has these too.
                Event::Stop { to_group: true, .. } | Event::Forward { to_group: true, .. } => {}
                Event::Stop { signal, .. } => kill(supervisor, signal)?,
                Event::Forward { signal, .. } => signals::send(supervisor, signal)?,
                Event::Suspend => signals::suspend()?,
                Event::Child(_) => match waitpid(supervisor, Some(WaitPidFlag::WNOHANG))? {
                    WaitStatus::Exited(_, status) => return Ok(ExitCode::from(status as u8)),
                    WaitStatus::Signaled(_, signal, _) => {
                        tree::kill_all(strangers);
                        crate::complain(format_args!(
                            "the job's supervisor was killed by {signal}"
                        ));
                        return Ok(ExitCode::from(128 + signal as u8));
                    }
                    _ => {}
                },
            }
        }
    }
}

/// The supervisor holds one socket for each rank.
fn allow_sockets(ranks: usize) -> Result<()> {
    let needed = ranks as libc::rlim_t + 32;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if hard < needed {
        return Err(format!(
            "{ranks} ranks need {needed} open files, but the limit is {hard}; raise `ulimit -Hn`"
        )
        .into());
    }
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft.max(needed), hard)?)
}
