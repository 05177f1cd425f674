//! The exponential, the logarithm and their relatives as short polynomials in `f32`, which suit vectors.
//!
//! Like the accurate functions they are written over [`Single`], so the interpreter and kernels agree in every bit
//! if both fuse their multiply-adds or neither does. The polynomials are minimax fits, and `docs/operators.md` states
//! each function's error.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LOG2_E};

use super::Single;
use super::functions::or_special_log;
use crate::op::UnaryOp;

/// `ln 2` as a sum whose first part is so short that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

/// `(e^r − 1 − r) / r²` for `|r| ≤ ln 2 / 2`, from the constant term up.
const EXP: [f32; 5] = [0.499_999_97, 0.166_665_43, 0.041_667_2, 0.008_366_541, 0.001_388_252_6];

/// `(ln(1 + f) − f) / f²` for `1 + f` from `√½` to `√2`.
const LOG: [f32; 8] = [
    -0.499_999_9,
    0.333_339_5,
    -0.250_017_52,
    0.199_620_4,
    -0.165_705_89,
    0.149_184_53,
    -0.143_070_37,
    0.087_326_57,
];

/// `ln(erfc(a / √2)) / a` for `a ≥ 0`. Where the tail no longer matters, it only keeps falling.
const NORMAL_TAIL: [f32; 8] = [
    -0.797_885_9,
    -0.318_292,
    -0.036_413_524,
    0.004_939_966_4,
    -1.328_788_3e-4,
    -1.118_003_3e-4,
    2.338_526_2e-5,
    -1.618_462_4e-6,
];

/// The same in bits, and fitted so that the tail itself is close.
const NORMAL_TAIL_IN_BITS: [f32; 8] = [
    -1.151_105_2,
    -0.459_208_2,
    -0.052_496_18,
    0.007_063_421,
    -1.369_370_1e-4,
    -1.861_799_5e-4,
    3.937_762_8e-5,
    -2.834_907_3e-6,
];

/// `2^f` for `|f| ≤ ½`.
#[allow(clippy::approx_constant, reason = "the second is fitted, and not quite ln 2")]
const EXP2: [f32; 6] = [1.0, 0.693_147, 0.240_222_42, 0.055_507_336, 0.009_671_518, 0.001_326_474_2];

/// `π` as a sum whose first parts are so short that their products with half of a small integer are exact.
const PI: [f32; 3] = [201.0 / 64.0, 1014.0 / 1_048_576.0, 6.278_33e-7];

/// `(sin r − r) / r³` in powers of `r²`, for `|r| ≤ π/2`. The last is rounded so that the sine reaches 1.
const SINE: [f32; 5] = [-0.166_666_67, 0.008_333_333, -1.984_108_5e-4, 2.753_635_8e-6, -2.38e-8];

/// Up to this argument, the digits of π are enough for [`Approximations::of_moderate_angle`].
pub const MODERATE_ANGLE: f32 = 16384.0;

/// A sum of this size has no bits left for a fraction.
const ROUNDER: f32 = 12_582_912.0;

/// The fraction bits of an `f32`, and the bias of its exponent.
pub(super) const FRACTION_BITS: u32 = 23;
pub(super) const BIAS: f32 = 127.0;

/// From here on, the last place of an `f32` is 1.
pub(super) const WHOLE: f32 = (1 << FRACTION_BITS) as f32;

/// One way to round the polynomials.
#[derive(Clone, Copy)]
pub struct Approximations {
    /// Whether a product that is added is left unrounded.
    pub fused_multiply_add: bool,
}

/// The float whose exponent field is the low bits of `biased`.
pub(super) fn power_of_two<F: Single>(biased: F) -> F {
    biased.shift_left(FRACTION_BITS)
}

