//! NetPIPE's integrity check.

use tagwire_mpi_tests::{Finished, Job, Traffic};

/// How much it checks.
#[derive(Clone, Copy)]
pub struct Netpipe {
    /// Sizes stay below two to this power.
    pub power: u32,
    /// Round trips for each size.
    pub repeats: u64,
}

impl Netpipe {
    /// One more than 4, 6, 8, 12, 16, 24 and so on.
    fn sizes(self) -> Vec<u64> {
        (1..self.power - 1).flat_map(|shift| [(2 << shift) + 1, (3 << shift) + 1]).collect()
    }

    /// Runs it in a job of two ranks, and checks that every size passed.
    pub fn run(self, job: Job) -> Finished {
        let (limit, repeats) = ((1u64 << self.power).to_string(), self.repeats.to_string());
        let job = job.run(&["NPopenmpi", "-i", "-u", &limit, "-n", &repeats]);
        let expected: Vec<_> = (self.sizes().iter().enumerate())
            .map(|(row, size)| {
                format!("{row:3}: {size:7} bytes {repeats:>6} times -->  Integrity check passed")
            })
            .collect();
        let output = job.stderr(0);
        let rows: Vec<_> = output.lines().filter(|line| line.contains(" times --> ")).collect();
        assert_eq!(rows, expected);
        assert!(!job.log.contains("failed"), "{}", job.log);
        job
    }

    /// Also checks that tagwire carried all of it.
    pub fn run_on_tagwire(self, job: Job) -> Finished {
        let (job, sizes) = (self.run(job), self.sizes());
        let (messages, bytes) = (sizes.len() as u64, sizes.iter().sum::<u64>());
        let (first, second) = (job.traffic(0), job.traffic(1));
        first.assert_at_least(Traffic::each_way(messages * self.repeats, bytes * self.repeats));
        assert_eq!((first.sent, first.sent_bytes), (second.received, second.received_bytes));
        assert_eq!((second.sent, second.sent_bytes), (first.received, first.received_bytes));
        job
    }
}
