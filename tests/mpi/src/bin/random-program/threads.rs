//! Threads that share one communicator.

use std::{
    cell::Cell,
    ffi::{CStr, c_int, c_void},
    mem::{self, ManuallyDrop},
    ptr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use tagwire_mpi_tests::plan::{Blocked, Call, Layout, Lookup, Mode};

use crate::{
    buffer::Buffer,
    calls,
    communicator::Comm,
    completion,
    ffi::{MPI_ANY_SOURCE, MPI_ANY_TAG},
    library::{SUCCESS, note, on},
};

const TAG: c_int = 5;
const THREADS: usize = 3;
const MESSAGES_PER_THREAD: usize = 4;

thread_local!(static WILL_BLOCK: Cell<bool> = const { Cell::new(false) });
static HAS_BLOCKED: AtomicBool = AtomicBool::new(false);

/// MPI has no way to tell that another thread is inside a call, and sleeping would only make it
/// likely. But a waiting thread turns Open MPI's progress engine, which calls this.
extern "C" fn on_progress() -> c_int {
    if WILL_BLOCK.get() {
        HAS_BLOCKED.store(true, Ordering::Release);
    }
    0
}

/// Only Open MPI has such an engine.
pub fn can_watch() -> bool {
    !on(&["mpich", "intel"])
}

/// Has the progress engine tell when a thread blocks. It is called once, before there are threads.
pub fn watch_progress() {
    const NAME: &CStr = c"opal_progress_register";
    type Register = unsafe extern "C" fn(extern "C" fn() -> c_int) -> c_int;
    // SAFETY: the function has that type, and its library stays loaded.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, NAME.as_ptr());
        let register = mem::transmute::<*mut c_void, Option<Register>>(address);
        assert_eq!(register.expect("Open MPI is loaded")(on_progress), 0);
    }
}

/// Frees a communicator on which a thread waits, and sends a decoy on the next one to be made.
pub fn free_under_a_waiting_thread(world: &Comm, plan: Blocked) -> String {
    let comm = world.dup();
    if world.rank() == plan.from {
        world.await_signal(plan.to);
        comm.send(plan.to, TAG, b"meant");
    }
    if world.rank() != plan.to {
        return String::new();
    }
    let envelope = (if plan.any_source { MPI_ANY_SOURCE } else { plan.from as c_int }, TAG);
    // SAFETY: the copy is never dropped, and is used only for a call that starts before the free.
    let alias = ManuallyDrop::new(unsafe { ptr::read(&comm) });
    HAS_BLOCKED.store(false, Ordering::Relaxed);
    let status = thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            WILL_BLOCK.set(true);
            let buffer = Buffer::new(&Layout::bytes(), 16, &[]);
            let mut receive = match plan.lookup {
                Lookup::Direct => calls::receive(&alias, envelope, buffer, Call::Blocking),
                lookup => match calls::probe(&alias, envelope, lookup) {
                    (_, Some(claim)) => claim.receive(buffer, Call::Blocking),
                    (status, None) => return status,
                },
            };
            let end = completion::wait(&mut receive);
            assert!(end.error == SUCCESS && receive.into_buffer().differs_from(b"meant").is_none());
            end.status.expect("a status was asked for")
        });
        while !HAS_BLOCKED.load(Ordering::Acquire) {
            thread::yield_now();
        }
        drop(comm);
        let next = Comm::alone().dup();
        let decoy = Buffer::bytes(b"a decoy");
        let mut send = calls::send(&next, (0, TAG), decoy, Mode::Standard, Call::Immediate);
        world.signal(plan.from);
        let status = waiter.join().expect("a panic ends the process");
        assert_eq!((status.source, status.size), (plan.from as c_int, 5), "{plan:?}");
        assert_eq!(next.receive(0, TAG, 16), b"a decoy");
        completion::wait(&mut send);
        send.into_buffer();
        status
    });
    note(format!("communicator freed under {:?}", plan.lookup));
    format!("waiting thread got {status:?}")
}

/// Each thread sends to the next rank, and takes whatever comes by a matched probe.
pub fn share_a_communicator(world: &Comm, seed: u64) -> String {
    let (comm, next) = (&world.dup(), ((world.rank() + 1) % world.size()) as c_int);
    let payload = |tag: c_int| {
        let mut rng = fastrand::Rng::with_seed(seed ^ (tag as u64) << 32);
        let mut bytes = vec![0; 1 << rng.u32(..18)];
        rng.fill(&mut bytes);
        bytes
    };
    let exchange = |tag: usize| {
        let buffer = Buffer::bytes(&payload(tag as c_int));
        let mut send = calls::send(comm, (next, tag as _), buffer, Mode::Standard, Call::Immediate);
        let (status, claim) =
            calls::probe(comm, (MPI_ANY_SOURCE, MPI_ANY_TAG), Lookup::MatchedProbe);
        let room = Buffer::new(&Layout::bytes(), status.size as usize, &[]);
        let receive = claim.expect("a matched probe's").receive(room, Call::Blocking);
        assert!(receive.into_buffer().differs_from(&payload(status.tag)).is_none(), "{status:?}");
        assert_eq!(completion::wait(&mut send).error, SUCCESS);
        send.into_buffer();
        (status.tag, status.size)
    };
    let mut got: Vec<_> = thread::scope(|scope| {
        let tags = |thread| (0..MESSAGES_PER_THREAD).map(move |number| number * THREADS + thread);
        let start = |thread| scope.spawn(move || tags(thread).map(exchange).collect::<Vec<_>>());
        let threads: Vec<_> = (0..THREADS).map(start).collect();
        threads.into_iter().flat_map(|it| it.join().expect("a panic ends the process")).collect()
    });
    got.sort_unstable();
    assert!(got.iter().map(|&(tag, _)| tag as usize).eq(0..got.len()), "the threads got {got:?}");
    note("threads share a communicator");
    format!("threads got {got:?}")
}
