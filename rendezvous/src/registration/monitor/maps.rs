//! Tells private anonymous memory from the rest.
//!
//! Only that kind loses its pages through this process's own calls alone. `userfaultfd` also
//! accepts shared memory, but says nothing when a hole is punched in it or its file is truncated.
//! The one exception is tagwire's own heap, which unmaps a buffer before it punches the hole.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;

use linux_raw_sys::general::{PROCFS_IOCTL_MAGIC, procmap_query};
use tagwire_transports::shm::HEAP_NAME;

const PATH: &str = "/proc/self/maps";
const QUERY: libc::Ioctl = libc::_IOWR::<procmap_query>(PROCFS_IOCTL_MAGIC as u32, 17);

#[derive(Debug)]
pub struct Maps(File);

struct Mapping {
    addresses: Range<usize>,
    /// Shared anonymous memory has a file too, on a device with a number. A heap's is not counted.
    has_file: bool,
}

impl Maps {
    pub fn open() -> io::Result<Self> {
        File::open(PATH).map(Self)
    }

    /// The whole mappings under `pages`, if they are all private and anonymous and leave no gap.
    pub fn anonymous_around(&self, pages: &Range<usize>) -> io::Result<Option<Range<usize>>> {
        // The query came with Linux 6.11. The text takes time for each mapping below `pages`.
        join(pages, |address| self.query(address)).or_else(|_| from_text(pages))
    }

    fn query(&self, address: usize) -> io::Result<Mapping> {
        // The caller's stack may be small. A longer name fails the query, and leaves the text.
        let mut name = [0u8; 256];
        // SAFETY: the query is all integers.
        let mut query: procmap_query = unsafe { std::mem::zeroed() };
        query.size = size_of::<procmap_query>() as u64;
        query.query_addr = address as u64;
        query.vma_name_addr = name.as_mut_ptr().expose_provenance() as u64;
        query.vma_name_size = name.len() as u32;
        // SAFETY: the kernel writes only the query, and at most so many bytes of the name.
        if unsafe { libc::ioctl(self.0.as_raw_fd(), QUERY, &raw mut query) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Mapping {
            addresses: query.vma_start as usize..query.vma_end as usize,
            has_file: (query.dev_major, query.dev_minor, query.inode) != (0, 0, 0)
                && !is_heap(&name),
        })
    }
}

fn is_heap(name: &[u8]) -> bool {
    let first_word = name.split(|&byte| byte == b' ').next();
    first_word.and_then(|word| word.strip_prefix(b"/memfd:")) == Some(HEAP_NAME.to_bytes())
}

fn from_text(pages: &Range<usize>) -> io::Result<Option<Range<usize>>> {
    // The kernel formats only as much as is read.
    let mut lines = BufReader::with_capacity(2048, File::open(PATH)?).split(b'\n');
    join(pages, |address| {
        loop {
            let line = lines.next().ok_or(ErrorKind::NotFound)??;
            let mapping = parse(&String::from_utf8_lossy(&line)).ok_or(ErrorKind::InvalidData)?;
            if mapping.addresses.end > address {
                return Ok(mapping);
            }
        }
    })
}

/// Reads `start-end permissions offset device inode [name]`.
fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let address = |hex| usize::from_str_radix(hex, 16).ok();
    let has_file = (fields.nth(2)?, fields.next()?) != ("00:00", "0")
        && !fields.next().is_some_and(|name| is_heap(name.as_bytes()));
    Some(Mapping { addresses: address(start)?..address(end)?, has_file })
}

/// Walks up `pages` with `find`, which gives the mapping at an address or the next above it.
fn join(
    pages: &Range<usize>,
    mut find: impl FnMut(usize) -> io::Result<Mapping>,
) -> io::Result<Option<Range<usize>>> {
    let mut whole = pages.start..pages.start;
    while whole.end < pages.end {
        let Mapping { addresses, has_file } = find(whole.end)?;
        if has_file || addresses.start > whole.end {
            return Ok(None);
        }
        whole = whole.start.min(addresses.start)..addresses.end;
    }
    Ok(Some(whole))
}

#[cfg(test)]
mod tests {
    use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ};

    use super::*;
    use crate::registration::page_size;

    #[test]
    fn the_query_and_the_text_both_accept_only_private_anonymous_memory() {
        let page = page_size();
        let map = |at: usize, pages: usize, protection, flags| {
            // SAFETY: fixed mappings replace only parts of the first, which nothing uses.
            unsafe { libc::mmap(at as _, pages * page, protection, flags | MAP_ANONYMOUS, -1, 0) }
        };
        // Shared, two private mappings of two pages each, shared.
        let base = map(0, 6, PROT_READ, MAP_SHARED).addr();
        map(base + page, 2, PROT_READ, MAP_PRIVATE | MAP_FIXED);
        map(base + 3 * page, 2, PROT_NONE, MAP_PRIVATE | MAP_FIXED);
        let at = |pages: Range<usize>| base + pages.start * page..base + pages.end * page;
        let code = parse as *const () as usize / page * page;

        let maps = Maps::open().unwrap();
        for (pages, expected) in [
            (at(2..3), Some(at(1..3))),
            (at(2..4), Some(at(1..5))),
            (at(0..2), None),
            (at(4..6), None),
            (code..code + page, None),
            (0..page, None),
        ] {
            assert_eq!(maps.anonymous_around(&pages).unwrap(), expected);
            assert_eq!(from_text(&pages).unwrap(), expected);
        }
    }
}
