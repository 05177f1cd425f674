//! The emitters of [fusenest](https://docs.rs/fusenest): kernel IR to machine code.
//!
//! Cranelift compiles every kernel on every machine. Its vectors end at 128 bits, so a small second
//! emitter takes the kernels that it can to AVX2.
//!
//! A kernel's code has the C signature `int64_t (void **arguments)`,
//! with the System V convention on all of x86-64. It returns 0 or a [`Fault`](fusenest_kernel::Fault).
//! It embeds no address and may be placed anywhere at [`CODE_ALIGNMENT`].
//!
//! This crate is internal. Its items and its text form may change in any release.

#![forbid(unsafe_code)]

mod cranelift;
mod x86;

use cranelift_codegen::isa::OwnedTargetIsa;
use fusenest_kernel::{Features, Kernel, Level, Target};

/// The alignment that code needs for the constants in it.
pub const CODE_ALIGNMENT: usize = 64;

/// Why no code could be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodegenError {
    /// The processor is not one that Cranelift has vectors for.
    #[error("there is no code generator for this processor: {0}")]
    UnsupportedMachine(String),
    /// Cranelift refused a kernel.
    #[error("Cranelift could not compile a kernel: {0}")]
    Cranelift(String),
}

/// Which emitter made some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emitter {
    /// Cranelift.
    Cranelift,
    /// The AVX2 emitter.
    X86,
}

/// One kernel's machine code.
#[derive(Clone, Debug)]
pub struct Code {
    /// The instructions and their constants.
    pub bytes: Vec<u8>,
    /// Where in them a call enters.
    pub entry: usize,
    /// Who made them.
    pub emitter: Emitter,
}

/// The processor that code is made for.
#[derive(Clone)]
pub struct Machine {
    isa: OwnedTargetIsa,
    target: Target,
}

impl Machine {
    /// This processor. With `portable`, Cranelift alone makes its code.
    pub fn host(portable: bool) -> Result<Self, CodegenError> {
        let isa = cranelift::host_isa()?;
        let has = |feature| cranelift::has_feature(&*isa, feature);
        let target = Target::new(match isa.name() {
            "x64" if !portable && has("has_avx2") && has("has_fma") => Level::Avx2.required(),
            "x64" if has("has_fma") && has("has_avx") => Features::FMA,
            "aarch64" if has("has_dotprod") => Level::Dot.required(),
            "aarch64" => Features::NEON,
            _ => Features::empty(),
        });
        Ok(Self { isa, target })
    }

    /// What the compiler should assume about it.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Cranelift's description of it.
    pub fn isa(&self) -> &OwnedTargetIsa {
        &self.isa
    }

    /// Compiles a kernel that has passed the verifier.
    pub fn emit(&self, kernel: &Kernel) -> Result<Code, CodegenError> {
        match self.emit_x86(kernel) {
            Some(code) => Ok(code),
            None => cranelift::emit(&*self.isa, kernel),
        }
    }

    /// A kernel in Cranelift's IR.
    pub fn clif(&self, kernel: &Kernel) -> String {
        cranelift::translate(&*self.isa, kernel).display().to_string()
    }

    /// The assembly of what [`emit`](Self::emit) makes.
    pub fn assembly(&self, kernel: &Kernel) -> Result<String, CodegenError> {
        match self.emit_x86(kernel) {
            Some(code) => Ok(x86::disassemble(&code)),
            None => cranelift::assembly(&*self.isa, kernel),
        }
    }

    fn emit_x86(&self, kernel: &Kernel) -> Option<Code> {
        (self.target.width == 32).then(|| x86::emit(kernel)).flatten()
    }
}
