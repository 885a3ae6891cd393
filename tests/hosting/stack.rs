//! Calls from a thread with the smallest stack that there is.

use std::ffi::c_void;
use std::hint::black_box;
use std::ptr;
use std::time::Duration;

use crate::common::{data, ranks};
use crate::swap;

const STACK: usize = 16 << 10;
/// What the program is taken to use of it.
const OWN_FRAMES: usize = 2 << 10;

/// `std` would add the size of the thread's own variables to the stack.
fn on_small_stack(work: impl FnOnce() + Send) {
    extern "C" fn start(work: *mut c_void) -> *mut c_void {
        let own = black_box([0u8; OWN_FRAMES]);
        // SAFETY: it is the reference below, whose owner waits for this thread.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        black_box(&own);
        ptr::null_mut()
    }
    let mut work = Some(work);
    let mut work: &mut dyn FnMut() = &mut || work.take().unwrap()();
    // SAFETY: the pointers are to locals of the right types, which outlive the thread.
    unsafe {
        let (mut attributes, mut thread) = (std::mem::zeroed(), 0);
        libc::pthread_attr_init(&mut attributes);
        let size = STACK.max(libc::PTHREAD_STACK_MIN);
        assert_eq!(libc::pthread_attr_setstacksize(&mut attributes, size), 0);
        assert_eq!(
            libc::pthread_create(&mut thread, &attributes, start, (&raw mut work).cast()),
            0
        );
        libc::pthread_join(thread, ptr::null_mut());
    }
}

#[test]
fn a_thread_with_16_kib_makes_first_contact_sends_receives_and_closes() {
    ranks::run(2, |rank| {
        data(0, 1);
        for transport in ["shm", "udp", "tcp", "udp,tcp"] {
            let changes = [("transports", transport), ("devices", "lo"), ("progress", "calls")];
            let (endpoint, peers) = rank.connect(&changes);
            // So the other searches for a way here.
            std::thread::sleep(Duration::from_millis(200) * rank.index as u32);
            let other = peers[1 - rank.index];
            on_small_stack(move || {
                swap(&endpoint, other, 0);
                endpoint.alloc(1 << 20).unwrap();
                endpoint.close().unwrap();
            });
        }
    });
}
