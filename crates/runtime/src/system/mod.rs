//! What differs between operating systems: code pages, data pages, caches and affinity.
//!
//! Each system is a module that implements [`System`], and says only where it departs from the defaults.

#[cfg(target_os = "android")]
mod android;
#[cfg(target_vendor = "apple")]
mod apple;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod linux;
#[cfg(windows)]
mod windows;

use std::io;
use std::thread::{self, JoinHandle};

#[cfg(target_os = "android")]
pub(crate) use self::android::Android as Current;
#[cfg(target_vendor = "apple")]
pub(crate) use self::apple::Apple as Current;
#[cfg(target_os = "linux")]
pub(crate) use self::linux::Linux as Current;
#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple", windows)))]
pub(crate) use self::other::Other as Current;
#[cfg(windows)]
pub(crate) use self::windows::Windows as Current;
use crate::code_pages::CodePages;

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple", windows)))]
mod other {
    pub(crate) struct Other;

    impl super::System for Other {}
}

/// What a system tells of a core.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CoreReport {
    /// The bytes in its first and second data caches. Of one that cores share, its part.
    pub caches: [Option<usize>; 2],
    pub has_four_neon_units: bool,
}

/// A thread, and the processor that it is on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Caller {
    pub thread: usize,
    pub processor: usize,
}

/// The services of an operating system.
pub(crate) trait System {
    /// Makes a copy of `code` that every thread may run. Where that is forbidden, it gives an error, and never
    /// tries what would kill the process.
    fn map_code(code: &[u8]) -> io::Result<CodePages> {
        CodePages::protected(code)
    }

    /// Asks that a whole mapping lie on huge pages. It is only advice.
    #[cfg(not(target_family = "wasm"))]
    fn prefer_huge_pages(_mapping: &mut region::Allocation) {}

    /// Says that a whole mapping is about to be written, which spares a fault for each page. It is only advice.
    #[cfg(not(target_family = "wasm"))]
    fn prefault(_mapping: &mut region::Allocation) {}

    /// Asks whether this process may use AMX's matrices.
    #[cfg(target_arch = "x86_64")]
    fn request_matrices() -> bool {
        false
    }

    /// The largest kind of core, since the system moves a busy thread there.
    fn large_core() -> CoreReport {
        CoreReport::default()
    }

    /// The machine's processors, if possible whichever of them the calling thread is bound to.
    fn processors() -> usize {
        thread::available_parallelism().map_or(1, usize::from)
    }

    /// Where this thread is, if the system needs telling where its workers should be.
    fn caller() -> Option<Caller> {
        None
    }

    /// Keeps a worker on the processors that this thread may use, but off `processor`. Only speed depends on
    /// it, so failures are ignored. The worker must not be from before a fork.
    fn keep_off(_worker: &JoinHandle<()>, _processor: usize) {}
}
