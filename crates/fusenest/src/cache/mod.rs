//! What a model keeps of its compilations, so that a new shape is cheap and a known one free.
//!
//! | What | Found by | Kept |
//! |---|---|---|
//! | Programs, and the code of deferred regions | Options and shapes | Within most of the budget |
//! | The code of kernels | Their contents | Within the rest |
//! | Folded constants and packed weights | What they are made of | Until the budget has driven out all that use them |

mod shelf;

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fusenest_codegen::{Code, CodegenError, Machine};
use fusenest_compiler::WeightStore;
use fusenest_kernel::{Kernel, Processor};
use fusenest_prepare::Folds;
use fusenest_runtime::constant_pages;
use rustc_hash::FxBuildHasher;

use self::shelf::Shelf;
use crate::engine::{Compiled, Occasion};
use crate::instance::Variables;
use crate::program::Contents;
use crate::{Error, Instance, Model, Options, Program};

/// Some hundred programs of a large model.
const DEFAULT_BUDGET: usize = 256 << 20;

/// Kernels get one part in so many of the budget.
const KERNELS_PART: usize = 8;

pub(crate) struct Caches {
    pub folds: Arc<Folds>,
    pub weights: WeightStore,
    programs: Mutex<Shelf<Kept>>,
    kernels: Mutex<Shelf<Emitted>>,
}

enum Kept {
    Program(Arc<Contents>),
    /// No code means that it is interpreted.
    Region(Occasion, Option<Arc<Compiled>>),
}

struct Emitted {
    processor: Processor,
    kernel: Arc<Kernel>,
    code: Arc<Code>,
}

fn locked<T>(shelf: &Mutex<T>) -> MutexGuard<'_, T> {
    shelf.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Default for Caches {
    fn default() -> Self {
        let (programs, kernels) = (Mutex::new(Shelf::new(0)), Mutex::new(Shelf::new(0)));
        let caches =
            Self { folds: Arc::default(), weights: WeightStore::new(constant_pages), programs, kernels };
        caches.set_budget(DEFAULT_BUDGET);
        caches
    }
}

impl Caches {
    fn set_budget(&self, bytes: usize) {
        locked(&self.programs).set_budget(bytes - bytes / KERNELS_PART);
        locked(&self.kernels).set_budget(bytes / KERNELS_PART);
        locked(&self.kernels).trim();
        self.trim();
    }

    fn trim(&self) {
        if locked(&self.programs).trim() {
            self.weights.trim();
            self.folds.trim();
        }
    }

    /// What `compile` gives, and the bytes of the constants that it adds. The first of its kind adds the weights,
    /// which all its `relatives` share, and which don't count. What a later one adds depends on its shapes.
    fn with_constants<T>(
        &self,
        is_relative: impl Fn(&Kept) -> bool,
        compile: impl FnOnce() -> T,
    ) -> (T, usize) {
        let bytes = || self.folds.bytes() + self.weights.bytes();
        let before = locked(&self.programs).items().any(is_relative).then(bytes);
        let compiled = compile();
        self.folds.trim();
        (compiled, before.map_or(0, |before| bytes().saturating_sub(before)))
    }

    fn keep(&self, fingerprint: u64, item: Kept, bytes: usize) {
        locked(&self.programs).add(fingerprint, item, bytes);
        self.trim();
    }

    /// What has become of a deferred region on this occasion, if that is known.
    pub fn find_region(&self, occasion: &Occasion) -> Option<Option<Arc<Compiled>>> {
        locked(&self.programs).find(FxBuildHasher.hash_one(occasion), |kept| match kept {
            Kept::Region(known, code) if known == occasion => Some(code.clone()),
            _ => None,
        })
    }

    /// Keeps what `compile` makes of it, unless that has run out of memory, which may pass.
    pub fn make_region(
        &self,
        occasion: Occasion,
        compile: impl FnOnce() -> Option<Result<Compiled, Error>>,
    ) -> Option<Arc<Compiled>> {
        let is_relative =
            |kept: &Kept| matches!(kept, Kept::Region(known, Some(_)) if known.is_of(&occasion));
        let (code, constants) = self.with_constants(is_relative, compile);
        let code =
            match code.transpose().inspect_err(|error| tracing::warn!("a region is interpreted: {error}")) {
                Err(Error::Limit(_)) => return None,
                code => code.unwrap_or_default().map(Arc::new),
            };
        let bytes = occasion.bytes() + code.as_ref().map_or(0, |code| code.own_bytes() + constants);
        self.keep(FxBuildHasher.hash_one(&occasion), Kept::Region(occasion, code.clone()), bytes);
        code
    }

