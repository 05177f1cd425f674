//! Kernels through Cranelift, one 128-bit block at a time.

mod function;
mod lanes;
mod movement;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CompiledCode, Context};
pub(crate) use function::translate;
use fusenest_kernel::{Features, Kernel};

use crate::CodegenError;

/// Cranelift's names for the extensions that a level may rule out.
const EXTENSIONS: [(Features, &str); 7] = [
    (Features::FMA, "has_fma"),
    (Features::AVX512, "has_avx512f"),
    (Features::AVX512, "has_avx512dq"),
    (Features::AVX512, "has_avx512vl"),
    (Features::AVX512_VBMI, "has_avx512vbmi"),
    (Features::AVX512_VBMI, "has_avx512bitalg"),
    (Features::DOT, "has_dotprod"),
];

/// This processor, without the extensions that are not among `features`.
pub(crate) fn host_isa(features: Features) -> Result<OwnedTargetIsa, CodegenError> {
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
    let mut machine = cranelift_native::builder().map_err(|error| unsupported(&error))?;
    for (feature, name) in EXTENSIONS {
        if !features.contains(feature) && machine.iter().any(|setting| setting.name == name) {
            machine.set(name, "false").map_err(|error| unsupported(&error))?;
        }
    }
    let isa = machine.finish(settings::Flags::new(flags)).map_err(|error| unsupported(&error))?;
    match isa.name() {
        "aarch64" => Ok(isa),
        "x64" if has_feature(&*isa, "has_sse41") => Ok(isa),
        _ => Err(unsupported(&"it is neither x86-64 with SSE4.1 nor 64-bit Arm")),
    }
}

fn has_feature(isa: &dyn TargetIsa, name: &str) -> bool {
    isa.isa_flags().iter().any(|flag| flag.name == name && flag.as_bool() == Some(true))
}

pub(crate) fn emit(isa: &dyn TargetIsa, kernel: &Kernel) -> Result<Vec<u8>, CodegenError> {
    compile(isa, kernel, false, |code| {
        if !code.buffer.relocs().is_empty() {
            return Err(CodegenError::Cranelift("it needs a library call that kernels cannot make".into()));
        }
        Ok(code.code_buffer().to_vec())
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
    let mut context = Context::for_function(translate(isa, kernel)?);
    context.set_disasm(with_assembly);
    let code = context.compile(isa, &mut ControlPlane::default());
    extract(code.map_err(|error| CodegenError::Cranelift(format!("{:?}", error.inner)))?)
}
