//! Finds a peer's number by its id, in under six bytes a peer.
//!
//! A general hash table doubles, and then takes eleven. This one grows by a quarter and holds no
//! keys: a slot has a number and a few bits of the hash, and the caller says what a number's id is.

const NUMBER_BITS: u32 = 26;
const NUMBER: u32 = (1 << NUMBER_BITS) - 1;
const FREE: u32 = u32::MAX;
/// How many numbers it holds.
pub const CAPACITY: usize = NUMBER as usize;

#[derive(Default)]
pub struct Index {
    /// Probed in order, and never more than seven eighths full.
    slots: Vec<u32>,
}

impl Index {
    pub fn with_capacity(numbers: usize) -> Self {
        Self { slots: vec![FREE; (numbers * 8).div_ceil(7)] }
    }

    /// The slots to try for an id, and the mark that its own has.
    fn probe(&self, id: u64) -> (impl Iterator<Item = usize> + use<>, u32) {
        let (hash, len) = (id.wrapping_mul(0x9e37_79b9_7f4a_7c15), self.slots.len());
        let start = (((hash >> 32) * len as u64) >> 32) as usize;
        ((start..len).chain(0..start), hash as u32 & !NUMBER)
    }

    pub fn find(&self, id: u64, id_of: impl Fn(u32) -> u64) -> Option<u32> {
        let (places, mark) = self.probe(id);
        let slots = places.map(|at| self.slots[at]).take_while(|&slot| slot != FREE);
        let marked = slots.filter(|slot| slot & !NUMBER == mark);
        marked.map(|slot| slot & NUMBER).find(|&number| id_of(number) == id)
    }

    /// Adds the next number. They start at zero.
    pub fn push(&mut self, number: u32, id_of: impl Fn(u32) -> u64) {
        let count = number as usize + 1;
        let mut missing = number..=number;
        if count * 8 > self.slots.len() * 7 {
            (self.slots, missing) = (vec![FREE; count * 10 / 7 + 2], 0..=number);
        }
        for number in missing {
            let (mut places, mark) = self.probe(id_of(number));
            let free = places.find(|&at| self.slots[at] == FREE).expect("it is never full");
            self.slots[free] = mark | number;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_its_size_up_to_its_capacity_and_then_grows() {
        for capacity in [1, 7, 1000] {
            let mut index = Index::with_capacity(capacity as usize);
            let size = index.slots.len();
            (0..capacity).for_each(|number| index.push(number, u64::from));
            assert_eq!(index.slots.len(), size);
            (capacity..3 * capacity).for_each(|number| index.push(number, u64::from));
            (0..3 * capacity).for_each(|it| assert_eq!(index.find(it.into(), u64::from), Some(it)));
        }
    }

    #[test]
    fn finds_each_id_once_it_is_added_and_not_before() {
        let random = |number: u32| fastrand::Rng::with_seed(number.into()).u64(..);
        for id_of in [random, u64::from, |number| u64::from(number) << 40] {
            let mut index = Index::default();
            for number in 0..5000 {
                assert_eq!(index.find(id_of(number), id_of), None);
                index.push(number, id_of);
            }
            (0..5000).for_each(|number| assert_eq!(index.find(id_of(number), id_of), Some(number)));
        }
    }
}
