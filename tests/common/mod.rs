//! What the tests of the API share. Every endpoint is opened here, on top of the environment's
//! settings, so the same cases run over any transport.

pub mod heap;
pub mod host;
pub mod ranks;

use std::sync::LazyLock;

use tagwire::{Endpoint, Peer, Request, Result, Settings, Status};

/// The longest that a test may take after it has opened an endpoint, in seconds.
const PATIENCE: u32 = 240;

/// A length for each way of travelling: in the envelope, in a frame, in pieces, and as an offer.
pub const SIZES: [usize; 5] = [0, 8, 900, 30_000, 1_200_000];
/// A length that is always offered.
pub const LARGE: usize = SIZES[4];
/// A direct copy of this much is unfinished after five polls of each side.
pub const CHUNKS: usize = 24 * LARGE;

/// Settings by name and value.
pub type Changes<'a> = &'a [(&'a str, &'a str)];

/// Opens an endpoint with the environment's settings and these changes.
pub fn open(changes: Changes) -> Endpoint {
    // A blocking call that hangs cannot be left in any other way.
    // SAFETY: a system call with no pointer.
    unsafe { libc::alarm(PATIENCE) };
    let change = |settings: Settings, &(name, value): &(&str, &str)| settings.set(name, value);
    let settings = changes.iter().try_fold(Settings::from_env().unwrap(), change);
    Endpoint::open_with(&settings.unwrap()).unwrap()
}

/// The period of all test data. It is prime, so a misplaced piece shows, also across 4 GiB.
pub const PERIOD: usize = 1_000_003;

/// One period of test data.
pub static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
});

/// Writes the test data that starts at `offset`.
pub fn fill(mut offset: usize, mut out: &mut [u8]) {
    while !out.is_empty() {
        let from = &NOISE[offset % PERIOD..];
        let (piece, rest) = out.split_at_mut(from.len().min(out.len()));
        piece.copy_from_slice(&from[..piece.len()]);
        (offset, out) = (0, rest);
    }
}

/// The contents of message number `id`.
pub fn data(id: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill(id * 7919, &mut bytes);
    bytes
}

/// Two endpoints that one thread steps. Unless `progress` is set, nothing moves between the steps.
pub struct Pair {
    /// The one that usually sends.
    pub a: Endpoint,
    /// The one that usually receives.
    pub b: Endpoint,
    /// `b`, as `a` knows it.
    pub to_b: Peer,
    /// `a`, as `b` knows it.
    pub to_a: Peer,
}

impl Pair {
    /// Opens both with these changes, and has them exchange a first message.
    pub fn new(changes: Changes) -> Self {
        let changes = &[&[("progress", "calls")], changes].concat();
        let (a, b) = (open(changes), open(changes));
        let (to_b, to_a) = (a.add_peer(b.address()).unwrap(), b.add_peer(a.address()).unwrap());
        let pair = Self { a, b, to_b, to_a };
        pair.settle();
        pair
    }

    /// Steps both until `check` gives something.
    pub fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(found) = check() {
                return found;
            }
            self.a.progress();
            self.b.progress();
        }
    }

    /// Steps both until a request of either ends.
    pub fn finish<B: Send>(&self, request: &mut Request<B>) -> Result<Status> {
        self.until(|| request.test().transpose())
    }

    /// Returns once each has seen the envelope of all that the other has sent so far.
    pub fn settle(&self) {
        for (from, to, peer) in [(&self.a, &self.b, self.to_b), (&self.b, &self.a, self.to_a)] {
            let mut send = from.context(u32::MAX).issend(peer, 0, b"").unwrap();
            let mut receive = to.context(u32::MAX).irecv(None, 0, Vec::<u8>::new()).unwrap();
            self.finish(&mut receive).unwrap();
            self.finish(&mut send).unwrap();
        }
    }

    /// Starts a send from `a` in context 0.
    pub fn send(&self, tag: i32, bytes: Vec<u8>) -> Request<'_, Vec<u8>> {
        self.a.context(0).isend(self.to_b, tag, bytes).unwrap()
    }

    /// Starts a receive at `b` in context 0.
    pub fn post(&self, tag: impl Into<Option<i32>>, room: usize) -> Request<'_, Vec<u8>> {
        self.b.context(0).irecv(self.to_a, tag, vec![0; room]).unwrap()
    }

    /// The bytes that a receive gets.
    pub fn bytes(&self, mut receive: Request<Vec<u8>>) -> Vec<u8> {
        let len = self.finish(&mut receive).unwrap().len;
        let mut bytes = receive.into_buffer();
        bytes.truncate(len);
        bytes
    }

    /// Asserts that a new message gets from `a` to `b` intact.
    pub fn assert_works(&self, tag: i32, len: usize) {
        let mut send = self.send(tag, data(99, len));
        assert!(self.bytes(self.post(tag, len)) == data(99, len), "the next message of {len}");
        self.finish(&mut send).unwrap();
    }
}
