//! Plans: which kernels run in which order, on which threads and on which memory.

use std::collections::TryReserveError;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::Kernel;

/// The bytes past a buffer's end that a kernel may read and must ignore. Every region ends in as many.
pub const SLACK: usize = 64;

/// The alignment of every region: a cache line.
pub const ALIGNMENT: usize = 64;

/// A buffer's place in its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(pub usize);

/// A stretch of memory that holds buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Region {
    /// Read only, and shared by all instances.
    Constants,
    /// Likewise, and by other plans too: the entry of [`Plan::shared`] with this index.
    Shared(usize),
    /// An instance's inputs, outputs and state.
    Interface,
    /// An instance's intermediate tensors, which share space by lifetime.
    Arena,
    /// A thread's own. Nothing in it outlives a task.
    Scratch,
}

impl Region {
    /// Whether nothing may write it.
    pub fn is_constant(self) -> bool {
        matches!(self, Self::Constants | Self::Shared(_))
    }
}

/// A range of bytes in a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they need no words")]
pub struct Buffer {
    pub region: Region,
    pub offset: usize,
    pub bytes: usize,
}

impl Buffer {
    /// Its bytes within the region.
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset.saturating_add(self.bytes)
    }
}

/// What a call passes for one of a kernel's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Argument {
    /// The buffer that all accesses through the parameter stay in.
    pub buffer: BufferId,
    /// The bytes from the buffer's start.
    pub offset: i64,
}

/// One call of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The kernel's index in the plan.
    pub kernel: usize,
    /// One for each parameter.
    pub arguments: Vec<Argument>,
}

/// Calls that run in order on one thread.
pub type Task = Vec<Call>;

/// Work that ends before the next step starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Tasks that may run at the same time.
    Kernels {
        /// The tasks.
        tasks: Vec<Task>,
        /// If the tasks write different columns of the same rows: the bytes from one row to the next.
        pitch: Option<usize>,
    },
    /// Work that whoever runs the plan does with these buffers.
    Host {
        /// The buffers that it reads.
        inputs: Vec<BufferId>,
        /// The buffers that it fills.
        outputs: Vec<BufferId>,
    },
}

impl Step {
    /// Visits each buffer that it names, some more than once.
    pub fn for_each_buffer(&self, visit: impl FnMut(BufferId)) {
        match self {
            Self::Kernels { tasks, .. } => {
                tasks
                    .iter()
                    .flatten()
                    .flat_map(|call| &call.arguments)
                    .map(|argument| argument.buffer)
                    .for_each(visit);
            }
            Self::Host { inputs, outputs } => inputs.iter().chain(outputs).copied().for_each(visit),
        }
    }
}

/// The order in which steps run. A condition holds if the first byte of its buffer is not zero.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are named as in any language")]
pub enum Control {
    /// Runs the step with this index.
    Step(usize),
    If {
        condition: BufferId,
        then: Vec<Control>,
        otherwise: Vec<Control>,
    },
    /// Runs `test`, and then `body` and `test` again for as long as the condition holds.
    While {
        test: Vec<Control>,
        condition: BufferId,
        body: Vec<Control>,
    },
}

/// Everything that a model's run needs besides memory and threads. In an [`Image`](crate::Image), the kernels are
/// places in its code.
#[derive(Clone, Debug)]
pub struct Plan<K = Arc<Kernel>> {
    /// The distinct kernels.
    pub kernels: Vec<K>,
    /// The buffers, indexed by [`BufferId`].
    pub buffers: Vec<Buffer>,
    /// The steps.
    pub steps: Vec<Step>,
    /// One run.
    pub run: Vec<Control>,
    /// The contents of [`Region::Constants`].
    pub constants: ConstantPool,
    /// The contents of each [`Region::Shared`], with its slack.
    pub shared: Vec<bytes::Bytes>,
    /// The size of [`Region::Interface`], without its slack.
    pub interface_bytes: usize,
    /// The size of [`Region::Arena`], without its slack.
    pub arena_bytes: usize,
    /// The size of each thread's [`Region::Scratch`], without its slack.
    pub scratch_bytes: usize,
}

impl<K> Plan<K> {
    /// The size of a region, without its slack.
    pub fn region_bytes(&self, region: Region) -> usize {
        match region {
            Region::Constants => self.constants.len(),
            Region::Shared(index) => {
                self.shared.get(index).map_or(0, |bytes| bytes.len().saturating_sub(SLACK))
            }
            Region::Interface => self.interface_bytes,
            Region::Arena => self.arena_bytes,
            Region::Scratch => self.scratch_bytes,
        }
    }

    /// The size of all constants.
    pub fn constant_bytes(&self) -> usize {
        (0..self.shared.len())
            .map(Region::Shared)
            .chain([Region::Constants])
            .map(|region| self.region_bytes(region))
            .sum()
    }

    /// The most tasks that run at once.
    pub fn parallelism(&self) -> usize {
        let tasks = |step: &Step| match step {
            Step::Kernels { tasks, .. } => tasks.len(),
            Step::Host { .. } => 1,
        };
        self.steps.iter().map(tasks).fold(1, usize::max)
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; ALIGNMENT]);

/// Aligned bytes that are followed by [`SLACK`].
#[derive(Clone, Debug)]
pub struct ConstantPool {
    lines: Vec<Line>,
}

impl ConstantPool {
    /// `bytes` zeros, rounded up to whole lines.
    pub fn zeroed(bytes: usize) -> Result<Self, TryReserveError> {
        let count = bytes.div_ceil(ALIGNMENT) + SLACK / ALIGNMENT;
        let mut lines = Vec::new();
        lines.try_reserve_exact(count)?;
        lines.resize(count, Line::zeroed());
        Ok(Self { lines })
    }

    fn len(&self) -> usize {
        self.lines.len() * ALIGNMENT - SLACK
    }

    /// The contents and the slack.
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.lines)
    }

    /// The contents and the slack, for writing.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }
}

impl AsRef<[u8]> for ConstantPool {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}
