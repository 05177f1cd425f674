//! Scalar float functions.
//!
//! None calls the system's C library, so that a table of quantized results is the same everywhere.

use std::f32::consts::FRAC_1_SQRT_2;

use crate::DType;
use crate::op::{Activation, BinaryOp, CellActivation, UnaryOp};
use crate::quant::float_bounds;

/// An L2 normalization divides by no less than this.
pub const LEAST_NORM: f32 = 1e-6;

/// Limits `x` to a range. NaN and −0 pass.
#[inline]
pub fn clamp(x: f32, (low, high): (f32, f32)) -> f32 {
    if x < low {
        low
    } else if x > high {
        high
    } else {
        x
    }
}

/// The least and the greatest of `start` and `values`. NaN does not count, whereas `f32::min` and
/// `f32::max` heed a signalling one on Arm.
pub fn extremes(start: f32, values: &[f32]) -> (f32, f32) {
    values.iter().fold((start, start), |(low, high), &x| {
        (if x < low { x } else { low }, if x > high { x } else { high })
    })
}

/// Rounds a double-precision function, which gives what good C libraries give.
fn rounded(function: fn(f64) -> f64, x: f32) -> f32 {
    function(x.into()) as f32
}

/// `e^x`.
pub fn exp(x: f32) -> f32 {
    rounded(libm::exp, x)
}

/// The natural logarithm.
pub fn log(x: f32) -> f32 {
    rounded(libm::log, x)
}

/// The hyperbolic tangent, with the intermediate roundings of the usual C libraries.
pub fn tanh(x: f32) -> f32 {
    let twice = 2.0 * x.abs();
    let magnitude = if twice >= 2.0 {
        1.0 - 2.0 / (libm::expm1f(twice) + 2.0)
    } else {
        let t = libm::expm1f(-twice);
        -t / (t + 2.0)
    };
    magnitude.copysign(x)
}

/// `1 / (1 + e^−x)`, as LiteRT computes it on floats.
pub fn logistic(x: f32) -> f32 {
    if x > 16.619_047 {
        1.0
    } else if x < -9.0 {
        exp(x)
    } else {
        1.0 / (1.0 + exp(-x))
    }
}

/// The Gaussian error linear unit, or its approximation by `tanh`.
pub fn gelu(x: f32, approximate: bool) -> f32 {
    const SQRT_2_OVER_PI: f32 = 0.797_884_6;
    if approximate {
        0.5 * x * (1.0 + tanh(SQRT_2_OVER_PI * (x + 0.044_715 * x * x * x)))
    } else {
        0.5 * x * rounded(libm::erfc, x * -FRAC_1_SQRT_2)
    }
}

/// A unary operator.
#[inline]
pub fn unary(op: UnaryOp, x: f32) -> f32 {
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Cos => rounded(libm::cos, x),
        UnaryOp::Elu if x < 0.0 => libm::expm1f(x),
        UnaryOp::Elu => x,
        UnaryOp::Exp => exp(x),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Gelu { approximate } => gelu(x, approximate),
        UnaryOp::HardSwish => x * clamp(x + 3.0, (0.0, 6.0)) / 6.0,
        UnaryOp::LeakyRelu { .. } if x > 0.0 => x,
        UnaryOp::LeakyRelu { alpha } => x * alpha,
        UnaryOp::Log => log(x),
        UnaryOp::Logistic => logistic(x),
        UnaryOp::Neg => -x,
        UnaryOp::Not => f32::from(x == 0.0),
        UnaryOp::Relu => clamp(x, (0.0, f32::INFINITY)),
        UnaryOp::Relu0To1 => clamp(x, (0.0, 1.0)),
        UnaryOp::Relu6 => clamp(x, (0.0, 6.0)),
        UnaryOp::ReluN1To1 => clamp(x, (-1.0, 1.0)),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Sign if x.is_nan() => x,
        UnaryOp::Sign => f32::from(x > 0.0) - f32::from(x < 0.0),
        UnaryOp::Sin => rounded(libm::sin, x),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Square => x * x,
        UnaryOp::Tanh => tanh(x),
    }
}

/// A binary operator, before any clamp. Where an operand is NaN, maximum and minimum give `b`.
#[inline]
pub fn binary(op: BinaryOp, a: f32, b: f32) -> f32 {
    match op {
        BinaryOp::Add { .. } => a + b,
        BinaryOp::Sub { .. } => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::FloorDiv => (f64::from(a) / f64::from(b)).floor() as f32,
        BinaryOp::FloorMod => {
            let rest = a % b;
            if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
        }
        BinaryOp::Maximum if a > b => a,
        BinaryOp::Minimum if a < b => a,
        BinaryOp::Maximum | BinaryOp::Minimum => b,
        BinaryOp::Pow => libm::pow(a.into(), b.into()) as f32,
        BinaryOp::Prelu if a >= 0.0 => a,
        BinaryOp::Prelu => a * b,
        BinaryOp::SquaredDifference => (a - b) * (a - b),
        BinaryOp::And => f32::from(a != 0.0 && b != 0.0),
        BinaryOp::Or => f32::from(a != 0.0 || b != 0.0),
    }
}

/// The function that a recurrent cell applies.
pub fn cell_activation(activation: CellActivation, x: f32) -> f32 {
    match activation {
        CellActivation::Clamp(Activation::None) => x,
        CellActivation::Clamp(activation) => clamp(x, float_bounds(activation, DType::F32)),
        CellActivation::Tanh => tanh(x),
        CellActivation::Logistic => logistic(x),
    }
}
