//! Reductions: one accumulator lane for each result, or where the terms lie side by side in memory,
//! one accumulator vector for each.

use fusenest_kernel::{Binary, Lane, Op};

use super::assemble::{Lanes, Slot, Slots};
use super::evaluate::Site;
use super::{Vectorizer, Vectors};
use crate::loops::{Id, Range, Reduction};

/// The terms that one iteration of a reduction's innermost loop folds.
const UNROLLED_TERMS: usize = 9;

/// What leaves the other operand of `op` as it is.
fn identity(op: Binary, lane: Lane) -> i64 {
    let float =
        |value: f64| if lane == Lane::F32 { (value as f32).to_bits().into() } else { value.to_bits() as i64 };
    match op {
        Binary::Mul if lane.is_float() => float(1.0),
        Binary::Min if lane.is_float() => float(f64::INFINITY),
        Binary::Max if lane.is_float() => float(f64::NEG_INFINITY),
        Binary::Mul => 1,
        Binary::Min => Range::of(lane).high,
        Binary::Max => Range::of(lane).low,
        Binary::And => -1,
        _ => 0,
    }
}

impl Vectorizer<'_> {
    pub(super) fn reduce(&mut self, site: &mut Site, reduction: &Reduction, op: Binary, term: Id) -> Lanes {
        let initial = self.vectors(site, reduction.initial);
        if reduction.partials.is_some() {
            let results = self.across_lanes(site, reduction, op, term);
            return Lanes::Packed(self.fold(op, site.lane(term), &results, &initial));
        }
        let (part, points, lane) = (site.part, site.points, site.lane(term));
        let first = part.extents.len();
        // Unroll from the inside out, which keeps the order of the terms.
        let mut budget = if part.body.terms().len() > 12 { 1 } else { UNROLLED_TERMS };
        let mut loops: Vec<_> =
            reduction.extents.iter().enumerate().map(|(i, &extent)| (first + i, (extent, 1))).collect();
        for (_, (extent, tile)) in loops.iter_mut().rev() {
            *tile = if *extent <= budget { *extent } else { budget.div_ceil(4) };
            budget = (budget / *extent).max(1);
        }
        let mut sizes = vec![1; first + loops.len()];
        Lanes::Packed(self.nested_tiles(&loops, &mut sizes, initial, &mut |this, sizes, sums| {
            this.unrolled(first, sizes, sums, &mut |this, sums| {
                let terms = this.vectors(&mut Site::new(part, points), term);
                this.fold(op, lane, &terms, &sums)
            })
        }))
    }

    /// Runs `body` at each point of a tile of the loops from `dim` on.
    fn unrolled(
        &mut self,
        dim: usize,
        sizes: &[usize],
        carried: Vectors,
        body: &mut dyn FnMut(&mut Self, Vectors) -> Vectors,
    ) -> Vectors {
        let Some(&size) = sizes.get(dim) else { return body(self, carried) };
        (0..size).fold(carried, |carried, by| {
            self.shifted(dim, by, |this| this.unrolled(dim + 1, sizes, carried, body))
        })
    }

    fn fold(&mut self, op: Binary, lane: Lane, terms: &Vectors, sums: &Vectors) -> Vectors {
        // An emitter overwrites the first operand if it can, so the sum goes there if order is no matter.
        let keeps_order = lane.is_float() && matches!(op, Binary::Min | Binary::Max);
        let fold = |(&term, &sum)| {
            self.op(if keeps_order {
                Op::Binary(op, lane, term, sum)
            } else {
                Op::Binary(op, lane, sum, term)
            })
        };
        terms.iter().zip(sums).map(fold).collect()
    }

    fn across_lanes(&mut self, site: &Site, reduction: &Reduction, op: Binary, term: Id) -> Vectors {
        let (part, rows, lane) = (site.part, site.points, site.lane(term));
        let (first, last) = (part.extents.len(), part.extents.len() + reduction.extents.len() - 1);
        let vectors_per_row =
            reduction.partials.unwrap_or(1).min(reduction.extents[last - first] / self.lanes(lane)).max(1);
        let mut width = (1 << vectors_per_row.ilog2()) * self.lanes(lane);
        let cut =
            |(i, &extent): (usize, &usize)| (first + i, (extent, if first + i == last { width } else { 1 }));
        let loops: Vec<_> = reduction.extents.iter().enumerate().map(cut).collect();
        let neutral = self.splat(lane, identity(op, lane));
        let sums = smallvec::smallvec![neutral; rows.len() * width / self.lanes(lane)];
        let mut sums = self.nested_tiles(&loops, &mut vec![1; last + 1], sums, &mut |this, sizes, sums| {
            let mut terms = Vectors::new();
            for row in rows.chunks(1) {
                let points = row.times(last, sizes[last], sizes[last]);
                let lanes = this.evaluate(&mut Site::new(part, &points), term);
                let mut slots = this.slots(&lanes, lane, points.len()).to_vec();
                let idle = |i: usize| Slot::Register(neutral, (i * lane.size() % this.target.width) as u8);
                slots.extend((points.len()..width).map(idle));
                terms.extend(this.pack(&Lanes::Scattered(slots.into()), lane));
            }
            this.fold(op, lane, &terms, &sums)
        });
        while width > 1 {
            let slots = self.slots(&Lanes::Packed(sums), lane, rows.len() * width);
            let [low, high] = [0, width / 2].map(|skip| {
                let half: Slots =
                    slots.chunks(width).flat_map(|row| row[skip..][..width / 2].iter().copied()).collect();
                self.pack(&Lanes::Scattered(half.into()), lane)
            });
            (sums, width) = (self.fold(op, lane, &high, &low), width / 2);
        }
        sums
    }
}
