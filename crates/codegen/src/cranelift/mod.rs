//! Kernels through Cranelift, one 128-bit block at a time.

mod function;
mod lanes;
mod movement;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CompiledCode, Context};
pub(crate) use function::translate;
use fusenest_kernel::Kernel;

use crate::{Code, CodegenError, Emitter};

pub(crate) fn host_isa() -> Result<OwnedTargetIsa, CodegenError> {
    let unsupported = |cause: &dyn std::fmt::Display| CodegenError::UnsupportedMachine(cause.to_string());
    let mut flags = settings::builder();
    let choices = [
        // Kernels arrive optimized, and the optimizer's reordering makes register tiles spill.
        ("opt_level", "none"),
        ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
        ("unwind_info", "false"),
    ];
    for (name, value) in choices {
        flags.set(name, value).map_err(|error| unsupported(&error))?;
    }
    let machine = cranelift_native::builder().map_err(|error| unsupported(&error))?;
    let isa = machine.finish(settings::Flags::new(flags)).map_err(|error| unsupported(&error))?;
    match isa.name() {
        "aarch64" => Ok(isa),
        "x64" if has_feature(&*isa, "has_sse41") => Ok(isa),
        _ => Err(unsupported(&"it is neither x86-64 with SSE4.1 nor 64-bit Arm")),
    }
}

pub(crate) fn has_feature(isa: &dyn TargetIsa, name: &str) -> bool {
    isa.isa_flags().iter().any(|flag| flag.name == name && flag.as_bool() == Some(true))
}

pub(crate) fn emit(isa: &dyn TargetIsa, kernel: &Kernel) -> Result<Code, CodegenError> {
    compile(isa, kernel, false, |code| {
        if !code.buffer.relocs().is_empty() {
            return Err(CodegenError::Cranelift("it needs a library call that kernels cannot make".into()));
        }
        Ok(Code { bytes: code.code_buffer().to_vec(), entry: 0, emitter: Emitter::Cranelift })
    })
}

pub(crate) fn assembly(isa: &dyn TargetIsa, kernel: &Kernel) -> Result<String, CodegenError> {
    compile(isa, kernel, true, |code| Ok(code.vcode.clone().unwrap_or_default()))
}

fn compile<T>(
    isa: &dyn TargetIsa,
    kernel: &Kernel,
    with_assembly: bool,
    extract: impl FnOnce(&CompiledCode) -> Result<T, CodegenError>,
) -> Result<T, CodegenError> {
    let mut context = Context::for_function(translate(isa, kernel));
    context.set_disasm(with_assembly);
    let code = context.compile(isa, &mut ControlPlane::default());
    extract(code.map_err(|error| CodegenError::Cranelift(format!("{:?}", error.inner)))?)
}
