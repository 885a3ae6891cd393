//! What the kernel says of another process. Nothing here allocates, since it runs within polls.
//!
//! `/proc/PID` describes the main thread, which may end long before the others do.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// In a thread's flags from before it lets go of its memory and descriptors.
const PF_EXITING: u64 = 4;

/// Calls `with` on a path that is made on the stack.
pub(super) fn at<T>(
    path: fmt::Arguments,
    with: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let mut bytes = io::Cursor::new([0; 64]);
    bytes.write_fmt(path)?;
    with(OsStr::from_bytes(&bytes.get_ref()[..bytes.position() as usize]).as_ref())
}

/// Whether an error from `/proc` says that there is no such process or descriptor.
pub(super) fn is_absence(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

/// A process of which some thread can still run.
#[derive(Clone, Copy)]
pub(super) struct Process {
    /// When it started, which tells it from a later one with its number.
    pub born: u64,
    pub main_thread_ended: bool,
}

impl Process {
    /// `None` once every thread has ended, reaped or not.
    pub fn find(pid: u32) -> io::Result<Option<Self>> {
        let mut line = [0; 1024];
        match at(format_args!("/proc/{pid}/stat"), |path| File::open(path)?.read(&mut line)) {
            Ok(len) => Self::parse(&line[..len]).ok_or(io::ErrorKind::InvalidData.into()),
            Err(error) if is_absence(&error) => Ok(None),
            // This look needs no descriptor, of which there may be none to spare.
            Err(error) => match at(format_args!("/proc/{pid}"), Path::try_exists)? {
                true => Err(error),
                false => Ok(None),
            },
        }
    }

    fn parse(line: &[u8]) -> Option<Option<Self>> {
        // The second field is the program's name, in brackets, and may hold any byte.
        let rest = str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?;
        let field = |number: usize| rest.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
        let (flags, threads, born) = (field(9)?, field(20)?, field(22)?);
        let main_thread_ended = flags & PF_EXITING != 0;
        // The main thread is counted until the process is reaped.
        Some((!main_thread_ended || threads > 1).then_some(Self { born, main_thread_ended }))
    }
}
