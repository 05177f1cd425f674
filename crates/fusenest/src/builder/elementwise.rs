//! Operators that work element by element.

use fusenest_graph::op::{BinaryOp, UnaryOp};
use fusenest_graph::{DType, Op, TensorType};

use super::{GraphBuilder, Output, Value};
use crate::Error;

/// Elementwise operators. Two operands are broadcast against each other.
impl GraphBuilder {
    /// `a + b`, of floats or plain integers.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.add_with(a, b, Output::default())
    }

    /// `a + b`, quantized and clamped as `output` says.
    pub fn add_with(&mut self, a: Value, b: Value, output: Output) -> Result<Value, Error> {
        self.binary("ADD", BinaryOp::Add { power_of_two: false }, [a, b], output)
    }

    /// `a − b`, of floats or plain integers.
    pub fn sub(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.sub_with(a, b, Output::default())
    }

    /// `a − b`, quantized and clamped as `output` says.
    pub fn sub_with(&mut self, a: Value, b: Value, output: Output) -> Result<Value, Error> {
        self.binary("SUB", BinaryOp::Sub { power_of_two: false }, [a, b], output)
    }

    /// `a · b`, of floats or plain integers.
    pub fn mul(&mut self, a: Value, b: Value) -> Result<Value, Error> {
        self.mul_with(a, b, Output::default())
    }

    /// `a · b`, quantized and clamped as `output` says.
    pub fn mul_with(&mut self, a: Value, b: Value, output: Output) -> Result<Value, Error> {
        self.binary("MUL", BinaryOp::Mul, [a, b], output)
    }

    /// Quantizes floats, or requantizes integers.
    pub fn quantize(&mut self, x: Value, dtype: DType, scale: f32, zero_point: i32) -> Result<Value, Error> {
        self.apply("QUANTIZE", Op::Quantize, &[x], TensorType::new(dtype, []).quantized(scale, zero_point))
    }

    /// Turns quantized integers or float16 into float32.
    pub fn dequantize(&mut self, x: Value) -> Result<Value, Error> {
        self.apply("DEQUANTIZE", Op::Dequantize, &[x], TensorType::new(DType::F32, []))
    }

    /// `1 / (1 + e⁻ˣ)`. A quantized result spans 0 to 1.
    pub fn logistic(&mut self, x: Value) -> Result<Value, Error> {
        let result = self.probability_type(x)?;
        self.apply("LOGISTIC", Op::Unary(UnaryOp::Logistic), &[x], result)
    }

    /// The hyperbolic tangent. A quantized result spans −1 to 1.
    pub fn tanh(&mut self, x: Value) -> Result<Value, Error> {
        let ty = self.type_of(x)?.clone();
        let result = match ty.dtype {
            DType::I8 => ty.quantized(1.0 / 128.0, 0),
            DType::U8 => ty.quantized(1.0 / 128.0, 128),
            DType::I16 => ty.quantized(1.0 / 32768.0, 0),
            _ => ty,
        };
        self.apply("TANH", Op::Unary(UnaryOp::Tanh), &[x], result)
    }

    /// The type that the format prescribes for a result between 0 and 1.
    pub(super) fn probability_type(&self, x: Value) -> Result<TensorType, Error> {
        let ty = self.type_of(x)?.clone();
        Ok(match ty.dtype {
            DType::I8 => ty.quantized(1.0 / 256.0, -128),
            DType::U8 => ty.quantized(1.0 / 256.0, 0),
            DType::I16 => ty.quantized(1.0 / 32768.0, 0),
            _ => ty,
        })
    }

    fn binary(
        &mut self,
        name: &'static str,
        op: BinaryOp,
        inputs: [Value; 2],
        output: Output,
    ) -> Result<Value, Error> {
        let result = self.computed_type(name, inputs[0], output)?;
        self.apply(name, Op::Binary(op, output.activation), &inputs, result)
    }
}
