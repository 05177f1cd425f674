//! SVDF: each filter remembers its last few features, and weighs them by their age.

use fusenest_graph::geometry::Span;
use fusenest_graph::op::{Activation, CellActivation};
use fusenest_graph::quant::IntegerSvdf;
use fusenest_kernel::Lane;

use crate::lower::Lowering;
use crate::lower::array::Array;
use crate::lower::ops::reduce::float;
use crate::lower::ops::{Lowered, Operation};

const AGES: [bool; 4] = [false, false, false, true];
const FILTERS: [bool; 4] = [false, false, true, false];

impl Lowering<'_> {
    /// The next state and the time weights, with axes for the batch, the units, their filters and the ages.
    fn remember(&mut self, node: &Operation, rank: usize, features: Array) -> [Array; 2] {
        let (batch, units, memory) = (features.shape[0], features.shape[1] / rank, node.types[2].shape[1]);
        let state = self.reshape(node.operand(3), &[batch, units, rank, memory]);
        let kept = self.slice(state, 3, Span { start: 1, step: 1, len: memory - 1 });
        let newest = self.stored(features, "it is spread over the state");
        let newest = self.reshape(newest, &[batch, units, rank, 1]);
        let state = self.concat(vec![kept, newest], 3);
        [self.carried(state), self.reshape(node.operand(2), &[1, units, rank, memory])]
    }

    /// The output and the next state.
    pub(in crate::lower::ops) fn svdf(
        &mut self,
        node: &Operation,
        rank: usize,
        activation: Activation,
        asymmetric: bool,
    ) -> Lowered<Vec<Array>> {
        if !node.lane().is_float() {
            return self.integer_svdf(node, rank);
        }
        let (weights, maths) = (self.float_matrix(node, &[1], asymmetric)?, self.maths());
        let features = self.float_product(node.operand(0), &weights, float(0.0));
        let [state, weights] = self.remember(node, rank, features);
        let terms = self.map([state.clone(), weights], |[x, weight]| x * weight.real(node.types[2]));
        let sums = [AGES, FILTERS].iter().fold(terms, |terms, axis| self.sum(terms, axis, Lane::F32));
        let sums = self.reshape(sums, &node.result().shape);
        let bias = node.operands.get(4).cloned().unwrap_or(float(0.0));
        let activation = CellActivation::Clamp(activation);
        Ok(vec![self.map([sums, bias], |[sum, bias]| maths.cell_activation(activation, sum + bias)), state])
    }

    fn integer_svdf(&mut self, node: &Operation, rank: usize) -> Lowered<Vec<Array>> {
        let IntegerSvdf { feature, time } = IntegerSvdf::new(&node.types, node.result());
        let (weights, zero) = (self.matrix(node, &[1])?, Array::fill(&[], Lane::I32, 0));
        let x = self.map([node.operand(0)], |[x]| x.centered(node.types[0].zero_point()));
        let sums = self.product(x, &weights, zero.clone());
        let features =
            self.map([sums], |[sum]| sum.rescale(feature.0).finish(feature.1, node.operands[3].lane));
        let [state, weights] = self.remember(node, rank, features);
        let terms = self.map([state.clone(), weights], |[x, weight]| {
            x.centered(feature.1.zero_point) * weight.cast(Lane::I32)
        });
        let sums = self.sum(terms, &[false, false, true, true], Lane::I32);
        let sums = self.reshape(sums, &node.result().shape);
        let bias = node.operands.get(4).cloned().unwrap_or(zero);
        Ok(vec![
            self.map([sums, bias], |[sum, bias]| (sum + bias).rescale(time.0).finish(time.1, node.lane())),
            state,
        ])
    }
}
