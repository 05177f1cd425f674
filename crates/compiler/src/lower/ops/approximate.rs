//! The exponential, the logarithm and their relatives in `F32`, for floats that no integer depends on.
//!
//! The polynomials are minimax fits. `docs/operators.md` states each function's error.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LOG2_E};

use fusenest_graph::op::UnaryOp;
use fusenest_kernel::Lane;

use crate::loops::Expr;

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

/// `π` as a sum whose first parts are so short that their products with half of a small integer are exact.
const PI: [f32; 3] = [201.0 / 64.0, 1014.0 / 1_048_576.0, 6.278_33e-7];

/// `(sin r − r) / r³` in powers of `r²`, for `|r| ≤ π/2`. The last is rounded so that the sine reaches 1.
const SINE: [f32; 5] = [-0.166_666_67, 0.008_333_333, -1.984_108_5e-4, 2.753_635_8e-6, -2.38e-8];

/// Up to this argument, [`PI`] has enough digits.
pub(super) const MODERATE_ANGLE: f32 = 16384.0;

/// A sum of this size has no bits left for a fraction.
const ROUNDER: f32 = 12_582_912.0;

/// Approximations for one target.
#[derive(Clone, Copy)]
pub(super) struct Approximations {
    pub fused_multiply_add: bool,
}

/// The float whose exponent field is the low bits of an integer.
fn power_of_two(biased: Expr) -> Expr {
    (biased << 23).bits_as(Lane::F32)
}

impl Approximations {
    /// `None` for a function that has no approximation.
    pub fn of(self, op: UnaryOp, x: Expr) -> Option<Expr> {
        Some(match op {
            UnaryOp::Exp => self.exp(x),
            UnaryOp::Log => self.log(x),
            UnaryOp::Logistic => self.logistic(x),
            UnaryOp::Tanh => {
                let below = self.exp_minus_one((x | -0.0) * 2.0);
                let negative = below / (below + 2.0);
                negative ^ ((negative ^ x) & -0.0)
            }
            UnaryOp::Elu => x.lt(0.0).select(self.exp_minus_one(x), x),
            UnaryOp::Gelu { approximate: true } => {
                x * self.logistic(x * self.polynomial(x * x, &[1.595_769_2, 0.071_354_814]))
            }
            UnaryOp::Gelu { approximate: false } => {
                let tail = self.exp_of_negative(x.abs() * self.polynomial(x.abs(), &NORMAL_TAIL)) * 0.5;
                x * x.lt(0.0).select(tail, x.like(1.0) - tail)
            }
            _ => return None,
        })
    }

    fn mul_add<'a>(self, a: Expr<'a>, b: Expr<'a>, addend: Expr<'a>) -> Expr<'a> {
        if self.fused_multiply_add { a.mul_add(b, addend) } else { a * b + addend }
    }

    fn polynomial<'a>(self, x: Expr<'a>, coefficients: &[f32]) -> Expr<'a> {
        let terms = coefficients.iter().rev().map(|&coefficient| x.like(coefficient));
        terms.reduce(|higher, coefficient| self.mul_add(higher, x, coefficient)).unwrap_or(x)
    }

    /// `n + bias` in the low bits of an integer, and `q`, such that `e^x = 2^n · (1 + q)`.
    fn split_exp(self, x: Expr, bias: f32) -> [Expr; 2] {
        let rounder = x.like(ROUNDER + bias);
        let rounded = self.mul_add(x, x.like(LOG2_E), rounder);
        let r = LN_2.iter().fold(x, |r, &part| self.mul_add(rounded - rounder, x.like(-part), r));
        [rounded.bits_as(Lane::I32), self.mul_add(r * r, self.polynomial(r, &EXP), r)]
    }

    fn exp(self, x: Expr) -> Expr {
        // Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
        let [both, q] = self.split_exp(x.clamp((-104.0, 89.0)), 254.0);
        let [first, second] = [both >> 1, both - (both >> 1)].map(power_of_two);
        self.mul_add(q, first, first) * second
    }

    /// `e^x` for `x ≤ 0`, down to the least subnormal number.
    pub fn exp_of_negative(self, x: Expr) -> Expr {
        // The power is too large by 2^24, which keeps it normal until the last product. At the clamp its
        // exponent field is zero, so that masked scores never take the processor's slow path for underflow.
        let [biased, q] = self.split_exp(x.clamp((-104.6, f32::INFINITY)), 127.0 + 24.0);
        let power = power_of_two(biased);
        self.mul_add(q, power, power) * 2f32.powi(-24)
    }

    /// `2^n` and `q` for `x ≤ 0`. Below the normal numbers, the power is zero.
    fn split_flushed_exp(self, x: Expr) -> [Expr; 2] {
        let [biased, q] = self.split_exp(x.clamp((-88.0, f32::INFINITY)), 127.0);
        [power_of_two(biased), q]
    }

    /// `e^x` for `x ≤ 0`, or zero below the normal numbers.
    pub fn flushed_exp_of_negative(self, x: Expr) -> Expr {
        let [power, q] = self.split_flushed_exp(x);
        self.mul_add(q, power, power)
    }

    /// `e^x − 1` for `x ≤ 0`.
    fn exp_minus_one(self, x: Expr) -> Expr {
        let [power, q] = self.split_flushed_exp(x);
        self.mul_add(q, power, power - 1.0)
    }

    /// SIN or COS, up to a [`MODERATE_ANGLE`].
    pub fn of_moderate_angle(self, op: UnaryOp, x: Expr) -> Expr {
        let (angle, is_cosine) = (x.abs(), op == UnaryOp::Cos);
        let rounded = if is_cosine {
            self.mul_add(angle, x.like(FRAC_1_PI), x.like(0.5)) + ROUNDER
        } else {
            self.mul_add(angle, x.like(FRAC_1_PI), x.like(ROUNDER))
        };
        let half_turns = if is_cosine { rounded - ROUNDER - 0.5 } else { rounded - ROUNDER };
        let r = PI.iter().fold(angle, |r, &part| self.mul_add(half_turns, x.like(-part), r));
        let sine = self.mul_add(r * r * r, self.polynomial(r * r, &SINE), r).clamp((-1.0, 1.0));
        let signed = sine ^ (rounded.bits_as(Lane::I32) << 31).bits_as(Lane::F32);
        if is_cosine { signed } else { signed ^ (x & -0.0) }
    }

    fn logistic(self, x: Expr) -> Expr {
        let small = self.exp_of_negative(x | -0.0);
        x.lt(0.0).select(small, 1.0) / (small + 1.0)
    }

    fn log(self, x: Expr) -> Expr {
        let is_subnormal = x.lt(f32::MIN_POSITIVE);
        let bits = is_subnormal.select(x * 2f32.powi(23), x).bits_as(Lane::I32);
        let exponent = (bits - FRAC_1_SQRT_2.to_bits().cast_signed()) >> 23;
        let f = (bits - (exponent << 23)).bits_as(Lane::F32) - 1.0;
        let n = (exponent + (is_subnormal & -23)).cast(Lane::F32);
        let rest = self.mul_add(f * f, self.polynomial(f, &LOG), n * LN_2[1]) + f;
        let finite = self.mul_add(n, x.like(LN_2[0]), rest);
        // All ones make a NaN of a negative argument.
        let other = x.eq(0.0).select(x.like(f32::NEG_INFINITY), x | x.lt(0.0).bits_as(Lane::F32));
        (x.gt(0.0) & x.lt(f32::INFINITY)).select(finite, other)
    }
}
