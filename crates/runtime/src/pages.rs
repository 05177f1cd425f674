//! Memory for one region, straight from the system.

use bytes::Bytes;
use fusenest_kernel::{ALIGNMENT, SLACK};
use region::{Allocation, Protection};

use crate::LoadError;
use crate::system::{Current, System};

/// With debug assertions, a region ends at a page that traps, and another comes before it.
const GUARDED: bool = cfg!(debug_assertions);

/// A NaN, and a large value in every integer type.
const POISON: u8 = if cfg!(debug_assertions) { 0xff } else { 0 };

/// Zeroed, aligned bytes that are followed by slack.
pub(crate) struct Pages {
    start: *mut u8,
    bytes: usize,
    allocation: Allocation,
}

// SAFETY: the pages belong to this value alone, like those of a `Vec`.
unsafe impl Send for Pages {}
// SAFETY: a shared reference gives out only the address.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn new(bytes: usize) -> Result<Self, LoadError> {
        Self::allocate(bytes).ok_or(LoadError::OutOfMemory(bytes))
    }

    fn allocate(bytes: usize) -> Option<Self> {
        let page = region::page::size();
        let guard = if GUARDED { page } else { 0 };
        let used = bytes.checked_add(SLACK)?.checked_next_multiple_of(ALIGNMENT)?;
        let usable = used.checked_next_multiple_of(page)?;
        let mut allocation = map(usable.checked_add(2 * guard)?)?;
        let first = allocation.as_mut_ptr::<u8>();
        let mut start = first;
        if GUARDED {
            start = first.wrapping_add(guard + usable - used);
            // SAFETY: both guards and the slack lie in the allocation, which nothing else uses yet.
            unsafe {
                region::protect(first, guard, Protection::NONE).ok()?;
                region::protect(first.add(guard + usable), guard, Protection::NONE).ok()?;
                start.add(bytes).write_bytes(POISON, used - bytes);
            }
        }
        Some(Self { start, bytes, allocation })
    }

    /// For memory that is written before it is read: with debug assertions, makes any other use show.
    pub fn poisoned(self) -> Self {
        if GUARDED {
            // SAFETY: the bytes lie in the allocation, which `self` owns.
            unsafe { self.start.write_bytes(POISON, self.bytes) };
        }
        self
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

/// Maps `bytes` zeros, and has `fill` write constants there.
pub fn constant_pages(bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Option<Bytes> {
    struct Filled(Pages);

    impl AsRef<[u8]> for Filled {
        fn as_ref(&self) -> &[u8] {
            // SAFETY: the bytes lie in the pages, and nothing writes them any more.
            unsafe { std::slice::from_raw_parts(self.0.start, self.0.bytes) }
        }
    }

    let mut pages = Pages::allocate(bytes)?;
    Current::prefault(&mut pages.allocation);
    // SAFETY: the bytes lie in the pages, which nothing else uses yet.
    fill(unsafe { std::slice::from_raw_parts_mut(pages.start, bytes) });
    Some(Bytes::from_owner(Filled(pages)))
}

/// At least `bytes` zeros. A large region asks for huge pages, which spare address translations and page faults, and
/// spread it evenly over the sets of the second cache.
fn map(bytes: usize) -> Option<Allocation> {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes < HUGE_PAGE {
        return region::alloc(bytes, Protection::READ_WRITE).ok();
    }
    // Linux aligns a mapping to them only if it is a whole number of them.
    let mut allocation =
        region::alloc(bytes.checked_next_multiple_of(HUGE_PAGE)?, Protection::READ_WRITE).ok()?;
    Current::prefer_huge_pages(&mut allocation);
    Some(allocation)
}
