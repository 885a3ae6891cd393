//! The user's arguments for the launcher, read as far as needed: the options that set variables,
//! and where each program starts. Words that nothing takes out are passed on as they came.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::launcher::Kind;
use super::program;
use crate::Result;

/// Options whose value could be the name of a program. Any other's value is told by being none.
const WITH_A_VALUE: &str = "n np N H host hosts hostfile machinefile f app configfile path prefix \
    launcher launcher-exec bootstrap bootstrap-exec launch-agent debugger bind-to map-by rank-by \
    output output-filename iface localhost gtool preload-files";
/// Common options that take none, so that a program which this host lacks is not taken for one.
const FLAGS: &str = "oversubscribe allow-run-as-root tag-output l prepend-rank genvall genvnone";

/// The variable that stands for one of Open MPI's parameters.
pub fn parameter(name: &str) -> String {
    format!("OMPI_MCA_{name}")
}

/// An option with its values, a program with its arguments, or the colon between two programs.
struct Part {
    words: Vec<OsString>,
    role: Role,
}

enum Role {
    Sets { name: String, value: OsString, for_all: bool },
    Program { directory: PathBuf },
    Colon,
    Other,
}

pub struct Line(Vec<Part>);

impl Line {
    pub fn parse(args: impl Iterator<Item = OsString>, kind: &Kind) -> Self {
        let args: Vec<_> = args.collect();
        let (mut parts, mut directory) = (Vec::new(), PathBuf::from("."));
        let mut rest = &args[..];
        while let Some(first) = rest.first() {
            let end = rest.iter().position(|word| word == ":").unwrap_or(rest.len());
            let (length, role) = if end == 0 {
                (1, Role::Colon)
            } else if first.as_bytes().starts_with(b"-") {
                let (values, role) = option(first, &rest[1..], kind, &mut directory);
                (rest.len().min(1 + values), role)
            } else {
                (end, Role::Program { directory: directory.clone() })
            };
            parts.push(Part { words: rest[..length].to_vec(), role });
            rest = &rest[length..];
        }
        // What is set for one program of several leaves the others without.
        if !parts.iter().any(|part| matches!(part.role, Role::Colon)) {
            for part in &mut parts {
                if let Role::Sets { for_all, .. } = &mut part.role {
                    *for_all = true;
                }
            }
        }
        Self(parts)
    }

    /// Each program with its arguments, and its working directory.
    pub fn programs(&self) -> impl Iterator<Item = (&[OsString], &PathBuf)> {
        self.0.iter().filter_map(|part| match &part.role {
            Role::Program { directory } => Some((&part.words[..], directory)),
            _ => None,
        })
    }

    /// Every variable that an option gives a value.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.0.iter().filter_map(Part::variable)
    }

    pub fn sets_for_all(&self, variable: &str) -> bool {
        let sets = |it: &Part| matches!(&it.role, Role::Sets { name, for_all: true, .. } if name == variable);
        self.0.iter().any(sets)
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.0.iter().any(|part| option_name(&part.words[0]) == Some(name))
    }

    /// What an option gives the variable, or else the environment.
    pub fn value(&self, name: &str) -> Option<OsString> {
        self.given(name).last().map(|(_, value)| value.into()).or_else(|| env::var_os(name))
    }

    /// Takes out the options that set the variable, and gives the last one's value.
    pub fn take(&mut self, name: &str) -> Option<OsString> {
        let value = self.given(name).last().map(|(_, value)| value.into());
        self.0.retain(|part| part.variable().is_none_or(|(other, _)| other != name));
        value
    }

    /// Whether no option rules out `choice`, for a variable that takes `a,b` or `^a,b`.
    pub fn allows(&self, name: &str, choice: &str) -> bool {
        self.given(name).all(|(_, list)| lists(list, choice))
    }

    /// Makes way for the variable to be `choice`, unless an option rules that out.
    pub fn insist(&mut self, name: &str, choice: &str) -> Result<()> {
        if let Some((part, _)) = self.given(name).find(|(_, list)| !lists(list, choice)) {
            let option = part.words.join(" ".as_ref());
            return Err(format!(
                "with `{}` the job would not run over tagwire; leave that out, or run mpirun itself",
                option.display()
            )
            .into());
        }
        self.take(name);
        Ok(())
    }

    /// Takes over a search path: `first`, and then the user's directories or the default ones.
    pub fn search_path(&mut self, name: &str, first: &OsStr, default: Option<&str>) -> OsString {
        let given = self.take(name).or_else(|| env::var_os(name)).filter(|it| !it.is_empty());
        match given.as_deref().or(default.map(OsStr::new)) {
            Some(rest) => [first, rest].join(":".as_ref()),
            None => first.into(),
        }
    }

    /// What is left of the line, with `repeated` before each program's options but the first's.
    pub fn words(self, repeated: &[OsString]) -> impl Iterator<Item = OsString> {
        self.0.into_iter().flat_map(move |part| {
            let more = if matches!(part.role, Role::Colon) { repeated } else { &[] };
            part.words.into_iter().chain(more.iter().cloned())
        })
    }

    fn given(&self, name: &str) -> impl Iterator<Item = (&Part, &OsStr)> {
        self.0
            .iter()
            .filter_map(move |part| Some((part, part.variable().filter(|it| it.0 == name)?.1)))
    }
}

