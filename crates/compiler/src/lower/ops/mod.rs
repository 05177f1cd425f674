//! Each operator as a few primitives on arrays.

mod arithmetic;
mod binary;
mod convert;
mod fixed_point;
mod indexing;
mod movement;
mod pool;
mod product;
mod recurrent;
mod reduce;
mod resize;
mod rows;
mod scan;
mod transcendental;
mod unary;
mod window;

use fusenest_graph::{Op, OpError, Tensor, TensorType, geometry};
use fusenest_kernel::Lane;

use super::Lowering;
use super::array::{Array, lane_of};

/// Some lowerings make constants with an entry for each index of an axis. Those of long axes must not
/// add up to more than this in one model.
const MAX_LISTED: usize = 1 << 23;
const LONG_AXIS: usize = 1 << 12;

/// A result, or why the interpreter has to compute it.
type Lowered<T = Array> = Result<T, &'static str>;

/// The shape rules have accepted the node, so its geometry cannot fail.
fn checked<T>(geometry: Result<T, OpError>) -> Lowered<T> {
    geometry.map_err(|_| "its parameters are invalid")
}

/// A node whose results are not all empty.
pub(super) struct Operation<'a> {
    pub op: &'a Op,
    pub types: Vec<&'a TensorType>,
    /// The contents of the operands that are constant.
    pub constants: Vec<Option<Tensor>>,
    pub operands: Vec<Array>,
    pub results: Vec<&'a TensorType>,
}

impl Operation<'_> {
    fn operand(&self, index: usize) -> Array {
        self.operands[index].clone()
    }

    /// The integers of an operand that holds axes, sizes or offsets.
    fn parameter(&self, index: usize) -> Lowered<Vec<i64>> {
        self.constants[index]
            .as_ref()
            .map(Tensor::integers)
            .ok_or("its axes or offsets are computed at run time")
    }

    /// The axis of the first operand that another one names.
    fn axis(&self, index: usize) -> Lowered<usize> {
        checked(geometry::axis(self.parameter(index)?[0], self.types[0].rank()))
    }

    fn result(&self) -> &TensorType {
        self.results[0]
    }

    fn lane(&self) -> Lane {
        lane_of(self.result().dtype)
    }
}

