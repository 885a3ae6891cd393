//! The `tagwire` program: one module per command.

mod bench;
mod info;
mod mpirun;
mod run;
mod stress;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// A command's errors are only ever shown, never matched on.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Starts and measures jobs that pass messages over tagwire.
#[derive(Parser)]
#[command(name = "tagwire", version, after_help = "Example:\n  tagwire bench latency")]
enum Command {
    Run(run::Args),
    Mpirun(mpirun::Args),
    Bench(bench::Args),
    Stress(stress::Args),
    Info(info::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse_from(arguments()) {
        Command::Run(args) => run::main(&args),
        Command::Mpirun(_) => mpirun::main(),
        Command::Bench(args) => bench::main(&args),
        Command::Stress(args) => stress::main(&args),
        Command::Info(_) => info::main(),
    };
    outcome.unwrap_or_else(|error| {
        complain(error);
        ExitCode::FAILURE
    })
}

/// The command line with the command's name in lower case, since clap matches it exactly.
fn arguments() -> Vec<OsString> {
    let mut args: Vec<_> = std::env::args_os().collect();
    let words =
        if args.get(1).is_some_and(|name| name.eq_ignore_ascii_case("bench")) { 2 } else { 1 };
    let names = args.iter_mut().skip(1).take(words);
    names
        .filter(|name| !name.as_encoded_bytes().starts_with(b"-"))
        .for_each(|name| name.make_ascii_lowercase());
    args
}

/// Reports in one write, so that ranks' lines don't mix, and without a panic if stderr is gone.
fn complain(message: impl Display) {
    let _ = io::stderr().write_all(format!("tagwire: {message}\n").as_bytes());
}

/// Writes to stdout, and tells whether anyone still reads it: `| head` is not an error.
fn print(text: &str) -> Result<bool> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("cannot write the output: {error}").into()),
    }
}
