//! Softmax and its logarithm on quantized integers. A `distance` is how far a stored value lies
//! below the greatest of its row.

use std::sync::LazyLock;

use super::{InterpolatedTable, Output, scale};
use crate::TensorType;
use crate::fixed::{Multiplier, exp_of_negative, log_of_sum, reciprocal, round_shift, saturate_i16};
use crate::op::Activation;

/// From distances to real differences with 26 fraction bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Difference {
    multiplier: Multiplier,
    /// The greatest distance whose difference has room.
    radius: i32,
}

impl Difference {
    fn new(x: &TensorType, beta: f32) -> Self {
        let multiplier = Multiplier::new(f64::from(beta) * scale(x) * f64::from(1 << 26));
        Self { multiplier, radius: (31 << 26) >> multiplier.left_shift() }
    }

    fn exps(self) -> Box<[i32; 256]> {
        let exp = |distance: i32| exp_of_negative(self.multiplier.apply(-distance));
        Box::new(std::array::from_fn(
            |distance| if distance as i32 > self.radius { 0 } else { exp(distance as i32) },
        ))
    }
}

/// Softmax of 8-bit values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Softmax8 {
    /// The Q31 exponential of each distance.
    pub exps: Box<[i32; 256]>,
    /// The result's width in bits.
    pub bits: u32,
    /// The last step; its zero point is the type's least value.
    pub output: Output,
}

impl Softmax8 {
    /// The rounding right shift from an exponential to its share of the sum.
    pub const SUM_SHIFT: u32 = 12;

    /// For these types.
    pub fn new(x: &TensorType, result: &TensorType, beta: f32) -> Self {
        let output = Output::new(result, Activation::None);
        let bits = 8 * result.dtype.size() as u32;
        Self {
            exps: Difference::new(x, beta).exps(),
            bits,
            output: Output { zero_point: output.min, ..output },
        }
    }

    /// What a row's exponentials are multiplied by, given their sum, which saturates at `i32::MAX`.
    pub fn normalizer(&self, sum: i32) -> Multiplier {
        let shift = Self::SUM_SHIFT + 31 - sum.leading_zeros() - self.bits;
        Multiplier { mantissa: reciprocal(sum), exponent: -shift.cast_signed() }
    }

    /// The stored result.
    #[inline]
    pub fn finish(&self, exp: i32, normalizer: Multiplier) -> i32 {
        self.output.store(normalizer.apply(exp))
    }
}

/// Softmax of int16 values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Softmax16 {
    /// From a negated distance to the table's units.
    pub multiplier: Multiplier,
    /// `e^x` from −10 to 0.
    pub exp_table: &'static InterpolatedTable,
    /// `1 / (1 + x)` from 0 to 1.
    pub reciprocal_table: &'static InterpolatedTable,
}

impl Softmax16 {
    /// For an operand of this type.
    pub fn new(x: &TensorType, beta: f32) -> Self {
        static EXP: LazyLock<InterpolatedTable> =
            LazyLock::new(|| InterpolatedTable::new(-10.0, 0.0, |x| 32768.0 * libm::exp(x), |x| x));
        static RECIPROCAL: LazyLock<InterpolatedTable> =
            LazyLock::new(|| InterpolatedTable::new(0.0, 1.0, |x| 32768.0 / (1.0 + x), |x| x));
        let multiplier = Multiplier::new(scale(x) * f64::from(beta) / (10.0 / 65535.0));
        Self { multiplier, exp_table: &EXP, reciprocal_table: &RECIPROCAL }
    }

    /// The Q15 exponential of a distance.
    #[inline]
    pub fn exp(&self, distance: i32) -> i32 {
        self.exp_table.look_up(saturate_i16(i64::from(self.multiplier.apply(-distance)) + 32767)).into()
    }

    /// A factor and a right shift for a row's exponentials, given their sum, which saturates at `i32::MAX`.
    pub fn normalizer(&self, sum: i32) -> (i32, u32) {
        let zeros = sum.max(1).leading_zeros();
        let position = (((i64::from(sum) << (zeros - 1)) + (1 << 13)) >> 14) - 98304;
        (self.reciprocal_table.look_up(saturate_i16(position)).into(), 31 - zeros)
    }

    /// The stored result.
    #[inline]
    pub fn finish(&self, exp: i32, (factor, shift): (i32, u32)) -> i32 {
        ((exp * factor + (1 << shift >> 1)) >> shift).clamp(0, 32767)
    }
}

/// The logarithm of the softmax of 8-bit values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogSoftmax8 {
    /// The Q31 exponential of each distance. They are summed as those of [`Softmax8`].
    pub exps: Box<[i32; 256]>,
    /// Each distance's real difference, with 26 fraction bits. It saturates at −31.
    pub differences: Box<[i32; 256]>,
    /// The last step; its zero point is the type's greatest value.
    pub output: Output,
}

impl LogSoftmax8 {
    /// For these types.
    pub fn new(x: &TensorType, result: &TensorType) -> Self {
        let difference = Difference::new(x, 1.0);
        let scaled = |distance: usize| match distance as i32 {
            distance if distance > difference.radius => -31 << 26,
            distance => difference.multiplier.apply(-distance),
        };
        let output = Output::new(result, Activation::None);
        Self {
            exps: difference.exps(),
            differences: Box::new(std::array::from_fn(scaled)),
            output: Output { zero_point: output.max, ..output },
        }
    }

    /// What a row's differences are lowered by, given the sum of its exponentials.
    pub fn normalizer(&self, sum: i32) -> i32 {
        log_of_sum(sum)
    }

    /// The stored result.
    #[inline]
    pub fn finish(&self, difference: i32, normalizer: i32) -> i32 {
        self.output.store(round_shift(difference.saturating_sub(normalizer), 22))
    }
}
