//! Reads constants of 4 or 2 bits as they are stored, so that they never take a byte for each element for long.

use fusenest_graph::{Packed, Tensor};
use fusenest_kernel::Lane;

use crate::lower::array::{Array, ArrayBuilder, Strided, lane_of};

/// A packed constant whose rows along the last axis are whole bytes.
pub(super) struct PackedRows<'a> {
    tensor: &'a Tensor,
    packed: &'a Packed,
}

impl<'a> PackedRows<'a> {
    pub fn of(constant: Option<&'a Tensor>) -> Option<Self> {
        let (tensor, packed) = (constant?, constant?.packed()?);
        tensor.shape().last()?.is_multiple_of(packed.per_byte()).then_some(Self { tensor, packed })
    }

    /// The shape of the bytes that hold rows of this `shape`.
    pub fn narrowed(&self, shape: &[usize]) -> Vec<usize> {
        let last = shape.len() - 1;
        [&shape[..last], &[shape[last] / self.packed.per_byte()]].concat()
    }

    pub fn bytes(&self, build: &mut ArrayBuilder) -> Strided {
        Strided::dense(
            build.constant_buffer(&self.packed.bytes),
            &self.narrowed(self.tensor.shape()),
            Lane::U8,
        )
    }

    /// The elements in some of its `bytes`, which have this `shape`.
    pub fn unpack(&self, build: &mut ArrayBuilder, bytes: Array, shape: &[usize]) -> Array {
        let words = build.map([bytes], |[byte]| byte.unpack(self.packed.bits, self.packed.is_signed));
        Array::dense(build.stage(words).buffer, shape, lane_of(self.tensor.ty().dtype))
    }

    /// All of its elements.
    pub fn all(&self, build: &mut ArrayBuilder) -> Array {
        let bytes = self.bytes(build).array(&self.narrowed(self.tensor.shape()));
        self.unpack(build, bytes, self.tensor.shape())
    }
}
