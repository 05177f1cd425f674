//! The exported functions, by the object that they work on.
//!
//! An object's pointer arrives as an `Option<&T>` or an `Option<Box<T>>`, which C passes alike. The crate's
//! contract is what makes those references valid.

mod delegate;
mod interpreter;
mod model;
mod options;
mod signature;
mod tensor;

use std::ffi::{CStr, c_char, c_int};

/// The `length` elements at `start`, unless that is null or the length negative.
///
/// # Safety
///
/// A `start` that is not null leads to that many elements, which outlive the result.
unsafe fn array<'a, T>(start: *const T, length: impl TryInto<usize>) -> Option<&'a [T]> {
    match length.try_into().ok()? {
        0 => Some(&[]),
        // SAFETY: The caller vouches for the elements.
        length => (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, length) }),
    }
}

/// # Safety
///
/// A `start` that is not null leads to a C string, which outlives the result.
unsafe fn string<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: The caller vouches for the string.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

/// The element at a position that C gives.
fn at<T>(elements: &[T], position: c_int) -> Option<&T> {
    elements.get(usize::try_from(position).ok()?)
}

/// The version of the API that is implemented, with fusenest's own as build metadata.
#[unsafe(no_mangle)]
extern "C" fn TfLiteVersion() -> *const c_char {
    concat!("2.17.0+fusenest.", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteExtensionApisVersion() -> *const c_char {
    TfLiteVersion()
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSchemaVersion() -> c_int {
    3
}
