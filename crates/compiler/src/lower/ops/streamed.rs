//! A few float rows times weights that are not in memory as floats, such as those of a dequantization.
//!
//! Each weight is converted in a register, on its way into the sum. With many rows, converting all of them once for
//! a contraction is faster.

use fusenest_graph::op::Activation;
use fusenest_graph::{DType, quant};
use fusenest_kernel::Lane;

use super::Operation;
use super::reduce::{float, sum_along};
use crate::lower::array::{Array, ArrayBuilder};

/// Up to this many rows, storing the weights takes longer than converting them for each.
const FEW_ROWS: usize = 2;

pub(super) fn suits(node: &Operation) -> bool {
    let (weights, depth) = (&node.operands[1], node.types[1].shape[1]);
    weights.lane == Lane::F32
        && weights.as_strided().is_none()
        && node.types[0].elements() <= FEW_ROWS * depth
}

pub(super) fn fully_connected(build: &mut ArrayBuilder, node: &Operation, activation: Activation) -> Array {
    let (channels, depth) = (node.types[1].shape[0], node.types[1].shape[1]);
    let rows = node.types[0].elements() / depth;
    let x = build.reshape(node.operand(0), &[rows, 1, depth]);
    let x = build.share(x);
    let terms = build.map([x, node.operand(1)], |[x, weight]| x * weight);
    let sums = sum_along(build, terms, &[false, false, true], Lane::F32, node.order());
    let bias = node.operands.get(2).map_or(float(0.0), |bias| build.reshape(bias.clone(), &[channels, 1]));
    build.map([sums, bias], |[sum, bias]| (sum + bias).clamp(quant::float_bounds(activation, DType::F32)))
}
