//! Measures recent traffic, which decides who gets a connection.
//!
//! Time here is the process's own traffic: every count halves with each epoch of frames. An epoch
//! holds hundreds of frames for each slot, so peers that are visited in turn stay close to each
//! other, while one that is no longer used soon falls behind.

/// An epoch has this many times the frames that would promote a peer into every slot.
const EPOCH_FACTOR: u64 = 32;

#[derive(Clone, Copy, Debug, Hash)]
pub struct Clock {
    frames: u64,
    shift: u32,
}

impl Clock {
    pub fn new(slots: u32, promote_after: u16) -> Self {
        let epoch = EPOCH_FACTOR * u64::from(slots) * u64::from(promote_after.max(16));
        Self { frames: 0, shift: epoch.next_power_of_two().ilog2().min(30) }
    }

    #[inline]
    pub fn tick(&mut self, frames: u16) -> Epoch {
        self.frames += u64::from(frames);
        self.epoch()
    }

    #[inline]
    pub fn epoch(&self) -> Epoch {
        Epoch((self.frames >> self.shift) as u32)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epoch(u32);

impl Epoch {
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

/// A count of frames. It is halved only when it is looked at, so an idle one costs no time.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct RecentTraffic {
    frames: u32,
    epoch: Epoch,
}

impl RecentTraffic {
    pub fn new(frames: u32, epoch: Epoch) -> Self {
        Self { frames, epoch }
    }

    #[inline]
    pub fn at(self, now: Epoch) -> u32 {
        self.frames.unbounded_shr(now.since(self.epoch))
    }

    #[inline]
    pub fn add(&mut self, frames: u32, now: Epoch) {
        *self = Self::new(self.at(now).saturating_add(frames), now);
    }
}
