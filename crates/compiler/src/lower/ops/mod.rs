//! Each operator as a few primitives on arrays.
//!
//! An operator is a function from an [`Operation`] to its results. It sees the program only through an
//! [`ArrayBuilder`], and says `share` of what it reads twice. An average, for one, is
//!
//! ```text
//! let total = build.reduce(x, axes, Binary::Add, float(0.0), node.order());
//! build.map([total], |[total]| total / count)
//! ```

mod arithmetic;
mod binary;
mod blockwise;
mod convert;
mod exact;
mod fixed_point;
mod indexing;
mod movement;
mod packed;
mod pool;
mod positions;
mod product;
mod recurrent;
mod reduce;
mod resize;
mod rows;
mod scan;
mod scatter;
mod sixteen_bits;
mod top_k;
mod unary;
mod window;

use fusenest_graph::{Demand, Graph, Node, Op, OpError, Precision, Tensor, TensorType, geometry};
use fusenest_kernel::{Lane, Target};
use product::QuantizedRows;
pub(super) use product::SharedRows;
pub(super) use product::decoded_weights;
use unary::Maths;

use super::array::{Array, ArrayBuilder, Order, lane_of};
use super::reasons::Unlowered;
use super::tables::LookupTables;

/// Constants with an entry for each index of a longer axis are rationed.
const LONG_AXIS: usize = 1 << 12;

/// A result, or why the interpreter has to compute it.
type Lowered<T = Array> = Result<T, Unlowered>;

/// The shape rules have accepted the node, so its geometry cannot fail.
fn checked<T>(geometry: Result<T, OpError>) -> Lowered<T> {
    geometry.map_err(|_| Unlowered::Invalid)
}

/// A node whose results are not all empty.
pub(super) struct Operation<'a> {
    pub op: &'a Op,
    pub types: Vec<&'a TensorType>,
    /// The contents of the operands that are constant.
    pub constants: Vec<Option<Tensor>>,
    pub operands: Vec<Array>,
    pub results: Vec<&'a TensorType>,
    pub demand: Demand,
    /// What [`decoded_weights`] says of it.
    pub decoded_weights: Option<Tensor>,
    /// Its data as it quantizes it, if other layers do the same.
    pub shared_rows: Option<QuantizedRows>,
    pub target: Target,
}

impl Operation<'_> {
    fn operand(&self, index: usize) -> Array {
        self.operands[index].clone()
    }

    /// The integers of an operand that holds axes, sizes or offsets.
    fn parameter(&self, index: usize) -> Lowered<Vec<i64>> {
        self.constants[index].as_ref().map(Tensor::integers).ok_or(Unlowered::ComputedParameters)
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

    /// Whether its floats must equal the interpreter's, because integers depend on them.
    fn is_exact(&self) -> bool {
        self.demand.precision != Precision::Any
    }

    /// The order of its float sums.
    fn order(&self) -> Order {
        if self.is_exact() { Order::Reference } else { Order::Any }
    }

    /// Its float functions.
    fn maths(&self) -> Maths {
        Maths::new(self.demand.precision, self.target)
    }
}

/// Whether its lowering writes into its first operand, which must then be a buffer that nothing else needs.
pub(super) fn overwrites(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::UpdateSlice | Op::UpdateAt { .. } => true,
        Op::Scatter { .. } => graph[node.inputs[1]].constant().is_none(),
        _ => false,
    }
}

pub(super) fn lower(
    build: &mut ArrayBuilder,
    tables: &mut LookupTables,
    node: &Operation,
) -> Lowered<Vec<Array>> {
    let results = elements(build, tables, node)?.into_iter().zip(&node.results);
    Ok(results.map(|(x, ty)| build.reshape(x, &ty.shape)).collect())
}

