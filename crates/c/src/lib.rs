//! fusenest behind LiteRT's C API. `include/fusenest.h` declares and documents each function.
//!
//! `api` has the exported functions. They turn pointers into references and hand over to safe code:
//! `interpreter` for the calls, and `tensor` for the structs that C reads.
//!
//! # Safety
//!
//! Every exported function has the same contract. A pointer is null, or is valid for what the header says
//! of it: an object that this library made and has not deleted, a C string, or an array of the given
//! length. Null is refused, not followed. While a call that changes an interpreter runs, nothing else touches
//! that interpreter's tensors.

#![allow(unsafe_code, non_snake_case, reason = "this is a C interface, with LiteRT's names")]

mod api;
mod interpreter;
mod report;
mod tensor;
