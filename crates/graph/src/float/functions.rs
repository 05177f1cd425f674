//! The transcendental functions, each defined once for the interpreter and for kernels.
//!
//! A definition is straight-line code over [`Float`]: no branch or table, and no fused multiply-add that changes a
//! result. The interpreter runs it on numbers, and the compiler runs it on expressions and vectorizes what comes out,
//! so the two agree in every bit.
//!
//! Most work in `f64` to about twelve digits and round once. That is the correctly rounded result for all but one
//! argument in some ten thousand, and so what good C libraries give. Each reduces its argument to a short interval,
//! on which a polynomial interpolates the function at Chebyshev's nodes. For one, `e^3 = 2^4.328 = 2^4 · 2^0.328`,
//! where the first factor is an exponent field and the second a polynomial.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

use super::{Float, Single};

/// The fraction bits of an `f64`, and the bias of its exponent.
const FRACTION_BITS: u32 = 52;
const BIAS: f64 = 1023.0;

/// From here on, the last place of an `f64` is 1. Adding it leaves a small integer in the low bits.
const WHOLE: f64 = (1u64 << FRACTION_BITS) as f64;

/// `(2^f − 1) / f` for `|f| ≤ ½`, from the constant term up.
const EXP2: [f64; 8] = [
    0.6931471805568324,
    0.24022650695888503,
    0.055504109063258665,
    0.00961812913523614,
    0.0013333478473685416,
    0.00015403475186530786,
    1.5303700711365693e-5,
    1.325080551750225e-6,
];

/// `log2((1 + s) / (1 − s)) / s` in powers of `s²`, for a quotient from `√½` to `√2`.
const LOG2: [f64; 6] = [
    2.8853900817778495,
    0.96179669411429,
    0.5770779420178984,
    0.412209293900603,
    0.31990375397287574,
    0.28293105400823265,
];

/// `sin(2πr) / r` in powers of `r²`, for `|r| ≤ ¼`.
#[allow(clippy::approx_constant, reason = "the first is fitted, and not quite 2π")]
const SINE: [f64; 7] = [
    6.28318530717927,
    -41.341702239903675,
    81.60524914901583,
    -76.70584754377326,
    42.058134871372054,
    -15.081483206893,
    3.6658551595639612,
];

/// `1 / 2π` as a sum. All parts but the last have 29 bits, so that their products with an `f32` are exact.
const TURN: [f64; 6] = [
    0.15915494272485375,
    3.6704158115630214e-10,
    5.690025167992954e-19,
    1.4703036846932608e-27,
    2.5867171752090537e-36,
    9.458140970740169e-46,
];

/// `erfc(a) · e^(a²)` is their quotient, up to [`ERFC_END`]. They are a least-squares fit.
const ERFC_NUMERATOR: [f64; 7] = [
    1.0,
    1.6123395028472627,
    1.2778434448224978,
    0.6094277912012503,
    0.1825508660321059,
    0.032628680696699594,
    0.00276444044745209,
];
const ERFC_DENOMINATOR: [f64; 8] = [
    1.0,
    2.7407186700589077,
    3.3704132910056503,
    2.4240660887729577,
    1.1091161933220022,
    0.32601181427320225,
    0.05783287307672792,
    0.00489984237046663,
];

/// From here on `erfc` rounds to zero.
const ERFC_END: f32 = 10.2;

/// Two to this power is far beyond what an `f32` holds, and far within what an `f64` does.
const HUGE_EXPONENT: f64 = 200.0;

/// `e` to this power is far beyond what an `f32` holds.
pub const EXP_LIMIT: f32 = (HUGE_EXPONENT * LN_2) as f32;

/// Below this, LiteRT takes `e^x` for the logistic function.
pub(super) const LOGISTIC_IS_EXP: f32 = -9.0;

fn rounded_twice<D: Float<f64>>(a: D, b: D, addend: D) -> D {
    a * b + addend
}

