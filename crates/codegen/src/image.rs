//! A verified plan together with the code of its kernels.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use fusenest_kernel::{Kernel, VerifiedPlan};

use crate::{Code, CodegenError, Emitter, Machine};

/// The alignment that code needs for the constants in it.
pub const CODE_ALIGNMENT: usize = 64;

/// Starting a thread takes about as long as emitting this many vectors.
const VECTORS_FOR_A_THREAD: usize = 2500;

/// A plan and its machine code. Nothing else can make one, so the code is that of the verified kernels.
pub struct Image {
    plan: VerifiedPlan,
    machine: Machine,
    code: Vec<u8>,
    kernels: Vec<Placed>,
}

struct Placed {
    entry: usize,
    emitter: Emitter,
}

impl Image {
    /// Compiles the plan's kernels for `machine`, on up to `threads` threads.
    pub fn new(plan: VerifiedPlan, machine: Machine, threads: usize) -> Result<Self, CodegenError> {
        let _span = tracing::debug_span!("emit", kernels = plan.kernels.len()).entered();
        // Executable memory cannot be empty.
        let mut code = vec![0; CODE_ALIGNMENT];
        let mut kernels = Vec::new();
        for Code { bytes, entry, emitter } in emit_all(&plan.kernels, &machine, threads)? {
            kernels.push(Placed { entry: code.len() + entry, emitter });
            code.extend(bytes);
            code.resize(code.len().next_multiple_of(CODE_ALIGNMENT), 0);
        }
        Ok(Self { plan, machine, code, kernels })
    }

    /// What the code belongs to.
    pub fn plan(&self) -> &VerifiedPlan {
        &self.plan
    }

    /// What the code was made for. It runs on any processor with that machine's features.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The code of all kernels, to be placed at [`CODE_ALIGNMENT`].
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// Where in the [`code`](Self::code) a call of the kernel with this index enters.
    pub fn entry(&self, kernel: usize) -> usize {
        self.kernels[kernel].entry
    }

    /// Who compiled the kernel with this index.
    pub fn emitter(&self, kernel: usize) -> Emitter {
        self.kernels[kernel].emitter
    }
}

fn emit_all(kernels: &[Kernel], machine: &Machine, threads: usize) -> Result<Vec<Code>, CodegenError> {
    let vectors: usize = kernels.iter().map(|kernel| kernel.vectors as usize).sum();
    let codes = vec![OnceLock::new(); kernels.len()];
    let next = AtomicUsize::new(0);
    let work = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for index in claims.take_while(|&index| index < kernels.len()) {
            codes[index].get_or_init(|| machine.emit(&kernels[index]));
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads.min(vectors / VECTORS_FOR_A_THREAD) {
            // If the system refuses a thread, the others do its work.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    codes.into_iter().filter_map(OnceLock::into_inner).collect()
}
