//! Runs a plan on memory of its own.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use fusenest_kernel::{BufferId, Call, Control, Fault, Step};

use crate::chunk::Chunk;
use crate::memory::{Memory, Scratch};
use crate::pool::{Pool, Team};
use crate::{Executable, LoadError, RunError};

/// What a plan leaves to whoever runs it.
pub trait Host {
    /// Why it may end a run.
    type Error;

    /// Does the work of the [`Step::Host`] with this index.
    fn step(&mut self, index: usize, memory: &mut Buffers) -> Result<(), Self::Error>;

    /// Allows one more iteration of the loop that tests `condition`.
    fn iterate(&mut self, condition: BufferId) -> Result<(), Self::Error>;
}

/// An instance's memory on loan. Unlike `&mut Memory`, it cannot be swapped for another's.
pub struct Buffers<'a>(&'a mut Memory);

impl Buffers<'_> {
    /// A buffer's bytes.
    pub fn get(&self, id: BufferId) -> &[u8] {
        self.0.buffer(id)
    }

    /// A buffer's bytes, for writing. A constant has none.
    pub fn get_mut(&mut self, id: BufferId) -> &mut [u8] {
        self.0.buffer_mut(id)
    }
}

/// One user's memory for an [`Executable`].
pub struct Instance {
    executable: Arc<Executable>,
    pool: Pool,
    /// The chunks of each step. A host step has none.
    steps: Vec<Vec<Chunk>>,
    memory: Memory,
}

impl Instance {
    /// Allocates the memory. Threads start when a step first needs them.
    pub fn new(executable: Arc<Executable>) -> Result<Self, LoadError> {
        Self::with_movable(executable, &[])
    }

    /// The same, with some interface buffers that [`swap`](Self::swap) need not copy.
    pub fn with_movable(executable: Arc<Executable>, movable: &[BufferId]) -> Result<Self, LoadError> {
        let memory = Memory::new(Arc::clone(&executable), movable)?;
        let steps = resolve(&executable, &memory);
        Ok(Self { pool: Pool::new(executable.threads()), steps, memory, executable })
    }

    /// Exchanges the contents of each pair's first buffer with those of its second, which is `other`'s.
    ///
    /// # Panics
    ///
    /// If their sizes differ. Nothing has changed then.
    pub fn swap(&mut self, other: &mut Self, pairs: &[[BufferId; 2]]) {
        assert!(pairs.iter().all(|&[ours, theirs]| self.buffer(ours).len() == other.buffer(theirs).len()));
        for &[ours, theirs] in pairs {
            self.memory.swap(ours, &mut other.memory, theirs);
        }
        for instance in [self, other] {
            instance.steps = resolve(&instance.executable, &instance.memory);
        }
    }

    /// A buffer's bytes.
    pub fn buffer(&self, id: BufferId) -> &[u8] {
        self.memory.buffer(id)
    }

    /// A buffer's bytes, for writing. A constant has none.
    pub fn buffer_mut(&mut self, id: BufferId) -> &mut [u8] {
        self.memory.buffer_mut(id)
    }

    /// Runs the plan once. If `times` has an entry for a step, the step's time is added to it.
    pub fn run<H: Host>(&mut self, host: &mut H, times: &mut [Duration]) -> Result<(), RunError<H::Error>> {
        let Self { executable, pool, steps, memory } = self;
        Run { all: &executable.plan().steps, steps, team: pool.team(), memory, host, times }
            .controls(&executable.plan().run)
    }
}

/// The chunks of each step, with their addresses in `memory`.
fn resolve(executable: &Executable, memory: &Memory) -> Vec<Vec<Chunk>> {
    let chunk = |calls: &Vec<Call>| {
        let mut chunk = Chunk::default();
        for call in calls {
            let addresses = call.arguments.iter().map(|argument| memory.address(argument));
            chunk.push(executable.function(call.kernel), addresses);
        }
        chunk
    };
    let chunks = |step: &Step| match step {
        Step::Kernels { tasks, .. } => tasks.iter().map(chunk).collect(),
        Step::Host { .. } => Vec::new(),
    };
    executable.plan().steps.iter().map(chunks).collect()
}

struct Run<'a, H> {
    all: &'a [Step],
    steps: &'a [Vec<Chunk>],
    team: Team<'a>,
    memory: &'a mut Memory,
    host: &'a mut H,
    times: &'a mut [Duration],
}

impl<H: Host> Run<'_, H> {
    fn controls(&mut self, controls: &[Control]) -> Result<(), RunError<H::Error>> {
        for control in controls {
            match control {
                &Control::Step(index) if index < self.times.len() => {
                    let start = Instant::now();
                    self.step(index)?;
                    self.times[index] += start.elapsed();
                }
                &Control::Step(index) => self.step(index)?,
                Control::If { condition, then, otherwise } => {
                    self.controls(if self.holds(*condition) { then } else { otherwise })?;
                }
                Control::While { test, condition, body } => {
                    while self.controls(test).map(|()| self.holds(*condition))? {
                        self.host.iterate(*condition).map_err(RunError::Host)?;
                        self.controls(body)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn holds(&self, condition: BufferId) -> bool {
        self.memory.buffer(condition).first().is_some_and(|&byte| byte != 0)
    }

    #[inline]
    fn step(&mut self, index: usize) -> Result<(), RunError<H::Error>> {
        let status = match &self.steps[index][..] {
            [] if matches!(self.all[index], Step::Host { .. }) => {
                return self.host.step(index, &mut Buffers(self.memory)).map_err(RunError::Host);
            }
            // SAFETY: the chunk was resolved from the verified plan against this memory, which is
            // borrowed mutably, and the instance keeps the code alive.
            [chunk] => unsafe { chunk.run(&self.memory.scratch()[0]) },
            // SAFETY: likewise, and they are the chunks of one step.
            chunks => unsafe { share(&mut self.team, chunks, self.memory.scratch()) },
        };
        match Fault::decode(status) {
            None => Ok(()),
            Some((fault, at)) => Err(RunError::Fault { step: index, fault, index: at }),
        }
    }
}

/// Runs the chunks on the team. The status is that of the first chunk that fails, on whichever thread
/// and whenever it does.
///
/// # Safety
///
/// They must be the chunks of one step, and meet the contract of [`Chunk::run`] on each `scratch`.
unsafe fn share(team: &mut Team<'_>, chunks: &[Chunk], scratch: &[Scratch]) -> i64 {
    #[derive(Clone, Copy)]
    struct Failure {
        chunk: usize,
        status: i64,
    }

    let first = Mutex::new(Failure { chunk: chunks.len(), status: 0 });
    let fail = |failure: Failure| {
        let mut first = first.lock().unwrap_or_else(PoisonError::into_inner);
        *first = std::cmp::min_by_key(*first, failure, |failure| failure.chunk);
    };
    // By value, so that a worker fetches one line of this thread's stack.
    team.run(chunks.len(), &move |chunk, thread| {
        // SAFETY: the caller's contract, and chunks that run at once differ in `thread`.
        let status = unsafe { chunks[chunk].run(&scratch[thread]) };
        if status != 0 {
            fail(Failure { chunk, status });
        }
    });
    first.into_inner().unwrap_or_else(PoisonError::into_inner).status
}
