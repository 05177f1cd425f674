//! The errors that `docs/operators.md` states for float functions.

use fusenest_graph::op::{Activation, BinaryOp, UnaryOp};
use fusenest_graph::{DType, Op, Tensor, TensorType, float};
use fusenest_kernel::{Level, Target};
use fusenest_testing::{Setup, Sketch, targets};

use crate::{float32, floats};

/// Floats of every magnitude, many more where the functions bend, and the special ones.
fn arguments() -> Vec<f32> {
    let everywhere = (0..=u32::MAX).step_by(50_021).map(f32::from_bits);
    let near = (0..60_000).flat_map(|i| [i as f32 / 577.0, i as f32 / 9973.0]);
    let special =
        [0.0, 1.0, 1e-45, f32::MIN_POSITIVE, 88.722_83, 88.722_84, f32::MAX, f32::INFINITY, f32::NAN];
    everywhere.chain(near.chain(special).flat_map(|x| [x, -x])).collect()
}

/// Insists that the error is at most `bound` times the `unit` of the argument and the true result.
fn check(op: UnaryOp, exact: fn(f64) -> f64, bound: f64, unit: fn(f32, f32) -> f32) {
    let arguments = arguments();
    let mut sketch = Sketch::new(0);
    let x = sketch.input(floats(&[arguments.len()], &arguments));
    sketch.apply(Op::Unary(op), &[x], &float32(&[]));
    let case = sketch.finish(0.0);
    for Setup { name: target, options, .. } in targets() {
        let outputs = case.outputs(&options).unwrap();
        let errors = arguments.iter().zip(outputs[0].view::<f32>()).map(|(&x, &found)| {
            let (real, reference) = (exact(x.into()), float::unary(op, x));
            if !reference.is_finite() || x == 0.0 {
                let is_same =
                    found.to_bits() == reference.to_bits() || (found.is_nan() && reference.is_nan());
                assert!(is_same, "{op:?} of {x} on {target} is {found}, not {reference}");
                return (0.0, x);
            }
            ((f64::from(found) - real).abs() / f64::from(unit(x, real as f32)), x)
        });
        let (worst, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!("{op:?} on {target}: {worst:e} at {x}");
        assert!(worst <= bound, "{op:?} of {x} on {target} is off by {worst}");
    }
}

fn last_place(_: f32, result: f32) -> f32 {
    result.abs() - result.abs().next_down()
}

fn argument(x: f32, _: f32) -> f32 {
    x.abs().max(f32::MIN_POSITIVE)
}

#[test]
fn exp() {
    check(UnaryOp::Exp, f64::exp, 2.0, last_place);
}

#[test]
fn log() {
    check(UnaryOp::Log, f64::ln, 2.0, last_place);
}

#[test]
fn elu() {
    check(UnaryOp::Elu, |x| if x < 0.0 { x.exp_m1() } else { x }, 2.0, last_place);
}

#[test]
fn tanh() {
    check(UnaryOp::Tanh, f64::tanh, 3.0, last_place);
}

#[test]
fn logistic() {
    check(UnaryOp::Logistic, |x| 1.0 / (1.0 + (-x).exp()), 3.0, last_place);
}

#[test]
fn sine_and_cosine() {
    check(UnaryOp::Sin, libm::sin, 2e-7, |x, _| argument(x, 0.0).min(1.0));
    check(UnaryOp::Cos, libm::cos, 2e-7, |_, _| 1.0);
}

#[test]
fn a_large_angle_changes_no_other_sine() {
    let [moderate, with_large] = [0.0, 1e30].map(|last| {
        let angles = Vec::from_iter((0..1000).map(|i| i as f32 * 16.3).chain([last]));
        let mut sketch = Sketch::new(0);
        let x = sketch.input(floats(&[angles.len()], &angles));
        sketch.apply(Op::Unary(UnaryOp::Sin), &[x], &float32(&[]));
        sketch.finish(0.0).outputs(&targets()[0].options).unwrap()[0].view::<f32>().to_vec()
    });
    assert_eq!(moderate[..1000], with_large[..1000]);
    assert_eq!(with_large[1000], float::sin(1e30));
    let is_approximate = |i: usize| moderate[i] != float::sin(i as f32 * 16.3);
    assert!((0..1000).any(is_approximate), "the short polynomial is not used");
}

#[test]
fn gelu() {
    let exact = |x: f64| 0.5 * x * libm::erfc(-x / 2f64.sqrt());
    check(UnaryOp::Gelu { approximate: false }, exact, 2e-7, argument);
}

#[test]
fn gelu_by_tanh() {
    let exact =
        |x: f64| 0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh());
    check(UnaryOp::Gelu { approximate: true }, exact, 2e-7, argument);
}

