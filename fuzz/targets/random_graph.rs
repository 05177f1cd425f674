//! A graph or a wild node, drawn from the fuzzer's bytes, gives the same results compiled as interpreted.

#![no_main]

use fusenest::{Isa, Options};
use fusenest_testing::{Case, Dice, Family, WildNode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [kind, emitter, threads, script @ ..] = bytes else { return };
    let dice = Dice::from_bytes(script);
    let case = if kind % 4 == 3 { WildNode::draw(dice).case() } else { Some(Case::draw(dice, Family::ALL)) };
    // Cranelift is slow when it is instrumented, so it gets the smaller share.
    let isa = if emitter % 16 == 15 { Isa::Portable } else { Isa::Native };
    let options = Options::default().isa(isa).threads(usize::from(1 + threads % 3));
    if let Some(case) = case
        && let Err(problem) = case.check_options(&options)
    {
        panic!("{options:?}: {problem}\n{case}");
    }
});
