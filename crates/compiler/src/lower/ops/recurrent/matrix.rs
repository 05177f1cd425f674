//! Weights that multiply one batch of rows after another.

use fusenest_graph::Tensor;
use fusenest_kernel::Lane;

use crate::loops::{Buffers, Range, Role};
use crate::lower::Lowering;
use crate::lower::array::{Array, Strided};
use crate::lower::derived::Derivation;
use crate::lower::ops::{Lowered, Operation};

/// Several operands of the shape `[channels, depth]`, one below the other.
pub(super) struct Matrix {
    at: Strided,
    channels: usize,
    depth: usize,
}

/// A matrix for float rows.
pub(super) struct FloatMatrix {
    matrix: Matrix,
    /// For int8 weights: each channel's scale, and whether rows are quantized with a zero point.
    hybrid: Option<(Array, bool)>,
}

impl Lowering<'_> {
    pub(super) fn matrix(&mut self, node: &Operation, operands: &[usize]) -> Lowered<Matrix> {
        let (first, lane) = (node.types[operands[0]], node.operands[operands[0]].lane);
        let (channels, depth) = (operands.len() * first.shape[0], first.shape[1]);
        let constants: Option<Vec<&Tensor>> =
            operands.iter().map(|&index| node.constants[index].as_ref()).collect();
        let at = match constants.as_deref() {
            Some([only]) => Strided::dense(self.constant_buffer(only), &[channels, depth], lane),
            Some(several) => {
                let joined =
                    Derivation::Joined(several.iter().map(|each| self.constant_buffer(each)).collect());
                let fill = |_: &Buffers, to: &mut [u8]| {
                    let parts = to.chunks_mut(first.bytes().max(1)).zip(several);
                    parts.for_each(|(to, part)| to.copy_from_slice(part.bytes()));
                };
                Strided::dense(
                    self.derived(joined, several.len() * first.bytes(), fill)?,
                    &[channels, depth],
                    lane,
                )
            }
            // Lanes run along the channels, so those go last.
            None => {
                let weights = self.concat(operands.iter().map(|&index| node.operand(index)).collect(), 0);
                let lane = if lane.is_float() { lane } else { Lane::I16 };
                let at = self.stage_rows(weights.transposed(&[1, 0]), lane);
                at.with_strides([at.strides[1], at.strides[0]])
            }
        };
        Ok(Matrix { at, channels, depth })
    }

    pub(super) fn float_matrix(
        &mut self,
        node: &Operation,
        operands: &[usize],
        asymmetric: bool,
    ) -> Lowered<FloatMatrix> {
        let matrix = self.matrix(node, operands)?;
        let scales = operands.iter().map(|&index| node.types[index]);
        let scales = scales.flat_map(|ty| std::iter::repeat_n(ty.scale(), ty.shape[0]));
        let hybrid =
            (!matrix.at.lane.is_float()).then(|| (self.floats(&[matrix.channels], scales), asymmetric));
        Ok(FloatMatrix { matrix, hybrid })
    }

    /// A matrix as `lane`, in memory and with contiguous rows.
    fn stage_rows(&mut self, x: Array, lane: Lane) -> Strided {
        let x = self.map([x], |[x]| x.cast(lane));
        x.in_memory().filter(|at| at.strides[1] == 1).unwrap_or_else(|| self.store_dense(x, Role::Temporary))
    }

    /// `initial` plus the product of each row with each channel, in the type of `initial`. Integer rows
    /// fit in 16 bits.
    pub(super) fn product(&mut self, rows: Array, matrix: &Matrix, initial: Array) -> Array {
        let (shape, lane, Matrix { at, depth, .. }) =
            ([rows.shape[0], matrix.channels], initial.lane, matrix);
        let x = self.stage_rows(rows, if lane.is_float() { lane } else { Lane::I16 });
        let [x, w] =
            [x.with_strides([x.strides[0], 0, 1]), at.with_strides([0, at.strides[0], at.strides[1]])];
        if lane != Lane::I64 {
            let initial = self.broadcast(initial, &shape);
            return self.contract([&x, &w], &[*depth], initial, Range::of(lane));
        }
        let sum = if depth * Range::of(Lane::I8).magnitude() as usize <= usize::from(u16::MAX) {
            self.contract([&x, &w], &[*depth], Array::fill(&shape, Lane::I32, 0), Range::of(Lane::I32))
        } else {
            let factors = [x, w].map(|at| at.array(&[shape[0], shape[1], *depth]));
            let terms = self.map(factors, |[x, w]| x.cast(Lane::I32) * w.cast(Lane::I32));
            let sum = self.sum(terms, &[false, false, true], lane);
            self.reshape(sum, &shape)
        };
        self.map([sum, initial], |[sum, initial]| sum.cast(lane) + initial)
    }

    /// The same for floats. The interpreter adds `initial` last.
    pub(super) fn float_product(&mut self, rows: Array, weights: &FloatMatrix, initial: Array) -> Array {
        let FloatMatrix { matrix, hybrid } = weights;
        if let Some((weight_scales, asymmetric)) = hybrid.clone() {
            let [values, scales] = self.quantize_rows(rows, asymmetric);
            let sum = self.product(values, matrix, Array::fill(&[], Lane::I32, 0));
            return self.map([initial, sum, scales, weight_scales], |[initial, sum, data, weights]| {
                initial + sum.cast(Lane::F32) * (data * weights)
            });
        }
        if !self.is_exact {
            return self.product(rows, matrix, initial);
        }
        let sum = self.product(rows, matrix, Array::fill(&[], Lane::F32, 0));
        self.map([initial, sum], |[initial, sum]| initial + sum)
    }
}