fn polynomial<D: Float<f64>>(x: D, coefficients: &[f64]) -> D {
    polynomial_by(rounded_twice, x, coefficients)
}

/// Horner's rule for the even and for the odd terms, whose chains run side by side.
fn polynomial_by<D: Float<f64>>(mul_add: impl Fn(D, D, D) -> D, x: D, coefficients: &[f64]) -> D {
    let square = x * x;
    let [even, odd] = [0, 1].map(|parity| {
        let terms = coefficients[parity..].iter().step_by(2).rev().map(|&coefficient| x.like(coefficient));
        terms.reduce(|higher, coefficient| mul_add(higher, square, coefficient)).unwrap_or(x)
    });
    mul_add(odd, x, even)
}

/// `2^z` for `|z|` up to [`HUGE_EXPONENT`].
fn exp2<D: Float<f64>>(mul_add: impl Fn(D, D, D) -> D, z: D) -> D {
    let biased = z + (WHOLE + BIAS);
    let fraction = z - (biased - (WHOLE + BIAS));
    let power = mul_add(polynomial_by(&mul_add, fraction, &EXP2), fraction, z.like(1.0));
    power * biased.shift_left(FRACTION_BITS)
}

/// `log2(x)` for a finite `x > 0`.
fn log2<D: Float<f64>>(x: D) -> D {
    let field = (x * SQRT_2).shift_right(FRACTION_BITS);
    let (exponent, power) = (field.or_bits(WHOLE) - (WHOLE + BIAS), field.shift_left(FRACTION_BITS));
    let s = (x - power) / (x + power);
    s * polynomial(s * s, &LOG2) + exponent
}

fn is_positive_and_finite<F: Single>(x: F) -> F::Mask {
    x.like(0.0).less(x) & x.less(x.like(f32::INFINITY))
}

/// `log`, unless `x` is zero, infinity, NaN or negative: then its logarithm to any base.
pub(super) fn or_special_log<N: From<f32>, F: Float<N>>(x: F, log: F) -> F {
    let [zero, infinity, least, nan] =
        [0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN].map(|value| x.like(value.into()));
    F::select(x.less(infinity), F::select(x.equal(zero), least, F::select(x.less(zero), nan, log)), x)
}

/// `e^x`.
pub fn exp<F: Single>(x: F) -> F {
    exp_up_to_limit(x.at_most(EXP_LIMIT), false)
}

/// `e^x` for `x` up to [`EXP_LIMIT`], with or without `fused` multiply-adds. The doubles differ in their last place,
/// but for no argument is that enough to give another `f32`. A test tries them all.
pub fn exp_up_to_limit<F: Single>(x: F, fused: bool) -> F {
    let mul_add =
        |a: F::Double, b, addend| if fused { a.mul_add(b, addend) } else { rounded_twice(a, b, addend) };
    F::narrow(exp2(mul_add, x.at_least(-EXP_LIMIT).widen() * LOG2_E))
}

/// The natural logarithm.
pub fn log<F: Single>(x: F) -> F {
    or_special_log(x, F::narrow(log2(x.widen()) * LN_2))
}

