//! `tagwire info`: what a job started in this environment would run with.

use std::process::ExitCode;

use tagwire::Settings;

use crate::Result;

/// Show the version, and each setting with its value here and its default.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  TAGWIRE_UNEXPECTED_LIMIT=64M tagwire info")]
pub struct Args {}

pub fn main() -> Result<ExitCode> {
    let mut rows = vec![["SETTING", "VALUE", "DEFAULT", "MEANING"].map(String::from)];
    for setting in Settings::from_env()?.describe() {
        rows.push([
            setting.name.to_string(),
            setting.value,
            setting.default.to_string(),
            setting.help.to_string(),
        ]);
    }
    crate::print(&format!("tagwire {}\n\n{}", env!("CARGO_PKG_VERSION"), table(&rows)))?;
    Ok(ExitCode::SUCCESS)
}

fn table(rows: &[[String; 4]]) -> String {
    let [a, b, c] = [0, 1, 2].map(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let line = |[name, value, default, help]: &[String; 4]| {
        format!("{name:a$}  {value:b$}  {default:c$}  {help}\n")
    };
    rows.iter().map(line).collect()
}
