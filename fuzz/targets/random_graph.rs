//! A graph or a wild node, drawn from the fuzzer's bytes, gives the same results compiled as interpreted.

#![no_main]

use fusenest_testing::{Case, Dice, Family, WildNode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let case = match bytes {
        [0xc0..=0xff, rest @ ..] => WildNode::draw(Dice::from_bytes(rest)).case(),
        _ => Some(Case::draw(Dice::from_bytes(bytes), Family::ALL)),
    };
    if let Some(case) = case
        && let Err(problem) = case.check()
    {
        panic!("{problem}\n{case}");
    }
});
