//! Why a file is refused.

use std::fmt;

use fusenest_graph::{LimitError, Origin, quoted, shortened};

/// Why a file cannot be read as a model.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum ImportError {
    #[error("this is not a .tflite or .circle model: {0}")]
    NotAModel(&'static str),
    #[error("{0}")]
    Bundle(String),
    #[error("the bundle holds {}", listed(names))]
    SeveralModels { names: Vec<String> },
    #[error("there is no model {} in the bundle, which holds {}", quoted(wanted), listed(names))]
    NoSuchModel { wanted: String, names: Vec<String> },
    #[error("the C array cannot be read: line {line}: {problem}")]
    CArray { line: usize, problem: &'static str },
    #[error("the file is cut short or damaged: it has {size} bytes, but refers to byte {position}")]
    Truncated { size: usize, position: u64 },
    #[error("the file is damaged: {0}")]
    Damaged(String),
    #[error("the file has schema version {0}, and only version 3 can be read")]
    Version(u32),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error("{0} bytes cannot be allocated")]
    OutOfMemory(usize),
    #[error("{tensor} {problem}")]
    Tensor { tensor: TensorLabel, problem: String },
    #[error("{origin}: {cause}")]
    Operator { origin: Origin, cause: Box<Self> },
    /// What is wrong with an operator; the cause of an [`Operator`](Self::Operator).
    #[error("{0}")]
    Invalid(String),
}

/// The first of a bundle's models, for a message.
fn listed(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let mut shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
    if names.len() > SHOWN {
        shown.push("…".to_owned());
    }
    format!("{} model{}: {}", names.len(), if names.len() == 1 { "" } else { "s" }, shown.join(", "))
}

pub(crate) type Result<T, E = ImportError> = std::result::Result<T, E>;

impl ImportError {
    /// Names the operator at fault, unless the fault is the whole file's.
    pub(crate) fn at(self, origin: Origin) -> Self {
        match self {
            Self::Truncated { .. } | Self::Limit(_) | Self::OutOfMemory(_) => self,
            _ => Self::Operator { origin, cause: Box::new(self) },
        }
    }
}

/// How a message refers to one of the file's tensors.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorLabel {
    index: usize,
    name: String,
}

impl TensorLabel {
    pub(crate) fn new(index: usize, name: &str) -> Self {
        Self { index, name: shortened(name) }
    }

    pub(crate) fn error(self, problem: impl Into<String>) -> ImportError {
        ImportError::Tensor { tensor: self, problem: problem.into() }
    }
}

impl fmt::Display for TensorLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tensor {}", self.index)?;
        if self.name.is_empty() { Ok(()) } else { write!(f, " ({:?})", self.name) }
    }
}
