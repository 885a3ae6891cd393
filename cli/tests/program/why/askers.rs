//! Askers that ask a lot, break off, or may not ask, against jobs that the tests have started.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use tagwire::raw::why::{Answer, Identity, Question, Reply, Request, Wire};

use super::{Job, ranks};
use crate::support::{Running, TIMEOUT, tagwire};

fn socket_of(pid: Pid) -> SocketAddr {
    let is_its = |name: &&str| {
        Identity::from_socket_name(name)
            .is_some_and(|it| it.is_ok_and(|it| it.pid == pid.as_raw() as u32))
    };
    let find = |_| {
        let table = String::from_utf8_lossy(&fs::read("/proc/net/unix").unwrap()).into_owned();
        table
            .split(['@', '\n'])
            .find(is_its)
            .map(|name| SocketAddr::from_abstract_name(name).unwrap())
    };
    (0..10).find_map(find).unwrap()
}

fn request(paths: impl IntoIterator<Item = Vec<u32>>) -> Vec<u8> {
    let questions = paths.into_iter().map(|path| Question { path, pids: Vec::new() }).collect();
    let mut bytes = Vec::new();
    Request { questions, ..Request::default() }.put_framed(&mut bytes);
    bytes
}

fn send(socket: &SocketAddr, bytes: &[u8]) -> UnixStream {
    let mut stream = UnixStream::connect_addr(socket).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    // It may have been turned away already.
    let _ = stream.write_all(bytes);
    stream
}

fn exchange(socket: &SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let mut reply = Vec::new();
    let end = send(socket, bytes).read_to_end(&mut reply).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    reply
}

fn answers(mut bytes: &[u8]) -> Vec<Answer> {
    let replies = std::iter::from_fn(|| Reply::take_framed(&mut bytes));
    replies.map(|reply| Answer::decode(&reply.unwrap().answer.0).unwrap()).collect()
}

#[test]
fn checked_traffic_outlasts_a_thousand_questions_and_askers_that_misbehave() {
    for transports in ["shm", "udp"] {
        let (input, keep_going) = std::io::pipe().unwrap();
        let mut command = Job::command("traffic", 3);
        command.env("TAGWIRE_TRANSPORTS", transports).stdin(OwnedFd::from(input));
        let job = Job::of(&mut command, 3);
        let socket = socket_of(job.ranks[0]);
        job.until("", &["3 ranks: running"]);

        let never_reads = send(&socket, &request(vec![Vec::new(); 20_000]));
        let silent: Vec<_> = (0..4).map(|_| send(&socket, &request([vec![1]])[..2])).collect();
        drop(send(&socket, &request([vec![1], vec![77], vec![1; 1000]])));
        assert_eq!(exchange(&socket, &[3, 0xff, 0xff, 0xff]), b"");
        let mut killed = Running::start(&mut tagwire(&format!("why --watch {}", job.pid)));
        killed.line();
        kill(killed.pid, Signal::SIGKILL).unwrap();

        // Each time: itself, its two neighbours, and one of those by way of the other.
        let (question, mut moves) = (request([vec![], vec![1], vec![2], vec![1, 2]]), Vec::new());
        for _ in 0..250 {
            let mut answers = answers(&exchange(&socket, &question));
            answers.sort_by_key(|it| it.who.rank);
            assert_eq!(Vec::from_iter(answers.iter().flat_map(|it| it.who.rank)), [0, 1, 2, 2]);
            moves.push(answers[0].moves);
        }
        assert!(moves.is_sorted() && moves[0] < moves[249], "{moves:?}");
        drop((keep_going, killed.finish()));
        assert_eq!(job.finish().ok(), "checked\n".repeat(3));
        drop((never_reads, silent));
    }
}

#[test]
fn an_answer_has_no_payload_and_another_user_gets_none() {
    let job = Job::start("tag", 2);
    job.until("", &[": deadlock"]);
    let (socket, question) = (socket_of(job.ranks[1]), request([Vec::new()]));
    let reply = exchange(&socket, &question);
    assert_eq!(answers(&reply)[0].unmatched[0].len, ranks::SECRET.len() as u64);
    assert!(!reply.windows(8).any(|it| it == &ranks::SECRET[..8]));
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can ask as another user");
    }
    let as_nobody = thread::spawn(move || {
        // SAFETY: a system call with no pointer. Unlike libc's wrapper, it changes only this thread.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, -1, 65534, -1) }, 0);
        exchange(&socket, &question)
    });
    assert_eq!(as_nobody.join().unwrap(), b"");
}
