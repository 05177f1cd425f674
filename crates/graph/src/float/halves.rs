//! Short forms of the functions, for arguments and results that are float16.
//!
//! They are right only once rounded to float16, but then they equal the reference for each of the 65,536 arguments, with
//! and without fused multiply-adds. Each polynomial is a minimax fit, nudged until that holds, and a test tries them all.

use std::f32::consts::LN_2;

use super::approximate::{BIAS, FRACTION_BITS, WHOLE, power_of_two, split_log};
use super::functions::{LOGISTIC_IS_EXP, or_special_log};
use super::{Approximations, Single};
use crate::op::UnaryOp;

/// `(e^r − 1 − r) / r²`, for each function that needs it.
const EXP: [f32; 4] = [0.499_999_67, 0.166_704_21, 0.041_832_51, 0.008_059_247];
const ELU: [f32; 4] = [0.499_994_37, 0.166_672_84, 0.041_871_972, 0.008_302_269];
const LOGISTIC: [f32; 4] = [0.499_992_3, 0.166_671_14, 0.041_890_185, 0.008_312_543];

/// `(ln(1 + f) − f) / f²`.
const LOG: [f32; 6] = [-0.499_998_7, 0.333_174_88, -0.249_489_8, 0.204_828_07, -0.183_790_43, 0.117_328_68];

/// `tanh(x) / x` is their quotient, in powers of `x²`, up to where it rounds to 1.
const TANH_NUMERATOR: [f32; 4] = [1.0, 0.125_879_3, 0.002_549_027, 5.437_964_3e-6];
const TANH_DENOMINATOR: [f32; 4] = [1.0, 0.459_212_42, 0.022_286_955, 1.739_791e-4];
const TANH_END: f32 = 4.625;

/// `e` to this power is beyond every float16, and its inverse rounds to zero.
const EXP_END: f32 = 18.0;

/// `π` as a sum whose first parts have eight bits, so that their products with the half turns of any float16 are exact.
const PI: [f32; 4] = [201.0 / 64.0, 253.0 / 262_144.0, 170.0 / 67_108_864.0, 1.984_187e-9];

/// Less half of a float's bits, these are within 3% of a multiple of its inverse square root.
const INVERSE_ROOT_BITS: u32 = 0x5f20_0000;

/// Each of Newton's steps takes `y` to `y · (x · y² + k)`, which leaves one factor for the end.
const INVERSE_ROOT_STEPS: [f32; 2] = [-2.389_241, -6.053_898];
const INVERSE_ROOT_FACTOR: f32 = 0.174_421_36;

/// Its inverse square root rounds to zero.
const INVERSE_ROOT_END: f32 = 1e20;

impl Approximations {
    /// `None` for a function that has no such form.
    pub fn of_half<F: Single>(self, op: UnaryOp, x: F) -> Option<F> {
        let split = |x: F, coefficients: &[f32]| {
            let [biased, q] = self.split_exp_by(x.at_least(-EXP_END), BIAS, coefficients);
            [power_of_two(biased), q]
        };
        let exp = |x: F, coefficients: &[f32]| {
            let [power, q] = split(x, coefficients);
            self.mul_add(q, power, power)
        };
        Some(match op {
            UnaryOp::Exp => exp(x.at_most(EXP_END), &EXP),
            UnaryOp::Elu => {
                let [power, q] = split(x, &ELU);
                F::select(x.less(x.like(0.0)), self.mul_add(q, power, power - 1.0), x)
            }
            UnaryOp::Logistic => {
                let is_tiny = x.less(x.like(LOGISTIC_IS_EXP));
                let power = exp(F::select(is_tiny, x, -x), &LOGISTIC);
                F::select(is_tiny, power, x.like(1.0) / (power + 1.0))
            }
            UnaryOp::Log => {
                let [carried, f] = split_log(x);
                let n = carried.shift_right(FRACTION_BITS).or_bits(WHOLE) - (WHOLE + BIAS);
                let rest = self.mul_add(f * f, self.polynomial(f, &LOG), f);
                or_special_log(x, self.mul_add(n, x.like(LN_2), rest))
            }
            UnaryOp::Tanh => {
                let x = x.at_least(-TANH_END).at_most(TANH_END);
                x * self.polynomial(x * x, &TANH_NUMERATOR) / self.polynomial(x * x, &TANH_DENOMINATOR)
            }
            UnaryOp::Sin | UnaryOp::Cos => self.of_angle(op, x, &PI),
            UnaryOp::Rsqrt => {
                let a = x.abs().at_most(INVERSE_ROOT_END);
                let guess = x.like(f32::from_bits(INVERSE_ROOT_BITS)).minus_bits(a.shift_right(1));
                let y = INVERSE_ROOT_STEPS.iter().fold(guess, |y, &k| y * self.mul_add(a * y, y, x.like(k)));
                F::select(x.less(x.like(0.0)), x.like(f32::NAN), (y * INVERSE_ROOT_FACTOR).times_sign_of(x))
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn every_float16_gives_what_the_reference_does() {
        use UnaryOp::*;
        for op in [Exp, Elu, Logistic, Log, Tanh, Sin, Cos, Rsqrt] {
            for x in (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()) {
                let rounded = |y: f32| (!y.is_nan()).then(|| f16::from_f32(y).to_bits());
                for fused_multiply_add in [false, true] {
                    let found = Approximations { fused_multiply_add }.of_half(op, x).unwrap();
                    assert_eq!(rounded(found), rounded(crate::float::unary(op, x)), "{op:?} of {x}");
                }
            }
        }
    }
}
