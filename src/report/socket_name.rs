//! The name of an endpoint's socket for questions. It says who listens there, so that jobs can be
//! listed with no question, and a rank that is stopped can be named.

use super::answer::Identity;

const PREFIX: &str = "tagwire-why-";
/// Covers the rest of the name, and all questions and answers.
const VERSION: &str = "1";

/// A socket of this process that speaks another version.
#[derive(Clone, Copy, Debug)]
pub struct OtherRelease(pub u32);

impl Identity {
    /// Its name in the abstract namespace.
    pub fn socket_name(&self) -> String {
        let Self { pid, key, job, size, .. } = self;
        let rank = self.rank.map(|it| it.to_string()).unwrap_or_default();
        format!("{PREFIX}{pid}-{VERSION}-{key:x}-{job:x}-{rank}-{size}")
    }

    /// What a name tells, if it is such a socket's. Anyone can take any name.
    pub fn from_socket_name(name: &str) -> Option<Result<Self, OtherRelease>> {
        let parts: Vec<_> = name.strip_prefix(PREFIX)?.split('-').collect();
        let (pid, hex) = (parts[0].parse().ok()?, |it| u64::from_str_radix(it, 16).ok());
        let [_, VERSION, key, job, rank, size] = parts[..] else {
            return Some(Err(OtherRelease(pid)));
        };
        let (key, job, rank, size) = (hex(key)?, hex(job)?, rank.parse().ok(), size.parse().ok()?);
        Some(Ok(Self { key, job, rank, size, pid, ..Self::default() }))
    }
}