impl Lowering<'_> {
    pub(super) fn operation(&mut self, node: &Operation) -> Lowered<Vec<Array>> {
        let results = self.elements(node)?.into_iter().zip(&node.results);
        Ok(results.map(|(x, ty)| self.reshape(x, &ty.shape)).collect())
    }

    /// The elements of each result, in any shape.
    fn elements(&mut self, node: &Operation) -> Lowered<Vec<Array>> {
        let takes_empty = |index: usize| match node.op {
            Op::Concat { .. } | Op::Pad | Op::SpaceToBatch | Op::UpdateSlice | Op::Shape => true,
            Op::Lstm(_) | Op::Gru(_) => true,
            Op::GatherNd => index == 1,
            op => op.is_parameter(index),
        };
        if (0..node.types.len()).any(|index| node.types[index].elements() == 0 && !takes_empty(index)) {
            return Err("it reads an empty operand");
        }
        self.may_list(node)?;
        let result = match *node.op {
            Op::Unary(op) => self.unary(node, op),
            Op::Binary(op, activation) => self.binary(node, op, activation),
            Op::Compare(comparison) => self.compare(node, comparison),
            Op::AddN => self.add_all(node),
            Op::Select { by_row } => self.select(node, by_row),
            Op::Cast => self.cast(node),
            Op::Quantize => self.quantize(node),
            Op::Dequantize => self.dequantize(node),

            Op::Concat { axis, activation, .. } => self.concatenate(node, axis, activation),
            Op::Stack { axis } => self.stack(node, axis),
            Op::Unstack { axis } => {
                return self.split(node, checked(geometry::axis(axis, node.types[0].rank()))?);
            }
            Op::Split => return self.split(node, node.axis(1)?),
            Op::SplitSizes => return self.split(node, node.axis(2)?),
            Op::Reshape | Op::Squeeze { .. } | Op::ExpandDims => Ok(node.operand(0)),
            Op::Transpose => self.transpose(node),
            Op::Slice => self.plain_slice(node),
            Op::StridedSlice(masks) => self.strided_slice(node, masks),
            Op::Reverse => self.reverse(node),
            Op::Pad => self.constant_pad(node),
            Op::MirrorPad { symmetric } => self.mirror_pad(node, symmetric),
            Op::Tile => Ok(self.tile(node)),
            Op::BroadcastTo => Ok(self.broadcast(node.operand(0), &node.result().shape)),
            Op::SpaceToDepth { block } => Ok(self.space_to_depth(node, block)),
            Op::DepthToSpace { block } => Ok(self.depth_to_space(node, block)),
            Op::SpaceToBatch => self.space_to_batch(node),
            Op::BatchToSpace => self.batch_to_space(node),

            Op::Gather { axis, batch_dims } => self.gather(node, axis, batch_dims),
            Op::GatherNd => Ok(self.gather_nd(node)),
            Op::UpdateSlice => Ok(self.update_slice(node)),
            Op::UpdateAt { axis } => Ok(self.update_at(node, axis)),
            Op::OneHot { axis } => self.one_hot(node, axis),
            Op::Shape => {
                let sizes = node.types[0].shape.iter().map(|&size| size as i64);
                Ok(self.values(&node.result().shape, node.lane(), sizes))
            }
            Op::Range => self.range(node),
            Op::Fill => Ok(self.fill(node)),
            Op::ZerosLike => Ok(Array::fill(&node.result().shape, node.lane(), 0)),

            Op::Reduce { op, .. } => self.reduce_axes(node, op),
            Op::ArgMax | Op::ArgMin => self.arg_extreme(node),
            Op::CumSum { exclusive, reverse } => self.cumulative_sum(node, exclusive, reverse),
            Op::Softmax { beta } => Ok(self.softmax(node, beta)),
            Op::LogSoftmax => Ok(self.log_softmax(node)),
            Op::L2Normalize => Ok(self.l2_normalize(node)),

            Op::Conv { window, .. } | Op::DepthwiseConv { window, .. } => self.convolution(node, window),
            Op::TransposeConv { window, .. } => self.transposed_convolution(node, window),
            Op::FullyConnected { .. } => self.fully_connected(node),
            Op::BatchMatMul { transpose_a, transpose_b, .. } => {
                self.batch_matmul(node, [transpose_a, transpose_b])
            }
            Op::Pool { op, size, window, activation } => self.pool(node, op, size, window, activation),
            Op::Resize { op, align_corners, half_pixel_centers } => {
                Ok(self.resize(node, op, align_corners, half_pixel_centers))
            }

            Op::Lstm(ref lstm) => return self.lstm(node, lstm),
            Op::Svdf { rank, activation, asymmetric_inputs } => {
                return self.svdf(node, rank, activation, asymmetric_inputs);
            }
            Op::Gru(ref gru) => self.gru(node, gru),

            Op::TopK | Op::DetectionPostProcess(_) => Err("its work depends on the data"),
            Op::ReadVariable(_)
            | Op::AssignVariable(_)
            | Op::If { .. }
            | Op::While { .. }
            | Op::CallOnce(_)
            | Op::Unsupported { .. } => Err("it is no function of its operands"),
        };
        Ok(vec![result?])
    }

    /// Keeps the time and the memory of compiling bounded.
    fn may_list(&mut self, node: &Operation) -> Lowered<()> {
        let shape = &node.result().shape;
        let axes = match node.op {
            Op::Resize { .. } => &shape[1..3],
            Op::OneHot { .. } => shape,
            Op::ArgMax | Op::ArgMin => &node.types[0].shape,
            op if op.product().is_some() => &shape[shape.len().saturating_sub(1)..],
            _ => &[],
        };
        let listed = self.listed + axes.iter().filter(|&&size| size > LONG_AXIS).sum::<usize>();
        self.listed = (listed <= MAX_LISTED).then_some(listed).ok_or("one of its axes is too long")?;
        Ok(())
    }

    /// Notes that the operator can fail a run, perhaps by an index into an axis of this `size`.
    fn may_fail(&mut self, size: usize) {
        self.notes.fallible.extend(self.origin.map(|origin| (origin, size)));
    }
}
