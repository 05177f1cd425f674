//! A process that may not make memory executable. The ban lasts, so this test has a binary to itself.

#![cfg(target_os = "linux")]
#![allow(unsafe_code, reason = "the ban is a system call")]

use std::ffi::{c_int, c_ulong};

use fusenest::{Backend, Model, Options};

unsafe extern "C" {
    fn prctl(option: c_int, ...) -> c_int;
}

const PR_SET_MDWE: c_int = 65;
const REFUSE_EXEC_GAIN: c_ulong = 1;

#[test]
fn auto_falls_back_to_the_interpreter_and_says_so() {
    let none: c_ulong = 0;
    // SAFETY: the call takes integers alone, and only restricts this process.
    let is_banned = unsafe { prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, none, none, none) } == 0;
    let model = Model::load("examples/digits/digits.tflite").unwrap();
    let program = model.compile(&Options::default()).unwrap();
    // Linux before 6.3 has no such ban, and then nothing may fall back.
    assert_eq!(
        program.report().fallback.as_ref().is_some_and(|why| why.contains("executable memory")),
        is_banned
    );
    assert_eq!(model.compile(&Options::default().backend(Backend::Jit)).is_err(), is_banned);
    let mut instance = program.instantiate().unwrap();
    instance.input_bytes_mut(0).unwrap().fill(0);
    instance.run().unwrap();
}
