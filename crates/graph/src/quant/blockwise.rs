//! Float rows times weights that have a scale for each block of a row.

use crate::float::Float;

/// The sums for one result, as LiteRT's optimized kernel forms them. Its reference kernels lack the operator.
///
/// The row is quantized as an asymmetric [`DynamicRange`](super::DynamicRange). Each block's integer sum, which
/// wraps at 32 bits, is scaled and added in order from zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlockwiseSum<F> {
    /// Of the stored data times the weights.
    pub products: F,
    /// Of the weights alone, for taking the data's zero point out again.
    pub weights: F,
}

impl<F: Float<f32>> BlockwiseSum<F> {
    /// The result before its bias, for a row with this `scale` and `zero_point`.
    pub fn real(self, scale: F, zero_point: F) -> F {
        (self.products - zero_point * self.weights) * scale
    }
}

/// The float sum of a row's `blocks`, given each one's integer sum and its scale.
pub fn sum_of_blocks(blocks: impl Iterator<Item = (i32, f32)>) -> f32 {
    blocks.fold(0.0, |total, (sum, scale)| total + sum as f32 * scale)
}

/// [`BlockwiseSum::weights`] for a row of weights and its scales.
pub fn sum_of_weights(weights: &[i8], scales: &[f32]) -> f32 {
    let sum = |block: &[i8]| block.iter().fold(0, |sum: i32, &weight| sum.wrapping_add(weight.into()));
    sum_of_blocks(weights.chunks(weights.len() / scales.len()).map(sum).zip(scales.iter().copied()))
}
