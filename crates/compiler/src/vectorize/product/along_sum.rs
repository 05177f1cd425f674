//! The products of a tile with too few columns to fill the lanes, which therefore run along the sum.
//!
//! Both operands are read as they lie. Each result has vectors of partial sums, whose lanes are added up at the end:
//!
//! ```text
//! x[0..16] · w[0..16]  +  x[16..32] · w[16..32]  +  …     one vector of 16 sums, for each row and column
//! ```

use fusenest_kernel::Binary;

use super::Multiplication;
use crate::vectorize::assemble::{Lanes, Slot};
use crate::vectorize::evaluate::Site;
use crate::vectorize::points::Points;
use crate::vectorize::store::Writes;
use crate::vectorize::{Vectorizer, Vectors};

impl Vectorizer<'_> {
    /// Computes and stores the current tile, with this many `vectors` for each result.
    pub(super) fn tile_along_sum(&mut self, contraction: &Multiplication, vectors: usize) {
        let &Multiplication { part, id, initial, product, .. } = contraction;
        let points = Points::tile(self.sizes[..part.extents.len()].iter().copied().enumerate());
        let (lane, mut site) = (product.instruction.sum, Site::new(part, &points));
        let zeros = smallvec::smallvec![self.splat(lane, 0); points.len() * vectors];
        let sums = self.over_sum(zeros, |this, sums| this.products_along_sum(contraction, &points, sums));
        let sums = self.fold_lanes(Binary::Add, lane, sums, points.len());
        let initial = self.vectors(&mut site, initial);
        site.known[id] = Some(Lanes::Packed(self.fold(Binary::Add, lane, &sums, &initial)));
        let (results, mut writes) = (self.evaluate(&mut site, part.body.root()), Writes::new());
        self.write(part, &results, &points, &mut writes);
        self.flush(&mut writes);
    }

    /// Adds the products of one tile of the reduction's loops to `sums`, which lie point by point.
    fn products_along_sum(
        &mut self,
        contraction: &Multiplication,
        points: &Points,
        mut sums: Vectors,
    ) -> Vectors {
        let &Multiplication { left, right, product, .. } = contraction;
        let (instruction, run) = (product.instruction, self.sizes[self.sizes.len() - 1]);
        let (vectors, terms) = (sums.len() / points.len(), instruction.n * instruction.k);
        let (data_lane, weight_lane) =
            (instruction.in_vectors(instruction.left), contraction.loaded_weights());
        // A weight of zero cancels any integer, but not a NaN.
        let idle_data = if data_lane.is_float() { Slot::Zero } else { Slot::Any };
        let starts = [left, right].map(|operand| Vec::from_iter(points.offsets(operand.access)));
        for first in (0..run).step_by(terms) {
            for point in 0..points.len() {
                let [data, weights] = [0, 1].map(|side| {
                    let at = |term: usize| Some(starts[side][point]? + term as i64).filter(|_| term < run);
                    Vec::from_iter((first..first + terms).map(at))
                });
                let data = self.elements(contraction, left, &data, idle_data, data_lane);
                let weights = if self.has_table(right.access) {
                    self.table_vector(right.access, [right.lane, right.lane, weight_lane], &weights)
                } else {
                    self.elements(contraction, right, &weights, Slot::Zero, weight_lane)
                };
                let weights = self.scaled(contraction, weights, |_| points.pick(vec![point; instruction.n]));
                let sum = &mut sums[point * vectors + first / terms];
                *sum = self.multiply_add(product, *sum, data, weights);
            }
        }
        sums
    }
}
