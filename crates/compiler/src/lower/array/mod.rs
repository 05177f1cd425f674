//! Arrays that are not computed yet. Fusion is what happens while they stay that way.
//!
//! An array is a list of disjoint pieces, each an expression over loops of its own. A view changes the
//! pieces' offsets and strides, a concatenation joins their lists, and an elementwise function
//! intersects them. An array is stored only when one of these cannot be done, or would cost too much.

mod combine;
mod piece;
mod reduce;
mod store;
mod view;
mod winograd;

use fusenest_graph::{DType, Origin, Tensor, geometry};
use fusenest_kernel::Lane;
use piece::Piece;
pub(super) use reduce::{Indexing, Strided};

use super::Lowering;
use crate::loops::{Access, Body, BufferId, Range, Scope, element};

/// The type that holds an element. A float16 travels as its bits.
pub(super) fn lane_of(dtype: DType) -> Lane {
    match dtype {
        DType::F32 => Lane::F32,
        DType::F16 => Lane::U16,
        DType::I8 => Lane::I8,
        DType::I16 => Lane::I16,
        DType::I32 => Lane::I32,
        DType::U32 => Lane::U32,
        DType::I64 => Lane::I64,
        _ => Lane::U8,
    }
}

#[derive(Clone, Debug)]
pub(super) struct Array {
    pub shape: Vec<usize>,
    pub lane: Lane,
    pieces: Vec<Piece>,
}

impl Array {
    pub fn empty(shape: &[usize], lane: Lane) -> Self {
        Self { shape: shape.to_vec(), lane, pieces: Vec::new() }
    }

    /// A single piece, whose body has a stride for each axis.
    fn whole(shape: &[usize], body: Body) -> Self {
        let lane = body[body.root()].lane;
        let pieces = (!shape.contains(&0)).then(|| Piece::whole(shape, body));
        Self { shape: shape.to_vec(), lane, pieces: pieces.into_iter().collect() }
    }

    /// The same integer, or the same bits of a float, everywhere.
    pub fn fill(shape: &[usize], lane: Lane, bits: i64) -> Self {
        Self::whole(shape, Scope::build(|scope| scope.bits(lane, bits)))
    }

    /// What a buffer holds, in row-major order.
    pub fn dense(buffer: BufferId, shape: &[usize], lane: Lane) -> Self {
        Self::dense_within(buffer, shape, lane, Range::of(lane))
    }

    fn dense_within(buffer: BufferId, shape: &[usize], lane: Lane, range: Range) -> Self {
        let access = Access::new(buffer, 0, geometry::strides(shape).into_iter().map(|stride| stride as i64));
        Self::whole(shape, Scope::build(|scope| scope.load(lane, access).within(range)))
    }

    pub fn elements(&self) -> usize {
        geometry::elements(&self.shape)
    }

    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.lane.size())
    }

    /// The values that its integers can take.
    pub fn range(&self) -> Range {
        Range::spanning(self.lane, self.bodies().flat_map(|body| body[body.root()].range.ends()))
    }

    fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.pieces.iter().map(|piece| &piece.part.body)
    }

    /// Whether it only moves data.
    pub fn is_copy(&self) -> bool {
        self.bodies().all(|body| body.is_copy() && !body.is_indexed())
    }

    pub fn has_reduction(&self) -> bool {
        self.bodies().any(|body| body.reduction().is_some())
    }

    /// Whether some piece is not a plain box.
    fn is_irregular(&self) -> bool {
        self.pieces.iter().any(|piece| !piece.is_box())
    }

    pub fn piece_count(&self) -> usize {
        self.pieces.len()
    }

    /// Notes that an operator has a share in it.
    pub fn credit(&mut self, origin: Origin) {
        self.pieces.iter_mut().for_each(|piece| piece.credit([origin]));
    }
}

/// Larger constants are not searched for their range.
const SEARCHED_ELEMENTS: usize = 1 << 12;

impl Lowering<'_> {
    pub fn constant(&mut self, tensor: &Tensor) -> Array {
        let (lane, count) = (lane_of(tensor.ty().dtype), tensor.ty().elements());
        let bytes = tensor.bytes();
        let values = (0..count).map(|index| element(bytes, lane, index).into());
        let range = if count <= SEARCHED_ELEMENTS && !lane.is_float() {
            Range::spanning(lane, values)
        } else {
            Range::of(lane)
        };
        match count {
            1 => Array::fill(tensor.shape(), lane, element(tensor.bytes(), lane, 0)),
            _ => Array::dense_within(self.constant_buffer(tensor), tensor.shape(), lane, range),
        }
    }

    /// The buffer of a constant. Tensors that share their bytes share it.
    pub fn constant_buffer(&mut self, tensor: &Tensor) -> BufferId {
        *self.constants.entry(tensor.id()).or_insert_with(|| self.buffers.add_constant(tensor.clone()))
    }

    /// A constant with these integers, or with floats that have these bits.
    pub fn values(&mut self, shape: &[usize], lane: Lane, values: impl IntoIterator<Item = i64>) -> Array {
        let values: Vec<_> = values.into_iter().collect();
        if values.iter().all(|&value| value == values[0]) {
            return Array::fill(shape, lane, values.first().copied().unwrap_or(0));
        }
        let range = Range::spanning(lane, values.iter().map(|&value| value.into()));
        Array::dense_within(self.buffers.add_values(lane, &values), shape, lane, range)
    }

    pub fn floats(&mut self, shape: &[usize], values: impl IntoIterator<Item = f32>) -> Array {
        self.values(shape, Lane::F32, values.into_iter().map(|value| value.to_bits().into()))
    }
}