impl Part {
    fn variable(&self) -> Option<(&str, &OsStr)> {
        match &self.role {
            Role::Sets { name, value, .. } => Some((name, value)),
            _ => None,
        }
    }
}

fn option_name(word: &OsStr) -> Option<&str> {
    Some(word.to_str()?.strip_prefix('-')?.trim_start_matches('-'))
}

/// How many of the words after an option are its values, and what it does.
fn option(word: &OsStr, after: &[OsString], kind: &Kind, directory: &mut PathBuf) -> (usize, Role) {
    let name = option_name(word).unwrap_or("?");
    let is_among = |list: &str| list.split_whitespace().any(|it| it == name);
    let sets = |name: &OsStr, value: &OsStr, for_all| Role::Sets {
        name: name.to_string_lossy().into(),
        value: value.into(),
        for_all,
    };
    match (kind, name, after) {
        (Kind::OpenMpi(_), "mca" | "gmca" | "omca" | "gomca", [name, value, ..]) => {
            (2, sets(parameter(&name.to_string_lossy()).as_ref(), value, true))
        }
        (Kind::OpenMpi(_), "prtemca" | "pmixmca" | "gpmixmca", _) => (2, Role::Other),
        // `-x NAME` passes on the environment's value, which tagwire's may have to replace.
        (Kind::OpenMpi(release), "x", [word, ..]) => {
            let inherited = env::var_os(word).map(|value| (word.as_os_str(), value));
            let variable = split(word).map(|(name, value)| (name, value.into())).or(inherited);
            (1, variable.map_or(Role::Other, |it| sets(it.0, &it.1, release.major() >= 5)))
        }
        (Kind::Hydra { .. }, "genv" | "env", [word, more @ ..]) => {
            match (split(word), more.first()) {
                (Some((variable, value)), _) => (1, sets(variable, value, name == "genv")),
                (None, Some(value)) => (2, sets(word, value, name == "genv")),
                (None, None) => (1, Role::Other),
            }
        }
        (_, "wdir" | "wd" | "gwdir", [path, ..]) => {
            *directory = path.into();
            (1, Role::Other)
        }
        _ if is_among(WITH_A_VALUE) => (1, Role::Other),
        (_, _, [next, ..]) if !name.is_empty() && !name.contains('=') && !is_among(FLAGS) => {
            let is_value =
                !next.as_bytes().starts_with(b"-") && program::find(next, directory).is_none();
            (is_value.into(), Role::Other)
        }
        _ => (0, Role::Other),
    }
}

/// The two sides of `NAME=VALUE`.
pub fn split(word: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = word.as_bytes();
    let at = bytes.iter().position(|&byte| byte == b'=')?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}

/// An empty list rules out nothing.
fn lists(list: &OsStr, choice: &str) -> bool {
    let list = list.to_string_lossy();
    let has = |names: &str| names.split(',').any(|name| name.trim().eq_ignore_ascii_case(choice));
    match list.trim().strip_prefix('^') {
        Some(excluded) => !has(excluded),
        None => list.trim().is_empty() || has(&list),
    }
}
