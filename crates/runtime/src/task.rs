//! Kernel calls with their addresses filled in.

use fusenest_kernel::Library;

#[cfg(target_arch = "x86_64")]
pub(crate) type KernelFunction = unsafe extern "sysv64" fn(*const *mut u8, &Library) -> i64;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type KernelFunction = unsafe extern "C" fn(*const *mut u8, &Library) -> i64;

/// Calls that run in order on one thread.
pub(crate) struct Task {
    library: &'static Library,
    /// Each kernel, and where its arguments start.
    calls: Vec<(KernelFunction, usize)>,
    arguments: Vec<*mut u8>,
}

// SAFETY: a task only holds the addresses. Using them takes the `unsafe` method `run`.
unsafe impl Send for Task {}
// SAFETY: as for `Send`.
unsafe impl Sync for Task {}

impl Task {
    pub fn new(library: &'static Library) -> Self {
        Self { library, calls: Vec::new(), arguments: Vec::new() }
    }

    pub fn push(&mut self, kernel: KernelFunction, arguments: impl Iterator<Item = *mut u8>) {
        self.calls.push((kernel, self.arguments.len()));
        self.arguments.extend(arguments);
    }

    /// Runs the calls until one returns a status other than 0, and returns that.
    ///
    /// # Safety
    ///
    /// The code and the memory must be alive, the calls must be a task of a verified plan on that
    /// memory, and only the other tasks of its step may use the memory meanwhile.
    pub unsafe fn run(&self) -> i64 {
        for &(kernel, first) in &self.calls {
            // SAFETY: the verifier has shown that the call stays within its buffers.
            let status = unsafe { kernel(self.arguments[first..].as_ptr(), self.library) };
            if status != 0 {
                return status;
            }
        }
        0
    }
}
