//! Owned requests, and waits in async tasks: under tokio, and under an executor of the test's own.

use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tagwire::{ANY_SOURCE, ANY_TAG, Endpoint, Error, ManyThreads, OwnedRequest, Peer, wait_any};

use crate::common::{CHUNKS, LARGE, SIZES, data, open, ranks};
use crate::tasks::{IDLE, Task, until};

type Shared = Arc<Endpoint<ManyThreads>>;

/// Two endpoints, and the second as the first knows it. Only calls and waiting tasks move messages.
fn pair() -> (Shared, Shared, Peer) {
    let [a, b] = [(); 2].map(|()| Arc::new(open(&[("progress", "calls")]).into_shared()));
    let to_b = a.add_peer(b.address()).unwrap();
    (a, b, to_b)
}

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// One task's executor, which polls only after a wake-up.
struct Executor(Waker, mpsc::Receiver<()>);

impl Executor {
    fn new() -> Self {
        let (ring, rung) = mpsc::channel();
        Self(Arc::new(Bell(ring)).into(), rung)
    }

    fn poll<F: Future>(&self, future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(&self.0))
    }

    /// Goes on with a future whose last poll was pending.
    fn resume<F: Future>(&self, mut future: Pin<&mut F>) -> F::Output {
        loop {
            self.1.recv_timeout(Duration::from_secs(60)).expect("a wake-up was lost");
            if let Poll::Ready(output) = self.poll(future.as_mut()) {
                return output;
            }
        }
    }
}

fn block_on<F: Future>(future: F) -> F::Output {
    let (executor, mut future) = (Executor::new(), pin!(future));
    match executor.poll(future.as_mut()) {
        Poll::Ready(output) => output,
        Poll::Pending => executor.resume(future),
    }
}

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

#[test]
fn a_struct_holds_an_endpoint_and_its_requests_in_an_event_loop() {
    struct Server {
        endpoint: Rc<Endpoint>,
        pending: Vec<OwnedRequest<Vec<u8>, Rc<Endpoint>>>,
    }
    let (endpoint, client) = (Rc::new(open(&[])), open(&[]));
    let to_server = client.add_peer(endpoint.address()).unwrap();
    let post = |len| {
        OwnedRequest::start(&endpoint, |it| it.context(0).irecv(None, 1, vec![0; len])).unwrap()
    };
    let mut server = Server { pending: SIZES.map(post).into(), endpoint };
    let sender = std::thread::spawn(move || {
        SIZES.map(|len| client.context(0).ssend(to_server, 1, data(len, len)).unwrap())
    });
    let descriptor = server.endpoint.descriptor().unwrap();
    while server.pending[..3].iter_mut().any(|it| it.test().unwrap().is_none()) {
        if server.endpoint.arm() {
            poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], PollTimeout::NONE).unwrap();
        }
    }
    // The requests alone keep the endpoint open.
    let Server { mut pending, endpoint } = server;
    let left = Rc::downgrade(&endpoint);
    drop(endpoint);
    assert_eq!(std::iter::from_fn(|| wait_any(&mut pending)).count(), 2);
    assert!(pending.into_iter().map(OwnedRequest::into_buffer).eq(SIZES.map(|it| data(it, it))));
    assert!(left.upgrade().is_none());
    sender.join().unwrap();
}

#[test]
fn many_tasks_each_get_their_own_message() {
    let (a, b, to_b) = pair();
    tokio().block_on(async {
        let mut tasks = tokio::task::JoinSet::new();
        for tag in 0..200 {
            let (b, len) = (b.clone(), SIZES[tag as usize % if tag < 20 { 5 } else { 4 }]);
            let mut send =
                OwnedRequest::start(&a, |it| it.context(0).issend(to_b, tag, data(len, len)));
            tasks.spawn(async move { _ = send.as_mut().unwrap().wait_async().await.unwrap() });
            tasks.spawn(async move {
                let world = b.context(0);
                let mut receive = match tag % 3 {
                    0 => {
                        return assert!(
                            world.recv_async(None, tag).await.unwrap().1 == data(len, len)
                        );
                    }
                    1 => world.mprobe_async(None, tag).await.unwrap().irecv(vec![0; len]).unwrap(),
                    _ => world.irecv(None, tag, vec![0; len]).unwrap(),
                };
                assert_eq!(receive.wait_async().await.unwrap().tag, tag);
                assert!(receive.into_buffer() == data(len, len));
            });
        }
        tasks.join_all().await;
    });
}

