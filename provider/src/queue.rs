//! Completion queues. They grow, so none overruns, and a failure keeps its place among the entries.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_void};

use crate::abi::*;
use crate::domain::{Domain, Member, State, may_wait};
use crate::handle::*;

/// With its final zero.
pub const LONGEST_EXPLANATION: usize = 1024;
/// A read that finds entries makes no progress, unless so many before it have made none.
const READS_PER_POLL: u8 = 16;
/// In an entry's flags, this says that the oldest failure is its.
const HAS_FAILED: u64 = 1 << 63;

/// Why an operation has failed.
pub struct Failure {
    pub error: c_int,
    /// How much of a message did not fit.
    pub overflow: usize,
    pub explanation: String,
}

impl Failure {
    pub fn new(error: c_int) -> Self {
        Self { error, overflow: 0, explanation: String::new() }
    }
}

#[derive(Default)]
pub struct Queue {
    /// Each with its sender.
    entries: VecDeque<(CqEntry, Addr)>,
    failures: VecDeque<Failure>,
    /// Those that are bound to it, by their keys.
    pub endpoints: Vec<usize>,
    unpolled_reads: u8,
    may_wait: bool,
    is_signalled: bool,
    /// What the last `err_data` points to.
    explanation: Vec<u8>,
}

pub type Handle = Object<Member, 1>;

static FID: Functions = functions![close, unsupported, unsupported, unsupported];

/// The functions for entries of so many words.
const fn format<const WORDS: usize>() -> Functions {
    const {
        functions![
            read::<WORDS>,
            read_from::<WORDS>,
            read_failure,
            wait::<WORDS>,
            wait_from::<WORDS>,
            signal,
            explain,
        ]
    }
}

impl Queue {
    #[inline(always)]
    pub fn push(&mut self, entry: CqEntry, source: Addr) {
        self.entries.push_back((entry, source));
    }

    pub fn push_failure(&mut self, entry: CqEntry, failure: Failure) {
        self.failures.push_back(failure);
        self.push(CqEntry { flags: entry.flags | HAS_FAILED, ..entry }, FI_ADDR_UNSPEC);
    }

    /// Moves the oldest entry of a kind to the front.
    pub fn put_first(&mut self, is_wanted: impl Fn(&CqEntry) -> bool) {
        let Some(nth) = self.entries.iter().position(|it| is_wanted(&it.0)) else { return };
        let has_failed = |it: &(CqEntry, Addr)| it.0.flags & HAS_FAILED != 0;
        if has_failed(&self.entries[nth]) {
            let before = self.entries.range(..nth).filter(|it| has_failed(it)).count();
            self.failures.make_contiguous()[..=before].rotate_right(1);
        }
        self.entries.make_contiguous()[..=nth].rotate_right(1);
    }

    /// # Safety
    /// `into` has room for `count` entries, and so has `sources` unless it is null.
    #[inline(always)]
    unsafe fn take<const WORDS: usize>(
        &mut self,
        into: *mut [usize; WORDS],
        count: usize,
        sources: *mut Addr,
    ) -> Result<usize> {
        for taken in 0..count {
            let Some((entry, source)) = self.entries.front() else { return Ok(taken) };
            if entry.flags & HAS_FAILED != 0 {
                return if taken == 0 { Err(FI_EAVAIL) } else { Ok(taken) };
            }
            // SAFETY: as promised, and every format is the start of the longest.
            unsafe {
                into.add(taken).write(std::ptr::from_ref(entry).cast::<[usize; WORDS]>().read());
                if !sources.is_null() {
                    sources.add(taken).write(*source);
                }
            }
            self.entries.pop_front();
        }
        Ok(count)
    }
}

impl State {
    /// Makes progress if that is due, and fails unless the queue then has entries.
    #[inline(always)]
    fn fill(&mut self, key: usize, must_poll: bool) -> Result<&mut Queue> {
        let Self { endpoints, queues, .. } = self;
        let queue = &mut queues[key];
        if !queue.entries.is_empty() && !must_poll {
            queue.unpolled_reads = (queue.unpolled_reads + 1) % READS_PER_POLL;
            if queue.unpolled_reads != 0 {
                return Ok(&mut queues[key]);
            }
        }
        let mut nth = 0;
        while let Some(&endpoint) = queues[key].endpoints.get(nth) {
            endpoints[endpoint].poll_inline(queues)?;
            nth += 1;
        }
        if let (true, &[only]) = (queues[key].entries.is_empty(), &queues[key].endpoints[..]) {
            endpoints[only].linger(queues);
        }
        let queue = &mut queues[key];
        if queue.entries.is_empty() {
            queue.endpoints.first().into_iter().for_each(|&it| endpoints[it].polled_in_vain());
            return Err(libc::EAGAIN);
        }
        Ok(queue)
    }
}

pub unsafe extern "C" fn open(
    domain: *mut Fid,
    attr: *mut CqAttr,
    out: *mut *mut Fid,
    context: Context,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        opening(attr, out, |attr| {
            require(attr.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
            let ops = match attr.format {
                0 | FI_CQ_FORMAT_CONTEXT => format::<1>(),
                FI_CQ_FORMAT_MSG => format::<3>(),
                FI_CQ_FORMAT_DATA => format::<5>(),
                FI_CQ_FORMAT_TAGGED => format::<6>(),
                _ => return Err(libc::EINVAL),
            };
            let queue = Queue { may_wait: may_wait(attr.wait_obj)?, ..Queue::default() };
            attr.format = attr.format.max(FI_CQ_FORMAT_CONTEXT);
            let domain = Domain::of(domain).clone();
            let key = domain.enter(|state| state.queues.insert(queue));
            Ok(Handle::create((FI_CLASS_CQ, context, FID), [word(ops)], Member { domain, key }))
        })
    }
}

