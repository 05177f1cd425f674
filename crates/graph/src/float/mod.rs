//! Scalar float functions.
//!
//! None calls the system's C library, so that a table of quantized results is the same everywhere.

mod approximate;
mod arithmetic;
mod functions;
mod halves;
#[cfg(test)]
mod tests;

pub use approximate::{Approximations, MODERATE_ANGLE};
pub use arithmetic::{Float, Single};
pub use functions::{
    EXP_LIMIT, cos, elu, erf, exp, exp_up_to_limit, floor_mod, gelu, log, logistic, pow, sin, tanh,
};

use crate::op::{Activation, BinaryOp, CellActivation, UnaryOp};
use crate::quant::float_bounds;
use crate::{DType, Precision};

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

/// A reproducible sum of a row of at least [`LONG_ROW`] terms is taken in this many partial sums, whatever the width
/// of the machine's vectors.
pub const PARTIAL_SUMS: usize = 16;

/// A shorter row gains nothing from partial sums.
pub const LONG_ROW: usize = 2 * PARTIAL_SUMS;

/// The sum of a row. The reference adds from the left. The reproducible sum adds term `i` to partial sum `i mod 16`, as
/// far as whole groups of 16 go, and then adds from the left the terms that remain and the partial sums.
pub fn row_sum(precision: Precision, terms: &[f32]) -> f32 {
    let add = |sum: f32, term: &f32| sum + term;
    if precision != Precision::Reproducible || terms.len() < LONG_ROW {
        return terms.iter().fold(0.0, add);
    }
    let (groups, rest) = terms.as_chunks::<PARTIAL_SUMS>();
    let partial =
        groups.iter().fold([0.0; PARTIAL_SUMS], |sums, group| std::array::from_fn(|i| sums[i] + group[i]));
    rest.iter().chain(&partial).fold(0.0, add)
}

/// A unary operator with this `precision`.
#[inline]
pub fn unary_with(precision: Precision, op: UnaryOp, x: f32) -> f32 {
    let short = (precision == Precision::Reproducible).then(|| Approximations::REPRODUCIBLE.of(op, x));
    short.flatten().unwrap_or_else(|| unary(op, x))
}

/// A unary operator.
#[inline]
pub fn unary(op: UnaryOp, x: f32) -> f32 {
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Cos => cos(x),
        UnaryOp::Elu => elu(x),
        UnaryOp::Erf => erf(x),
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
        UnaryOp::Sin => sin(x),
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
        BinaryOp::FloorMod => floor_mod(a, b),
        BinaryOp::Maximum if a > b => a,
        BinaryOp::Minimum if a < b => a,
        BinaryOp::Maximum | BinaryOp::Minimum => b,
        BinaryOp::Pow => pow(a, b),
        BinaryOp::Prelu if a >= 0.0 => a,
        BinaryOp::Prelu => a * b,
        BinaryOp::SquaredDifference => (a - b) * (a - b),
        BinaryOp::Hypot => (f64::from(a) * f64::from(a) + f64::from(b) * f64::from(b)).sqrt() as f32,
        BinaryOp::MulAdd { factor } => libm::fmaf(a, factor, b),
        BinaryOp::BitAnd | BinaryOp::Xor | BinaryOp::ShiftRight => {
            unreachable!("the shape rules take integers only")
        }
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
