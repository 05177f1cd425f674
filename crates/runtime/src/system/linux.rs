//! Linux.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;
use std::{fs, io};

use super::{Caller, CoreReport, System};
use crate::code_pages::CodePages;

pub(crate) struct Linux;

impl System for Linux {
    fn map_code(code: &[u8]) -> io::Result<CodePages> {
        let pages = CodePages::protected(code)?;
        if cfg!(target_arch = "aarch64") {
            flush_pipelines().map_err(|error| io::Error::other(format!("membarrier failed: {error}")))?;
        }
        Ok(pages)
    }

    fn prefer_huge_pages(mapping: &mut region::Allocation) {
        // SAFETY: the range is the mapping's, and this advice changes no contents.
        unsafe { libc::madvise(mapping.as_mut_ptr(), mapping.len(), libc::MADV_HUGEPAGE) };
    }

    fn prefault(mapping: &mut region::Allocation) {
        // SAFETY: the range is the mapping's, and faulting its pages in changes no contents.
        unsafe { libc::madvise(mapping.as_mut_ptr(), mapping.len(), libc::MADV_POPULATE_WRITE) };
    }

    /// Linux refuses if it is too old, or if a thread's signal stack is too small for the matrices.
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    fn request_matrices() -> bool {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: the call takes integers alone.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }

    fn large_core() -> CoreReport {
        let read = |path: &str| fs::read_to_string(format!("/sys/devices/{path}")).ok();
        let core =
            if cfg!(target_arch = "x86_64") { first_performance_core(read) } else { most_capable_core(read) };
        core.map(|core| describe(core, read)).unwrap_or_default()
    }

    fn processors() -> usize {
        // SAFETY: the call takes an integer alone.
        unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
    }

    /// Linux tends to wake a thread where its waker runs, in virtual machines above all, and takes tens of
    /// milliseconds to move it. For that long the two would take turns instead of working at once.
    fn caller() -> Option<Caller> {
        // SAFETY: the calls have no arguments.
        let (thread, processor) = unsafe { (libc::pthread_self(), libc::sched_getcpu()) };
        Some(Caller { thread: thread as usize, processor: processor.try_into().ok()? })
    }

    fn keep_off(worker: &JoinHandle<()>, processor: usize) {
        const BYTES: usize = size_of::<libc::cpu_set_t>();
        // SAFETY: zeros are an empty set, each call is given that set's own size, and the processor
        // lies within it. The worker's id is valid: it is not joined, nor from before a fork.
        unsafe {
            let mut allowed: libc::cpu_set_t = std::mem::zeroed();
            if processor >= 8 * BYTES || libc::sched_getaffinity(0, BYTES, &raw mut allowed) != 0 {
                return;
            }
            if libc::CPU_COUNT(&allowed) > 1 {
                libc::CPU_CLR(processor, &mut allowed);
            }
            let worker = worker.as_pthread_t() as libc::pthread_t;
            #[cfg(target_os = "linux")]
            libc::pthread_setaffinity_np(worker, BYTES, &raw const allowed);
            #[cfg(target_os = "android")]
            libc::sched_setaffinity(libc::pthread_gettid_np(worker), BYTES, &raw const allowed);
        }
    }
}

/// New Arm code may run only once every core has dropped what it fetched ahead.
fn flush_pipelines() -> io::Result<()> {
    const GLOBAL: libc::c_int = 1;
    const SYNC_CORE: libc::c_int = 32;
    const REGISTER_SYNC_CORE: libc::c_int = 64;

    // SAFETY: the call takes integers alone.
    let membarrier = |command: libc::c_int| match unsafe { libc::syscall(libc::SYS_membarrier, command, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    membarrier(SYNC_CORE).or_else(|error| match error.raw_os_error() {
        Some(libc::EPERM) => membarrier(REGISTER_SYNC_CORE).and_then(|()| membarrier(SYNC_CORE)),
        // Linux before 4.16 has only the slow command.
        Some(libc::EINVAL) => membarrier(GLOBAL),
        _ => Err(error),
    })
}

/// Only an x86 with two kinds of core has this list. Any other answers for itself.
fn first_performance_core(read: impl Fn(&str) -> Option<String>) -> Option<usize> {
    read("cpu_core/cpus")?.trim().split(['-', ',']).next()?.parse().ok()
}

/// On a phone, core 0 is usually a little one.
fn most_capable_core(read: impl Fn(&str) -> Option<String>) -> Option<usize> {
    /// The capacity of the largest kind.
    const FULL: u32 = 1024;
    let capacity = |core| read(&format!("system/cpu/cpu{core}/cpu_capacity"))?.trim().parse::<u32>().ok();
    Some((0..).map_while(capacity).position(|capacity| capacity >= FULL).unwrap_or(0))
}

fn describe(core: usize, read: impl Fn(&str) -> Option<String>) -> CoreReport {
    let read = |file: &str| read(&format!("system/cpu/cpu{core}/{file}"));
    let cache = |index: usize| {
        let kibibytes: usize =
            read(&format!("cache/index{index}/size"))?.trim().strip_suffix('K')?.parse().ok()?;
        kibibytes.checked_mul(1024)
    };
    let id = read("regs/identification/midr_el1");
    let id = id.and_then(|id| u64::from_str_radix(id.trim().strip_prefix("0x")?, 16).ok());
    // The instruction cache comes between the two.
    CoreReport { caches: [0, 2].map(cache), has_four_neon_units: id.is_some_and(has_four_neon_units) }
}

/// From an Arm core's main ID register.
fn has_four_neon_units(id: u64) -> bool {
    const ARM: u64 = 0x41;
    const QUALCOMM: u64 = 0x51;
    const APPLE: u64 = 0x61;
    const CORTEX_X: [u64; 6] = [0xd44, 0xd4c, 0xd48, 0xd4e, 0xd82, 0xd85];
    const NEOVERSE_V: [u64; 3] = [0xd40, 0xd4f, 0xd84];
    const ORYON: u64 = 1;
    match (id >> 24 & 0xff, id >> 4 & 0xfff) {
        (ARM, part) => CORTEX_X.contains(&part) || NEOVERSE_V.contains(&part),
        (QUALCOMM, ORYON) | (APPLE, _) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phone_is_costed_for_its_large_core() {
        let read = |path: &str| {
            let (core, file) = path.strip_prefix("system/cpu/cpu")?.split_once('/')?;
            let [little, middle, large] = match file {
                "cpu_capacity" => ["280", "855", "1024"],
                "cache/index0/size" => ["32K", "32K", "64K"],
                "cache/index2/size" => ["128K", "512K", "1024K"],
                _ => ["0x00000000411fd461", "0x00000000411fd4d0", "0x00000000411fd4e0"],
            };
            Some(format!("{}\n", [little, little, middle, large].get(core.parse::<usize>().ok()?)?))
        };
        assert_eq!(most_capable_core(read), Some(3));
        assert_eq!(describe(3, read).caches, [Some(64 << 10), Some(1 << 20)]);
        assert_eq!([0, 2, 3].map(|core| describe(core, read).has_four_neon_units), [false, false, true]);
        assert_eq!(most_capable_core(|_| None), Some(0));
    }

    #[test]
    fn only_a_mixed_x86_names_a_core() {
        assert_eq!(first_performance_core(|_| Some("4-11,16\n".into())), Some(4));
        assert_eq!(first_performance_core(|_| None), None);
    }
}
