//! Peers that may look dead, and are not.

use std::thread;
use std::time::{Duration, Instant};

use crate::common::{LARGE, data, host, ranks};

/// Rank 1 makes no call for a while and rank 2 is stopped, with rank 0 waiting on both. The
/// peer timeout is for networks alone, so its least value changes nothing.
fn outlast(silence: Duration) {
    ranks::run(3, |rank| {
        let pids = crate::pids(rank);
        let (endpoint, peers) = rank.connect(&[("transports", "shm"), ("peer_timeout", "10ms")]);
        let world = endpoint.context(0);
        if rank.index != 0 {
            world.ssend(peers[0], 0, b"").unwrap();
            rank.barrier();
            let mut room = vec![0u8; LARGE];
            world.recv(peers[0], 1, &mut room).unwrap();
            return world.send(peers[0], 2, room).unwrap();
        }
        peers[1..].iter().for_each(|&peer| _ = world.recv(peer, 0, &mut [0u8]).unwrap());
        host::signal(pids[2], libc::SIGSTOP);
        let start =
            |&peer| [world.isend(peer, 1, data(1, LARGE)), world.irecv(peer, 2, vec![0; LARGE])];
        let mut requests: Vec<_> = peers[1..].iter().flat_map(start).map(Result::unwrap).collect();
        let end = Instant::now() + silence;
        while Instant::now() < end {
            requests.iter_mut().for_each(|request| assert_eq!(request.test(), Ok(None)));
            thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(host::state(pids[2]), 'T');
        host::signal(pids[2], libc::SIGCONT);
        rank.barrier();
        tagwire::wait_all(&mut requests).unwrap();
        assert!(requests.into_iter().all(|request| request.into_buffer() == data(1, LARGE)));
    });
}

#[test]
fn a_peer_that_is_silent_or_stopped_for_seconds() {
    outlast(Duration::from_secs(3));
}

#[test]
#[ignore = "takes a minute, so make test runs it beside the others"]
fn a_peer_that_is_silent_or_stopped_for_a_minute() {
    outlast(Duration::from_secs(61));
}

/// Ends the main thread, in which the test harness waits, and leaves the process running.
fn end_main_thread() {
    extern "C" fn exit_thread(_: i32) {
        // SAFETY: the thread's stack and all that it owns stay as they are.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
    let pid = std::process::id() as libc::pid_t;
    // SAFETY: the handler makes one system call, in the one thread that is signalled.
    unsafe {
        libc::signal(libc::SIGUSR1, exit_thread as *const () as usize);
        libc::syscall(libc::SYS_tgkill, pid, pid, libc::SIGUSR1);
    }
    host::until(|| host::state(pid) == 'Z');
}

#[test]
fn a_peer_whose_main_thread_has_ended_until_its_last_one_does() {
    ranks::run(3, |rank| {
        let (endpoint, peers) = rank.connect(host::SHM);
        let world = endpoint.context(0);
        // Rank 0 connects before the main thread ends, and rank 1 after.
        let post = || world.irecv(peers[2], 1, vec![0u8; LARGE]).unwrap();
        let early = (rank.index == 0).then(post);
        endpoint.progress();
        rank.barrier();
        if rank.index == 2 {
            end_main_thread();
            rank.barrier();
            // Long enough for several checks.
            thread::sleep(Duration::from_secs(1));
            peers[..2].iter().for_each(|&peer| world.send(peer, 1, data(1, LARGE)).unwrap());
            rank.barrier();
            return rank.die();
        }
        rank.barrier();
        let mut receive = early.unwrap_or_else(post);
        receive.wait().unwrap();
        assert!(receive.into_buffer() == data(1, LARGE));
        rank.barrier();
        assert!(post().wait().unwrap_err().to_string().contains("a crash or a kill"));
    });
}
