//! Kernel calls with their addresses filled in, as far as those do not depend on the thread.

use std::ops::Range;

use crate::memory::{Address, Scratch};

#[cfg(target_arch = "x86_64")]
pub(crate) type KernelFunction = unsafe extern "sysv64" fn(*const *mut u8) -> i64;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type KernelFunction = unsafe extern "C" fn(*const *mut u8) -> i64;

/// Calls that run in order on one thread, whichever that is.
#[derive(Default)]
pub(crate) struct Chunk {
    calls: Vec<Call>,
    /// Null where a relocation applies.
    arguments: Vec<*mut u8>,
    relocations: Vec<Relocation>,
}

/// The ranges are of the chunk's lists.
struct Call {
    kernel: KernelFunction,
    arguments: Range<usize>,
    relocations: Range<usize>,
}

/// An argument that points into the running thread's scratch.
struct Relocation {
    position: usize,
    offset: isize,
}

// SAFETY: a chunk only holds the addresses. Using them takes the `unsafe` method `run`.
unsafe impl Send for Chunk {}
// SAFETY: as for `Send`.
unsafe impl Sync for Chunk {}

impl Chunk {
    pub fn push(&mut self, kernel: KernelFunction, addresses: impl Iterator<Item = Address>) {
        let (arguments, relocations) = (self.arguments.len(), self.relocations.len());
        for (position, address) in addresses.enumerate() {
            self.arguments.push(match address {
                Address::Fixed(pointer) => pointer,
                Address::Scratch(offset) => {
                    self.relocations.push(Relocation { position, offset });
                    std::ptr::null_mut()
                }
            });
        }
        self.calls.push(Call {
            kernel,
            arguments: arguments..self.arguments.len(),
            relocations: relocations..self.relocations.len(),
        });
    }

    /// Runs the calls until one returns a status other than 0, and returns that.
    ///
    /// # Safety
    ///
    /// The code and the memory must be alive, and the calls must be a chunk of a verified plan on that
    /// memory. Meanwhile only the other chunks of its step may use the memory, and none may use `scratch`.
    pub unsafe fn run(&self, scratch: &Scratch) -> i64 {
        for call in &self.calls {
            let mut arguments = &self.arguments[call.arguments.clone()];
            if !call.relocations.is_empty() {
                // SAFETY: the scratch is this thread's, and the last call's arguments are dead.
                let copy = unsafe { &mut (&mut *scratch.arguments())[..arguments.len()] };
                copy.copy_from_slice(arguments);
                for &Relocation { position, offset } in &self.relocations[call.relocations.clone()] {
                    copy[position] = scratch.start().wrapping_offset(offset);
                }
                arguments = copy;
            }
            // SAFETY: the verifier has shown that the call stays within its buffers.
            let status = unsafe { (call.kernel)(arguments.as_ptr()) };
            if status != 0 {
                return status;
            }
        }
        0
    }
}
