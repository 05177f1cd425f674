//! `TfLiteTensor*`.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};

use super::at;
use crate::report::Status;
use crate::tensor::{QuantizationParams, TYPES, Tensor};

#[unsafe(no_mangle)]
extern "C" fn TfLiteTypeGetName(code: c_int) -> *const c_char {
    at(&TYPES, code).map_or(c"Unknown type", |&(_, name)| name).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorType(tensor: Option<&Tensor>) -> c_int {
    tensor.map_or(0, |it| it.type_code)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorNumDims(tensor: Option<&Tensor>) -> i32 {
    tensor.map_or(-1, |it| it.dims().len() as i32)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorDim(tensor: Option<&Tensor>, axis: i32) -> i32 {
    tensor.and_then(|it| at(it.dims(), axis)).copied().unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorByteSize(tensor: Option<&Tensor>) -> usize {
    tensor.map_or(0, |it| it.bytes)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorData(tensor: Option<&Tensor>) -> *mut u8 {
    tensor.map_or(null_mut(), |it| it.data)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorName(tensor: Option<&Tensor>) -> *const c_char {
    tensor.map_or(null(), |it| it.name)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorQuantizationParams(tensor: Option<&Tensor>) -> QuantizationParams {
    tensor.map(|it| it.params).unwrap_or_default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteTensorCopyFromBuffer(
    tensor: Option<&Tensor>,
    source: *const u8,
    size: usize,
) -> Status {
    // SAFETY: The caller passes `size` bytes, and a tensor's data has as many as it says.
    tensor.map_or(Status::Error, |it| unsafe { copy(it, source, it.data, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteTensorCopyToBuffer(
    tensor: Option<&Tensor>,
    target: *mut u8,
    size: usize,
) -> Status {
    // SAFETY: The caller passes room for `size` bytes, and a tensor's data has as many as it says.
    tensor.map_or(Status::Error, |it| unsafe { copy(it, it.data, target, size) })
}

/// # Safety
///
/// If `size` is the tensor's, each pointer is null or leads to that many bytes. They may overlap.
unsafe fn copy(tensor: &Tensor, source: *const u8, target: *mut u8, size: usize) -> Status {
    if size != tensor.bytes || (size > 0 && (source.is_null() || target.is_null())) {
        return Status::Error;
    }
    // SAFETY: The caller vouches for both, and any pointer is good for no bytes.
    unsafe { target.copy_from(source, size) };
    Status::Ok
}
