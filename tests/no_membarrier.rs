//! A sandbox that refuses `membarrier`, which new Arm code needs.
//!
//! qemu has no seccomp, so this binary replaces the C library's `syscall` with one that refuses.

#![cfg(all(target_os = "linux", target_arch = "aarch64"))]
#![allow(unsafe_code, reason = "it makes system calls")]

use std::arch::asm;

use fusenest::{Backend, Error, Model, Options};

const MEMBARRIER: i64 = 283;
const EPERM: i64 = 1;

unsafe extern "C" {
    fn __errno_location() -> *mut i32;
}

/// On Arm Linux, variadic integers are passed as fixed ones are.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: i64, a: i64, b: i64, c: i64, d: i64, e: i64, f: i64) -> i64 {
    let mut result = -EPERM;
    // SAFETY: the caller's contract is that of the C library's function.
    unsafe {
        if number != MEMBARRIER {
            asm!("svc 0", in("x8") number, inout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f);
        }
        if (-4095..0).contains(&result) {
            *__errno_location() = -result as i32;
            return -1;
        }
    }
    result
}

#[test]
fn auto_falls_back_to_the_interpreter_and_says_so() {
    let model = Model::load("examples/digits/digits.tflite").unwrap();
    let program = model.compile(&Options::default()).unwrap();
    assert!(program.report().fallback.as_ref().is_some_and(|why| why.contains("membarrier")));
    assert!(matches!(model.compile(&Options::default().backend(Backend::Jit)), Err(Error::Unsupported(_))));
    let mut instance = program.instantiate().unwrap();
    instance.input_bytes_mut(0).unwrap().fill(0);
    instance.run().unwrap();
}