/// Threads take each other's completions, and wait while the reactor parks and wakes.
#[test]
fn executors_on_several_threads_miss_no_wake_up() {
    let (a, b, to_b) = pair();
    std::thread::scope(|threads| {
        for tag in 0..3 {
            let (a, b) = (a.context(0), b.context(0));
            threads.spawn(move || {
                for round in 0..300u32 {
                    let mut answer = a.irecv(to_b, tag, vec![0u32]).unwrap();
                    block_on(a.issend(to_b, tag, vec![round]).unwrap().wait_async()).unwrap();
                    block_on(answer.wait_async()).unwrap();
                    assert_eq!(answer.into_buffer(), [round]);
                }
            });
            threads.spawn(move || {
                for _ in 0..300 {
                    let (status, bytes) = block_on(b.recv_async(ANY_SOURCE, tag)).unwrap();
                    b.send(status.source, tag, bytes).unwrap();
                }
            });
        }
    });
}

#[test]
fn futures_that_are_dropped_at_any_point_lose_no_message() {
    let (a, b, to_b) = pair();
    let (mut random, executor) = (fastrand::Rng::with_seed(3), Executor::new());
    let lens = Vec::from_iter((0..60).map(|_| SIZES[random.usize(..5)]));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            (0..)
                .zip(&lens)
                .for_each(|(id, &len)| a.context(0).send(to_b, 0, data(id, len)).unwrap())
        });
        for (id, &len) in lens.iter().enumerate() {
            let bytes = loop {
                let mut receive = pin!(b.context(0).recv_async(ANY_SOURCE, ANY_TAG));
                let mut polls = (0..random.u8(..3)).map(|_| executor.poll(receive.as_mut()));
                match polls.find(Poll::is_ready) {
                    Some(Poll::Ready(received)) => break received.unwrap().1,
                    _ => std::thread::yield_now(),
                }
            };
            assert!(bytes == data(id, len), "message {id}");
        }
    });
}

#[test]
fn a_transfer_whose_future_is_dropped_goes_to_a_task_that_waits_already() {
    let (a, b, to_b) = pair();
    // Packed data moves only in the sender's calls.
    let bytes = data(1, CHUNKS);
    a.context(0).scope(|world| {
        let mut send = world.isend(to_b, 5, tagwire::gather([&bytes[..]])).unwrap();
        until(|| send.test().is_ok() && b.context(0).iprobe(None, 5).unwrap().is_some());
        let mut first = Box::pin(b.context(0).recv_async(None, 5));
        assert!(Executor::new().poll(first.as_mut()).is_pending());
        let (executor, mut second) = (Executor::new(), pin!(b.context(0).recv_async(None, None)));
        assert!(executor.poll(second.as_mut()).is_pending());
        drop(first);
        block_on(send.wait_async()).unwrap();
        let (status, got) = executor.resume(second).unwrap();
        assert!(status.tag == 5 && got == bytes);
    });
}

#[test]
fn a_request_outlives_its_futures_and_wakes_the_last_that_polled() {
    let (a, b, to_b) = pair();
    let post = || OwnedRequest::start(&b, |it| it.context(0).irecv(None, 1, vec![0u8])).unwrap();
    let (mut dropped, mut cancelled, mut kept) = (post(), post(), post());
    for request in [&mut dropped, &mut cancelled, &mut kept] {
        assert!(Executor::new().poll(pin!(request.wait_async())).is_pending());
        let mut forgotten = Box::pin(request.wait_async());
        assert!(Executor::new().poll(forgotten.as_mut()).is_pending());
        std::mem::forget(forgotten);
    }
    let mut idle = Box::pin(b.context(0).recv_async(None, 1));
    assert!(Executor::new().poll(idle.as_mut()).is_pending());
    std::mem::forget(idle);
    drop(dropped);
    assert!(cancelled.cancel());
    assert_eq!(block_on(cancelled.wait_async()), Err(Error::Cancelled));

    let executor = Executor::new();
    let mut waiting = pin!(kept.wait_async());
    assert!(executor.poll(waiting.as_mut()).is_pending());
    let mut sends = [1, 2].map(|len| a.context(0).isend(to_b, 1, vec![7u8; len]).unwrap());
    block_on(sends[1].wait_async()).unwrap();
    assert_eq!(executor.resume(waiting).unwrap().len, 1);
    assert_eq!(b.context(0).recv(None, 1, &mut [0u8; 2]).unwrap().len, 2);
}

