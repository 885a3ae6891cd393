//! The `tagwire` program: one module per command.

mod bench;
mod completions;
mod hosts;
mod info;
mod mpirun;
mod parse;
mod plot;
mod run;
mod stress;
mod why;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// A command's errors are only ever shown, never matched on.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Starts and measures jobs that pass messages over tagwire.
#[derive(Parser)]
#[command(name = "tagwire", version, after_help = "Example:\n  tagwire bench latency")]
enum Command {
    Run(run::Args),
    Mpirun(mpirun::Args),
    Why(why::Args),
    Bench(bench::Args),
    Stress(stress::Args),
    Info(info::Args),
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse_from(respelled(std::env::args_os())) {
        Command::Run(args) => run::main(&args),
        Command::Mpirun(_) => mpirun::main(),
        Command::Why(args) => why::main(&args),
        Command::Bench(args) => bench::main(&args),
        Command::Stress(args) => stress::main(&args),
        Command::Info(args) => info::main(&args),
        Command::Completions(args) => completions::main(&args),
    };
    outcome.unwrap_or_else(|error| {
        complain(error);
        ExitCode::FAILURE
    })
}

/// The command line with the names of commands and options as clap has them, since it matches
/// them exactly: `Bench MBW_MR --Sizes=4K` is `bench mbw-mr --sizes=4K`. What follows the name of
/// a command that starts another program is left alone.
fn respelled(mut args: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let root = Command::command();
    let (mut command, mut line) = (&root, Vec::from_iter(args.next()));
    for arg in args.by_ref() {
        let text = arg.to_str().unwrap_or_default();
        let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
        let name = name.trim().to_ascii_lowercase().replace('_', "-");
        let inner = command.find_subcommand(&name);
        command = inner.unwrap_or(command);
        let is_name = inner.is_some() || name.starts_with("--");
        line.push(if is_name { (name + value).into() } else { arg });
        if command.get_positionals().any(clap::Arg::is_trailing_var_arg_set) {
            break;
        }
    }
    line.extend(args);
    line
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

#[cfg(test)]
mod tests {
    use super::*;

    fn respell(line: &str) -> Vec<OsString> {
        respelled(line.split(' ').map(OsString::from))
    }

    #[test]
    fn names_are_respelled_but_not_values_or_another_programs_arguments() {
        for (typed, meant) in [
            ("t Bench --JSON MBW_MR --Plot=A_b.svg", "t bench --json mbw-mr --plot=A_b.svg"),
            ("t stress --Max_Connections 4 --plot A_b", "t stress --max-connections 4 --plot A_b"),
            ("t RUN -n 2 Prog --Its_Own", "t run -n 2 Prog --Its_Own"),
            ("t MPIRUN --mca_X Bench", "t mpirun --mca_X Bench"),
        ] {
            assert_eq!(respell(typed), meant.split(' ').collect::<Vec<_>>());
        }
    }

    #[test]
    fn the_example_of_every_command_is_accepted() {
        let root = Command::command();
        let mut commands = vec![&root];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().unwrap().to_string();
            let example = help[help.find("tagwire ").unwrap()..].split(" >").next().unwrap();
            assert!(Command::try_parse_from(example.split(' ')).is_ok(), "{example}");
            commands.extend(command.get_subcommands());
        }
    }
}
