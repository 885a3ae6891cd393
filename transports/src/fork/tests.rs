use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::*;

fn socket() -> CloseOnFork<UnixStream> {
    CloseOnFork::open(|| UnixStream::pair().map(|pair| pair.0)).unwrap()
}

fn is_socket(descriptor: RawFd) -> bool {
    let (mut kind, mut len) = (0, size_of::<i32>() as libc::socklen_t);
    let into = (&raw mut kind).cast::<libc::c_void>();
    // SAFETY: the call writes at most `len` bytes of `kind`.
    let result =
        unsafe { libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_TYPE, into, &mut len) };
    (result, kind) == (0, libc::SOCK_STREAM)
}

fn holds_in_child(check: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child takes no lock but the allocator's and this module's, and never returns.
    unsafe {
        match libc::fork() {
            0 => libc::_exit((!check()).into()),
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    status == 0
}

#[test]
fn a_child_loses_the_socket_and_keeps_its_number() {
    let (kept, mut peer) = UnixStream::pair().unwrap();
    let kept = CloseOnFork::open(|| Ok::<_, ()>(kept)).unwrap();
    let number = kept.as_raw_fd();
    // SAFETY: a system call with no pointer.
    let flags = || unsafe { libc::fcntl(number, libc::F_GETFD) };
    assert!(holds_in_child(|| !is_socket(number) && flags() == libc::FD_CLOEXEC));
    (&*kept).write_all(b"x").unwrap();
    peer.read_exact(&mut [0]).unwrap();
}

#[test]
fn a_number_that_is_reused_after_a_drop_or_in_a_child_is_left_alone() {
    let (inherited, (other, _peer)) = (socket(), UnixStream::pair().unwrap());
    let survives_a_fork = |number| {
        // SAFETY: it runs in a child, which has no further use for the number.
        unsafe { libc::dup2(other.as_raw_fd(), number) };
        holds_in_child(|| is_socket(number))
    };
    assert!(holds_in_child(|| survives_a_fork(inherited.as_raw_fd())));
    assert!(holds_in_child(|| {
        let dropped = socket().as_raw_fd();
        survives_a_fork(dropped)
    }));
}

#[test]
fn a_childs_own_socket_is_closed_in_its_child() {
    let _inherited = socket();
    assert!(holds_in_child(|| {
        let own = socket();
        holds_in_child(|| !is_socket(own.as_raw_fd())) && is_socket(own.as_raw_fd())
    }));
}

#[test]
fn a_fork_by_another_thread_waits_for_a_socket_that_is_being_opened() {
    let (tell, told) = mpsc::channel();
    let forker = thread::spawn(move || {
        let number = told.recv().unwrap();
        holds_in_child(|| !is_socket(number))
    });
    let _socket = CloseOnFork::open(|| {
        let pair = UnixStream::pair().unwrap();
        tell.send(pair.0.as_raw_fd()).unwrap();
        thread::sleep(Duration::from_millis(50));
        Ok::<_, ()>(pair.0)
    });
    assert!(forker.join().unwrap());
}
