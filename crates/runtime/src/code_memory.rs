//! Memory for machine code.

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleError, default_libcall_names};
use fusenest_codegen::{CODE_ALIGNMENT, Image};

use crate::LoadError;

/// Pages that are first writable and then executable, never both.
pub(crate) struct CodeMemory(Option<JITModule>);

impl Drop for CodeMemory {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: every instance that could call into the code keeps the executable alive.
            unsafe { module.free_memory() };
        }
    }
}

impl CodeMemory {
    /// Maps the image's code, and gives its address.
    pub fn new(image: &Image) -> Result<(Self, *const u8), LoadError> {
        #[cfg(all(target_arch = "aarch64", any(target_os = "linux", target_os = "android")))]
        require_membarrier()
            .map_err(|error| LoadError::NoExecutableMemory(format!("membarrier failed: {error}")))?;
        let mut memory = Self(None);
        let module =
            JITModule::new(JITBuilder::with_isa(image.machine().isa().clone(), default_libcall_names()));
        let base = install(memory.0.insert(module), image.code())
            .map_err(|error| LoadError::NoExecutableMemory(error.to_string()))?;
        Ok((memory, base))
    }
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
    let membarrier = |command: libc::c_int| match unsafe { libc::syscall(libc::SYS_membarrier, command, 0) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    };
    membarrier(SYNC_CORE).or_else(|error| match error.raw_os_error() {
        Some(libc::EPERM) => membarrier(REGISTER_SYNC_CORE).and_then(|()| membarrier(SYNC_CORE)),
        Some(libc::EINVAL) => membarrier(GLOBAL),
        _ => Err(error),
    })
}
