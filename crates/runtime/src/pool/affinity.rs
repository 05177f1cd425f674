//! Keeps a worker on the processors that its caller may use, but off the one that it is using.
//!
//! Linux tends to wake a thread where its waker runs, in virtual machines above all, and takes tens of
//! milliseconds to move it. For that long the two would take turns instead of working at once.

pub(super) use system::{Placement, processors};

#[cfg(target_os = "linux")]
mod system {
    use std::os::unix::thread::JoinHandleExt;
    use std::thread::JoinHandle;

    /// The machine's processors, whichever of them the calling thread is bound to.
    pub fn processors() -> usize {
        // SAFETY: the call takes an integer alone.
        unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
    }

    #[derive(Clone, Copy, PartialEq)]
    struct Caller {
        thread: usize,
        processor: usize,
    }

    /// Whom a worker was last placed beside.
    #[derive(Default)]
    pub struct Placement(Option<Caller>);

    impl Placement {
        /// Places `worker` beside the calling thread. Only speed depends on it, so failures are ignored.
        pub fn update(&mut self, worker: &JoinHandle<()>) {
            // SAFETY: the calls have no arguments.
            let caller = unsafe {
                Caller { thread: libc::pthread_self() as usize, processor: libc::sched_getcpu() as usize }
            };
            if caller.processor >= libc::CPU_SETSIZE as usize || self.0.replace(caller) == Some(caller) {
                return;
            }
            // SAFETY: zeros are an empty set, each call is given that set's own size, and the processor
            // lies within it. The worker's id is valid: it is not joined, nor from before a fork.
            unsafe {
                let mut allowed: libc::cpu_set_t = std::mem::zeroed();
                let size = size_of_val(&allowed);
                if libc::sched_getaffinity(0, size, &raw mut allowed) == 0 {
                    if libc::CPU_COUNT(&allowed) > 1 {
                        libc::CPU_CLR(caller.processor, &mut allowed);
                    }
                    libc::pthread_setaffinity_np(worker.as_pthread_t() as _, size, &raw const allowed);
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::thread::{self, JoinHandle};

    pub fn processors() -> usize {
        thread::available_parallelism().map_or(1, usize::from)
    }

    #[derive(Default)]
    pub struct Placement;

    impl Placement {
        pub fn update(&mut self, _worker: &JoinHandle<()>) {}
    }
}