/// The elements of each result, in any shape.
fn elements(build: &mut ArrayBuilder, tables: &mut LookupTables, node: &Operation) -> Lowered<Vec<Array>> {
    let takes_empty = |index: usize| match node.op {
        Op::Concat { .. } | Op::Pad | Op::SpaceToBatch | Op::UpdateSlice | Op::Shape | Op::FitList => true,
        Op::Lstm(_) | Op::Gru(_) => true,
        Op::GatherNd => index == 1,
        op => op.is_parameter(index),
    };
    if (0..node.types.len()).any(|index| node.types[index].elements() == 0 && !takes_empty(index)) {
        return Err(Unlowered::EmptyOperand);
    }
    build.may_list(listed_entries(node))?;
    let result = match *node.op {
        Op::Unary(op) => unary::unary(build, tables, node, op),
        Op::Binary(op, activation) => binary::binary(build, node, op, activation),
        Op::Compare(comparison) => binary::compare(build, node, comparison),
        Op::AddN => binary::add_all(build, node),
        Op::Select { by_row } => binary::select(build, node, by_row),
        Op::Require(ref reason) => Ok(binary::require(build, node, reason)),
        Op::Cast => convert::cast(build, node),
        Op::Bitcast => Ok(convert::bitcast(build, node)),
        Op::Quantize => convert::quantize(build, node),
        Op::Dequantize => convert::dequantize(build, node),
        Op::Discretize { zero_point } => Ok(convert::discretize(build, node, zero_point)),

        Op::Concat { axis, activation, .. } => movement::concatenate(build, node, axis, activation),
        Op::Stack { axis } => movement::stack(build, node, axis),
        Op::Unstack { axis } => {
            return movement::split(build, node, checked(geometry::axis(axis, node.types[0].rank()))?);
        }
        Op::Split => return movement::split(build, node, node.axis(1)?),
        Op::SplitSizes => return movement::split(build, node, node.axis(2)?),
        Op::Reshape | Op::Squeeze { .. } | Op::ExpandDims => Ok(node.operand(0)),
        Op::Transpose => movement::transpose(build, node),
        Op::Slice => movement::plain_slice(build, node),
        Op::StridedSlice(masks) => movement::strided_slice(build, node, masks),
        Op::Reverse => movement::reverse(build, node),
        Op::Pad => movement::constant_pad(build, node),
        Op::MirrorPad { symmetric } => movement::mirror_pad(build, node, symmetric),
        Op::Tile => Ok(movement::tile(build, node)),
        Op::BroadcastTo => Ok(build.broadcast(node.operand(0), &node.result().shape)),
        Op::SpaceToDepth { block } => Ok(movement::space_to_depth(build, node, block)),
        Op::DepthToSpace { block } => Ok(movement::depth_to_space(build, node, block)),
        Op::SpaceToBatch => movement::space_to_batch(build, node),
        Op::BatchToSpace => movement::batch_to_space(build, node),

        Op::Gather { axis, batch_dims } => indexing::gather(build, node, axis, batch_dims),
        Op::GatherNd => Ok(indexing::gather_nd(build, node)),
        Op::UpdateSlice => Ok(indexing::update_slice(build, node)),
        Op::UpdateAt { axis } => Ok(indexing::update_at(build, node, axis)),
        Op::Scatter { op, outside } => scatter::scatter(build, node, op, outside),
        Op::FitList if node.types[0].shape == node.result().shape => Ok(node.operand(0)),
        Op::OneHot { axis } => indexing::one_hot(build, node, axis),
        Op::Shape => {
            let sizes = node.types[0].shape.iter().map(|&size| size as i64);
            Ok(build.values(&node.result().shape, node.lane(), sizes))
        }
        Op::Range => scan::range(build, node),
        Op::Fill => Ok(movement::fill(build, node)),
        Op::ZerosLike | Op::FitList => Ok(Array::fill(&node.result().shape, node.lane(), 0)),

        Op::Reduce { op, .. } => reduce::reduce_axes(build, node, op),
        Op::ArgMax | Op::ArgMin => positions::arg_extreme(build, node),
        Op::CumSum { exclusive, reverse } => scan::cumulative_sum(build, node, exclusive, reverse),
        Op::Softmax { beta } => Ok(rows::softmax(build, node, beta)),
        Op::LogSoftmax => Ok(rows::log_softmax(build, node)),
        Op::L2Normalize => Ok(rows::l2_normalize(build, node)),

        Op::Conv { window, .. } | Op::DepthwiseConv { window, .. } => {
            product::convolution(build, node, window)
        }
        Op::TransposeConv { window, .. } => product::transposed_convolution(build, node, window),
        Op::FullyConnected { .. } => product::fully_connected(build, node),
        Op::BlockwiseMatMul { weight_zero } => blockwise::matmul(build, node, weight_zero),
        Op::BlockwiseFullyConnected { activation, .. } => blockwise::fully_connected(build, node, activation),
        Op::BatchMatMul { transpose_a, transpose_b, .. } => {
            product::batch_matmul(build, node, [transpose_a, transpose_b])
        }
        Op::Pool { op, size, window, activation } => pool::pool(build, node, op, size, window, activation),
        Op::Resize { op, align_corners, half_pixel_centers } => {
            Ok(resize::resize(build, node, op, align_corners, half_pixel_centers))
        }

        Op::Lstm(ref lstm) => return recurrent::lstm(build, node, lstm),
        Op::Svdf { rank, activation, asymmetric_inputs } => {
            return recurrent::svdf(build, node, rank, activation, asymmetric_inputs);
        }
        Op::Gru(ref gru) => recurrent::gru(build, node, gru),

        Op::TopK => return top_k::top_k(build, node),
        Op::DetectionPostProcess(_) | Op::NonMaxSuppression | Op::Where => Err(Unlowered::DataDependent),
        Op::Rfft2d | Op::Spectrogram(_) | Op::Mfcc(_) => Err(Unlowered::Transform),
        Op::BroadcastShapes => Err(Unlowered::ShapeArithmetic),
        Op::ReadVariable(_)
        | Op::AssignVariable(_)
        | Op::If { .. }
        | Op::While { .. }
        | Op::CallOnce(_)
        | Op::Call(_)
        | Op::Region(_)
        | Op::Composite(_)
        | Op::Unsupported { .. } => Err(Unlowered::Invalid),
    };
    Ok(vec![result?])
}

/// The entries of the constants that it makes for each index of its long axes.
fn listed_entries(node: &Operation) -> usize {
    let shape = &node.result().shape;
    let axes = match node.op {
        Op::Resize { .. } => &shape[1..3],
        Op::OneHot { .. } => shape,
        Op::ArgMax | Op::ArgMin => &node.types[0].shape,
        op if op.product().is_some() => &shape[shape.len().saturating_sub(1)..],
        _ => &[],
    };
    axes.iter().filter(|&&size| size > LONG_AXIS).sum()
}