/// A float with the exponent `n`, and `f`, such that the normal number `x` is `2^n · (1 + f)` and `1 + f` lies between
/// `√½` and `√2`.
pub(super) fn split_log<F: Single>(x: F) -> [F; 2] {
    /// Added to a float's bits, it carries into the exponent from `√2` on.
    const CARRY: f32 = f32::from_bits(1f32.to_bits() - FRAC_1_SQRT_2.to_bits());
    let carried = x.plus_bits(CARRY);
    [carried, carried.and_bits(f32::MIN_POSITIVE.next_down()).plus_bits(FRAC_1_SQRT_2) - 1.0]
}

impl Approximations {
    /// Those that every processor computes alike.
    pub const REPRODUCIBLE: Self = Self { fused_multiply_add: false };

    /// `None` for a function that has no approximation.
    #[inline]
    pub fn of<F: Single>(self, op: UnaryOp, x: F) -> Option<F> {
        let is_negative = || x.less(x.like(0.0));
        Some(match op {
            UnaryOp::Exp => self.exp(x),
            UnaryOp::Log => self.log(x),
            UnaryOp::Logistic => self.logistic(x),
            UnaryOp::Tanh => {
                let below = self.exp_minus_one(x.or_bits(-0.0) * 2.0);
                (below / (below + 2.0)).abs().times_sign_of(x)
            }
            UnaryOp::Elu => F::select(is_negative(), self.exp_minus_one(x), x),
            UnaryOp::Erf => {
                let a = x.abs() * std::f32::consts::SQRT_2;
                self.exp_minus_one(a * self.polynomial(a, &NORMAL_TAIL)).abs().times_sign_of(x)
            }
            UnaryOp::Gelu { approximate: true } => {
                x * self.logistic(x * self.polynomial(x * x, &[1.595_769_2, 0.071_354_814]))
            }
            UnaryOp::Gelu { approximate: false } => {
                let tail = self.normal_tail(x.abs());
                x * F::select(is_negative(), tail, x.like(1.0) - tail)
            }
            _ => return None,
        })
    }

    pub(super) fn mul_add<F: Single>(self, a: F, b: F, addend: F) -> F {
        if self.fused_multiply_add { a.mul_add(b, addend) } else { a * b + addend }
    }

    pub(super) fn polynomial<F: Single>(self, x: F, coefficients: &[f32]) -> F {
        let terms = coefficients.iter().rev().map(|&coefficient| x.like(coefficient));
        terms.reduce(|higher, coefficient| self.mul_add(higher, x, coefficient)).unwrap_or(x)
    }

    /// A float with `n + bias` in its low bits, and `q`, such that `e^x = 2^n · (1 + q)`.
    fn split_exp<F: Single>(self, x: F, bias: f32) -> [F; 2] {
        self.split_exp_by(x, bias, &EXP)
    }

    /// The same with other `coefficients` than [`EXP`].
    pub(super) fn split_exp_by<F: Single>(self, x: F, bias: f32, coefficients: &[f32]) -> [F; 2] {
        let rounder = x.like(ROUNDER + bias);
        let rounded = self.mul_add(x, x.like(LOG2_E), rounder);
        let r = LN_2.iter().fold(x, |r, &part| self.mul_add(rounded - rounder, x.like(-part), r));
        [rounded, self.mul_add(r * r, self.polynomial(r, coefficients), r)]
    }

    fn exp<F: Single>(self, x: F) -> F {
        // Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
        let [both, q] = self.split_exp(x.at_least(-104.0).at_most(89.0), 2.0 * BIAS);
        let [first, second] = [both, both + 1.0].map(|twice| power_of_two(twice.shift_right(1)));
        self.mul_add(q, first, first) * second
    }

    /// `e^x` for `x ≤ 0`, down to the least subnormal number.
    fn exp_of_negative<F: Single>(self, x: F) -> F {
        // The power is too large by 2^24, which keeps it normal until the last product. At the clamp its
        // exponent field is zero, so that masked scores never take the processor's slow path for underflow.
        let [biased, q] = self.split_exp(x.at_least(-104.6), BIAS + 24.0);
        let power = power_of_two(biased);
        self.mul_add(q, power, power) * 2f32.powi(-24)
    }

