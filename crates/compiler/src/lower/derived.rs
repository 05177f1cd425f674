//! Weights that are computed from the model's own. Operators that share weights share these too.

use fusenest_graph::{DType, Limit, OpError, Tensor, TensorType};
use fusenest_kernel::Lane;

use super::Lowering;
use crate::loops::{BufferId, Buffers};

/// All that decides the contents of derived weights.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Derivation {
    /// Bytes less their zero point. Both are taken with the `sign` bit flipped, which makes them unsigned.
    Centered { source: BufferId, sign: u8, zero_point: u8 },
    /// Matrices, one below the other.
    Joined(Vec<BufferId>),
    /// The Winograd transform of the windows that these strides and channels reach from `offset`.
    Winograd { source: BufferId, lane: Lane, offset: i64, strides: Vec<i64>, channels: [usize; 2] },
}

impl Lowering<'_> {
    /// A constant of this many `bytes`, which `fill` writes unless it was derived before. Without the
    /// memory for it, the lowering as a whole fails.
    pub(super) fn derived(
        &mut self,
        derivation: Derivation,
        bytes: usize,
        fill: impl FnOnce(&Buffers, &mut [u8]),
    ) -> Result<BufferId, &'static str> {
        if let Some(&known) = self.derivations.get(&derivation) {
            return Ok(known);
        }
        let allowed =
            self.limits.check(Limit::MemoryBytes, self.buffers.constant_bytes.saturating_add(bytes));
        let room = allowed.map_err(OpError::from).and_then(|()| {
            Tensor::zeroed(TensorType::new(DType::U8, [bytes])).map_err(|_| OpError::OutOfMemory { bytes })
        });
        let mut tensor = room.map_err(|error| {
            self.shortage = Some(error);
            "there is no memory for its weights"
        })?;
        fill(&self.buffers, tensor.bytes_mut());
        let buffer = self.buffers.add_constant(tensor);
        self.derivations.insert(derivation, buffer);
        Ok(buffer)
    }
}
