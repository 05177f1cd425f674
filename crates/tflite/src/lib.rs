//! The reader of `.tflite` and `.circle` files for [fusenest](https://docs.rs/fusenest).
//!
//! This crate is internal. Its items may change in any release.
//!
//! [`import`] takes any bytes. It finds the model in them (`container`), reads its tables with every
//! access checked (`file`), and turns them into a [`Module`] (`translate`). It checks the file's
//! structure only: whether an operator's types and shapes fit is for the graph's shape rules to say.

#![forbid(unsafe_code)]

mod container;
mod error;
mod file;
mod metadata;
mod translate;

use std::borrow::Cow;
use std::sync::Arc;

use fusenest_graph::{Limit, Limits, Module, Quantization, SharedBytes, TensorType};

pub use container::{AttachedFile, Format, read_c_array};
pub use error::{ImportError, TensorLabel};
pub use metadata::{Normalization, PortMetadata, TensorMetadata};

/// A model, with what its file says about it.
#[derive(Clone, Debug)]
pub struct Imported {
    /// The graphs, which keep the numbers of the file's subgraphs. Further ones may follow.
    pub module: Module,
    /// The kind of file.
    pub format: Format,
    /// The converter's note.
    pub description: String,
    /// Each metadata entry's name and bytes.
    pub metadata: Vec<(String, Vec<u8>)>,
    /// What the entry `TFLITE_METADATA` says.
    pub ports: PortMetadata,
    /// The members of the zip archive that follows the model, such as lists of labels.
    pub attached_files: Vec<AttachedFile>,
    /// The first subgraph's operators.
    pub operators: Vec<FileOperator>,
    /// For each subgraph of the file its tensors, which `Value::file_index` refers to.
    pub tensors: Vec<Vec<FileTensor>>,
}

/// A tensor as the file declares it.
#[derive(Clone, Debug)]
pub struct FileTensor {
    /// The name, which may be empty or repeated.
    pub name: Arc<str>,
    /// The type. An operator's result may have another shape than the one declared.
    pub ty: TensorType,
    /// The axes that the file marks as resizable.
    pub resizable_axes: Vec<usize>,
    /// The scales and zero points, even of floats.
    pub quantization: Option<Quantization>,
}

/// An operator as the file declares it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileOperator {
    /// Its name in the file format, or a custom operator's own.
    pub name: String,
    /// The indices of its inputs among the subgraph's tensors, with −1 for one that is omitted.
    pub inputs: Vec<i32>,
    /// The indices of its outputs.
    pub outputs: Vec<i32>,
}

/// Reads a `.tflite` or `.circle` file, a bundle with one model, or C source that holds one as an array.
/// Its constants are copied.
pub fn import(bytes: &[u8], limits: &Limits) -> Result<Imported, ImportError> {
    import_member(bytes, &SharedBytes::default(), None, limits)
}

/// Like [`import`], but a `member` picks one of a bundle's models, and constants that lie aligned in
/// `shared` are views of it.
pub fn import_member(
    bytes: &[u8],
    shared: &SharedBytes,
    member: Option<&str>,
    limits: &Limits,
) -> Result<Imported, ImportError> {
    limits.check(Limit::FileBytes, bytes.len())?;
    let translate = |format, bytes: &[u8], shared: &SharedBytes| {
        translate::model(&file::File::new(bytes, limits), format, shared.clone(), limits)
    };
    match container::find_model(bytes, member, limits)? {
        (format, Cow::Borrowed(model)) => translate(format, model, shared),
        (format, Cow::Owned(unpacked)) => {
            let unpacked = SharedBytes::from(unpacked);
            translate(format, &unpacked, &unpacked)
        }
    }
}
