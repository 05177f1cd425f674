//! Bounds on what a model may ask for.

use thiserror::Error;

use crate::TensorType;

/// Bounds on the memory and the time that a model may take. The defaults are well above real models.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of a model file, and of all that is unpacked from it.
    pub file_bytes: u64,
    /// The bytes of one tensor.
    pub tensor_bytes: u64,
    /// The bytes of all tensors that exist at one time.
    pub memory_bytes: u64,
    /// The operators of a model, over all its subgraphs.
    pub operators: u64,
    /// How deep subgraphs may call each other, and archives may lie in a bundle.
    pub nesting: u64,
    /// The iterations of all loops in one run.
    pub loop_iterations: u64,
    /// The elementary steps of one run: about one for each element read or written, and each product.
    pub work: u64,
    /// Those of the steps that the interpreter takes, which is far slower.
    pub interpreted_work: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            file_bytes: 8 << 30,
            tensor_bytes: 2 << 30,
            memory_bytes: 16 << 30,
            operators: 250_000,
            nesting: 32,
            loop_iterations: 1_000_000,
            work: 100_000_000_000_000,
            interpreted_work: 2_000_000_000_000,
        }
    }
}

/// One field of [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is described in `Limits`")]
pub enum Limit {
    FileBytes,
    TensorBytes,
    MemoryBytes,
    Operators,
    Nesting,
    LoopIterations,
    Work,
    InterpretedWork,
}

/// A model asks for more than its [`Limits`] allow.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[error("{needed} {unit} exceed the limit `{name}` of {allowed}")]
pub struct LimitError {
    name: &'static str,
    unit: &'static str,
    needed: u64,
    allowed: u64,
}

impl Limits {
    /// Each limit with its name, for front ends that take them as text.
    pub fn fields_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut u64)> {
        [
            ("file_bytes", &mut self.file_bytes),
            ("tensor_bytes", &mut self.tensor_bytes),
            ("memory_bytes", &mut self.memory_bytes),
            ("operators", &mut self.operators),
            ("nesting", &mut self.nesting),
            ("loop_iterations", &mut self.loop_iterations),
            ("work", &mut self.work),
            ("interpreted_work", &mut self.interpreted_work),
        ]
        .into_iter()
    }

    /// Fails if `needed` is above `limit`.
    #[doc(hidden)]
    pub fn check(&self, limit: Limit, needed: impl TryInto<u64>) -> Result<(), LimitError> {
        let (name, unit, allowed) = match limit {
            Limit::FileBytes => ("file_bytes", "bytes of model", self.file_bytes),
            Limit::TensorBytes => ("tensor_bytes", "bytes in one tensor", self.tensor_bytes),
            Limit::MemoryBytes => ("memory_bytes", "bytes of memory", self.memory_bytes),
            Limit::Operators => ("operators", "operators", self.operators),
            Limit::Nesting => ("nesting", "levels of nesting", self.nesting),
            Limit::LoopIterations => ("loop_iterations", "loop iterations", self.loop_iterations),
            Limit::Work => ("work", "steps of work", self.work),
            Limit::InterpretedWork => {
                ("interpreted_work", "steps of interpreted work", self.interpreted_work)
            }
        };
        let needed = needed.try_into().unwrap_or(u64::MAX);
        if needed > allowed { Err(LimitError { name, unit, needed, allowed }) } else { Ok(()) }
    }

    /// Fails if a tensor of this type is too large. An empty one counts as if its empty axes had
    /// size 1, so that no product of its sizes overflows and no loop over them is endless.
    #[doc(hidden)]
    pub fn check_tensor(&self, ty: &TensorType) -> Result<(), LimitError> {
        let bytes = ty.shape.iter().fold(ty.dtype.size(), |bytes, &size| bytes.saturating_mul(size.max(1)));
        self.check(Limit::TensorBytes, bytes)
    }
}
