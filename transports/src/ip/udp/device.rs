//! All that the transport asks of its host: a socket and a clock. Tests supply simulated ones.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use crate::reliable::Nanos;

/// The most messages in one call that sends.
pub const SEND_BATCH: usize = 64;
/// The most messages in one call that receives.
pub const RECEIVE_BATCH: usize = 8;
/// Room for the longest datagram, or for all that the kernel joins into one message.
pub const SLOT: usize = 1 << 16;

/// Datagrams for one destination, back to back.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    /// The destination.
    pub to: SocketAddr,
    /// The datagrams.
    pub bytes: &'a [u8],
    /// The length of each but the last. If there are several, the kernel or the adapter cuts them.
    pub segment: u16,
}

/// A bound UDP socket, and a clock. No call blocks.
pub trait Device: Send {
    /// The time, which never goes back.
    fn now(&self) -> Nanos;

    /// The port that it is bound to.
    fn port(&self) -> io::Result<u16>;

    /// How many bytes of the kernel's memory may wait to be received.
    fn receive_buffer(&self) -> io::Result<usize>;

    /// Whether a message may hold several datagrams.
    fn segments(&self) -> bool;

    /// The MTU of the way to an address, as far as the kernel knows.
    fn path_mtu(&self, to: SocketAddr) -> Option<u16>;

    /// What a sleeper waits on; a simulation has none.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Has the kernel tell every later sender that nobody listens here, as if it were closed.
    fn stop_listening(&self);

    /// Sends a single datagram, which costs less than a batch of one.
    fn send_one(&self, to: SocketAddr, bytes: &[u8]) -> io::Result<()>;

    /// Sends the first few messages, and says how many. An error is about the first.
    fn send<'a>(&self, messages: &mut dyn Iterator<Item = Message<'a>>) -> io::Result<usize>;

    /// Receives at least one message, and says how many. Each goes to the next [`SLOT`] bytes of
    /// `slots`, and has its length put in `lens`, which has room for at most `RECEIVE_BATCH`.
    fn receive(&self, slots: &mut [u8], lens: &mut [usize]) -> io::Result<usize>;

    /// Takes the oldest report of a datagram that did not arrive: its `errno`, and how many of that
    /// datagram's first bytes are now in `quote`.
    fn take_report(&self, quote: &mut [u8]) -> Option<(i32, usize)>;
}

/// Where datagrams are received. Its pages are not touched before they are needed.
pub struct Inbox {
    slots: Vec<u8>,
    lens: [usize; RECEIVE_BATCH],
}

impl Inbox {
    pub fn new() -> Self {
        Self { slots: vec![0; RECEIVE_BATCH * SLOT], lens: [0; RECEIVE_BATCH] }
    }

    /// Receives up to `most` messages, and says how many.
    #[inline]
    pub fn fill(&mut self, device: &dyn Device, most: usize) -> io::Result<usize> {
        device.receive(&mut self.slots, &mut self.lens[..most])
    }

    /// One of the messages that were last received.
    #[inline]
    pub fn message(&self, nth: usize) -> &[u8] {
        &self.slots[nth * SLOT..][..self.lens[nth]]
    }
}
