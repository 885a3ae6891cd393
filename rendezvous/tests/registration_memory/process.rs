//! Gives a test a process of its own, since the monitor, the allocator and seccomp are per process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::{env, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tagwire_rendezvous::registration::Monitor;

use crate::rig::Device;

const INSIDE: &str = "REGISTRATION_TEST_PROCESS";
const TIMEOUT_SECONDS: u32 = 120;

/// Both allocators are set to give freed blocks back at once, or they could cause no stale byte.
#[derive(Clone, Copy, PartialEq)]
pub enum Allocator {
    Libc,
    Jemalloc,
}

/// Runs the calling test again in a new process, where this calls `body`.
pub fn isolated<D: Device>(allocator: Allocator, body: impl FnOnce() + Send + 'static) {
    if env::var_os(INSIDE).is_some() {
        set_timeout();
        assert_eq!(
            jemalloc_serves_malloc(),
            allocator == Allocator::Jemalloc,
            "needs libjemalloc2"
        );
        return thread::spawn(body).join().unwrap();
    }
    let test = thread::current().name().unwrap().to_owned();
    if let Some(reason) = host_lacks::<D>() {
        // Past the harness, which would hide it.
        return io::stderr().write_all(format!("skipped {test}: {reason}\n").as_bytes()).unwrap();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture", "--include-ignored"]).env(INSIDE, "1");
    command.env_remove("MALLOC_ARENA_MAX").env("MALLOC_MMAP_THRESHOLD_", "131072");
    if allocator == Allocator::Jemalloc {
        command.env("LD_PRELOAD", "libjemalloc.so.2");
        command.env("MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0");
    }
    let output = command.output().unwrap();
    let (out, err) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && out.contains(" 1 passed"), "{}\n{out}{err}", output.status);
}

/// Asks the kernel itself, so that a broken monitor fails the tests and does not skip them.
fn host_lacks<D: Device>() -> Option<String> {
    if let Err(error) = D::open() {
        return Some(format!("no device to pin with: {error}"));
    }
    let flags = libc::O_CLOEXEC | linux_raw_sys::general::UFFD_USER_MODE_ONLY as i32;
    // SAFETY: the calls take no pointer, and the descriptor is new.
    let allowed = unsafe { libc::close(libc::syscall(libc::SYS_userfaultfd, flags) as _) == 0 };
    (!allowed).then(|| Monitor::start().unwrap_err().to_string())
}

fn set_timeout() {
    // SAFETY: the call takes no pointer.
    unsafe { libc::alarm(TIMEOUT_SECONDS) };
}

/// Whether jemalloc's own count of this thread's bytes sees an allocation.
fn jemalloc_serves_malloc() -> bool {
    type Mallctl =
        unsafe extern "C" fn(*const libc::c_char, *mut u64, *mut usize, usize, usize) -> i32;
    // SAFETY: the name is a C string, and that is the function's type where it exists.
    let mallctl: Option<Mallctl> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"mallctl".as_ptr())) };
    let Some(mallctl) = mallctl else { return false };
    let allocated = || {
        let (mut bytes, mut len) = (0, size_of::<u64>());
        // SAFETY: the setting is a 64-bit count, and nothing is written to it.
        assert_eq!(unsafe { mallctl(c"thread.allocated".as_ptr(), &mut bytes, &mut len, 0, 0) }, 0);
        bytes
    };
    let before = allocated();
    std::hint::black_box(vec![1u8; 4096]);
    allocated() >= before + 4096
}

/// Runs `body` in a forked child, and returns its answer.
pub fn in_fork(body: impl FnOnce() -> bool) -> bool {
    // SAFETY: both allocators work in a forked child, which leaves without unwinding any further.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            set_timeout();
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).map_or(2, i32::from));
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) < 2, "child: {status:#x}");
        libc::WEXITSTATUS(status) == 1
    }
}

/// Makes a system call fail with `EPERM` in this thread and those it starts.
pub fn refuse(call: libc::c_long) {
    let (rules, refusal) = ([(call, vec![])].into(), SeccompAction::Errno(libc::EPERM as u32));
    let arch = env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

thread_local! {
    /// How often this thread has allocated or freed.
    pub static ALLOCATOR_CALLS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every call goes on to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATOR_CALLS.set(ALLOCATOR_CALLS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        ALLOCATOR_CALLS.set(ALLOCATOR_CALLS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}
