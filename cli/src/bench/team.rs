//! The ranks of a benchmark: who is paired with whom, and the few collectives that it needs.
//!
//! As in OSU, the lower half of the ranks leads, and rank `r` is paired with `r + size / 2`.

use tagwire::{Context, Job, Memory, OneThread, Peer};

use crate::Result;

const TAG: i32 = 0;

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

    /// Tells whether every rank says yes.
    pub fn agree(&self, yes: bool) -> Result<bool> {
        Ok(self.sum(f64::from(!yes))? == 0.0)
    }

    pub fn barrier(&self) -> Result<()> {
        self.sum(0.0).map(drop)
    }
}
