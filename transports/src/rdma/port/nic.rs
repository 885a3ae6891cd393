//! The device, with what every part needs of it: the completion queue, pins and fixed memory.
//!
//! Fixed memory outlives the device, so no request can outlive its buffer.

use std::io;
use std::ptr::NonNull;

use crate::rdma::device::{
    self, Cq, Device, Front, LocalKey, Mr, Polled, Poller, Qp, QpSpec, QueuePair, Receipt, Sge,
    ShortReceipt,
};
use crate::rdma::pins::{Access, Keys, Lookup, Pin, PinCache, PinError, Region, Registrar, Span};
use crate::reliable::Nanos;

pub const PAGE: usize = 4096;
const MAX_CHUNK: usize = 512 << 10;

/// What a request is for. It travels in the request's id, since a failed one tells nothing else.
#[derive(Clone, Copy)]
pub enum Request {
    Receive { pool: u8, buffer: u32 },
    Send { queue: u32, number: u32 },
    Slice { zero_copy_qp: u8, round: u32, place: u16 },
}

impl Request {
    #[inline(always)]
    pub fn id(self) -> u64 {
        let (kind, high, low): (u64, u32, u32) = match self {
            Self::Receive { pool, buffer } => (0, pool.into(), buffer),
            Self::Send { queue, number } => (1, queue, number),
            Self::Slice { zero_copy_qp, round, place } => {
                (2, u32::from(zero_copy_qp) << 16 | u32::from(place), round)
            }
        };
        kind << 62 | u64::from(high) << 32 | u64::from(low)
    }

    #[inline(always)]
    pub fn of(id: u64) -> Self {
        let (high, low) = ((id << 2 >> 34) as u32, id as u32);
        match id >> 62 {
            0 => Self::Receive { pool: high as u8, buffer: low },
            1 => Self::Send { queue: high, number: low },
            _ => Self::Slice { zero_copy_qp: (high >> 16) as u8, round: low, place: high as u16 },
        }
    }
}

/// Equal buffers in registered memory. It must not be used once its [`Nic`] is dropped.
pub struct Block {
    start: NonNull<u8>,
    stride: usize,
    count: u32,
    lkey: LocalKey,
}

// SAFETY: a block is the only way to its memory, which belongs to no thread.
unsafe impl Send for Block {}

impl Block {
    /// The pinned size of `count` buffers of `len` bytes.
    pub fn bytes(count: u32, len: usize) -> usize {
        (count as usize * len.next_multiple_of(64)).next_multiple_of(PAGE)
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    #[inline]
    fn locate(&self, index: u32, len: usize) -> *mut u8 {
        assert!(index < self.count && len <= self.stride);
        self.start.as_ptr().wrapping_add(index as usize * self.stride)
    }

    #[inline]
    pub fn sge(&self, index: u32, len: usize) -> Sge {
        Sge::new(self.locate(index, len), len as u32, self.lkey)
    }

    /// # Safety
    /// The device does not write to the buffer while the slice lives.
    #[inline]
    pub unsafe fn get(&self, index: u32, len: usize) -> &[u8] {
        // SAFETY: `locate` checks the bounds, the memory is initialised, and nothing writes it.
        unsafe { std::slice::from_raw_parts(self.locate(index, len), len) }
    }

    /// # Safety
    /// The buffer is in no outstanding request.
    #[inline]
    pub unsafe fn get_mut(&mut self, index: u32, len: usize) -> &mut [u8] {
        // SAFETY: as in `get`, and neither the device nor another borrow reads it.
        unsafe { std::slice::from_raw_parts_mut(self.locate(index, len), len) }
    }
}

/// The device, as the registration cache sees it.
struct DeviceRegistrar<'a>(&'a mut dyn Device, &'a mut slab::Slab<Mr>);

impl Registrar for DeviceRegistrar<'_> {
    fn register(&mut self, span: Span, access: Access) -> io::Result<Region> {
        let access = match access {
            Access::LocalRead => device::Access::NONE,
            Access::LocalWrite => device::Access::LOCAL_WRITE,
            Access::RemoteRead => device::Access::REMOTE_READ,
        };
        let data = std::ptr::with_exposed_provenance(span.start);
        // SAFETY: spans come from buffers lent to `expose` or `fetch`, and no peer may write them.
        match unsafe { self.0.register(data, span.len, access) } {
            Ok(region) => {
                let keys = Keys { local: region.lkey.0, remote: region.rkey.0 };
                Ok(Region { id: self.1.insert(region.mr) as u64, keys })
            }
            Err(error @ (device::Error::Memlock { .. } | device::Error::Exhausted(_))) => {
                Err(io::Error::new(io::ErrorKind::OutOfMemory, error))
            }
            Err(error) => Err(io::Error::other(error)),
        }
    }

