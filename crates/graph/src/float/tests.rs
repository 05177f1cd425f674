//! The float functions beside those of `libm`.

use super::*;

const SPECIAL: [f32; 14] = [
    0.0,
    1e-45,
    f32::MIN_POSITIVE,
    0.5,
    1.0,
    1.5,
    2.0,
    3.0,
    5.0,
    16_777_215.0,
    1e30,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
];

/// Floats of every magnitude, as many again where the functions bend, and the special ones.
fn arguments(count: u32) -> impl Iterator<Item = f32> + Clone {
    let everywhere = (0..u32::MAX / 2).step_by((u32::MAX / count) as usize | 1).map(f32::from_bits);
    let near = (0..count / 2).map(move |i| (i as f32 / count as f32 * 21.0).powi(2));
    everywhere.chain(near).chain(SPECIAL).flat_map(|x| [x, -x])
}

/// Insists that all results are within one place of the expected ones, and all but `one_in` are equal to them.
fn compare<T: std::fmt::Debug>(name: &str, one_in: usize, results: impl Iterator<Item = (T, f32, f32)>) {
    let (mut all, mut unequal) = (0, 0);
    for (argument, found, expected) in results {
        all += 1;
        if found.to_bits() != expected.to_bits() && !(found.is_nan() && expected.is_nan()) {
            unequal += 1;
            let is_next = found.to_bits().abs_diff(expected.to_bits()) == 1;
            assert!(is_next, "{name} of {argument:?} is {found:e}, not {expected:e}");
        }
    }
    assert!(unequal <= all / one_in, "{name}: {unequal} of {all} differ");
}

#[test]
fn functions_are_nearly_always_correctly_rounded() {
    let check = |name, ours: fn(f32) -> f32, exact: fn(f64) -> f64| {
        compare(name, 30_000, arguments(100_000).map(|x| (x, ours(x), exact(x.into()) as f32)));
    };
    check("exp", exp, libm::exp);
    check("log", log, libm::log);
    check("sin", sin, libm::sin);
    check("cos", cos, libm::cos);
    check("erfc", functions::erfc, libm::erfc);
}

#[test]
fn the_sine_keeps_its_digits_near_its_zeros() {
    let zeros = (1..50_000).map(|half| (f64::from(half) * std::f64::consts::PI) as f32);
    compare("sin", 30_000, zeros.map(|x| (x, sin(x), libm::sin(x.into()) as f32)));
}

#[test]
fn tanh_and_elu_round_as_the_c_library_does() {
    let stepwise = |x: f32| {
        let t = libm::expm1f(if x.abs() < 1.0 { -2.0 } else { 2.0 } * x.abs());
        if x.abs() < 1.0 { -t / (t + 2.0) } else { 1.0 - 2.0 / (t + 2.0) }.copysign(x)
    };
    compare("tanh", usize::MAX, arguments(200_000).map(|x| (x, tanh(x), stepwise(x))));
    let negative = arguments(200_000).filter(|&x| x < 0.0);
    compare("elu", usize::MAX, negative.map(|x| (x, elu(x), libm::expm1f(x))));
}

fn pairs() -> impl Iterator<Item = (f32, f32)> {
    arguments(200).flat_map(|a| arguments(200).map(move |b| (a, b)))
}

#[test]
fn powers() {
    compare("pow", 30_000, pairs().map(|(a, b)| ((a, b), pow(a, b), libm::pow(a.into(), b.into()) as f32)));
}

#[test]
fn remainders_are_exact() {
    let exact = |a: f32, b: f32| match a % b {
        rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    };
    compare("floor_mod", usize::MAX, pairs().map(|(a, b)| ((a, b), floor_mod(a, b), exact(a, b))));
}

fn fusing_changes_no_exponential(step: usize) {
    // Nearer to zero both give 1.
    let magnitudes = (2f32.powi(-30).to_bits()..=EXP_LIMIT.to_bits()).step_by(step).map(f32::from_bits);
    for x in magnitudes.flat_map(|x| [x, -x]) {
        assert_eq!(exp_up_to_limit(x, true).to_bits(), exp(x).to_bits(), "{x}");
    }
}

#[test]
fn fusing_changes_no_exponential_of_a_sample() {
    fusing_changes_no_exponential(9973);
}

#[test]
#[ignore = "takes an optimized build"]
fn fusing_changes_no_exponential_at_all() {
    fusing_changes_no_exponential(1);
}
