//! The processor that code is made for, and the choice of an emitter for each kernel.

use cranelift_codegen::isa::OwnedTargetIsa;
use fusenest_kernel::{Kernel, Level, Processor};
use target_lexicon::{Aarch64Architecture, Architecture, Triple};

use crate::aarch64::Aarch64;
use crate::native::{self, Encoded, Failure};
use crate::x86::X86;
use crate::{CodegenError, Declined, cranelift};

/// Which emitter made some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emitter {
    /// Cranelift, with the native emitter's reason to decline if the level has one.
    Cranelift(Option<Declined>),
    /// The native emitter for AVX2 and AVX-512.
    X86,
    /// The native emitter for 64-bit Arm.
    Aarch64,
}

impl Emitter {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cranelift(_) => "cranelift",
            Self::X86 => "x86",
            Self::Aarch64 => "aarch64",
        }
    }

    /// Why the native emitter did not make the code, if there is one.
    pub fn declined(self) -> Option<Declined> {
        match self {
            Self::Cranelift(reason) => reason,
            _ => None,
        }
    }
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

/// The processor and the system that code is made for. They need not be this machine's: whoever runs code checks its
/// features. A kernel's code depends only on the kernel and the [`processor`](Self::processor).
#[derive(Clone)]
pub struct Machine {
    processor: Processor,
    triple: Triple,
}

impl Machine {
    /// A processor under the system that this program runs on.
    pub fn new(processor: Processor) -> Self {
        Self::with_system_of(Triple::host(), processor)
    }

    /// A processor under the system that `triple` names.
    pub(crate) fn with_system_of(triple: Triple, processor: Processor) -> Self {
        let architecture = if processor.is_arm() {
            Architecture::Aarch64(Aarch64Architecture::Aarch64)
        } else {
            Architecture::X86_64
        };
        Self { processor, triple: Triple { architecture, ..triple } }
    }

    /// It is made for each use, since most programs need none.
    fn cranelift(&self) -> Result<OwnedTargetIsa, CodegenError> {
        cranelift::isa(self.triple.clone(), self.processor.features(), &[])
    }

    /// What its code may use.
    pub fn processor(&self) -> Processor {
        self.processor
    }

    /// Compiles a kernel that has passed the verifier.
    pub fn emit(&self, kernel: &Kernel) -> Result<Code, CodegenError> {
        self.emit_and_list(kernel, None)
    }

    /// A native emitter adds its assembly to the `listing`.
    fn emit_and_list(&self, kernel: &Kernel, listing: Option<&mut String>) -> Result<Code, CodegenError> {
        let features = self.processor.features();
        let (emitter, native) = match self.processor.level() {
            Level::Portable => return self.emit_with_cranelift(kernel, None),
            Level::Avx2 | Level::AvxVnni | Level::Avx512 | Level::Amx => {
                (Emitter::X86, native::emit(&X86(features), kernel, listing))
            }
            Level::Neon | Level::Dot | Level::I8mm => {
                (Emitter::Aarch64, native::emit(&Aarch64(features), kernel, listing))
            }
        };
        match native {
            Ok(Encoded { bytes, entry }) => Ok(Code { bytes, entry, emitter }),
            Err(Failure::Declined(reason)) => self.emit_with_cranelift(kernel, Some(reason)),
            Err(Failure::Error(error)) => Err(error),
        }
    }

    fn emit_with_cranelift(&self, kernel: &Kernel, declined: Option<Declined>) -> Result<Code, CodegenError> {
        if let Some(reason) = declined.filter(|_| !kernel.matrices.is_empty()) {
            return Err(CodegenError::NoFallback(reason));
        }
        let bytes = cranelift::emit(&*self.cranelift()?, kernel)?;
        Ok(Code { bytes, entry: 0, emitter: Emitter::Cranelift(declined) })
    }

    /// A kernel in Cranelift's IR.
    pub fn clif(&self, kernel: &Kernel) -> Result<String, CodegenError> {
        Ok(cranelift::translate(&*self.cranelift()?, kernel)?.display().to_string())
    }

    /// The assembly of what [`emit`](Self::emit) makes.
    pub fn assembly(&self, kernel: &Kernel) -> Result<String, CodegenError> {
        let mut listing = String::new();
        match self.emit_and_list(kernel, Some(&mut listing))?.emitter {
            Emitter::X86 | Emitter::Aarch64 => Ok(listing),
            Emitter::Cranelift(_) => cranelift::assembly(&*self.cranelift()?, kernel),
        }
    }
}
