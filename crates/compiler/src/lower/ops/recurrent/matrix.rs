//! Weights that multiply one batch of rows after another.

use fusenest_graph::Tensor;
use fusenest_kernel::Lane;

use crate::loops::{Buffers, Interval};
use crate::lower::array::{Array, ArrayBuilder, Derivation, Order, Strided, ZeroPoints};
use crate::lower::ops::product::{QuantizedRows, quantize_rows};
use crate::lower::ops::reduce::sum_along;
use crate::lower::ops::{Lowered, Operation};

/// Several operands of the shape `[channels, depth]`, one below the other.
pub(super) struct Matrix {
    at: Strided,
    channels: usize,
    depth: usize,
    order: Order,
}

/// A matrix for float rows.
pub(super) struct FloatMatrix {
    matrix: Matrix,
    /// For int8 weights: each channel's scale, and whether rows are quantized with a zero point.
    hybrid: Option<(Array, bool)>,
}

pub(super) fn matrix_of(build: &mut ArrayBuilder, node: &Operation, operands: &[usize]) -> Lowered<Matrix> {
    let (first, lane) = (node.types[operands[0]], node.operands[operands[0]].lane);
    let (channels, depth) = (operands.len() * first.shape[0], first.shape[1]);
    let constants: Option<Vec<&Tensor>> =
        operands.iter().map(|&index| node.constants[index].as_ref()).collect();
    let at = match constants.as_deref() {
        Some([only]) => Strided::dense(build.constant_buffer(only), &[channels, depth], lane),
        Some(several) => {
            let joined = Derivation::Joined(several.iter().map(|each| each.id()).collect());
            let fill = |_: &Buffers, to: &mut [u8]| {
                let parts = to.chunks_mut(first.bytes().max(1)).zip(several);
                parts.for_each(|(to, part)| to.copy_from_slice(part.bytes()));
            };
            Strided::dense(
                build.derived(joined, several.len() * first.bytes(), fill)?,
                &[channels, depth],
                lane,
            )
        }
        None => {
            let weights = build.concat(operands.iter().map(|&index| node.operand(index)).collect(), 0);
            build.strided(weights)
        }
    };
    Ok(Matrix { at, channels, depth, order: if lane.is_float() { node.order() } else { Order::Any } })
}

pub(super) fn float_matrix(
    build: &mut ArrayBuilder,
    node: &Operation,
    operands: &[usize],
    asymmetric: bool,
) -> Lowered<FloatMatrix> {
    let matrix = matrix_of(build, node, operands)?;
    let scales = operands.iter().map(|&index| node.types[index]);
    let scales = scales.flat_map(|ty| std::iter::repeat_n(ty.scale(), ty.shape[0]));
    let hybrid = (!matrix.at.lane.is_float()).then(|| (build.floats(&[matrix.channels], scales), asymmetric));
    Ok(FloatMatrix { matrix, hybrid })
}

/// Rows and weights in memory, each with a stride for the rows, the channels and the sum.
fn operands(build: &mut ArrayBuilder, rows: Array, Matrix { at, .. }: &Matrix) -> [Strided; 2] {
    let rows = if rows.lane.size() > 2 && !rows.lane.is_float() {
        build.map([rows], |[x]| x.cast(Lane::I16))
    } else {
        rows
    };
    let x = build.contiguous(rows);
    [x.with_strides([x.strides[0], 0, 1]), at.with_strides([0, at.strides[0], at.strides[1]])]
}

/// `initial` plus the product of each row with each channel, in the type of `initial`. Integer rows
/// fit in 16 bits.
pub(super) fn multiply_rows(build: &mut ArrayBuilder, rows: Array, matrix: &Matrix, initial: Array) -> Array {
    let (shape, lane, Matrix { depth, .. }) = ([rows.shape[0], matrix.channels], initial.lane, matrix);
    let [x, w] = operands(build, rows, matrix);
    if lane != Lane::I64 {
        let initial = build.broadcast(initial, &shape);
        return build.contract([&x, &w], &[*depth], initial, Interval::of(lane), matrix.order);
    }
    let sum = if depth * Interval::of(Lane::I8).magnitude() as usize <= usize::from(u16::MAX) {
        build.contract(
            [&x, &w],
            &[*depth],
            Array::fill(&shape, Lane::I32, 0),
            Interval::of(Lane::I32),
            Order::Any,
        )
    } else {
        let factors = [x, w].map(|at| at.array(&[shape[0], shape[1], *depth]));
        let terms = build.map(factors, |[x, w]| x.cast(Lane::I32) * w.cast(Lane::I32));
        let sum = sum_along(build, terms, &[false, false, true], lane, Order::Any);
        build.reshape(sum, &shape)
    };
    build.map([sum, initial], |[sum, initial]| sum.cast(lane) + initial)
}

/// The same for floats. The interpreter adds `initial` last.
pub(super) fn float_product(
    build: &mut ArrayBuilder,
    rows: Array,
    weights: &FloatMatrix,
    initial: Array,
) -> Array {
    let FloatMatrix { matrix, hybrid } = weights;
    if let Some((weight_scales, asymmetric)) = hybrid.clone() {
        let QuantizedRows { values, zero_points, scales } = quantize_rows(build, rows, asymmetric);
        let nothing = Array::fill(&[values.shape[0], matrix.channels], Lane::I32, 0);
        let ([x, w], zeros) = (operands(build, values, matrix), ZeroPoints { data: zero_points, weights: 0 });
        let sum = build.contract_centered(
            [&x, &w],
            zeros,
            &[matrix.depth],
            nothing,
            Interval::of(Lane::I32),
            Order::Any,
        );
        return build.map([initial, sum, scales, weight_scales], |[initial, sum, data, weights]| {
            initial + sum.cast(Lane::F32) * (data * weights)
        });
    }
    if matrix.order == Order::Any {
        return multiply_rows(build, rows, matrix, initial);
    }
    let sum = multiply_rows(build, rows, matrix, Array::fill(&[], Lane::F32, 0));
    build.map([initial, sum], |[initial, sum]| initial + sum)
}
