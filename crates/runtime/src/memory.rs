//! The memory of one instance.

use std::sync::Arc;

use fusenest_kernel::{Buffer, BufferId, Region};

use crate::pages::Pages;
use crate::{Executable, LoadError};

/// An instance's buffers. Their addresses never change.
pub(crate) struct Memory {
    executable: Arc<Executable>,
    interface: Pages,
    arena: Pages,
    /// One for each task of a step.
    scratch: Vec<Pages>,
}

impl Memory {
    pub fn new(executable: Arc<Executable>) -> Result<Self, LoadError> {
        let plan = executable.plan();
        let scratch = (0..plan.parallelism()).map(|_| Pages::new(plan.scratch_bytes).map(Pages::poisoned));
        Ok(Self {
            interface: Pages::new(plan.interface_bytes)?,
            arena: Pages::new(plan.arena_bytes)?.poisoned(),
            scratch: scratch.collect::<Result<_, _>>()?,
            executable,
        })
    }

    fn place(&self, id: BufferId) -> Buffer {
        self.executable.plan().buffers[id.0]
    }

    /// The first byte of a buffer, as task number `task` sees it.
    pub fn address(&self, id: BufferId, task: usize) -> *mut u8 {
        let buffer = self.place(id);
        let region = match buffer.region {
            Region::Constants => self.executable.plan().constants.bytes().as_ptr().cast_mut(),
            Region::Interface => self.interface.start(),
            Region::Arena => self.arena.start(),
            Region::Scratch => self.scratch[task].start(),
        };
        region.wrapping_add(buffer.offset)
    }

    /// A buffer's bytes.
    pub fn buffer(&self, id: BufferId) -> &[u8] {
        // SAFETY: the verifier has shown that the buffer lies in its region, whose bytes are all
        // initialized. Kernels run only while the memory is borrowed mutably.
        unsafe { std::slice::from_raw_parts(self.address(id, 0), self.place(id).bytes) }
    }

    /// A buffer's bytes, for writing. A constant has none.
    pub fn buffer_mut(&mut self, id: BufferId) -> &mut [u8] {
        let buffer = self.place(id);
        if buffer.region == Region::Constants {
            return &mut [];
        }
        // SAFETY: as in `buffer`, and this instance owns the region.
        unsafe { std::slice::from_raw_parts_mut(self.address(id, 0), buffer.bytes) }
    }
}