#[test]
fn a_lost_peer_and_a_shutdown_wake_their_tasks() {
    let (a, b, to_b) = pair();
    let (executor, mut from_b) = (Executor::new(), pin!(a.context(0).recv_async(to_b, 1)));
    assert!(executor.poll(from_b.as_mut()).is_pending());
    drop(b);
    assert!(matches!(executor.resume(from_b), Err(Error::PeerLost { .. })));

    let mut receive = a.context(0).irecv(None, 1, vec![0u8]).unwrap();
    let (mut posted, mut probe) =
        (pin!(receive.wait_async()), pin!(a.context(0).mprobe_async(None, 2)));
    let [first, second] = [(); 2].map(|()| Executor::new());
    assert!(first.poll(posted.as_mut()).is_pending() && second.poll(probe.as_mut()).is_pending());
    let (me, large) = (a.add_peer(a.address()).unwrap(), data(0, LARGE));
    let panics = std::panic::AssertUnwindSafe(|| {
        a.context(0).scope(|world| {
            let _send = world.issend(me, 3, &large);
            std::panic::resume_unwind(Box::new(()))
        })
    });
    assert!(std::panic::catch_unwind(panics).is_err());
    assert_eq!(first.resume(posted), Err(Error::Closed));
    assert_eq!(second.resume(probe).err(), Some(Error::Closed));
}

/// Some executors run a task within its wake-up, and a task may be all that owns the endpoint.
#[test]
fn a_waker_may_poll_at_once_panic_and_drop_the_endpoint() {
    struct Inline(Mutex<Option<OwnedRequest<Vec<u8>>>>, mpsc::Sender<Vec<u8>>);

    impl Wake for Inline {
        fn wake(self: Arc<Self>) {
            let mut request = self.0.lock().unwrap();
            let waker = Waker::from(self.clone());
            let ends = |it: &mut OwnedRequest<_>| {
                it.poll_wait(&mut Context::from_waker(&waker)).is_ready()
            };
            if let Some(ended) = request.take_if(ends) {
                self.1.send(ended.into_buffer()).unwrap();
                std::panic::resume_unwind(Box::new(()));
            }
        }
    }

    let (a, b, to_b) = pair();
    let (done, results) = mpsc::channel();
    for tag in [1, 2] {
        let request = OwnedRequest::start(&b, |it| it.context(0).irecv(None, tag, vec![0]));
        Arc::new(Inline(Mutex::new(request.ok()), done.clone())).wake();
    }
    let left = Arc::downgrade(&b);
    drop(b);
    for tag in [1, 2] {
        a.context(0).ssend(to_b, tag, &[tag as u8]).unwrap();
        assert_eq!(results.recv().unwrap(), [tag as u8]);
    }
    assert!(left.upgrade().is_none());
}

#[test]
fn a_waiting_task_costs_no_cpu_and_its_thread_ends_with_the_endpoint() {
    ranks::run(1, |_| {
        let (a, b, to_b) = pair();
        {
            let (executor, mut receive) = (Executor::new(), pin!(b.context(0).recv_async(None, 1)));
            assert!(Task::of_the_library().is_empty());
            assert!(executor.poll(receive.as_mut()).is_pending());
            let reactor = Task::of_the_library().pop().unwrap();
            reactor.assert_rests("the reactor", || std::thread::sleep(IDLE));
            assert!(executor.1.try_recv().is_err(), "the task was woken for nothing");
            a.context(0).send(to_b, 1, b"x").unwrap();
            assert_eq!(executor.resume(receive).unwrap().1, b"x");
        }
        drop(b);
        until(|| Task::of_the_library().is_empty());
    });
}
