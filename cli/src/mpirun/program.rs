//! What a program's file tells of it. One whose MPI library does not fit the launcher would run as
//! so many jobs of one rank, or without tagwire, and neither MPI would say so.
//!
//! Only what is certain is refused. A script, or a program that this host lacks, is let through.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use memchr::memmem;

use super::launcher::{Kind, Launcher};
use super::line::{Line, split};
use crate::Result;

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// Each of these runs a program that is among its arguments.
const WRAPPERS: &str = "env nice ionice chrt taskset numactl hwloc-bind setarch stdbuf nohup time \
    timeout valgrind gdb strace ltrace perf";

enum Library {
    /// With its major version, if that shows.
    OpenMpi(Option<u32>),
    Mpich {
        lacks_libfabric: bool,
    },
}

pub fn check(line: &Line, launcher: &Launcher) -> Result<()> {
    for (words, directory) in line.programs() {
        let Some((program, file, library)) = linked(words, directory, line.value(LIBRARY_PATH))
        else {
            continue;
        };
        let its_own = "put the bin directory of the program's MPI first on PATH";
        let (its_mpi, advice) = match (library, &launcher.kind) {
            (Library::Mpich { lacks_libfabric: true }, _) => (
                "an MPICH with no libfabric".into(),
                "tagwire cannot serve that one: build the program with Open MPI, Intel MPI or an \
                 MPICH for ch4:ofi",
            ),
            (Library::Mpich { .. }, Kind::OpenMpi(_)) => ("MPICH or Intel MPI".into(), its_own),
            (Library::OpenMpi(_), Kind::Hydra { .. }) => ("Open MPI".into(), its_own),
            // `--prefix` gives the ranks the launcher's own library.
            (Library::OpenMpi(Some(major)), Kind::OpenMpi(release))
                if major != release.major() && !line.has_option("prefix") =>
            {
                (format!("Open MPI {major}"), its_own)
            }
            _ => continue,
        };
        let ours = match &launcher.kind {
            Kind::OpenMpi(release) => format!("Open MPI {release}'s"),
            Kind::Hydra { .. } => "MPICH's or Intel MPI's".into(),
        };
        let first =
            launcher.passed_over.as_ref().map_or(String::new(), |why| format!(", as {why}"));
        return Err(format!(
            "{} is linked to {its_mpi} ({file}), and the launcher would be `{}`, {ours}{first}; \
             {advice}",
            program.display(),
            launcher.name
        )
        .into());
    }
    Ok(())
}

/// Whether a program's own file names a call that reaches processes outside `MPI_COMM_WORLD`.
pub fn joins_other_worlds(line: &Line) -> bool {
    let files = line.programs().filter_map(|(words, directory)| unwrapped(words, directory));
    files.filter_map(|(_, path)| fs::read(path).ok()).any(|mut bytes| {
        bytes.make_ascii_lowercase();
        let has = |call| memmem::find(&bytes, format!("mpi_comm_{call}").as_bytes()).is_some();
        ["spawn", "accept", "connect", "join"].into_iter().any(has)
    })
}

/// The place among a command's words of the program that its wrappers run, and that one's file.
fn unwrapped(words: &[OsString], directory: &Path) -> Option<(usize, PathBuf)> {
    let is_wrapper = |word: &OsStr| {
        WRAPPERS.split_whitespace().any(|it| Path::new(word).file_name() == Some(it.as_ref()))
    };
    let candidates = if is_wrapper(words.first()?) { words } else { &words[..1] };
    let mut others = candidates.iter().enumerate().filter(|(_, word)| !is_wrapper(word));
    others.find_map(|(place, word)| Some((place, find(word, directory)?)))
}

/// The MPI program of this command, its library's file, and what that is.
fn linked<'a>(
    words: &'a [OsString],
    directory: &Path,
    library_path: Option<OsString>,
) -> Option<(&'a OsStr, String, Library)> {
    let (place, path) = unwrapped(words, directory)?;
    let given = words[..place].iter().filter_map(|it| split(it)).rfind(|it| it.0 == LIBRARY_PATH);
    let library_path = given.map(|it| it.1.into()).or(library_path);
    let mut ldd = Command::new("ldd");
    ldd.envs(library_path.map(|it| (LIBRARY_PATH, it))).current_dir(directory);
    let listing = ldd.arg(path.canonicalize().ok()?).output().ok()?.stdout;
    let (file, library) = library_in(&String::from_utf8_lossy(&listing))?;
    Some((&words[place], file, library))
}

/// From the lines of `ldd`, such as `libmpi.so.40 => /usr/lib/libmpi.so.40 (0x7f00)`.
fn library_in(listing: &str) -> Option<(String, Library)> {
    let libraries = || listing.lines().filter_map(|line| line.trim().split_once(" => "));
    let is_mpi = |name: &str| {
        ["libmpi.so.", "libmpich.so.", "libmpi_abi.so."].iter().any(|it| name.starts_with(it))
    };
    let (name, place) = libraries().find(|(name, _)| is_mpi(name))?;
    let Some((path, _)) = place.rsplit_once(" (") else {
        // It is not found, but the launcher may know where it is.
        return match name.rsplit_once('.')?.1 {
            "40" => Some((name.into(), Library::OpenMpi(None))),
            "12" => Some((name.into(), Library::Mpich { lacks_libfabric: false })),
            _ => None,
        };
    };
    // Open MPI 3 to 5 all name theirs libmpi.so.40, but not the library below it.
    if let Some(number) = libraries().find_map(|(name, _)| name.strip_prefix("libopen-pal.so.")) {
        let major = [("40", 4), ("80", 5)].iter().find(|it| it.0 == number).map(|it| it.1);
        return Some((path.into(), Library::OpenMpi(major)));
    }
    let bytes = fs::read(path).ok()?;
    let has = |text: &str| memmem::find(&bytes, text.as_bytes()).is_some();
    let lacks_libfabric = !["libfabric.so", "ch4:ofi", "netmod/ofi"].into_iter().any(has);
    has("MPIR_CVAR_").then(|| (path.into(), Library::Mpich { lacks_libfabric }))
}

/// The program that a launcher would start for this word, in that working directory.
pub fn find(word: &OsStr, directory: &Path) -> Option<PathBuf> {
    let is_bare = !word.as_encoded_bytes().contains(&b'/');
    let searched = is_bare.then(|| on_path(word)).flatten();
    searched.or_else(|| Some(directory.join(word)).filter(|it| is_executable(it)))
}

pub fn on_path(name: &OsStr) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|it| it.join(name)).find(|it| is_executable(it))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}
