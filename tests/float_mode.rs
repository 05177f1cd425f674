//! Callers whose thread rounds otherwise, flushes subnormals or traps.

#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#![allow(unsafe_code, reason = "the mode is a register")]

use std::arch::asm;

use fusenest::{Backend, DType, GraphBuilder, Model, Options, Output, TensorType, f16};

/// Rounding to zero and upwards, flushing subnormals, and trapping on everything.
#[cfg(target_arch = "x86_64")]
const MODES: [u64; 4] = [0x7f80, 0x5f80, 0x9fc0, 0];
/// Rounding to zero and upwards, flushing subnormals, and one NaN for all.
#[cfg(target_arch = "aarch64")]
const MODES: [u64; 4] = [3 << 22, 1 << 22, 1 << 24, 1 << 25];

#[cfg(target_arch = "x86_64")]
fn swap_mode(new: u64) -> u64 {
    let (new, mut old) = (new as u32, 0_u32);
    // SAFETY: the test does no arithmetic of its own in another mode.
    unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new) };
    u64::from(old & !0x3f)
}

#[cfg(target_arch = "aarch64")]
fn swap_mode(new: u64) -> u64 {
    let old;
    // SAFETY: the test does no arithmetic of its own in another mode.
    unsafe { asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) new) };
    old
}

fn is_the_same_in_every_mode<T: PartialEq>(work: impl Fn() -> T) {
    let expected = work();
    for mode in MODES {
        let usual = swap_mode(mode);
        let found = work();
        assert_eq!(swap_mode(usual), mode, "the caller's mode is restored");
        assert!(found == expected, "mode {mode:#x}");
    }
}

/// The outputs' bytes and the bits of their real values.
fn results(model: &Model, options: &Options, input: &[f32]) -> Vec<(Vec<u8>, Vec<u32>)> {
    let mut instance = model.compile(options).unwrap().instantiate().unwrap();
    instance.quantize_input(0, input).unwrap();
    instance.run().unwrap();
    let views = (0..instance.program().outputs().len()).map(|index| instance.output_view(index).unwrap());
    views
        .map(|view| (view.bytes().to_vec(), view.dequantize().into_iter().map(f32::to_bits).collect()))
        .collect()
}

#[test]
fn a_file_loads_compiles_and_runs_alike() {
    let image: Vec<f32> = (0..64).map(|i| (i * 37 % 64) as f32 / 63.0).collect();
    for backend in [Backend::Jit, Backend::Interpreter] {
        is_the_same_in_every_mode(|| {
            let model = Model::load("examples/digits/digits.tflite").unwrap();
            results(&model, &Options::default().backend(backend).keep_intermediates(true), &image)
        });
    }
}

#[test]
fn workers_and_folded_constants_round_to_nearest_and_keep_subnormals() {
    const ELEMENTS: usize = 1 << 18;
    let input: Vec<f32> = (0..ELEMENTS).map(|i| (i as f32 + 0.1) * [1e-5, 1e-42][i % 2]).collect();
    let model = || {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", TensorType::new(DType::F32, [ELEMENTS]));
        let tiny = graph.constant(TensorType::new(DType::F16, [1]), &[f16::from_bits(3)]).unwrap();
        let tiny = graph.dequantize(tiny).unwrap();
        let factor = graph.constant(TensorType::new(DType::F32, [1]), &[0.7_f32]).unwrap();
        let folded = graph.mul_with(tiny, factor, Output::default()).unwrap();
        let y = (0..8).fold(x, |y, _| graph.mul(y, factor).unwrap());
        graph.output("y", y).unwrap();
        graph.output("folded", folded).unwrap();
        Model::from_graph(graph).unwrap()
    };
    for backend in [Backend::Jit, Backend::Interpreter] {
        is_the_same_in_every_mode(|| {
            results(&model(), &Options::default().backend(backend).threads(3), &input)
        });
    }
}
