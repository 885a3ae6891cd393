//! The input is all that a PMI-1 launcher replies.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tagwire::raw::Pmi;

use crate::script::Script;

/// Says how many calls have succeeded.
pub fn run(script: &mut Script) -> usize {
    let (client, mut launcher) = UnixStream::pair().unwrap();
    launcher.write_all(script.bytes(1 << 16)).unwrap();
    launcher.shutdown(Shutdown::Write).unwrap();
    // Nobody reads the requests.
    client.set_write_timeout(Some(Duration::from_millis(1))).unwrap();
    let Ok(mut pmi) = Pmi::over(&client, 0, 2) else { return 0 };
    let results =
        [pmi.publish("name", Some(&[7; 20])), pmi.fetch("name", 1).map(drop), pmi.finalize()];
    results
        .into_iter()
        .filter(|result| result.as_ref().map_err(ToString::to_string).is_ok())
        .count()
}
