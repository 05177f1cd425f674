//! A plan with its kernels in executable memory.

use std::sync::Mutex;
use std::thread;

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleError, default_libcall_names};
use fusenest_codegen::{CODE_ALIGNMENT, Code, CodegenError, Emitter, Machine};
use fusenest_kernel::{Kernel, VerifiedPlan};

use crate::LoadError;
use crate::chunk::KernelFunction;

/// Below this many vectors in all kernels, starting a thread takes longer than emitting them.
const PARALLEL_EMISSION: u32 = 5000;

/// A plan that is ready to run. Any number of instances share one.
pub struct Executable {
    plan: VerifiedPlan,
    kernels: Vec<(KernelFunction, Emitter)>,
    threads: usize,
    /// Only dropped. The mutex makes it `Sync`.
    _memory: Mutex<CodeMemory>,
}

/// Pages that are first writable and then executable, never both.
struct CodeMemory(Option<JITModule>);

impl Drop for CodeMemory {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: every instance that could call into the code keeps the executable alive.
            unsafe { module.free_memory() };
        }
    }
}

impl Executable {
    /// Compiles the plan's kernels for `machine`. That, and each run, takes up to `threads` threads.
    pub fn new(plan: VerifiedPlan, machine: &Machine, threads: usize) -> Result<Self, LoadError> {
        let _span = tracing::debug_span!("emit", kernels = plan.kernels.len()).entered();
        #[cfg(all(target_arch = "aarch64", any(target_os = "linux", target_os = "android")))]
        require_membarrier()
            .map_err(|error| LoadError::NoExecutableMemory(format!("membarrier failed: {error}")))?;
        let mut image = vec![0; CODE_ALIGNMENT];
        let mut entries = Vec::new();
        for code in emit_all(&plan.kernels, machine, threads)? {
            entries.push((image.len() + code.entry, code.emitter));
            image.extend(code.bytes);
            image.resize(image.len().next_multiple_of(CODE_ALIGNMENT), 0);
        }
        let mut memory = CodeMemory(None);
        let module = JITModule::new(JITBuilder::with_isa(machine.isa().clone(), default_libcall_names()));
        let base = install(memory.0.insert(module), &image)
            .map_err(|error| LoadError::NoExecutableMemory(error.to_string()))?;
        let function = |offset: usize| {
            // SAFETY: an emitter put a function with this signature at this offset of the image.
            unsafe { std::mem::transmute::<*const u8, KernelFunction>(base.wrapping_add(offset)) }
        };
        let kernels = entries.into_iter().map(|(offset, emitter)| (function(offset), emitter)).collect();
        let threads = plan.parallelism().min(threads).max(1);
        Ok(Self { plan, kernels, threads, _memory: Mutex::new(memory) })
    }

    /// What it runs.
    pub fn plan(&self) -> &VerifiedPlan {
        &self.plan
    }

    /// The most threads that a run uses, each with scratch of its own.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Who compiled the kernel with this index.
    pub fn emitter(&self, kernel: usize) -> Emitter {
        self.kernels[kernel].1
    }

    pub(crate) fn function(&self, kernel: usize) -> KernelFunction {
        self.kernels[kernel].0
    }
}

fn emit_all(kernels: &[Kernel], machine: &Machine, threads: usize) -> Result<Vec<Code>, CodegenError> {
    let emit =
        |kernels: &[Kernel]| kernels.iter().map(|kernel| machine.emit(kernel)).collect::<Result<Vec<_>, _>>();
    if threads < 2
        || kernels.iter().map(|kernel| kernel.vectors).fold(0, u32::saturating_add) < PARALLEL_EMISSION
    {
        return emit(kernels);
    }
    thread::scope(|scope| {
        let mut shares = kernels.chunks(kernels.len().div_ceil(threads));
        let own = shares.next().unwrap_or_default();
        let spawn = |share| (share, thread::Builder::new().spawn_scoped(scope, move || emit(share)));
        let helpers: Vec<_> = shares.map(spawn).collect();
        let mut codes = emit(own)?;
        for (share, helper) in helpers {
            codes.extend(helper.ok().and_then(|helper| helper.join().ok()).unwrap_or_else(|| emit(share))?);
        }
        Ok(codes)
    })
}

fn install(module: &mut JITModule, image: &[u8]) -> Result<*const u8, Box<ModuleError>> {
    let id = module.declare_anonymous_function(&module.make_signature())?;
    module.define_function_bytes(id, CODE_ALIGNMENT as u64, image, &[])?;
    module.finalize_definitions()?;
    Ok(module.get_finalized_function(id))
}

/// New Arm code may run only once every core has flushed its pipeline. `cranelift-jit` asks Linux for
/// that, and panics if a sandbox refuses. So this asks first, in the same way.
#[cfg(all(target_arch = "aarch64", any(target_os = "linux", target_os = "android")))]
fn require_membarrier() -> std::io::Result<()> {
    const GLOBAL: libc::c_int = 1;
    const SYNC_CORE: libc::c_int = 32;
    const REGISTER_SYNC_CORE: libc::c_int = 64;

    // SAFETY: the call takes integers alone.
    let membarrier = |command| match unsafe { libc::syscall(libc::SYS_membarrier, command, 0) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    };
    membarrier(SYNC_CORE).or_else(|error| match error.raw_os_error() {
        Some(libc::EPERM) => membarrier(REGISTER_SYNC_CORE).and_then(|()| membarrier(SYNC_CORE)),
        Some(libc::EINVAL) => membarrier(GLOBAL),
        _ => Err(error),
    })
}
