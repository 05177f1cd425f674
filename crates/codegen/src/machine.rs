//! The processor that code is made for, and the choice of an emitter for each kernel.

use cranelift_codegen::isa::OwnedTargetIsa;
use fusenest_kernel::{Caches, Features, Kernel, Level, Target};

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

/// The processor that code is made for. It need not be this one: whoever runs code checks its features.
#[derive(Clone)]
pub struct Machine {
    level: Level,
    features: Features,
    caches: Caches,
    /// Always for this processor.
    cranelift: OwnedTargetIsa,
}

impl Machine {
    /// A processor on which code uses what `level` requires, and those of `features` that it allows.
    pub fn new(level: Level, features: Features, caches: Caches) -> Result<Self, CodegenError> {
        let features = level.required() | (features & level.allowed());
        Ok(Self { level, features, caches, cranelift: cranelift::host_isa(features)? })
    }

    /// The most that its code uses.
    pub fn level(&self) -> Level {
        self.level
    }

    /// What a processor needs to run its code.
    pub fn features(&self) -> Features {
        self.features
    }

    /// What the compiler should assume about it.
    pub fn target(&self) -> Target {
        // Cranelift has none of Arm's special forms, so it gets what x86's 128 bits get.
        let is_plain_arm = self.level == Level::Portable && self.features.contains(Features::NEON);
        let target = Target::new(self.features);
        let target = if is_plain_arm {
            Target { registers: target.registers, ..Target::new(Features::FMA) }
        } else {
            target
        };
        Target { caches: self.caches, ..target }
    }

    /// Cranelift's description of this processor.
    pub fn isa(&self) -> &OwnedTargetIsa {
        &self.cranelift
    }

    /// Compiles a kernel that has passed the verifier.
    pub fn emit(&self, kernel: &Kernel) -> Result<Code, CodegenError> {
        self.emit_and_list(kernel, None)
    }

    /// A native emitter adds its assembly to the `listing`.
    fn emit_and_list(&self, kernel: &Kernel, listing: Option<&mut String>) -> Result<Code, CodegenError> {
        let (emitter, native) = match self.level {
            Level::Portable => return self.emit_with_cranelift(kernel, None),
            Level::Avx2 | Level::AvxVnni | Level::Avx512 | Level::Amx => {
                (Emitter::X86, native::emit(&X86(self.features), kernel, listing))
            }
            Level::Neon | Level::Dot | Level::I8mm => {
                (Emitter::Aarch64, native::emit(&Aarch64(self.features), kernel, listing))
            }
        };
        match native {
            Ok(Encoded { bytes, entry }) => Ok(Code { bytes, entry, emitter }),
            Err(Failure::Declined(reason)) => self.emit_with_cranelift(kernel, Some(reason)),
            Err(Failure::Error(error)) => Err(error),
        }
    }

    fn emit_with_cranelift(&self, kernel: &Kernel, declined: Option<Declined>) -> Result<Code, CodegenError> {
        let is_foreign = self.features.contains(Features::NEON) != cfg!(target_arch = "aarch64");
        if let Some(reason) = declined.filter(|_| is_foreign || !kernel.matrices.is_empty()) {
            return Err(CodegenError::NoFallback(reason));
        }
        let bytes = cranelift::emit(&*self.cranelift, kernel)?;
        Ok(Code { bytes, entry: 0, emitter: Emitter::Cranelift(declined) })
    }

    /// A kernel in Cranelift's IR.
    pub fn clif(&self, kernel: &Kernel) -> Result<String, CodegenError> {
        Ok(cranelift::translate(&*self.cranelift, kernel)?.display().to_string())
    }

    /// The assembly of what [`emit`](Self::emit) makes.
    pub fn assembly(&self, kernel: &Kernel) -> Result<String, CodegenError> {
        let mut listing = String::new();
        match self.emit_and_list(kernel, Some(&mut listing))?.emitter {
            Emitter::X86 | Emitter::Aarch64 => Ok(listing),
            Emitter::Cranelift(_) => cranelift::assembly(&*self.cranelift, kernel),
        }
    }
}
