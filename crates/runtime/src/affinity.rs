//! Keeps a worker off its caller's processor.
//!
//! Linux tends to wake a thread where its waker runs, in virtual machines above all, and takes tens of
//! milliseconds to move it. For that long the two would take turns instead of working at once.

use std::thread::JoinHandle;

/// The processor that a worker was last told to avoid.
#[derive(Default)]
pub(crate) struct Avoided(#[cfg(target_os = "linux")] Option<usize>);

impl Avoided {
    /// Lets `worker` run wherever the calling thread may, except where that is now. Only speed depends
    /// on it, so failures are ignored.
    #[cfg(target_os = "linux")]
    pub fn update(&mut self, worker: &JoinHandle<()>) {
        use std::os::unix::thread::JoinHandleExt;

        // SAFETY: the call has no arguments.
        let here = usize::try_from(unsafe { libc::sched_getcpu() }).ok();
        let Some(here) = here.filter(|&here| here < libc::CPU_SETSIZE as usize && self.0 != Some(here))
        else {
            return;
        };
        self.0 = Some(here);
        // SAFETY: zeros are an empty set, each call is given that set's own size, `here` lies within
        // it, and a thread that has not been joined has a valid id.
        unsafe {
            let mut allowed: libc::cpu_set_t = std::mem::zeroed();
            if libc::sched_getaffinity(0, size_of_val(&allowed), &raw mut allowed) == 0
                && libc::CPU_COUNT(&allowed) > 1
            {
                libc::CPU_CLR(here, &mut allowed);
                libc::pthread_setaffinity_np(
                    worker.as_pthread_t() as _,
                    size_of_val(&allowed),
                    &raw const allowed,
                );
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn update(&mut self, _worker: &JoinHandle<()>) {}
}