/// `e^x − 1` for `x ≤ 0`, and for `x` from 2 to 20.
///
/// The usual C libraries do not round this one correctly, and LiteRT's TANH and ELU show it. So it takes their steps,
/// in `f32`: `x = k · ln 2 + r`, and then a rational function for what `e^r − 1` has beyond `r`.
fn exp_minus_one<F: Single>(x: F) -> F {
    /// `ln 2` as a sum whose first part is so short that its product with `k` is exact.
    const LN_2: [f32; 2] = [0.693_138_1, 9.058_001e-6];
    /// `6/r · (coth(r/2) − 2/r)`, less 1, in powers of `r²/2` from the first.
    const COTH: [f32; 2] = [-0.033_333_212, 0.001_580_717];
    /// Like [`WHOLE`], with the bias of an `f32`'s exponent.
    const BIASED: f32 = (1 << 23) as f32 + 127.0;

    let x = x.at_least(-20.0);
    let k = (x.abs() * std::f32::consts::LOG2_E + 0.5).floor().times_sign_of(x);
    let (high, low) = (x - k * LN_2[0], k * LN_2[1]);
    let r = high - low;
    let lost = high - r - low;
    let (half, one) = (r * 0.5, x.like(1.0));
    let half_square = r * half;
    let series = half_square * (half_square * COTH[1] + COTH[0]) + 1.0;
    let t = x.like(3.0) - series * half;
    let correction = half_square * ((series - t) / (x.like(6.0) - r * t));
    let rest = r - (r * (correction - lost) - lost - half_square);
    let [power, inverse] = [k, -k].map(|k| (k + BIASED).shift_left(23));
    F::select(k.less(-one), (rest + 1.0) * power - 1.0, (rest + (one - inverse)) * power)
}

/// The hyperbolic tangent, with the intermediate roundings of the usual C libraries.
pub fn tanh<F: Single>(x: F) -> F {
    let twice = (x.abs() * 2.0).at_most(20.0);
    let is_small = twice.less(x.like(2.0));
    let t = exp_minus_one(F::select(is_small, -twice, twice));
    let quotient = F::select(is_small, t.abs(), x.like(2.0)) / (t + 2.0);
    F::select(is_small, quotient, x.like(1.0) - quotient).times_sign_of(x)
}

/// The exponential linear unit.
pub fn elu<F: Single>(x: F) -> F {
    F::select(x.less(x.like(0.0)), exp_minus_one(x.at_most(0.0)), x)
}

/// `1 / (1 + e^−x)`, as LiteRT computes it on floats.
pub fn logistic<F: Single>(x: F) -> F {
    const SATURATED: f32 = 16.619_047;
    let (one, is_tiny) = (x.like(1.0), x.less(x.like(LOGISTIC_IS_EXP)));
    let power = exp(F::select(is_tiny, x, -x.at_most(SATURATED)));
    F::select(x.like(SATURATED).less(x), one, F::select(is_tiny, power, one / (power + 1.0)))
}

fn erfc_of_positive<D: Float<f64>>(a: D) -> D {
    exp2(rounded_twice, a * a * -LOG2_E) * polynomial(a, &ERFC_NUMERATOR) / polynomial(a, &ERFC_DENOMINATOR)
}

/// The complementary error function.
pub(super) fn erfc<F: Single>(x: F) -> F {
    let a = x.abs().at_most(ERFC_END).widen();
    let tail = erfc_of_positive(a);
    let is_negative = x.widen().less(a.like(0.0));
    F::narrow(F::Double::select(is_negative, a.like(2.0) - tail, tail))
}

/// The error function.
pub fn erf<F: Single>(x: F) -> F {
    /// Below this, the first term of its series is as good as exact.
    const TINY: f32 = 1.0 / 4096.0;
    let a = x.abs().at_most(ERFC_END).widen();
    let magnitude = F::narrow(a.like(1.0) - erfc_of_positive(a));
    F::select(x.abs().less(x.like(TINY)), x * FRAC_2_SQRT_PI, magnitude.times_sign_of(x))
}

/// The Gaussian error linear unit, or its approximation by `tanh`.
pub fn gelu<F: Single>(x: F, approximate: bool) -> F {
    const SQRT_2_OVER_PI: f32 = 0.797_884_6;
    if approximate {
        x * 0.5 * (tanh((x + x * 0.044_715 * x * x) * SQRT_2_OVER_PI) + 1.0)
    } else {
        x * 0.5 * erfc(x * -FRAC_1_SQRT_2)
    }
}

