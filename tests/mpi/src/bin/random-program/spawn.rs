//! Children, who join their parents for some rounds and then leave.

use std::{
    env,
    ffi::{CString, c_int},
    fs,
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    ptr, thread,
    time::{Duration, Instant},
};

use tagwire_mpi_tests::plan::{Call, Spawn};

use crate::{
    buffer::Buffer,
    calls,
    communicator::Comm,
    completion, ffi, lane,
    library::{SUCCESS, note},
};

const ROUNDS: u64 = 3;
const TRANSCRIPT_TAG: c_int = 1;
const UNUSED_TAG: c_int = 2;
/// How long parents go on probing children who have finalized, so that the layer notices.
const AFTERWARDS: Duration = Duration::from_millis(150);

pub fn parents() -> Option<Comm> {
    // SAFETY: it is asked for once.
    unsafe { Comm::made_by(|parents| ffi::MPI_Comm_get_parent(parents)) }
}

fn rounds_together(seed: u64, others: &Comm, high: bool, plan: Spawn) -> String {
    lane::run(
        &format!("seed {seed} merged"),
        &others.merge(high),
        &[Vec::new()],
        &[plan.lane],
        ROUNDS,
    )
}

/// The file that a child makes once it has finalized.
fn mark(seed: u64, child: usize) -> PathBuf {
    format!("finalized.{seed}.{child}").into()
}

/// A child's part, up to and with `finalize`.
pub fn as_child(seed: u64, parents: Comm, plan: Spawn, finalize: impl FnOnce()) {
    let transcript = rounds_together(seed, &parents, !plan.children_first, plan);
    let rank = parents.rank();
    parents.send(0, TRANSCRIPT_TAG, transcript.as_bytes());
    if plan.disconnect {
        parents.disconnect()
    } else {
        drop(parents)
    }
    finalize();
    fs::write(mark(seed, rank), "").expect("a writable working folder");
}

/// Rank 0's transcript has the children's too.
pub fn as_parent(seed: u64, world: &Comm, plan: Spawn) -> String {
    let children = start(seed, world, plan.children);
    let mut transcript = rounds_together(seed, &children, plan.children_first, plan);
    let last = plan.children as c_int - 1;
    let mut unanswered =
        calls::receive(&children, (last, UNUSED_TAG), Buffer::bytes(&[]), Call::Immediate);
    for child in (0..plan.children).filter(|_| world.rank() == 0) {
        let size = children.probe(child as c_int, TRANSCRIPT_TAG).size as usize;
        transcript += &String::from_utf8_lossy(&children.receive(child, TRANSCRIPT_TAG, size));
    }
    if !plan.disconnect {
        let look = || {
            for child in 0..=last {
                assert_eq!(children.iprobe(child, ffi::MPI_ANY_TAG), None, "from child {child}");
            }
            thread::sleep(Duration::from_millis(1));
        };
        while !(0..plan.children).all(|child| mark(seed, child).exists()) {
            look();
        }
        let start = Instant::now();
        while start.elapsed() < AFTERWARDS {
            look();
        }
    }
    unanswered.cancel();
    let end = completion::wait(&mut unanswered);
    assert!(end.error == SUCCESS && end.status.is_some_and(|it| it.cancelled), "{end:?}");
    unanswered.into_buffer();
    note(if plan.disconnect { "children disconnect" } else { "children finalize early" });
    if plan.disconnect {
        children.disconnect();
    }
    transcript
}

/// The children get this program's arguments, but for the seed.
fn start(seed: u64, world: &Comm, children: usize) -> Comm {
    let text = |bytes| CString::new::<Vec<u8>>(bytes).expect("no zero byte");
    let program = text(env::current_exe().expect("a path").into_os_string().into_vec());
    let words = [seed.to_string()].into_iter().chain(env::args().skip(2));
    let words: Vec<_> = words.map(|word| text(word.into_bytes())).collect();
    let mut list: Vec<_> = words.iter().map(|word| word.as_ptr().cast_mut()).collect();
    list.push(ptr::null_mut());
    let (program, list, count) = (program.as_ptr(), list.as_mut_ptr(), children as c_int);
    // SAFETY: the strings outlive the call, the list ends with null, and the communicator is new.
    unsafe {
        let (info, no_codes) = (ffi::MPI_INFO_NULL, ptr::null_mut());
        Comm::made_by(|it| {
            ffi::MPI_Comm_spawn(program, list, count, info, 0, world.raw(), it, no_codes)
        })
    }
    .expect("an intercommunicator")
}
