//! What a run has used of its limits.

use fusenest_graph::{Limit, LimitError, Limits};

pub struct Budget<'a> {
    pub limits: &'a Limits,
    /// The bytes of the tensors that are alive.
    pub memory: usize,
    work: u64,
    iterations: u64,
}

impl<'a> Budget<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, memory: 0, work: 0, iterations: 0 }
    }

    pub fn spend(&mut self, work: u64) -> Result<(), LimitError> {
        self.work = self.work.saturating_add(work);
        self.limits.check(Limit::Work, self.work)?;
        self.limits.check(Limit::InterpretedWork, self.work)
    }

    pub fn iterate(&mut self) -> Result<(), LimitError> {
        self.iterations += 1;
        self.limits.check(Limit::LoopIterations, self.iterations)
    }

    /// Fails unless there is room for `bytes` more.
    pub fn has_room(&self, bytes: usize) -> Result<(), LimitError> {
        self.limits.check(Limit::MemoryBytes, self.memory.saturating_add(bytes))
    }
}
