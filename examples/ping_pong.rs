//! Two ranks pass a counter back and forth, and each adds one to it.
//!
//! ```text
//! cargo build --release --example ping_pong
//! tagwire run -n 2 target/release/examples/ping_pong
//! ```

use std::error::Error;
use std::time::Instant;

use tagwire::Job;

const TAG: i32 = 7;
const ROUND_TRIPS: u64 = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let job = Job::join()?;
    if job.size() != 2 {
        return Err("this example needs two ranks: tagwire run -n 2 ping_pong".into());
    }
    let world = job.endpoint().context(0);
    let other = job.peer(1 - job.rank())?;

    let mut counter = [0u64];
    let start = Instant::now();
    for _ in 0..ROUND_TRIPS {
        if job.rank() == 0 {
            world.send(other, TAG, &[counter[0] + 1])?;
            world.recv(other, TAG, &mut counter)?;
        } else {
            world.recv(other, TAG, &mut counter)?;
            world.send(other, TAG, &[counter[0] + 1])?;
        }
    }
    if job.rank() == 0 {
        println!(
            "counted to {} in {ROUND_TRIPS} round trips ({:.1?})",
            counter[0],
            start.elapsed()
        );
    }
    Ok(job.close()?)
}