    fn deregister(&mut self, region: Region) {
        note(self.0.deregister(self.1.remove(region.id as usize)));
    }
}

/// Logs the failure of a call that frees something: there is nothing else to do about it.
pub fn note(result: device::Result<()>) {
    if let Err(error) = result {
        log::debug!("an RDMA resource could not be released: {error}");
    }
}

/// Gives back pages that another thread may have used before. Registering the range then makes new
/// ones, on the NUMA node of the thread that registers it.
///
/// # Safety
/// The range is the caller's own heap memory, and may be zeroed.
unsafe fn discard_pages(start: *mut u8, len: usize) {
    let page = crate::page_size();
    // SAFETY: only whole pages of the range are named. A start within a page is refused.
    unsafe { libc::madvise(start.cast(), len / page * page, libc::MADV_DONTNEED) };
}

/// A point in the stream of completions. See [`Nic::cq_mark`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CqMark(u64);

pub struct Nic {
    /// Comes before `memory`, so that it is dropped first.
    pub device: Box<dyn Device>,
    pub cq: Cq,
    pub cq_depth: u32,
    poller: Poller,
    /// Grows by one with each completion, and by the queue's depth whenever it is found empty.
    cq_progress: u64,
    pub pins: Box<dyn PinCache>,
    pinned: slab::Slab<Mr>,
    memory: Vec<(Mr, Vec<u8>)>,
    pub queue_pairs: u32,
    pub peak_queue_pairs: u32,
}

impl Nic {
    pub fn new(
        mut device: Box<dyn Device>,
        pins: Box<dyn PinCache>,
        cq_depth: u32,
    ) -> device::Result<Self> {
        let (cq, cq_depth) = device.create_cq(cq_depth)?;
        Ok(Self {
            poller: Poller::new(&mut *device, cq),
            device,
            cq,
            cq_depth,
            cq_progress: 0,
            pins,
            pinned: <_>::default(),
            memory: vec![],
            queue_pairs: 0,
            peak_queue_pairs: 0,
        })
    }

    /// Pairs with `destroy_qp`.
    pub fn create_qp(&mut self, spec: &QpSpec) -> device::Result<QueuePair> {
        let pair = self.device.create_qp(spec)?;
        self.queue_pairs += 1;
        self.peak_queue_pairs = self.peak_queue_pairs.max(self.queue_pairs);
        Ok(pair)
    }

    pub fn destroy_qp(&mut self, qp: Qp) {
        self.queue_pairs -= 1;
        note(self.device.destroy_qp(qp));
    }

    /// The bytes of the fixed buffers and of the pin cache.
    pub fn pinned_bytes(&self) -> usize {
        let fixed: usize = self.memory.iter().map(|(_, memory)| memory.len() - PAGE).sum();
        fixed + self.pins.stats().pinned_bytes
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.device.now().as_nanos() as Nanos
    }

    /// What `poll` would find.
    #[inline(always)]
    pub fn front(&mut self) -> Front {
        // SAFETY: the poller is of this device, and `close` replaces it as its queue goes.
        unsafe { self.poller.front(&mut *self.device, false) }
    }

    /// The same, for a caller that goes on to take what follows.
    #[inline(always)]
    pub fn front_of_many(&mut self) -> Front {
        // SAFETY: as in `front`.
        let front = unsafe { self.poller.front(&mut *self.device, true) };
        if front == Front::Nothing {
            self.cq_progress += u64::from(self.cq_depth);
        }
        front
    }

    /// The oldest completion.
    #[inline(always)]
    pub fn poll(&mut self) -> device::Result<Option<Polled>> {
        // SAFETY: as in `front`.
        let polled = unsafe { self.poller.next(&mut *self.device) };
        self.cq_progress += if let Ok(Some(_)) = polled { 1 } else { self.cq_depth.into() };
        polled
    }

    /// The oldest completion, if it is of a receive and can be seen without being taken.
    ///
    /// # Safety
    /// See [`Receipt`].
    #[inline(always)]
    pub unsafe fn peek(&self) -> Option<Receipt> {
        // SAFETY: as in `front`, and the caller's promise is passed on.
        unsafe { self.poller.peek() }
    }

    /// The same for a short one.
    ///
    /// # Safety
    /// See [`Poller::peek_short`].
    #[inline(always)]
    pub unsafe fn peek_short(&self) -> Option<ShortReceipt> {
        // SAFETY: as in `front`, and the caller's promise is passed on.
        unsafe { self.poller.peek_short() }
    }

