//! `TfLiteSignatureRunner*`.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};

use super::{array, at, string};
use crate::interpreter::{Interpreter, Port, Signature};
use crate::report::Status;
use crate::tensor::Tensor;

/// The caller deletes it before its interpreter.
struct Runner<'a> {
    interpreter: &'a Interpreter,
    signature: &'a Signature,
}

impl Runner<'_> {
    /// The index of the tensor that has this name among the `ports`.
    fn find(ports: &[Port], name: Option<&CStr>) -> Option<c_int> {
        ports.iter().find(|port| Some(&*port.name) == name).map(|port| port.tensor)
    }

    fn tensor(&self, ports: &[Port], name: Option<&CStr>) -> *mut Tensor {
        let Some(index) = Self::find(ports, name) else {
            let (key, name) = (&self.signature.key, name.unwrap_or_default());
            self.interpreter
                .reporter
                .report(&format!("signature {key:?} has no such input or output: {name:?}"));
            return null_mut();
        };
        self.interpreter.tensor(self.signature.subgraph, index)
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetSignatureCount(interpreter: Option<&Interpreter>) -> i32 {
    interpreter.map_or(0, |it| it.signatures.len() as i32)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetSignatureKey(
    interpreter: Option<&Interpreter>,
    position: i32,
) -> *const c_char {
    interpreter.and_then(|it| at(&it.signatures, position)).map_or(null(), |signature| signature.key.as_ptr())
}

/// Without a key, the first signature.
#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteInterpreterGetSignatureRunner(
    interpreter: Option<&Interpreter>,
    key: *const c_char,
) -> Option<Box<Runner<'_>>> {
    // SAFETY: The caller passes a C string.
    let (interpreter, key) = (interpreter?, unsafe { string(key) });
    let signature = interpreter.signatures.iter().find(|it| key.is_none_or(|key| key == &*it.key))?;
    Some(Box::new(Runner { interpreter, signature }))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerDelete(_: Option<Box<Runner>>) {}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerGetInputCount(runner: Option<&Runner>) -> usize {
    runner.map_or(0, |it| it.signature.inputs.len())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerGetOutputCount(runner: Option<&Runner>) -> usize {
    runner.map_or(0, |it| it.signature.outputs.len())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerGetInputName(runner: Option<&Runner>, position: i32) -> *const c_char {
    runner.and_then(|it| at(&it.signature.inputs, position)).map_or(null(), |port| port.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerGetOutputName(runner: Option<&Runner>, position: i32) -> *const c_char {
    runner.and_then(|it| at(&it.signature.outputs, position)).map_or(null(), |port| port.name.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteSignatureRunnerGetInputTensor(
    runner: Option<&Runner>,
    name: *const c_char,
) -> *mut Tensor {
    // SAFETY: The caller passes a C string.
    let name = unsafe { string(name) };
    runner.map_or(null_mut(), |it| it.tensor(&it.signature.inputs, name))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteSignatureRunnerGetOutputTensor(
    runner: Option<&Runner>,
    name: *const c_char,
) -> *mut Tensor {
    // SAFETY: The caller passes a C string.
    let name = unsafe { string(name) };
    runner.map_or(null_mut(), |it| it.tensor(&it.signature.outputs, name))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteSignatureRunnerResizeInputTensor(
    runner: Option<&Runner>,
    name: *const c_char,
    dims: *const c_int,
    rank: i32,
) -> Status {
    let Some(Runner { interpreter, signature }) = runner else { return Status::Error };
    // SAFETY: The caller passes a C string and `rank` sizes. Those are copied, since they may be the tensor's own.
    let (name, dims) = unsafe { (string(name), array(dims, rank).map(<[_]>::to_vec)) };
    interpreter.resize(signature.subgraph, Runner::find(&signature.inputs, name), dims.as_deref())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerAllocateTensors(runner: Option<&Runner>) -> Status {
    runner.map_or(Status::Error, |it| it.interpreter.allocate(it.signature.subgraph))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerInvoke(runner: Option<&Runner>) -> Status {
    runner.map_or(Status::Error, |it| it.interpreter.invoke(it.signature.subgraph))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerCancel(runner: Option<&Runner>) -> Status {
    runner.map_or(Status::Error, |it| it.interpreter.cancel())
}
