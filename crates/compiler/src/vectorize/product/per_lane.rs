//! The products of a tile in which each lane has data of its own, as in a depthwise convolution.
//!
//! Neighbouring results read the same data under different taps. So the products are sorted by their data: each
//! vector is made once, used by all who need it, and dropped.

use fusenest_kernel::{Lane, Vector};
use rustc_hash::FxHashMap;

use super::steps::{Step, TermOffsets, steps};
use super::{Epilogue, Multiplicand, Multiplication};
use crate::legalize::Pairing;
use crate::schedule::RegisterTile;
use crate::vectorize::assemble::{Slot, Slots};
use crate::vectorize::points::Points;
use crate::vectorize::{Vectorizer, Vectors};

/// Where an operand is at some lanes: a pattern of offsets, which many vectors have in common, and its start.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Placement {
    pattern: usize,
    start: i64,
}

/// Where both operands are throughout a tile.
pub(super) struct Placements {
    patterns: Vec<Vec<Option<i64>>>,
    /// For each unit of the lane order, as it is loaded.
    data: Vec<Placement>,
    /// For each vector of sums.
    weights: Vec<Placement>,
    /// Whether several rows use each vector of weights.
    reuses_weights: bool,
}

impl Placements {
    pub fn new(contraction: &Multiplication, tile: &RegisterTile, loaded: &Points, sums: &Points) -> Self {
        let mut patterns: Vec<Vec<Option<i64>>> = Vec::new();
        let mut placements = |points: &Points, operand: Multiplicand, lanes: usize| {
            let placement = |own: &mut [Option<i64>]| {
                let start = own.iter().flatten().next().copied().unwrap_or(0);
                own.iter_mut().flatten().for_each(|offset| *offset -= start);
                let pattern = patterns.iter().position(|known| known == own).unwrap_or(patterns.len());
                if pattern == patterns.len() {
                    patterns.push(own.to_vec());
                }
                Placement { pattern, start }
            };
            Vec::from_iter(points.offsets(operand.access)).chunks_mut(lanes).map(placement).collect()
        };
        let data = placements(loaded, contraction.left, tile.order.unit());
        let weights = placements(sums, contraction.right, tile.order.lanes);
        Self { patterns, data, weights, reuses_weights: tile.rows.is_some() }
    }

    /// The offset of each of `terms` for each lane.
    fn of_terms(&self, at: Placement, terms: &[Option<i64>]) -> Vec<Option<i64>> {
        let pattern = &self.patterns[at.pattern];
        let mut offsets = vec![None; pattern.len() * terms.len()];
        for (index, term) in terms.iter().enumerate() {
            let own = offsets[index..].iter_mut().step_by(terms.len());
            own.zip(pattern).for_each(|(own, lane)| *own = lane.zip(*term).map(|(a, b)| at.start + a + b));
        }
        offsets
    }
}

/// The operands that have been made within one tile of the reduction.
#[derive(Default)]
struct Made {
    taps: FxHashMap<Placement, Vector>,
    weights: FxHashMap<(usize, Placement), Vector>,
}

impl Vectorizer<'_> {
    /// Adds the products of one tile of the reduction's loops. If that is all of them, the `epilogue` may be given
    /// each sum as soon as it is complete.
    pub(super) fn per_lane_products(
        &mut self,
        contraction: &Multiplication,
        offsets: &Placements,
        mut sums: Vectors,
        mut epilogue: Option<&mut Epilogue>,
    ) -> Vectors {
        let steps = steps(contraction, &self.sizes[contraction.part.extents.len()..]);
        let in_unit = sums.len() / offsets.data.len();
        let mut order =
            Vec::from_iter((0..steps.len()).flat_map(|step| (0..sums.len()).map(move |sum| (step, sum))));
        let start = |sum: usize| offsets.data[sum / in_unit].start;
        if contraction.product.depth() > 1 {
            order.sort_by_key(|&(step, sum)| steps[step].column + start(sum));
        } else if steps.is_sorted_by_key(|step| step.terms[0].left) {
            // This keeps the order of each float sum's own products.
            order.sort_by_key(|&(step, sum)| steps[step].terms[0].left + start(sum));
        }
        let (mut made, mut pending) = (Made::default(), vec![steps.len(); sums.len()]);
        for (step, sum) in order {
            let data =
                self.lane_data(contraction, offsets, &steps[step], sum / in_unit, sum % in_unit, &mut made);
            let at = offsets.weights[sum];
            let weights = *made
                .weights
                .entry((step, at))
                .or_insert_with(|| self.lane_weights(contraction, offsets, &steps[step], at));
            sums[sum] = self.multiply_add(contraction.product, sums[sum], data, weights);
            pending[sum] -= 1;
            if pending[sum] == 0
                && let Some(epilogue) = &mut epilogue
            {
                self.finish_sum(epilogue, sum, sums[sum]);
            }
        }
        sums
    }

    /// The data of one step, for the vector of sums that is number `vector` of its `unit`.
    fn lane_data(
        &mut self,
        contraction: &Multiplication,
        offsets: &Placements,
        step: &Step,
        unit: usize,
        vector: usize,
        made: &mut Made,
    ) -> Vector {
        let instruction = contraction.product.instruction;
        let (at, lane) = (offsets.data[unit], instruction.in_vectors(instruction.left));
        if contraction.product.pairing == Pairing::Gathered {
            let terms = Vec::from_iter(step.terms.iter().map(|term| term.right.map(|_| term.left)));
            return self.elements(
                contraction,
                contraction.left,
                &offsets.of_terms(at, &terms),
                Slot::Any,
                lane,
            );
        }
        let tap = |term: &TermOffsets| {
            let at = Placement { start: at.start + term.left, ..at };
            *made.taps.entry(at).or_insert_with(|| {
                self.elements(
                    contraction,
                    contraction.left,
                    &offsets.of_terms(at, &[Some(0)]),
                    Slot::Any,
                    lane,
                )
            })
        };
        let taps: Vectors = step.terms.iter().map(tap).collect();
        self.interleave_all(taps, lane.size(), vector)
    }

    fn lane_weights(
        &mut self,
        contraction: &Multiplication,
        offsets: &Placements,
        step: &Step,
        at: Placement,
    ) -> Vector {
        let (right, instruction) = (contraction.right, contraction.product.instruction);
        let wanted = instruction.in_vectors(instruction.right);
        let elements = offsets.of_terms(at, &Vec::from_iter(step.terms.iter().map(|term| term.right)));
        if !self.has_table(right.access) {
            let is_whole = step.terms.iter().all(|term| term.right.is_some());
            return self.elements(
                contraction,
                right,
                &elements,
                if is_whole { Slot::Any } else { Slot::Zero },
                wanted,
            );
        }
        // Weights that are used once each are read at the speed of memory, so they stay narrow.
        let stored = if offsets.reuses_weights { instruction.right } else { right.lane };
        self.table_vector(right.access, [right.lane, stored, wanted], &elements)
    }

    /// A vector of an operand's elements at `offsets`, as `lane`. Where there is none, it has `idle`.
    pub(super) fn elements(
        &mut self,
        contraction: &Multiplication,
        operand: Multiplicand,
        offsets: &[Option<i64>],
        idle: Slot,
        lane: Lane,
    ) -> Vector {
        let base = self.address(&contraction.part.body, operand.access, operand.lane);
        let slot = |offset: &Option<i64>| {
            offset.map_or(idle, |at| Slot::Memory(base.plus(at * operand.lane.size() as i64)))
        };
        self.widen(&Slots::from_iter(offsets.iter().map(slot)), operand.lane, lane)
    }
}
