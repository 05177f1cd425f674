//! The encodings inside a model file. Every access is checked, and none needs alignment.

mod flat;
pub(crate) mod flex;
pub(crate) mod options;
pub(crate) mod schema;

pub(crate) use flat::{File, Scalar, Table, Tables};
