//! A graph drawn from the fuzzer's bytes gives the same results compiled as interpreted.

#![no_main]

use fusenest_testing::{Case, Dice, Family};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let case = Case::draw(Dice::from_bytes(bytes), Family::ALL);
    if let Err(problem) = case.check() {
        panic!("{problem}\n{case}");
    }
});