/// The sine of `x ≥ 0` radians and `phase` turns.
fn sine<F: Single>(x: F, phase: f64) -> F {
    // Whole turns drop out of each exact product, so the reduction holds for the largest arguments too.
    let fractions = TURN.map(|part| {
        let turns = x.widen() * part;
        turns - turns.nearest()
    });
    let sum_from = |first: F::Double| fractions.iter().fold(first, |sum, &fraction| sum + fraction);
    let phase = x.widen().like(phase);
    let halves = (sum_from(phase) * 2.0).nearest();
    // Added again from the nearest zero of the sine, the fractions cancel before anything is rounded.
    let r = sum_from(phase - halves * 0.5);
    let odd_halves = (halves + 1.5 * WHOLE).shift_left(63);
    F::narrow((r * polynomial(r * r, &SINE)).times_sign_of(odd_halves))
}

/// The sine.
pub fn sin<F: Single>(x: F) -> F {
    sine(x.abs(), 0.0).times_sign_of(x)
}

/// The cosine.
pub fn cos<F: Single>(x: F) -> F {
    sine(x.abs(), 0.25)
}

/// `a^b`, with the special cases of C.
pub fn pow<F: Single>(a: F, b: F) -> F {
    const COMMON: [f32; 5] = [2.0, 3.0, -1.0, 0.5, -0.5];
    match b.known() {
        Some(known) if COMMON.contains(&known) => common_power(a, known),
        Some(_) => any_power(a, b),
        None => COMMON.iter().fold(any_power(a, b), |other, &common| {
            F::select(b.equal(b.like(common)), common_power(a, common), other)
        }),
    }
}

/// The powers that need no logarithm.
fn common_power<F: Single>(a: F, b: f32) -> F {
    // Unlike a square root, a power takes −0 and −∞ for their magnitudes.
    let radicand = || F::select(a.equal(a.like(f32::NEG_INFINITY)), -a, a + 0.0);
    match b {
        2.0 => a * a,
        3.0 => F::narrow(a.widen() * a.widen() * a.widen()),
        -1.0 => a.like(1.0) / a,
        0.5 => radicand().sqrt(),
        _ => F::narrow(a.widen().like(1.0) / radicand().widen().sqrt()),
    }
}

fn any_power<F: Single>(a: F, b: F) -> F {
    let base = a.abs().widen();
    let log = or_special_log(base, log2(base));
    let magnitude =
        F::narrow(exp2(rounded_twice, (log * b.widen()).at_least(-HUGE_EXPONENT).at_most(HUGE_EXPONENT)));

    let one = a.like(1.0);
    let is_odd = (b - (b * 0.5).floor() * 2.0).equal(one) & b.floor().equal(b);
    let signed = F::select(is_odd, magnitude.times_sign_of(a), magnitude);
    let is_complex = is_positive_and_finite(-a) & b.floor().less(b);
    let is_one = b.equal(b.like(0.0)) | a.equal(one) | (a.equal(-one) & b.abs().equal(b.like(f32::INFINITY)));
    F::select(is_one, one, F::select(is_complex, a.like(f32::NAN), signed))
}

/// What is left of `a` after a division by `b` that rounds down. It has the sign of `b`, unless it is zero.
pub fn floor_mod<F: Single>(a: F, b: F) -> F {
    /// Long division takes this many bits at a time, so that each product with the divisor is exact.
    const DIGIT_BITS: u32 = 28;
    /// The quotient of two `f32` has up to 277 bits.
    const DIGITS: u32 = 10;
    let rest = (0..DIGITS).rev().fold(a.abs().widen(), |rest, digit| {
        let place = (BIAS + WHOLE + f64::from(digit * DIGIT_BITS)).shift_left(FRACTION_BITS);
        let divisor = b.abs().widen() * place;
        rest - (rest / divisor).floor() * divisor
    });
    let rest = F::select(a.abs().less(b.abs()), a, F::narrow(rest).times_sign_of(a));
    let zero = a.like(0.0);
    F::select((rest.less(zero) & zero.less(b)) | (zero.less(rest) & b.less(zero)), rest + b, rest)
}
