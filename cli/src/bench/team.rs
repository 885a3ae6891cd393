//! The ranks of a benchmark: who is paired with whom, and the few collectives that it needs.
//!
//! As in OSU, the lower half of the ranks leads, and rank `r` is paired with `r + size / 2`.

use std::collections::BTreeSet;

use tagwire::{Context, Endpoint, Job, Memory, OneThread, Peer};

use super::laps::Histogram;
use crate::Result;
use crate::hosts::{self, Host};

const TAG: i32 = 0;

/// The transports that carry some pairs, each with its device or an empty name.
#[derive(Clone, Default, PartialEq)]
pub struct Carriers(BTreeSet<(String, String)>);

impl Carriers {
    pub fn of<T>(endpoint: &Endpoint<T>, peer: Peer) -> Self {
        let path = endpoint.path(peer).into_iter();
        Self(
            path.map(|it| (it.transport.into(), hosts::printable(&it.device.unwrap_or_default())))
                .collect(),
        )
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// The transports, and the devices.
    pub fn names(&self) -> [Vec<&str>; 2] {
        let devices = self.0.iter().flat_map(|it| it.1.split(',')).filter(|it| !it.is_empty());
        [hosts::distinct(self.0.iter().map(|it| &it.0[..])), hosts::distinct(devices)]
    }

    pub fn to_text(&self) -> String {
        self.0.iter().map(|(transport, device)| format!("{transport} {device}\n")).collect()
    }

    pub fn from_text(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Self(pairs.map(|(transport, device)| (transport.into(), device.into())).collect())
    }
}

pub struct Team<'a, T = OneThread> {
    job: &'a Job<T>,
    /// Context 0, which no measured message uses.
    control: Context<'a, 'static, T>,
    /// Whether message buffers come from the endpoint's allocator.
    alloc: bool,
}

impl<'a, T> Team<'a, T> {
    pub fn new(job: &'a Job<T>, alloc: bool) -> Self {
        Team { job, control: job.endpoint().context(0), alloc }
    }

    /// A buffer from the endpoint's allocator, if the benchmark is to use that.
    pub fn alloc(&self, len: usize) -> Result<Option<Memory>> {
        Ok(self.alloc.then(|| self.job.endpoint().alloc(len)).transpose()?)
    }

    pub fn size(&self) -> usize {
        self.job.size()
    }

    pub fn rank(&self) -> usize {
        self.job.rank()
    }

    pub fn is_root(&self) -> bool {
        self.rank() == 0
    }

    pub fn leads(&self) -> bool {
        self.rank() < self.size() / 2
    }

    pub fn partner(&self) -> Result<Peer> {
        Ok(self.job.peer((self.rank() + self.size() / 2) % self.size())?)
    }

    /// The contexts for measured messages, counted from 0.
    pub fn context(&self, index: u32) -> Context<'a, 'static, T> {
        self.job.endpoint().context(1 + index)
    }

    /// Gives every rank the sum of all ranks' values.
    pub fn sum(&self, mine: f64) -> Result<f64> {
        let mut total = [mine];
        if self.is_root() {
            for rank in 1..self.size() {
                let mut theirs = [0.0];
                self.control.recv(self.job.peer(rank)?, TAG, &mut theirs)?;
                total[0] += theirs[0];
            }
            for rank in 1..self.size() {
                self.control.send(self.job.peer(rank)?, TAG, &total)?;
            }
        } else {
            self.control.send(self.job.peer(0)?, TAG, &total)?;
            self.control.recv(self.job.peer(0)?, TAG, &mut total)?;
        }
        Ok(total[0])
    }

    /// Gives rank 0 the sum of all ranks' histograms. Only the buckets in use are sent, each as its
    /// place and its count, so that a report of the traffic is the benchmark's.
    pub fn merge(&self, mut mine: Histogram) -> Result<Histogram> {
        if !self.is_root() {
            let used = (0..).zip(&mine.counts).filter(|it| *it.1 > 0);
            let words = Vec::from_iter(used.flat_map(|(place, &count)| [place, count]));
            self.control.send(self.job.peer(0)?, TAG, &words)?;
            return Ok(mine);
        }
        let mut words = vec![0u64; 2 * mine.counts.len()];
        for rank in 1..self.size() {
            let len = self.control.recv(self.job.peer(rank)?, TAG, &mut words)?.len;
            for &[place, count] in words[..len / size_of::<u64>()].as_chunks().0 {
                mine.counts[place as usize] += count;
            }
        }
        Ok(mine)
    }

    /// Gives rank 0 every rank's text, and the others nothing.
    fn gather(&self, mine: String) -> Result<Vec<String>> {
        if !self.is_root() {
            self.control.send(self.job.peer(0)?, TAG, mine.as_bytes())?;
            return Ok(Vec::new());
        }
        let theirs = (1..self.size()).map(|rank| {
            let message = self.control.mprobe(self.job.peer(rank)?, TAG)?;
            let mut bytes = vec![0; message.status().len];
            message.recv(&mut bytes)?;
            Ok(String::from_utf8(bytes)?)
        });
        [Ok(mine)].into_iter().chain(theirs).collect()
    }

    /// Gives rank 0 the job's hosts.
    pub fn hosts(&self) -> Result<Vec<Host>> {
        Ok(hosts::group(&self.gather(hosts::identity())?))
    }

    /// Gives rank 0 what carries the pairs now.
    pub fn carriers(&self) -> Result<Carriers> {
        let mine = Carriers::of(self.job.endpoint(), self.partner()?);
        Ok(Carriers::from_text(&self.gather(mine.to_text())?.concat()))
    }

    /// Tells whether every rank says yes.
    pub fn agree(&self, yes: bool) -> Result<bool> {
        Ok(self.sum(f64::from(!yes))? == 0.0)
    }

    pub fn barrier(&self) -> Result<()> {
        self.sum(0.0).map(drop)
    }
}
