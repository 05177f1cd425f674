//! Weights that are read where they lie, with each column's terms side by side, as attention's keys are.
//!
//! A block of four terms is loaded from each column, and the blocks are transposed into the weights of four steps.
//! Where a vector holds a line of the cache, the sum goes by whole lines instead.

use fusenest_kernel::{Address, BLOCK, Vector};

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
        let by_lines =
            self.nest.tiling.sum_loops.last().is_some_and(|cut| cut.tile * size == self.target.width);
        let loaded = if by_lines { self.target.width } else { BLOCK } / size;
        let (term, within) = (step.terms[0].right.unwrap_or(0), step.index % loaded);
        let columns = vector * lanes..self.sizes[product.columns].min((vector + 1) * lanes);
        let start = |column: usize| {
            let offset = column as i64 * right.access.strides[product.columns] + term - within as i64;
            Some(weights.plus(offset * size as i64))
        };
        let across = if by_lines { Self::across_lines } else { Self::across_blocks };
        across(self, &Vec::from_iter(columns.map(start)), size, within)
    }
}
