//! Weights that have a scale for each block of a row. Their parameters name another tensor, which holds the scales.

use fusenest_graph::op::{Activation, BinaryOp};
use fusenest_graph::{DType, Op, TensorType, ValueId};

use super::operator::{Operator, Refusal};
use super::product::product_op;
use super::subgraph::Builder;
use crate::file::schema::blockwise;

/// Constant int8 weights `[rows, blocks · block_size]`, and float scales `[rows, blocks]`.
pub(super) struct Blockwise {
    weights: ValueId,
    scales: ValueId,
    rows: i32,
    blocks: i32,
    block_size: i32,
}

impl Builder<'_, '_> {
    /// The operator's second input, if it is quantized in blocks.
    pub(super) fn blockwise_weights(&mut self, operator: &Operator) -> Result<Option<Blockwise>, Refusal> {
        let Some(&index) = operator.given_inputs().get(1) else { return Ok(None) };
        let tensor = self.tensor(index)?;
        let Some(parameters) = tensor.blockwise else { return Ok(None) };
        let (label, ty) = (tensor.label(), &tensor.public.ty);
        let (&[rows, depth], DType::I8, true) = (&ty.shape[..], ty.dtype, tensor.is_constant()) else {
            return Err(Refusal::unsupported(format!(
                "{label} is in blocks, but no constant matrix of signed integers"
            )));
        };
        // LiteRT's own tools write −1 or 0 for none.
        if parameters.get::<i32>(blockwise::ZERO_POINTS)? > 0 {
            return Err(Refusal::unsupported(format!("the blocks of {label} have zero points")));
        }
        let block_size = parameters.get::<i32>(blockwise::BLOCK_SIZE)?;
        let block_shape = parameters.numbers::<i32>(blockwise::BLOCK_SHAPE)?;
        if !block_shape.is_empty() && block_shape != [1, block_size] {
            return Err(Refusal::unsupported(format!("{label} has blocks of the shape {block_shape:?}")));
        }
        let (rows, depth) = (rows as i32, depth as i32);
        if block_size <= 0 || depth % block_size != 0 {
            return Err(label
                .error(format!("has rows of {depth}, which are no whole blocks of {block_size}"))
                .into());
        }
        let (blocks, scales) = (depth / block_size, self.operands(&[parameters.get(blockwise::SCALES)?])?[0]);
        let found = &self.graph[scales].ty;
        if !found.dtype.is_float() || found.elements() != rows as usize * blocks as usize {
            return Err(label
                .error(format!("needs {rows} times {blocks} float scales, but has {found}"))
                .into());
        }
        let scales = self.reshaped(scales, &[rows, blocks])?;
        Ok(Some(Blockwise { weights: self.read(index)?, scales, rows, blocks, block_size }))
    }

    pub(super) fn blockwise_fully_connected(
        &mut self,
        operator: &Operator,
        Blockwise { weights, scales, .. }: Blockwise,
    ) -> Result<(Op, Vec<ValueId>), Refusal> {
        let Op::FullyConnected { keep_dims, product } = product_op(operator, Default::default())? else {
            unreachable!("the operator is a FULLY_CONNECTED");
        };
        let inputs = operator.given_inputs();
        let operands = [self.operands(&inputs[..1])?, vec![weights, scales], self.operands(&inputs[2..])?];
        Ok((Op::BlockwiseFullyConnected { keep_dims, activation: product.activation }, operands.concat()))
    }

    /// Picks the rows and their scales, and multiplies only those.
    pub(super) fn blockwise_lookup(
        &mut self,
        operator: &Operator,
        Blockwise { weights, scales, rows, blocks, block_size }: Blockwise,
    ) -> Result<(Op, Vec<ValueId>), Refusal> {
        let [indices, _] = operator.exactly()?;
        let indices = self.operands(&[indices])?[0];
        let floats = TensorType::new(DType::F32, []);
        let mut pick = |table: ValueId, last: i32| {
            let table = self.reshaped(table, &[rows, blocks, last])?;
            let stored = self.graph[table].ty.clone();
            let picked = self.step(Op::Gather { axis: 0, batch_dims: 0 }, &[table, indices], stored);
            Ok::<_, Refusal>(self.step(Op::Cast, &[picked], floats.clone()))
        };
        let factors = [pick(weights, block_size)?, pick(scales, 1)?];
        let products = self.step(Op::Binary(BinaryOp::Mul, Activation::None), &factors, floats);
        Ok((Op::Reshape, vec![products, self.integers(&[-1, blocks * block_size])?]))
    }

    fn reshaped(&mut self, x: ValueId, sizes: &[i32]) -> Result<ValueId, Refusal> {
        let ty = self.graph[x].ty.with_shape(Vec::from_iter(sizes.iter().map(|&size| size as usize)));
        let sizes = self.integers(sizes)?;
        Ok(self.step(Op::Reshape, &[x, sizes], ty))
    }
}
