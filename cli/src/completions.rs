//! `tagwire completions`: a script that teaches a shell the commands and their options.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Result, parse};

/// Print the script that completes tagwire's commands in a shell.
///
/// `make install` installs those for bash, zsh and fish.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tagwire completions bash >tagwire.bash && source tagwire.bash")]
pub struct Args {
    /// The shell that is to read it
    #[arg(value_parser = parse::word::<Shell>())]
    shell: Shell,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    // Not straight to stdout, where the generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Command::command(), "tagwire", &mut script);
    crate::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
