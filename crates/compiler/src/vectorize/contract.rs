//! Contractions: a tile of accumulators stays in registers while products are added to it, and the
//! rest of the body is computed from there.
//!
//! A matrix product and a depthwise convolution differ only in what their operands' offsets turn
//! out to be: one element for all lanes, or one for each.

use fusenest_kernel::{Binary, Lane, Op, Vector};
use smallvec::SmallVec;

use super::assemble::{Lanes, Slot, Slots, run};
use super::evaluate::Site;
use super::points::{Offsets, Points};
use super::store::Writes;
use super::tile::Tiling;
use super::{Vectorizer, Vectors};
use crate::loops::{Access, Node, Part};

/// Products that one instruction adds to a lane: for each, the offsets of its two operands. A product
/// that only fills up the instruction has none on the right, and counts as zero.
type Group = SmallVec<[(i64, Option<i64>); 4]>;

/// What stays the same throughout a contraction.
pub(super) struct Contraction<'a> {
    pub part: &'a Part,
    pub operands: [(&'a Access, Lane); 2],
    /// The type in which the operands are multiplied.
    pub factor: Lane,
    /// Whether the right operand comes from a table.
    pub is_packed: bool,
    pub is_fused: bool,
}

impl Contraction<'_> {
    /// The products that one instruction adds to a lane.
    pub fn depth(&self) -> usize {
        4 / self.factor.size()
    }
}

impl Vectorizer<'_> {
    pub(super) fn contraction(&mut self, part: &Part) {
        let Some((id, accesses)) = part.body.contraction() else { return };
        let Node::Contract(reduction, left, right) = &part.body[id].node else { return };
        let operands = [(accesses[0], part.body[*left].lane), (accesses[1], part.body[*right].lane)];
        let factor = match operands.map(|(_, lane)| lane) {
            [Lane::F32, _] => Lane::F32,
            [Lane::I8, Lane::I8]
                if self.target.products.iter().any(|product| product.left == Lane::I8 && product.m == 1)
                    && accesses[0].inner.last() == Some(&1) =>
            {
                Lane::I8
            }
            _ => Lane::I16,
        };
        let contraction = Contraction {
            part,
            operands,
            factor,
            is_packed: self.is_packable(part, accesses[1], operands[1].1),
            is_fused: self.target.fused_multiply_add && !reduction.in_order,
        };
        let tiling = self.tiling(&contraction);
        let group = part.body.terms()[id..].iter().map(|term| self.lanes(term.lane)).max().unwrap_or(1);
        let mut sizes = vec![1; self.origin.len()];
        self.nested_tiles(&tiling.outer, &mut sizes, Vectors::new(), &mut |this, sizes, carried| {
            let tile = this.lane_order(&contraction, &tiling, sizes);
            let initial = this.vectors(&mut Site::new(part, &tile), reduction.initial);
            let sums =
                this.nested_tiles(&tiling.inner, &mut sizes.to_vec(), initial, &mut |this, sizes, sums| {
                    this.accumulate(&contraction, &tiling, &tile, sizes, sums)
                });
            let mut writes = Writes::new();
            for (points, sums) in tile.chunks(group).zip(sums.chunks(group / this.lanes(Lane::I32))) {
                let mut site = Site::new(part, &points);
                site.known[id] = Some(Lanes::Packed(Vectors::from_slice(sums)));
                let lanes = this.evaluate(&mut site, part.body.root());
                this.write(part, &lanes, &points, &mut writes);
                this.flush(&mut writes);
            }
            carried
        });
    }

    /// The points of a tile, filling whole vectors.
    fn lane_order(&self, contraction: &Contraction, tiling: &Tiling, sizes: &[usize]) -> Points {
        let lanes = self.lanes(Lane::I32);
        let rows = Points::tile(tiling.rows.map(|dim| (dim, sizes[dim])));
        let Some(dim) = tiling.columns else { return rows.times(0, 1, lanes) };
        let pitch = if tiling.is_lanewise && sizes[dim] < lanes {
            sizes[dim]
        } else {
            sizes[dim].next_multiple_of(lanes)
        };
        let tile = rows.times(dim, sizes[dim], pitch);
        if !tiling.is_lanewise || contraction.depth() == 1 {
            return tile.pick(0..tile.len().next_multiple_of(lanes));
        }
        // Pairs come from interleaving two vectors, which takes the low half of each block first.
        let interleaved =
            |i: usize| i / (2 * lanes) * 2 * lanes + i % lanes / 4 * 8 + i / lanes % 2 * 4 + i % 4;
        tile.pick((0..tile.len().next_multiple_of(2 * lanes)).map(interleaved))
    }

    /// Adds the products of one tile of the reduction's loops.
    fn accumulate(
        &mut self,
        contraction: &Contraction,
        tiling: &Tiling,
        tile: &Points,
        sizes: &[usize],
        mut sums: Vectors,
    ) -> Vectors {
        let (lanes, [(left, _), (right, _)]) = (self.lanes(Lane::I32), contraction.operands);
        let offsets = [tile.offsets(left), tile.offsets(right)];
        let groups = groups(contraction, tiling.is_lanewise, sizes);
        let mut order: Vec<_> =
            (0..groups.len()).flat_map(|group| (0..sums.len()).map(move |sum| (group, sum))).collect();
        // The order of each float sum's own products must not change.
        if tiling.is_lanewise && (contraction.depth() > 1 || groups.is_sorted_by_key(|group| group[0].0)) {
            // Neighbouring results share their inputs: use each for all that need it, then drop it.
            let unit = contraction.depth();
            order.sort_by_key(|&(group, sum)| {
                let group = &groups[group];
                (
                    group[unit - 1].0 - group[0].0,
                    group[0].0 + offsets[0][sum / unit * unit * lanes].unwrap_or(0),
                )
            });
        }
        let mut seen: [Vec<(usize, _, Vector)>; 2] = [Vec::new(), Vec::new()];
        for (group, sum) in order {
            let [a, b] = [0, 1].map(|side| {
                let own = &offsets[side][sum * lanes..][..lanes];
                let recent = seen[side].iter().rev().take(8).find(|known| known.0 == group && known.1 == own);
                recent.map(|known| known.2).unwrap_or_else(|| {
                    let vector = self.factors(contraction, tiling, side, &groups[group], &offsets[side], sum);
                    seen[side].push((group, own, vector));
                    vector
                })
            });
            sums[sum] = match contraction.factor {
                Lane::F32 if contraction.is_fused => self.op(Op::MulAdd(a, b, sums[sum])),
                Lane::F32 => {
                    let product = self.op(Op::Binary(Binary::Mul, Lane::F32, a, b));
                    self.op(Op::Binary(Binary::Add, Lane::F32, sums[sum], product))
                }
                factor => self.op(Op::Dot([factor; 2], sums[sum], a, b)),
            };
        }
        sums
    }

    /// One side of a group of products, for accumulator number `sum` of a tile with these offsets.
    fn factors(
        &mut self,
        contraction: &Contraction,
        tiling: &Tiling,
        side: usize,
        group: &Group,
        tile: &Offsets,
        sum: usize,
    ) -> Vector {
        let (lanes, factor, (access, lane)) =
            (self.lanes(Lane::I32), contraction.factor, contraction.operands[side]);
        let steps: SmallVec<[_; 4]> =
            group.iter().map(|&(left, right)| if side == 0 { Some(left) } else { right }).collect();
        let own = &tile[sum * lanes..][..lanes];
        let offsets: Offsets = (0..lanes * steps.len())
            .map(|i| Some(own[i >> steps.len().ilog2()]? + steps[i & (steps.len() - 1)]?))
            .collect();
        if side == 1 && contraction.is_packed {
            // Weights that are used once each are read at the speed of memory, so they stay narrow.
            let stays_narrow = tiling.rows.is_none() && lane.size() < factor.size();
            let stored = if stays_narrow { lane } else { factor };
            return self.table_vector(access, [lane, stored], &offsets, stays_narrow.then_some(factor));
        }
        let base = self.address(&contraction.part.body, access, lane);
        let at = |offset: i64| Slot::Memory(base.plus(offset * lane.size() as i64));
        if let (true, &[Some(first), Some(second)]) = (tiling.is_lanewise, &steps[..]) {
            let pair = &tile[sum / 2 * 2 * lanes..][..2 * lanes];
            let [a, b] = [first, second].map(|step| {
                let in_order = (0..2 * lanes).map(|i| pair[i / 4 % 2 * lanes + i / 8 * 4 + i % 4]);
                let slots: Slots =
                    in_order.map(|offset| offset.map_or(Slot::Any, |offset| at(offset + step))).collect();
                self.widen(&slots, lane, factor)
            });
            return self.interleave([a, b], 2, sum % 2 == 1);
        }
        let mut slots: Slots = offsets.iter().map(|offset| offset.map_or(Slot::Zero, at)).collect();
        if side == 0 || !steps.contains(&None) {
            slots.iter_mut().filter(|slot| **slot == Slot::Zero).for_each(|slot| *slot = Slot::Any);
        }
        if lane == factor && run(&slots, lane.size(), 4).is_some() {
            slots = (0..offsets.len()).map(|i| slots[i % steps.len()]).collect();
        }
        self.widen(&slots, lane, factor)
    }
}