    /// The code of each kernel. Only those that the cache lacks are emitted.
    pub fn emit(
        &self,
        machine: &Machine,
        kernels: &[Arc<Kernel>],
        threads: usize,
    ) -> Result<Vec<Arc<Code>>, CodegenError> {
        let processor = machine.processor();
        let fingerprints = Vec::from_iter(kernels.iter().map(|kernel| FxBuildHasher.hash_one(kernel)));
        let find = |(kernel, &fingerprint): (&Arc<Kernel>, &u64)| {
            let is_same = |known: &Emitted| known.processor == processor && known.kernel == *kernel;
            locked(&self.kernels).find(fingerprint, |known| is_same(known).then(|| Arc::clone(&known.code)))
        };
        let mut codes = Vec::from_iter(kernels.iter().zip(&fingerprints).map(find));
        let missing = Vec::from_iter((0..kernels.len()).filter(|&at| codes[at].is_none()));
        let emitted = machine.emit_all(&Vec::from_iter(missing.iter().map(|&at| &*kernels[at])), threads)?;

        let mut shelf = locked(&self.kernels);
        for (at, code) in missing.into_iter().zip(emitted) {
            let (kernel, code) = (Arc::clone(&kernels[at]), Arc::new(code));
            let bytes = size_of::<Code>() + code.bytes.capacity() + kernel.bytes();
            codes[at] = Some(Arc::clone(&code));
            shelf.add(fingerprints[at], Emitted { processor, kernel, code }, bytes);
        }
        shelf.trim();
        Ok(codes.into_iter().flatten().collect())
    }
}

impl Model {
    /// An instance of a program from the model's [cache](Self::set_cache_budget), which is compiled only if that lacks
    /// it. The instance can [go on](Instance::switch) with other shapes and signatures.
    pub fn instantiate(&self, options: &Options) -> Result<Instance, Error> {
        self.cached_program(options, &Variables::default())?.instantiate()
    }

    /// Sets how many bytes of programs and kernels the model keeps for later: 256 MiB by default. The least recently
    /// used go first. The weights that all programs of a signature share don't count.
    pub fn set_cache_budget(&self, bytes: usize) {
        self.0.caches.set_budget(bytes);
    }

    /// An estimate of the bytes that count against the [budget](Self::set_cache_budget).
    pub fn cached_bytes(&self) -> usize {
        let programs = locked(&self.0.caches.programs).bytes();
        programs + locked(&self.0.caches.kernels).bytes()
    }

    /// A program that can go on from these `variables`.
    pub(crate) fn cached_program(&self, options: &Options, variables: &Variables) -> Result<Program, Error> {
        let (caches, fingerprint) =
            (&self.0.caches, FxBuildHasher.hash_one((&options.signature, &options.input_shapes)));
        let found = locked(&caches.programs).find(fingerprint, |kept| match kept {
            Kept::Program(program) if program.options == *options && variables.suit(program) => {
                Some(Arc::clone(program))
            }
            _ => None,
        });
        if let Some(contents) = found {
            return Ok(Program { contents, model: self.clone() });
        }
        let is_relative =
            |kept: &Kept| matches!(kept, Kept::Program(it) if it.options.signature == options.signature);
        let premises = variables.premises(&self.0.module.variables);
        let (program, constants) =
            caches.with_constants(is_relative, || Program::new(self, options, premises));
        let program = program?;
        caches.keep(
            fingerprint,
            Kept::Program(Arc::clone(&program.contents)),
            program.contents.own_bytes() + constants,
        );
        Ok(program)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_emitted_once_for_all_programs() {
        let model = Model::load("examples/echo/echo.tflite").unwrap();
        let emitted_for = |options: Options| {
            let before = locked(&model.0.caches.kernels).items().count();
            let kernels = model.compile(&options.signature("decode")).unwrap().report().kernels;
            (locked(&model.0.caches.kernels).items().count() - before, kernels)
        };
        let (emitted, kernels) = emitted_for(Options::default());
        assert_eq!(emitted, kernels);
        let (emitted, kernels) = emitted_for(Options::default().carry("keys", "keys"));
        assert!(2 * emitted < kernels, "{emitted} of {kernels}");
    }
}
