//! Buffers that carry many large messages move to huge pages, and no others do.

use std::{fs, ptr, slice};

use crate::common::{Changes, data, host, ranks};

const HUGE_PAGE: usize = 2 << 20;
const MADV_COLLAPSE: i32 = 25;

/// Untouched memory that starts at a huge page's boundary, and is a mapping of its own.
fn mapped(len: usize) -> &'static mut [u8] {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new, and never ends.
    unsafe {
        let whole = libc::mmap(ptr::null_mut(), len + 2 * HUGE_PAGE, libc::PROT_NONE, flags, -1, 0);
        let start = whole.map_addr(|it| (it + 1).next_multiple_of(HUGE_PAGE));
        assert_eq!(libc::mprotect(start, len, libc::PROT_READ | libc::PROT_WRITE), 0);
        slice::from_raw_parts_mut(start.cast(), len)
    }
}

fn advise(buffer: &mut [u8], advice: i32) -> bool {
    // SAFETY: the tests' advice keeps the contents.
    unsafe { libc::madvise(buffer.as_mut_ptr().cast(), buffer.len(), advice) == 0 }
}

/// The bytes that `/proc/self/smaps` has under a key for the mapping.
fn counted(buffer: &[u8], key: &str) -> usize {
    let (all, start) = (fs::read_to_string("/proc/self/smaps").unwrap(), buffer.as_ptr().addr());
    let mut lines = all.lines().skip_while(|it| !it.starts_with(&format!("{start:x}-")));
    let value = lines.find_map(|it| it.strip_prefix(key)).unwrap();
    1024 * value.trim_matches([':', ' ', 'k', 'B']).parse::<usize>().unwrap()
}

/// Whether this host gives huge pages on request, and only then.
fn can_be_seen() -> bool {
    let probe = mapped(HUGE_PAGE);
    probe.fill(1);
    let choices = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let can = choices.is_ok_and(|it| it.contains("[madvise]")) && advise(probe, MADV_COLLAPSE);
    if !can {
        host::note("skipped: it needs Linux 6.1, with transparent huge pages set to madvise");
    }
    can
}

/// Checks whether each side's buffer is in a huge page after so many messages.
fn assert_moved(is_moved: bool, messages: usize, changes: Changes, advice: i32) {
    if !ranks::is_rank() && !can_be_seen() {
        return;
    }
    ranks::run(2, |rank| {
        let (endpoint, peers) =
            rank.connect(&[host::SHM, &[("single-copy", "on")], changes].concat());
        let (world, other, buffer) =
            (endpoint.context(0), peers[1 - rank.index], mapped(HUGE_PAGE));
        assert!(advise(buffer, advice));
        buffer.fill(7);
        let (message, rest) = buffer.split_at_mut(HUGE_PAGE / 2);
        for id in 0..messages {
            let wanted = data(id, message.len());
            if rank.index == 0 {
                message.copy_from_slice(&wanted);
                world.send(other, 1, &*message).unwrap();
            } else {
                world.recv(other, 1, &mut *message).unwrap();
            }
            assert!(*message == wanted, "message {id}");
        }
        assert!(rest.iter().all(|&byte| byte == 7));
        assert_eq!(counted(buffer, "AnonHugePages"), if is_moved { HUGE_PAGE } else { 0 });
    });
}

#[test]
fn much_used_buffers_move_and_keep_their_contents() {
    assert_moved(true, 120, &[], libc::MADV_NORMAL);
}

#[test]
fn a_few_messages_move_nothing() {
    assert_moved(false, 15, &[], libc::MADV_NORMAL);
}

#[test]
fn the_setting_turns_it_off() {
    assert_moved(false, 40, &[("huge-pages", "off")], libc::MADV_NORMAL);
}

#[test]
fn the_programs_own_advice_stands() {
    assert_moved(false, 40, &[], libc::MADV_NOHUGEPAGE);
}

#[test]
fn memory_that_was_never_written_stays_free() {
    if !ranks::is_rank() && !can_be_seen() {
        return;
    }
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[host::SHM, &[("single-copy", "on")]].concat());
        let (world, other, buffer) = (endpoint.context(0), peers[1 - rank.index], mapped(16 << 20));
        for _ in 0..40 {
            match rank.index {
                0 => world.send(other, 1, &*buffer).unwrap(),
                _ => _ = world.recv(other, 1, &mut *buffer).unwrap(),
            }
        }
        assert!(rank.index == 1 || counted(buffer, "Rss") <= 4 << 20);
    });
}
