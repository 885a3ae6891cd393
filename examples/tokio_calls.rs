//! Remote calls under tokio. Rank 0 serves, and every other rank has many calls under way at once.
//!
//! A message's match bits are its kind above the number of its call.
//!
//! ```text
//! cargo build --release --example tokio_calls
//! tagwire run -n 4 target/release/examples/tokio_calls
//! ```

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use tagwire::{ANY_SOURCE, Job, ManyThreads, Masked, OwnedRequest, Peer};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const CALL: u64 = 1 << 32;
const ANSWER: u64 = 2 << 32;
const NUMBER: u64 = u32::MAX as u64;
const CALLS: u64 = 100;

type Shared = Arc<Job<ManyThreads>>;

/// A call that is under way. It borrows nothing, so it can move to any task.
struct Call {
    answer: OwnedRequest<Vec<u64>, Shared>,
}

impl Call {
    async fn start(
        job: &Shared,
        server: Peer,
        number: u64,
        text: Vec<u8>,
    ) -> tagwire::Result<Self> {
        let answer =
            OwnedRequest::start(job, |it| it.match_bits().irecv(server, ANSWER | number, vec![0]))?;
        let mut send = job.endpoint().match_bits().isend(server, CALL | number, text)?;
        send.wait_async().await?;
        Ok(Self { answer })
    }

    async fn finish(mut self) -> tagwire::Result<u64> {
        // A wait that times out leaves the receive posted.
        while timeout(Duration::from_secs(10), self.answer.wait_async()).await.is_err() {
            eprintln!("the server is slow");
        }
        self.answer.wait()?;
        Ok(self.answer.into_buffer()[0])
    }
}

/// Answers each call with the sum of its bytes, some sooner than others.
async fn serve(job: &Shared) -> Result<(), Box<dyn Error>> {
    let (any_call, mut tasks) = (Masked { bits: CALL, ignore: NUMBER }, JoinSet::new());
    for _ in 0..CALLS * (job.size() as u64 - 1) {
        let (call, text) = job.endpoint().match_bits().recv_async(ANY_SOURCE, any_call).await?;
        let (job, number) = (job.clone(), call.bits & NUMBER);
        tasks.spawn(async move {
            sleep(Duration::from_millis(number % 7)).await;
            let sum = vec![text.into_iter().map(u64::from).sum::<u64>()];
            let mut send = job.endpoint().match_bits().isend(call.source, ANSWER | number, sum)?;
            send.wait_async().await
        });
    }
    Ok(tasks.join_all().await.into_iter().try_for_each(|sent| sent.map(drop))?)
}

async fn call(job: &Shared) -> Result<(), Box<dyn Error>> {
    let (server, mut tasks) = (job.peer(0)?, Vec::new());
    for number in 0..CALLS {
        let call = Call::start(job, server, number, vec![3; 100 * number as usize]).await?;
        tasks.push((300 * number, tokio::spawn(call.finish())));
    }
    for (expected, task) in tasks {
        assert_eq!(task.await??, expected);
    }
    println!("rank {} got {CALLS} right answers", job.rank());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let job = Arc::new(Job::join()?.into_shared());
    if job.rank() == 0 {
        serve(&job).await?
    } else {
        call(&job).await?
    }
    Ok(Arc::into_inner(job).ok_or("a task still has the job")?.close()?)
}
