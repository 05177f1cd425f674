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
        let (columns, mut share) = (self.sizes[product.columns], right.access.clone());
        let lanes = if product.transposes_weights { 1 } else { product.instruction.n };
        let (panels, pitch) = (columns.div_ceil(lanes), lanes * share.strides[product.columns] as usize);
        // A block of a sum reads only a part of each panel, so there each is a stretch of its own.
        let length = part.body.inner_extents()[0] * share.inner[0].unsigned_abs() as usize;
        let (stretches, joined) = if length + ALIGNMENT * lanes > pitch { (1, panels) } else { (panels, 1) };
        let mut all_rows = 1;
        for dim in (0..product.columns).filter(|&dim| right.access.strides[dim] == 0) {
            all_rows *= part.extents[dim];
            share.strides[dim] = (joined * length).div_ceil(all_rows) as i64;
        }
        let own_rows = rows.map_or(1, |dim| self.sizes[dim]);
        for stride in &mut share.inner {
            *stride = (stride.unsigned_abs() as usize * joined * own_rows).div_ceil(all_rows) as i64;
        }
        let (start, size) = (self.address(&part.body, &share, right.lane), right.lane.size());
        let terms: usize = self.sizes[part.extents.len()..].iter().product();
        let bytes = terms * share.inner[share.inner.len() - 1] as usize * size;
        for first in (0..stretches).map(|stretch| lookahead + stretch * pitch * size) {
            for line in (first..first + bytes).step_by(ALIGNMENT) {
                self.builder.prefetch(start.plus(line as i64));
            }
        }
    }
}
