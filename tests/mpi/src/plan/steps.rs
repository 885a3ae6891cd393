//! The calls that a plan is made of. Numbers index the round's lists.

/// MPI's send modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// `MPI_Send`.
    Standard,
    /// `MPI_Ssend`.
    Synchronous,
    /// `MPI_Bsend`.
    Buffered,
    /// `MPI_Rsend`.
    Ready,
}

/// How a receive finds its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lookup {
    /// No probe.
    Direct,
    /// `MPI_Probe`.
    Probe,
    /// `MPI_Iprobe` until it succeeds.
    PolledProbe,
    /// `MPI_Mprobe`.
    MatchedProbe,
    /// `MPI_Improbe` until it succeeds.
    PolledMatchedProbe,
    /// An earlier [`Step::Claim`] has found it.
    Claimed,
    /// No probe, but the receive is cancelled at once, and started again if that succeeds.
    AfterCancel,
}

/// Whether a call returns only when its operation is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// It does.
    Blocking,
    /// It gives a request, which a later step finishes.
    Immediate,
    /// The same with a persistent request: an idle one with these arguments, or else a new one.
    Persistent,
}

/// An operation that has a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// The send of that message.
    Send(usize),
    /// That receive.
    Receive(usize),
    /// That rank's `MPI_Ibarrier`.
    Barrier(usize),
}

/// The call that is repeated until some requests have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Completion {
    /// `MPI_Wait`.
    Wait,
    /// `MPI_Test`.
    Test,
    /// `MPI_Waitany`.
    Waitany,
    /// `MPI_Testany`.
    Testany,
    /// `MPI_Waitsome`.
    Waitsome,
    /// `MPI_Testsome`.
    Testsome,
    /// `MPI_Waitall`.
    Waitall,
    /// `MPI_Testall`.
    Testall,
}

impl Completion {
    /// Every one.
    pub const ALL: [Self; 8] = {
        use Completion::*;
        [Wait, Test, Waitany, Testany, Waitsome, Testsome, Waitall, Testall]
    };
}

/// How some requests of one rank are finished together.
#[derive(Clone, Debug)]
pub struct Finish {
    /// The requests.
    pub requests: Vec<Request>,
    /// Receives that nothing matches. They are passed to the call too, and must stay pending.
    pub bystanders: Vec<usize>,
    /// The call.
    pub completion: Completion,
    /// Whether it is given room for statuses.
    pub statuses: bool,
    /// Whether `MPI_Request_get_status` is first repeated until each is complete.
    pub inspect: bool,
    /// Whether the receives are then cancelled, too late.
    pub cancel_late: bool,
}

/// One thing that a rank does.
#[derive(Clone, Debug)]
pub enum Step {
    /// Starts a send.
    Send(usize, Mode, Call),
    /// Starts a receive.
    Receive(usize, Lookup, Call),
    /// Takes a receive's message by a matched probe, and keeps it for a later step.
    Claim(usize, Lookup),
    /// Cancels a receive that nothing matches, or one that is known to be matched.
    Cancel(usize),
    /// Finishes requests.
    Finish(Finish),
    /// Frees a request that is active.
    FreeRequest(Request),
    /// Tells a rank that the receive for its ready send is posted.
    Signal(usize),
    /// Waits for that rank's signal.
    AwaitSignal(usize),
    /// Meets the other ranks. No message of the round is sent before it.
    Barrier,
    /// Starts `MPI_Ibarrier`.
    StartBarrier,
    /// Starts the `MPI_Comm_idup` of a communicator.
    StartIdup(usize),
    /// Makes a communicator, or waits until it is made.
    MakeCommunicator(usize),
    /// Frees a communicator, after playing this rank's part in its leftovers.
    FreeCommunicator(usize),
    /// Opens an epoch of the window.
    OpenEpoch(usize),
    /// Makes one of that epoch's accesses.
    Access(usize, usize),
    /// Closes the epoch, and checks what it did.
    CloseEpoch(usize),
}
