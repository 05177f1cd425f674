//! The native part of fusenest's Python module.
//!
//! It speaks of tensors by their indices in the file, and passes their contents as copied bytes.
//! LiteRT's interface is built on it in Python, and `_native.pyi` declares it.

mod instance;
mod model;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<instance::Instance>()?;
    module.add_class::<instance::State>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<model::Signature>()?;
    module.add_class::<model::Subgraph>()?;
    module.add_class::<model::Tensor>()
}

/// An error's message, followed by that of its cause.
fn message(error: &fusenest::Error) -> String {
    match std::error::Error::source(error) {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}

/// LiteRT raises `ValueError` for a model that it cannot read.
fn value_error(error: fusenest::Error) -> PyErr {
    pyo3::exceptions::PyValueError::new_err(message(&error))
}

/// LiteRT raises `RuntimeError` for a model that it cannot run.
fn runtime_error(error: fusenest::Error) -> PyErr {
    pyo3::exceptions::PyRuntimeError::new_err(message(&error))
}