    /// `2^n` and `q` for `x ≤ 0`. Below the normal numbers, the power is zero.
    fn split_flushed_exp<F: Single>(self, x: F) -> [F; 2] {
        let [biased, q] = self.split_exp(x.at_least(-88.0), BIAS);
        [power_of_two(biased), q]
    }

    /// The term of a softmax for an element that is `below` the greatest of its row.
    pub fn softmax_term<F: Single>(self, below: F, beta: f32, is_only_multiplied: bool) -> F {
        let x = if beta == 1.0 { below } else { below * beta };
        match beta {
            // Attention masks of −100 make most terms subnormal, and some processors multiply those very slowly.
            0.0.. if is_only_multiplied => self.flushed_exp_of_negative(x),
            0.0.. => self.exp_of_negative(x),
            _ => self.exp(x),
        }
    }

    /// `e^x` for `x ≤ 0`, or zero below the normal numbers.
    fn flushed_exp_of_negative<F: Single>(self, x: F) -> F {
        let [power, q] = self.split_flushed_exp(x);
        self.mul_add(q, power, power)
    }

    /// `e^x − 1` for `x ≤ 0`.
    fn exp_minus_one<F: Single>(self, x: F) -> F {
        let [power, q] = self.split_flushed_exp(x);
        self.mul_add(q, power, power - 1.0)
    }

    /// SIN or COS, up to a [`MODERATE_ANGLE`].
    pub fn of_moderate_angle<F: Single>(self, op: UnaryOp, x: F) -> F {
        self.of_angle(op, x, &PI)
    }

    /// The same with other parts of `pi`.
    pub(super) fn of_angle<F: Single>(self, op: UnaryOp, x: F, pi: &[f32]) -> F {
        let (angle, is_cosine) = (x.abs(), op == UnaryOp::Cos);
        let rounded = if is_cosine {
            self.mul_add(angle, x.like(FRAC_1_PI), x.like(0.5)) + ROUNDER
        } else {
            self.mul_add(angle, x.like(FRAC_1_PI), x.like(ROUNDER))
        };
        let half_turns = if is_cosine { rounded - ROUNDER - 0.5 } else { rounded - ROUNDER };
        let r = pi.iter().fold(angle, |r, &part| self.mul_add(half_turns, x.like(-part), r));
        let sine = self.mul_add(r * r * r, self.polynomial(r * r, &SINE), r).at_least(-1.0).at_most(1.0);
        let signed = sine.times_sign_of(rounded.shift_left(31));
        if is_cosine { signed } else { signed.times_sign_of(x) }
    }

    /// The share of a normal distribution that lies beyond `a ≥ 0` deviations, or zero below the normal numbers.
    fn normal_tail<F: Single>(self, a: F) -> F {
        // In powers of two, the reduction is one exact subtraction.
        let exponent = (a * self.polynomial(a, &NORMAL_TAIL_IN_BITS)).at_least(1.0 - BIAS);
        let rounded = exponent + (ROUNDER + BIAS - 1.0);
        self.polynomial(exponent - (rounded - (ROUNDER + BIAS - 1.0)), &EXP2) * power_of_two(rounded)
    }

    fn logistic<F: Single>(self, x: F) -> F {
        let small = self.exp_of_negative(x.or_bits(-0.0));
        F::select(x.less(x.like(0.0)), small, x.like(1.0)) / (small + 1.0)
    }

    fn log<F: Single>(self, x: F) -> F {
        let is_subnormal = x.less(x.like(f32::MIN_POSITIVE));
        let [carried, f] = split_log(F::select(is_subnormal, x * WHOLE, x));
        let offset =
            F::select(is_subnormal, x.like(WHOLE + BIAS + FRACTION_BITS as f32), x.like(WHOLE + BIAS));
        let n = carried.shift_right(FRACTION_BITS).or_bits(WHOLE) - offset;
        let rest = self.mul_add(f * f, self.polynomial(f, &LOG), n * LN_2[1]) + f;
        or_special_log(x, self.mul_add(n, x.like(LN_2[0]), rest))
    }
}