/// The products in a tile of the reduction's loops, in order, grouped for one instruction each.
fn groups(contraction: &Contraction, is_lanewise: bool, sizes: &[usize]) -> Vec<Group> {
    let ([(left, _), (right, _)], depth) = (contraction.operands, contraction.depth());
    let mut products = vec![(0, 0)];
    for (dim, &size) in sizes.iter().enumerate().skip(contraction.part.extents.len()) {
        let along = |(a, b): (i64, i64)| {
            (0..size as i64).map(move |i| (a + i * left.stride(dim), b + i * right.stride(dim)))
        };
        products = products.into_iter().flat_map(along).collect();
    }
    let rows: Vec<_> = products.chunks(sizes[sizes.len() - 1]).collect();
    let real = |&(a, b): &(i64, i64)| (a, Some(b));
    // Pairs across rows are the same for results that lie side by side, so those share them.
    let paired_rows = if is_lanewise && depth == 2 { rows.len() / 2 * 2 } else { 0 };
    let mut groups: Vec<Group> = Vec::new();
    for pair in rows[..paired_rows].chunks(2) {
        groups.extend(pair[0].iter().zip(pair[1]).map(|(a, b)| [a, b].into_iter().map(real).collect()));
    }
    for row in &rows[paired_rows..] {
        for (i, products) in row.chunks(depth).enumerate() {
            let mut group: Group = products.iter().map(real).collect();
            let first = group[0].0;
            if is_lanewise && group.len() < depth {
                group.insert(0, (if i > 0 { row[i * depth - 1].0 } else { first }, None));
            }
            group.extend((group.len()..depth).map(|n| (first + n as i64, None)));
            groups.push(group);
        }
    }
    groups
}
