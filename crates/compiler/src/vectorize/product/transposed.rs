//! Weights that are read where they lie, with each column's terms side by side, as attention's keys are.
//!
//! A block of four terms is loaded from each column, and the blocks are transposed into the weights of four steps.
//! Where a vector holds a line of the cache, the sum goes by whole lines instead.

use fusenest_kernel::{Address, Vector};

use super::Multiplication;
use super::steps::Step;
use crate::vectorize::Vectorizer;

impl Vectorizer<'_> {
    /// The weights of one step for one of the tile's vectors of columns.
    pub(super) fn transposed_weights(
        &mut self,
        contraction: &Multiplication,
        weights: Address,
        vector: usize,
        step: &Step,
    ) -> Vector {
        let &Multiplication { right, product, .. } = contraction;
        let (size, lanes) = (right.lane.size(), product.instruction.n);
        let (term, within) =
            (step.terms[0].right.unwrap_or(0), step.index % (self.transposed_bytes() / size));
        let columns = vector * lanes..self.sizes[product.columns].min((vector + 1) * lanes);
        let start = |column: usize| {
            let offset = column as i64 * right.access.strides[product.columns] + term - within as i64;
            Some(weights.plus(offset * size as i64))
        };
        self.across(&Vec::from_iter(columns.map(start)), size, within)
    }
}
