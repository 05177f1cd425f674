//! SVDF: each filter remembers its last few features, and weighs them by their age.

use fusenest_graph::geometry::Span;
use fusenest_graph::op::{Activation, CellActivation};
use fusenest_graph::quant::IntegerSvdf;
use fusenest_kernel::Lane;

use super::matrix::{float_matrix, float_product, matrix_of, multiply_rows};
use crate::lower::array::{Array, ArrayBuilder, Order};
use crate::lower::ops::reduce::{float, sum_along};
use crate::lower::ops::{Lowered, Operation};

const AGES: [bool; 4] = [false, false, false, true];
const FILTERS: [bool; 4] = [false, false, true, false];

/// The next state and the time weights, with axes for the batch, the units, their filters and the ages.
fn remember(build: &mut ArrayBuilder, node: &Operation, rank: usize, features: Array) -> [Array; 2] {
    let (batch, units, memory) = (features.shape[0], features.shape[1] / rank, node.types[2].shape[1]);
    let state = build.reshape(node.operand(3), &[batch, units, rank, memory]);
    let kept = build.slice(state, 3, Span { start: 1, step: 1, len: memory - 1 });
    let newest = build.share(features);
    let newest = build.reshape(newest, &[batch, units, rank, 1]);
    let state = build.concat(vec![kept, newest], 3);
    [build.carry(state), build.reshape(node.operand(2), &[1, units, rank, memory])]
}

/// The output and the next state.
pub(in crate::lower::ops) fn svdf(
    build: &mut ArrayBuilder,
    node: &Operation,
    rank: usize,
    activation: Activation,
    asymmetric: bool,
) -> Lowered<Vec<Array>> {
    if !node.lane().is_float() {
        return integer_svdf(build, node, rank);
    }
    let (weights, maths) = (float_matrix(build, node, &[1], asymmetric)?, node.maths());
    let features = float_product(build, node.operand(0), &weights, float(0.0));
    let [state, weights] = remember(build, node, rank, features);
    let terms = build.map([state.clone(), weights], |[x, weight]| x * weight.real(node.types[2]));
    let sums = [AGES, FILTERS]
        .iter()
        .fold(terms, |terms, axis| sum_along(build, terms, axis, Lane::F32, node.order()));
    let sums = build.reshape(sums, &node.result().shape);
    let bias = node.operands.get(4).cloned().unwrap_or(float(0.0));
    let activation = CellActivation::Clamp(activation);
    Ok(vec![build.map([sums, bias], |[sum, bias]| maths.cell_activation(activation, sum + bias)), state])
}

fn integer_svdf(build: &mut ArrayBuilder, node: &Operation, rank: usize) -> Lowered<Vec<Array>> {
    let IntegerSvdf { feature: (to_state, stored), time: (to_output, output) } =
        IntegerSvdf::new(&node.types, node.result());
    let (weights, zero) = (matrix_of(build, node, &[1])?, Array::fill(&[], Lane::I32, 0));
    let x = build.map([node.operand(0)], |[x]| x.centered(node.types[0].zero_point()));
    let sums = multiply_rows(build, x, &weights, zero.clone());
    let features = build.map([sums], |[sum]| sum.rescale(to_state).finish(stored, node.operands[3].lane));
    let [state, weights] = remember(build, node, rank, features);
    let terms = build
        .map([state.clone(), weights], |[x, weight]| x.centered(stored.zero_point) * weight.cast(Lane::I32));
    let sums = sum_along(build, terms, &[false, false, true, true], Lane::I32, Order::Any);
    let sums = build.reshape(sums, &node.result().shape);
    let bias = node.operands.get(4).cloned().unwrap_or(zero);
    Ok(vec![
        build.map([sums, bias], |[sum, bias]| (sum + bias).rescale(to_output).finish(output, node.lane())),
        state,
    ])
}