#[test]
fn the_logarithm_of_a_subnormal_probability_is_finite() {
    for op in [Op::Softmax { beta: 1.0 }, Op::Unary(UnaryOp::Logistic)] {
        let mut sketch = Sketch::new(0);
        let x = sketch.input(floats(&[4], &[0.0, -90.3, -96.0, f32::NEG_INFINITY]));
        let probabilities = sketch.apply(op, &[x], &float32(&[]));
        sketch.apply(Op::Unary(UnaryOp::Log), &[probabilities], &float32(&[]));
        crate::check(&sketch.finish(1e-3));
    }
}

#[test]
fn functions_that_integers_depend_on_have_the_interpreters_bits() {
    use UnaryOp::{Cos, Elu, Exp, Gelu, Log, Logistic, Sin, Tanh};
    let mut arguments = arguments();
    let special = arguments.split_off(arguments.len() - 18);
    let arguments = Vec::from_iter(arguments.into_iter().step_by(11).chain(special));
    let mut sketch = Sketch::new(0);
    let x = sketch.input(floats(&[arguments.len()], &arguments));
    for op in
        [Cos, Elu, Exp, Gelu { approximate: false }, Gelu { approximate: true }, Log, Logistic, Sin, Tanh]
    {
        sketch.apply(Op::Unary(op), &[x], &float32(&[]));
    }
    crate::check(&sketch.finish_exact());
}

#[test]
fn powers_and_remainders_have_the_interpreters_bits() {
    let magnitudes = [0.0, 1e-45, 0.3, 0.5, 1.0, 2.0, 2.2, 3.0, 7.0, 4097.0, 1e30, f32::INFINITY, f32::NAN];
    let values = magnitudes.map(|x| [x, -x]).concat();
    for op in [BinaryOp::Pow, BinaryOp::FloorMod].map(|op| Op::Binary(op, Activation::None)) {
        let mut sketch = Sketch::new(0);
        let [a, b] =
            [[values.len(), 1], [1, values.len()]].map(|shape| sketch.input(floats(&shape, &values)));
        sketch.apply(op.clone(), &[a, b], &float32(&[]));
        for constant in [2.0, 3.0, -1.0, 0.5, -0.5, 2.2] {
            let b = sketch.constant(floats(&[], &[constant]));
            sketch.apply(op.clone(), &[a, b], &float32(&[]));
        }
        crate::check(&sketch.finish(0.0));
    }
}

#[test]
fn functions_of_float16_have_the_interpreters_bits_without_double_precision() {
    let halves = Vec::from_iter((0..=u16::MAX).map(half::f16::from_bits));
    let (mut sketch, ty) = (Sketch::new(0), TensorType::new(DType::F16, [halves.len()]));
    let x = sketch.input(Tensor::from_slice(ty.clone(), &halves).unwrap());
    use UnaryOp::{Cos, Elu, Exp, Log, Logistic, Rsqrt, Sin, Tanh};
    for op in [Cos, Elu, Exp, Log, Logistic, Rsqrt, Sin, Tanh] {
        sketch.apply(Op::Unary(op), &[x], &ty);
    }
    let case = sketch.finish_exact();
    crate::check(&case);
    let text = crate::listing(&case, Target::BASELINE, 1);
    assert!(!text.contains("f64") && !text.contains("sqrt"));
}

#[test]
fn the_exact_exponential_fuses_its_multiply_adds() {
    let mut sketch = Sketch::new(0);
    let x = sketch.any_input(float32(&[5000]));
    sketch.apply(Op::Unary(UnaryOp::Exp), &[x], &float32(&[]));
    let case = sketch.finish_exact();
    crate::check(&case);
    let code = crate::assembly(&case, Level::Avx512);
    assert!(code.matches("vfmadd213pd").count() >= 5 * 8, "five steps of eight vectors:\n{code}");
    assert!(!crate::listing(&case, Target::BASELINE, 1).contains("muladd"));
}
