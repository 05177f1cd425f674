//! A plan with its kernels in executable memory.

use std::sync::Mutex;

use fusenest_codegen::Image;
use fusenest_kernel::VerifiedPlan;

use crate::chunk::KernelFunction;
use crate::code_memory::CodeMemory;
use crate::{LoadError, processor};

/// A plan that is ready to run. Any number of instances share one.
pub struct Executable {
    image: Image,
    functions: Vec<KernelFunction>,
    threads: usize,
    /// Only dropped. The mutex makes it `Sync`.
    _memory: Mutex<CodeMemory>,
}

impl Executable {
    /// Maps an image's code, if this processor can run it. Each run takes up to `threads` threads.
    pub fn new(image: Image, threads: usize) -> Result<Self, LoadError> {
        let (machine, plan) = (image.machine(), image.plan());
        if processor::features_among(machine.features()) != machine.features() {
            return Err(LoadError::MissingLevel(machine.level()));
        }
        let (memory, base) = CodeMemory::new(&image)?;
        let function = |offset: usize| {
            // SAFETY: an emitter put a function with this signature at this offset of the image.
            unsafe { std::mem::transmute::<*const u8, KernelFunction>(base.wrapping_add(offset)) }
        };
        let functions = (0..plan.kernels.len()).map(|kernel| function(image.entry(kernel))).collect();
        let threads = plan.parallelism().min(threads).max(1);
        Ok(Self { image, functions, threads, _memory: Mutex::new(memory) })
    }

    /// What it runs.
    pub fn plan(&self) -> &VerifiedPlan {
        self.image.plan()
    }

    /// The most threads that a run uses, each with scratch of its own.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Its plan and code.
    pub fn image(&self) -> &Image {
        &self.image
    }

    pub(crate) fn function(&self, kernel: usize) -> KernelFunction {
        self.functions[kernel]
    }
}
