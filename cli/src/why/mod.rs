//! `tagwire why`: asks a running job what it waits for.

mod jobs;
mod json;
mod plot;
mod sockets;
mod table;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use tagwire::raw::why::{Absence, Crawl, Diagnosis, Look, Verdict};

use self::jobs::Job;
use self::sockets::Sockets;
use crate::{Result, print};

/// The time between two looks, in which a rank that waits has to get its core once.
const GAP: Duration = Duration::from_millis(300);
const WATCH_GAP: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Ask a running job of yours why it hangs or is slow. It needs no setting, and reaches the job's other hosts.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tagwire why --plot job.svg")]
pub struct Args {
    /// A process of the job on this host: one of its ranks, or its launcher [default: your only job]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Show each rank's waiting, rates, queues and transports every second, until the job ends
    #[arg(long)]
    watch: bool,
    /// Print all that as JSON, on one line each time
    #[arg(long)]
    json: bool,
    /// Draw who sends how much to whom, and who waits for whom
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

fn has_ended(look: &Look) -> bool {
    let may_be_there =
        |(_, absence): &(_, Absence)| matches!(absence, Absence::Silent | Absence::Stopped);
    look.answers.is_empty() && !look.absent.values().any(may_be_there)
}

fn headline(job: &Job, diagnosis: &Diagnosis) -> String {
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let ranks = diagnosis.ranks.iter().filter(|it| it.who.rank.is_some()).count();
    let size = match (ranks, diagnosis.ranks.len() - ranks) {
        (_, 0) => counted(ranks, "rank"),
        (0, others) => counted(others, "endpoint"),
        (_, others) => {
            format!("{} and {}", counted(ranks, "rank"), counted(others, "other endpoint"))
        }
    };
    format!("{}, {size}: {}", job.name(), diagnosis.summary)
}

/// Says whether anyone still reads.
fn show(args: &Args, job: &Job, diagnosis: &Diagnosis) -> Result<bool> {
    let headline = headline(job, diagnosis);
    if let Some(path) = &args.plot {
        plot::draw(path, &headline, diagnosis)?;
    }
    let reasons: String = diagnosis.lines.iter().map(|line| format!("  {line}\n")).collect();
    print(&match (args.json, args.watch) {
        (true, _) => format!("{}\n", json::of(job, diagnosis)),
        (false, false) => format!("{headline}\n{reasons}"),
        (false, true) => {
            let (start, end) =
                if io::stdout().is_terminal() { (CLEAR_SCREEN, "") } else { ("", "\n") };
            format!("{start}{headline}\n{reasons}\n{}{end}", table::of(diagnosis))
        }
    })
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let (job, others) = jobs::choose(args.pid)?;
    let (mut crawl, mut sockets) = (Crawl::new(&job.endpoints), Sockets::new(others));
    let (mut before, mut is_first) = (crawl.look(&mut sockets), true);
    loop {
        sleep(if is_first { GAP } else { WATCH_GAP });
        let mut after = crawl.look(&mut sockets);
        let mut diagnosis = Diagnosis::new(&before, &after);
        // A rank that waits on a crowded host may not have had its turn.
        if is_first && !matches!(diagnosis.verdict, Verdict::Deadlock | Verdict::Running) {
            sleep(GAP);
            after = crawl.look(&mut sockets);
            diagnosis = Diagnosis::new(&before, &after);
        }
        if has_ended(&after) {
            crate::complain(format!("{} has ended", job.name()));
            return Ok(if is_first { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
        if !(show(args, &job, &diagnosis)? && args.watch) {
            return Ok(ExitCode::SUCCESS);
        }
        (before, is_first) = (after, false);
    }
}