unsafe extern "C" fn close(fid: *mut Fid) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        Handle::of(fid).enter(|state, key| {
            require(state.queues[key].endpoints.is_empty(), libc::EBUSY)
                .map(|()| state.queues.remove(key))
        })?;
        Handle::free(fid);
        Ok(())
    })
}

unsafe extern "C" fn read<const WORDS: usize>(
    fid: *mut Fid,
    into: *mut [usize; WORDS],
    count: usize,
) -> isize {
    // SAFETY: libfabric's contract.
    unsafe { read_from(fid, into, count, std::ptr::null_mut()) }
}

#[inline(always)]
unsafe extern "C" fn read_from<const WORDS: usize>(
    fid: *mut Fid,
    into: *mut [usize; WORDS],
    count: usize,
    sources: *mut Addr,
) -> isize {
    counted(
        #[inline(always)]
        // SAFETY: libfabric's contract.
        move || unsafe {
            Handle::of(fid).enter(
                #[inline(always)]
                move |state, key| state.fill(key, count == 0)?.take(into, count, sources),
            )
        },
    )
}

unsafe extern "C" fn wait<const WORDS: usize>(
    fid: *mut Fid,
    into: *mut [usize; WORDS],
    count: usize,
    condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: libfabric's contract.
    unsafe { wait_from(fid, into, count, std::ptr::null_mut(), condition, milliseconds) }
}

unsafe extern "C" fn wait_from<const WORDS: usize>(
    fid: *mut Fid,
    into: *mut [usize; WORDS],
    count: usize,
    sources: *mut Addr,
    _condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: libfabric's contract.
    counted(|| unsafe {
        let &Member { ref domain, key } = Handle::of(fid);
        let endpoints = |state: &State| state.queues[key].endpoints.clone();
        let taken = domain.block(milliseconds, endpoints, |state| {
            require(state.queues[key].may_wait, libc::EINVAL)?;
            for endpoint in endpoints(state) {
                state.endpoints[endpoint].poll(&mut state.queues);
            }
            let queue = &mut state.queues[key];
            match queue.entries.is_empty() {
                false => queue.take(into, count, sources).map(Some),
                true if std::mem::take(&mut queue.is_signalled) => Ok(None),
                true => Err(libc::EAGAIN),
            }
        });
        taken?.ok_or(libc::EAGAIN)
    })
}

unsafe extern "C" fn signal(fid: *mut Fid) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        Handle::of(fid).enter(|State { queues, endpoints, .. }, key| {
            let queue = &mut queues[key];
            require(queue.may_wait, libc::EINVAL)?;
            queue.is_signalled = true;
            queue.endpoints.iter().for_each(|&it| endpoints[it].notify());
            Ok(())
        })
    })
}

unsafe extern "C" fn read_failure(fid: *mut Fid, out: *mut CqErrEntry, _flags: u64) -> isize {
    // SAFETY: libfabric's contract. Only the fields of the program's version are touched.
    counted(|| unsafe {
        let api = Handle::of(fid).domain.api;
        Handle::of(fid).enter(|state, key| {
            require(!out.is_null(), libc::EINVAL)?;
            let queue = &mut state.queues[key];
            let failed = queue.entries.pop_front_if(|it| it.0.flags & HAS_FAILED != 0);
            let (entry, source) = failed.ok_or(libc::EAGAIN)?;
            let failure = queue.failures.pop_front().ok_or(FI_EOTHER)?;
            (*out).entry = CqEntry { flags: entry.flags & !HAS_FAILED, ..entry };
            ((*out).olen, (*out).err) = (failure.overflow, failure.error);
            (*out).prov_errno = failure.error;
            let (text, has_size) = (failure.explanation.as_bytes(), api >= version(1, 5));
            let mut room = if has_size { (*out).err_data_size } else { 0 };
            if room == 0 || (*out).err_data.is_null() {
                queue.explanation.resize(LONGEST_EXPLANATION, 0);
                ((*out).err_data, room) = (queue.explanation.as_mut_ptr().cast(), usize::MAX);
            }
            // A program that passes the same entry again passes this queue's buffer as its own. One
            // that expects a peek to fail may pass an entry that it has not set.
            let room = if text.is_empty() { 0 } else { room.min(LONGEST_EXPLANATION) };
            let len = copy_text(text, (*out).err_data, room);
            if has_size {
                (*out).err_data_size = len;
            }
            if api >= version(1, 20) {
                (*out).src_addr = source;
            }
            Ok(1)
        })
    })
}

unsafe extern "C" fn explain(
    _: *mut Fid,
    error: c_int,
    explanation: *const c_char,
    into: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: libfabric's contract, and `read_failure` has ended the explanation with a zero.
    unsafe {
        let text = match error {
            libc::ENOMSG => c"no such message has arrived",
            libc::ECANCELED => c"the operation was cancelled",
            FI_ETRUNC => c"the message is longer than the buffer",
            _ if explanation.as_ref().is_some_and(|&it| it != 0) => CStr::from_ptr(explanation),
            _ => c"the operation has failed",
        };
        if copy_text(text.to_bytes(), into, room) == 0 { text.as_ptr() } else { into }
    }
}
