//! `TfLiteInterpreterOptions*`.

use std::ffi::{c_char, c_int, c_void};

use super::delegate::{self, FOREIGN_DELEGATE};
use crate::report::{Callback, Reporter, Status};

const OWN_KERNELS: &str = "fusenest compiles its own operators, and takes no kernels from the caller";

#[derive(Clone, Default)]
pub struct Options {
    threads: c_int,
    delegate_threads: c_int,
    pub reporter: Reporter,
    pub is_cancellable: bool,
    /// Why no interpreter can be made with these options. Their setters have no way to fail.
    pub refusal: Option<&'static str>,
}

impl Options {
    pub fn threads(&self) -> usize {
        self.threads.max(self.delegate_threads).max(1) as usize
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsCreate() -> Box<Options> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsCopy(options: Option<&Options>) -> Option<Box<Options>> {
    options.cloned().map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsDelete(_: Option<Box<Options>>) {}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsSetNumThreads(options: Option<&mut Options>, threads: i32) {
    if let Some(options) = options {
        options.threads = threads;
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsSetErrorReporter(
    options: Option<&mut Options>,
    callback: Option<Callback>,
    user_data: *mut c_void,
) {
    if let Some(options) = options {
        options.reporter = Reporter { callback, user_data };
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsEnableCancellation(
    options: Option<&mut Options>,
    enable: bool,
) -> Status {
    let Some(options) = options else { return Status::Error };
    options.is_cancellable = enable;
    Status::Ok
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsAddDelegate(options: Option<&mut Options>, delegate: *const c_void) {
    match (options, delegate::threads_of(delegate)) {
        (Some(options), Some(threads)) => options.delegate_threads = threads,
        (options, _) => refuse(options, FOREIGN_DELEGATE),
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsSetUseNNAPI(options: Option<&mut Options>, enable: bool) {
    if enable {
        refuse(options, FOREIGN_DELEGATE);
    }
}

/// No delegate ever runs, so none can fail.
#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsSetEnableDelegateFallback(_: Option<&mut Options>, _: bool) {}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsAddOperator(options: Option<&mut Options>, _: *const c_void) {
    refuse(options, OWN_KERNELS);
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsAddBuiltinOp(
    options: Option<&mut Options>,
    _code: c_int,
    _registration: *const c_void,
    _least_version: i32,
    _greatest_version: i32,
) {
    refuse(options, OWN_KERNELS);
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsAddCustomOp(
    options: Option<&mut Options>,
    _name: *const c_char,
    _registration: *const c_void,
    _least_version: i32,
    _greatest_version: i32,
) {
    refuse(options, OWN_KERNELS);
}

fn refuse(options: Option<&mut Options>, reason: &'static str) {
    if let Some(options) = options {
        options.refusal = Some(reason);
    }
}
