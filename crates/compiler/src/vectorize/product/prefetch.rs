//! Asks for the weights of the next columns while those of the present ones are multiplied.
//!
//! A tile takes a little of each of its columns in turn, but their weights make up one stretch of memory, and the next
//! columns' come after it. So the prefetches walk through that in order. If several tiles of rows share the weights, each
//! takes its part: of 64 rows in tiles of 4, the third asks for the third sixteenth. Else the first would wait for memory,
//! and the other fifteen leave it idle.

use fusenest_kernel::ALIGNMENT;

use super::Multiplication;
use crate::vectorize::Vectorizer;

impl Vectorizer<'_> {
    /// The share of one tile of the reduction's loops, in the stretch that starts `lookahead` bytes past the present one.
    pub(super) fn prefetch_weights(
        &mut self,
        contraction: &Multiplication,
        rows: Option<usize>,
        lookahead: usize,
    ) {
        let &Multiplication { part, right, product, .. } = contraction;
        let (columns, mut in_order) = (self.sizes[product.columns], right.access.clone());
        let stretch = columns * in_order.strides[product.columns] as usize;
        let mut all_rows = 1;
        for dim in (0..product.columns).filter(|&dim| right.access.strides[dim] == 0) {
            all_rows *= part.extents[dim];
            in_order.strides[dim] = stretch.div_ceil(all_rows) as i64;
        }
        let streams =
            if product.transposes_weights { columns } else { columns.div_ceil(product.instruction.n) };
        let own_rows = rows.map_or(1, |dim| self.sizes[dim]);
        for stride in &mut in_order.inner {
            *stride = (*stride as usize * streams * own_rows).div_ceil(all_rows) as i64;
        }
        let start = self.address(&part.body, &in_order, right.lane);
        let terms: usize = self.sizes[part.extents.len()..].iter().product();
        let elements = terms * in_order.inner[in_order.inner.len() - 1] as usize;
        for line in (0..elements * right.lane.size()).step_by(ALIGNMENT) {
            self.builder.prefetch(start.plus((lookahead + line) as i64));
        }
    }
}
