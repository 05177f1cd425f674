//! Chooses the reader of a file by its content.

use std::path::Path;

use fusenest_graph::{Limits, SharedBytes};
use fusenest_import::Imported;

use crate::{Error, Model};

impl Model {
    /// For fusenest's own benchmark: [`load_member`](Self::load_member), once the file has been read.
    #[doc(hidden)]
    pub fn load_read(
        bytes: Vec<u8>,
        path: &Path,
        member: Option<&str>,
        limits: &Limits,
    ) -> Result<Self, Error> {
        Self::import(ModelFile { bytes: FileBytes::Shared(bytes.into()), path: Some(path), member }, limits)
    }
}

/// A file to import, and which of its models.
pub(crate) struct ModelFile<'a> {
    pub bytes: FileBytes<'a>,
    /// Its folder may hold more weights.
    pub path: Option<&'a Path>,
    pub member: Option<&'a str>,
}

pub(crate) enum FileBytes<'a> {
    /// Constants are copied out of these.
    Borrowed(&'a [u8]),
    /// Constants are views of these.
    Shared(SharedBytes),
}

impl ModelFile<'_> {
    pub fn import(self, limits: &Limits) -> Result<Imported, Error> {
        let Self { bytes, path, member } = self;
        let is_onnx = |bytes: &[u8]| member.is_none() && fusenest_onnx::is_model(bytes);
        match bytes {
            FileBytes::Borrowed(bytes) if is_onnx(bytes) => onnx(&bytes.to_vec().into(), path, limits),
            FileBytes::Shared(bytes) if is_onnx(&bytes) => onnx(&bytes, path, limits),
            FileBytes::Borrowed(bytes) => tflite(bytes, &SharedBytes::default(), member, limits),
            FileBytes::Shared(bytes) => tflite(&bytes, &bytes, member, limits),
        }
    }
}

fn tflite(
    bytes: &[u8],
    shared: &SharedBytes,
    member: Option<&str>,
    limits: &Limits,
) -> Result<Imported, Error> {
    use fusenest_tflite::ImportError;
    fusenest_tflite::import_member(bytes, shared, member, limits).map_err(|error| match error {
        ImportError::Limit(_) | ImportError::OutOfMemory(_) => Error::Limit(error.to_string()),
        ImportError::SeveralModels { ref names } => {
            Error::SeveralModels { names: names.clone(), listing: error.to_string() }
        }
        ImportError::NoSuchModel { .. } => Error::NotFound(error.to_string()),
        _ => Error::Invalid(error.to_string()),
    })
}

fn onnx(bytes: &SharedBytes, path: Option<&Path>, limits: &Limits) -> Result<Imported, Error> {
    use fusenest_onnx::ImportError;
    fusenest_onnx::import(bytes, path, limits).map_err(|error| match &error {
        ImportError::Limit(_) | ImportError::OutOfMemory(_) => Error::Limit(error.to_string()),
        ImportError::Operator(fault) => Error::in_model(&fault.error, fault),
        _ => Error::Invalid(error.to_string()),
    })
}
