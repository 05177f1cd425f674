//! Memory for one region, straight from the system.

use fusenest_kernel::{ALIGNMENT, SLACK, in_huge_pages};
use region::{Allocation, Protection};

use crate::LoadError;

/// With debug assertions, a region ends at a page that traps, and another comes before it.
const GUARDED: bool = cfg!(debug_assertions);

/// A NaN, and a large value in every integer type.
const POISON: u8 = if cfg!(debug_assertions) { 0xff } else { 0 };

/// Zeroed, aligned bytes that are followed by slack.
pub(crate) struct Pages {
    start: *mut u8,
    bytes: usize,
    _allocation: Allocation,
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
        Some(Self { start, bytes, _allocation: allocation })
    }

    /// For memory that is written before it is read: with debug assertions, makes any other use show.
    pub fn poisoned(self) -> Self {
        if GUARDED {
            // SAFETY: the bytes lie in the allocation, which `self` owns.
            unsafe { self.start.write_bytes(POISON, self.bytes) };
        }
        self
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

/// At least `bytes` zeros. A large region asks for huge pages, which spare address translations and spread it evenly
/// over the sets of the second cache.
fn map(bytes: usize) -> Option<Allocation> {
    let Some(bytes) = in_huge_pages(bytes) else { return region::alloc(bytes, Protection::READ_WRITE).ok() };
    let allocation = region::alloc(bytes, Protection::READ_WRITE).ok()?;
    #[cfg(target_os = "linux")]
    // SAFETY: the range is the allocation's, and this advice changes no contents.
    unsafe {
        libc::madvise(allocation.as_ptr::<libc::c_void>().cast_mut(), bytes, libc::MADV_HUGEPAGE)
    };
    Some(allocation)
}
