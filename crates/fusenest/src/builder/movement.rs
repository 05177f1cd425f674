//! Operators that move elements.

use fusenest_graph::op::SliceMasks;
use fusenest_graph::{Op, TensorType};

use super::{GraphBuilder, Output, Value};
use crate::Error;

/// Operators that move elements. A result is quantized like the first operand.
impl GraphBuilder {
    /// Joins operands of one type and shape along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: i32) -> Result<Value, Error> {
        self.moved("PACK", Op::Stack { axis }, parts)
    }

    /// Joins operands along an axis. They must agree in scale and zero point.
    pub fn concat(&mut self, parts: &[Value], axis: i32) -> Result<Value, Error> {
        self.concat_with(parts, axis, Output::default())
    }

    /// Joins operands along an axis, and clamps the result. If `output` is quantized, 8-bit operands
    /// are rescaled to it by NNAPI's rule. Otherwise they must agree in scale and zero point.
    pub fn concat_with(&mut self, parts: &[Value], axis: i32, output: Output) -> Result<Value, Error> {
        const NAME: &str = "CONCATENATION";
        let mut result = self.first_type(NAME, parts)?;
        if let Some((scale, zero_point)) = output.quantization {
            result = result.quantized(scale, zero_point);
        }
        let op = Op::Concat { axis, activation: output.activation, rescale: output.quantization.is_some() };
        self.apply(NAME, op, parts, result)
    }

    /// One result for each index along `axis`, without that axis.
    pub fn unstack(&mut self, x: Value, axis: i32) -> Result<Vec<Value>, Error> {
        let ty = self.type_of(x)?.clone();
        let index = if axis < 0 { ty.rank().checked_add_signed(axis as isize) } else { Some(axis as usize) };
        // Inference reports an axis that is out of range.
        let count = index.and_then(|index| ty.shape.get(index).copied()).unwrap_or(1);
        self.apply_many("UNPACK", Op::Unstack { axis }, &[x], &ty, count)
    }

    /// Cuts `x` into `count` equal parts along `axis`.
    pub fn split(&mut self, x: Value, count: usize, axis: i32) -> Result<Vec<Value>, Error> {
        let (ty, axis) = (self.type_of(x)?.clone(), self.parameter(&[], &[axis])?);
        self.apply_many("SPLIT", Op::Split, &[x, axis], &ty, count)
    }

    /// Cuts `x` into parts of the given sizes along `axis`. One size may be −1, for the rest.
    pub fn split_sizes(&mut self, x: Value, sizes: &[i32], axis: i32) -> Result<Vec<Value>, Error> {
        let ty = self.type_of(x)?.clone();
        let inputs = [x, self.vector(sizes)?, self.parameter(&[], &[axis])?];
        self.apply_many("SPLIT_V", Op::SplitSizes, &inputs, &ty, sizes.len())
    }

    /// The same elements in another shape. One size may be −1, for the rest.
    pub fn reshape(&mut self, x: Value, shape: &[i32]) -> Result<Value, Error> {
        let shape = self.vector(shape)?;
        self.moved("RESHAPE", Op::Reshape, &[x, shape])
    }

    /// Removes the given axes of size 1, or all of them if none is given.
    pub fn squeeze(&mut self, x: Value, axes: &[i32]) -> Result<Value, Error> {
        self.moved("SQUEEZE", Op::Squeeze { axes: axes.to_vec() }, &[x])
    }

    /// Inserts an axis of size 1.
    pub fn expand_dims(&mut self, x: Value, axis: i32) -> Result<Value, Error> {
        let axis = self.parameter(&[], &[axis])?;
        self.moved("EXPAND_DIMS", Op::ExpandDims, &[x, axis])
    }

    /// Reorders the axes: the result's axis `i` is axis `permutation[i]` of `x`.
    pub fn transpose(&mut self, x: Value, permutation: &[i32]) -> Result<Value, Error> {
        let permutation = self.vector(permutation)?;
        self.moved("TRANSPOSE", Op::Transpose, &[x, permutation])
    }

    /// The box that starts at `begin`. A size of −1 reaches the end.
    pub fn slice(&mut self, x: Value, begin: &[i32], size: &[i32]) -> Result<Value, Error> {
        let inputs = [x, self.vector(begin)?, self.vector(size)?];
        self.moved("SLICE", Op::Slice, &inputs)
    }

    /// Python's `x[begin:end:stride]` on each axis. Bounds past either end are clamped.
    pub fn strided_slice(
        &mut self,
        x: Value,
        begin: &[i32],
        end: &[i32],
        strides: &[i32],
    ) -> Result<Value, Error> {
        let inputs = [x, self.vector(begin)?, self.vector(end)?, self.vector(strides)?];
        self.moved("STRIDED_SLICE", Op::StridedSlice(SliceMasks::default()), &inputs)
    }

    /// Adds real zeros before and after each axis.
    pub fn pad(&mut self, x: Value, paddings: &[[i32; 2]]) -> Result<Value, Error> {
        let paddings = self.parameter(&[paddings.len(), 2], paddings.as_flattened())?;
        self.moved("PAD", Op::Pad, &[x, paddings])
    }

    /// Adds an operator whose result has the element type and quantization of its first operand.
    pub(super) fn moved(&mut self, name: &'static str, op: Op, inputs: &[Value]) -> Result<Value, Error> {
        let result = self.first_type(name, inputs)?;
        self.apply(name, op, inputs, result)
    }

    fn first_type(&self, name: &str, inputs: &[Value]) -> Result<TensorType, Error> {
        let first =
            inputs.first().ok_or_else(|| Error::Invalid(format!("{name} needs at least one operand")))?;
        self.type_of(*first).cloned()
    }
}