    /// The oldest completion that the driver has given, if it is a success.
    #[inline(always)]
    pub fn peek_polled(&self) -> Option<Polled> {
        self.poller.peek_polled()
    }

    /// Takes that one.
    #[inline(always)]
    pub fn skip_polled(&mut self) {
        self.poller.skip();
        self.count_consumed();
    }

    /// Counts a completion that was peeked at, and is being consumed.
    #[inline(always)]
    pub fn count_consumed(&mut self) {
        self.cq_progress += 1;
    }

    /// Whether `poll` is likely to have more. False proves nothing.
    #[inline(always)]
    pub fn has_more(&self) -> bool {
        // SAFETY: as in `front`.
        unsafe { self.poller.has_more() }
    }

    /// A point that [`has_passed`](Self::has_passed) once all that is in the queue now was polled.
    pub fn cq_mark(&self) -> CqMark {
        CqMark(self.cq_progress + u64::from(self.cq_depth))
    }

    pub fn has_passed(&self, cq_mark: CqMark) -> bool {
        self.cq_progress >= cq_mark.0
    }

    /// Makes `count` buffers of at least `len` bytes, which no peer can read or write by RDMA.
    pub fn block(&mut self, count: u32, len: usize) -> device::Result<Block> {
        let (stride, bytes) = (len.next_multiple_of(64), Block::bytes(count, len));
        if count == 0 {
            return Ok(Block { start: NonNull::dangling(), stride, count, lkey: LocalKey(0) });
        }
        let mut memory = vec![0u8; bytes + PAGE];
        let start = memory.as_mut_ptr();
        let start = start.wrapping_add(start.addr().next_multiple_of(PAGE) - start.addr());
        // SAFETY: the range lies in `memory`, and holds only zeros.
        unsafe { discard_pages(start, bytes) };
        // SAFETY: the range lies in `memory`, which is kept until after the device is dropped.
        let region = unsafe { self.device.register(start, bytes, device::Access::LOCAL_WRITE)? };
        self.memory.push((region.mr, memory));
        let start = NonNull::new(start).expect("an allocation is never at address zero");
        Ok(Block { start, stride, count, lkey: region.lkey })
    }

    /// How much of a large buffer is pinned at a time, so that several such chunks fit the budget.
    pub fn chunk(&self) -> usize {
        (self.pins.budget() / 8 / PAGE * PAGE).clamp(PAGE, MAX_CHUNK)
    }

    /// Pairs with `unpin`.
    pub fn pin(&mut self, span: Span, access: Access) -> Result<Pin, PinError> {
        self.pins.acquire(&mut DeviceRegistrar(&mut *self.device, &mut self.pinned), span, access)
    }

    /// Pins a whole buffer if it is cached or is being reused. Pairs with `unpin`.
    pub fn pin_if_known(&mut self, span: Span, access: Access) -> Option<Pin> {
        match self.pins.lookup(
            &mut DeviceRegistrar(&mut *self.device, &mut self.pinned),
            span,
            access,
        ) {
            Lookup::Hit(pin) => Some(pin),
            Lookup::Pieces if span.len <= self.pins.budget() / 2 => self.pin(span, access).ok(),
            Lookup::Pieces | Lookup::Miss => None,
        }
    }

    /// Pins a buffer if one registration covers it. Pairs with `unpin`.
    pub fn pin_if_cached(&mut self, span: Span, access: Access) -> Option<Pin> {
        let registrar = &mut DeviceRegistrar(&mut *self.device, &mut self.pinned);
        if let Lookup::Hit(pin) = self.pins.lookup(registrar, span, access) {
            Some(pin)
        } else {
            None
        }
    }

    pub fn unpin(&mut self, pins: impl IntoIterator<Item = Pin>) {
        for pin in pins {
            self.pins.release(&mut DeviceRegistrar(&mut *self.device, &mut self.pinned), pin);
        }
    }

    pub fn collect_pins(&mut self) {
        self.pins.collect(&mut DeviceRegistrar(&mut *self.device, &mut self.pinned));
    }

    /// Frees what is left once every queue is destroyed and every pin released.
    pub fn close(&mut self) {
        self.pins.clear(&mut DeviceRegistrar(&mut *self.device, &mut self.pinned));
        self.memory.iter().for_each(|&(mr, _)| note(self.device.deregister(mr)));
        note(self.device.destroy_cq(self.cq));
        // One for a queue that is gone only asks the device, which refuses.
        self.poller = Poller::new(&mut *self.device, self.cq);
    }
}
