//! Reductions of quantized integers.

use super::{Requantize, scale};
use crate::fixed::Multiplier;
use crate::{DType, TensorType};

/// The way from a sum of `count` stored values, wrapped to 32 bits, to the stored sum.
pub fn sum(x: &TensorType, result: &TensorType, count: usize) -> Requantize {
    Requantize { zero_point: x.zero_point().wrapping_mul(count as i32), ..Requantize::new(x, result) }
}

/// The way from a sum of `count` stored values, wrapped to 32 bits, to the stored mean.
pub fn mean(x: &TensorType, result: &TensorType, count: usize) -> Requantize {
    let sum = sum(x, result, count);
    let Multiplier { mantissa, exponent } = sum.multiplier;
    let shift = count.max(1).ilog2().cast_signed().min(32).min(31 + exponent);
    let mantissa = ((i64::from(mantissa) << shift) / count.max(1) as i64) as i32;
    Requantize { multiplier: Multiplier { mantissa, exponent: exponent - shift }, ..sum }
}

/// The factor that a product of `count` centered values takes after each multiplication, where it
/// then wraps to 32 bits, and once more at the end. Both times it is [`Multiplier::apply_wide`].
pub fn product_step(x: &TensorType, result: &TensorType, count: usize) -> Multiplier {
    Multiplier::new(scale(x) / libm::pow(scale(result), 1.0 / count.max(1) as f64))
}

/// How an L2 normalization of `dtype` gives its result seven fraction bits.
#[derive(Clone, Copy, Debug)]
pub struct L2Fraction {
    /// uint8 shifts each value left by them.
    pub value_bits: u32,
    /// int8 adds them to the multiplier's exponent.
    pub multiplier_bits: i32,
}

impl L2Fraction {
    /// For int8 or uint8.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::I8 => Self { value_bits: 0, multiplier_bits: 7 },
            _ => Self { value_bits: 7, multiplier_bits: 0 },
        }
    }
}
