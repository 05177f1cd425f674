//! Operators that sum over their operands.

use fusenest_graph::op::{self, Activation, Padding, PoolOp, Product, ReduceOp, Rounding};
use fusenest_graph::{DType, Op};

use super::{GraphBuilder, Output, Value};
use crate::Error;

/// How a convolution or a pool moves over the height and the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Window(op::Window);

impl Window {
    /// A dense window that moves by one.
    pub fn new(padding: Padding) -> Self {
        Self(op::Window { stride: [1, 1], dilation: [1, 1], padding })
    }

    /// Sets the distance between two positions of the window.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self(op::Window { stride, ..self.0 })
    }

    /// Sets the distance between two taps of a convolution.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self(op::Window { dilation, ..self.0 })
    }
}

/// Layers. Images are `[batch, height, width, channels]`.
impl GraphBuilder {
    /// Convolves with `weights` of shape `[outputs, height, width, channels / groups]`.
    pub fn conv(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        window: Window,
        output: Output,
    ) -> Result<Value, Error> {
        self.product("CONV_2D", (x, weights, bias), output, |product| Op::Conv { window: window.0, product })
    }

    /// Convolves each channel on its own, with `weights` of shape `[1, height, width, outputs]`.
    pub fn depthwise_conv(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        window: Window,
        output: Output,
    ) -> Result<Value, Error> {
        let op = |product| Op::DepthwiseConv { window: window.0, product };
        self.product("DEPTHWISE_CONV_2D", (x, weights, bias), output, op)
    }

    /// Multiplies `x`, taken as rows of `k`, by `weights` of shape `[outputs, k]`.
    pub fn fully_connected(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        output: Output,
    ) -> Result<Value, Error> {
        let op = |product| Op::FullyConnected {
            keep_dims: false,
            product: Product { rounding: Rounding::Float, ..product },
        };
        self.product("FULLY_CONNECTED", (x, weights, bias), output, op)
    }

    /// The greatest element of each window of `size`.
    pub fn max_pool(&mut self, x: Value, size: [usize; 2], window: Window) -> Result<Value, Error> {
        self.moved("MAX_POOL_2D", pool(PoolOp::Max, size, window), &[x])
    }

    /// The mean of each window of `size`, without its padding.
    pub fn average_pool(&mut self, x: Value, size: [usize; 2], window: Window) -> Result<Value, Error> {
        self.moved("AVERAGE_POOL_2D", pool(PoolOp::Average, size, window), &[x])
    }

    /// The mean along `axes`, quantized like `x`. With `keep_dims` those axes stay, with size 1.
    pub fn mean(&mut self, x: Value, axes: &[i32], keep_dims: bool) -> Result<Value, Error> {
        let axes = self.vector(axes)?;
        self.moved("MEAN", Op::Reduce { op: ReduceOp::Mean, keep_dims }, &[x, axes])
    }

    /// The softmax of `beta · x` along the last axis. A quantized result spans 0 to 1.
    pub fn softmax(&mut self, x: Value, beta: f32) -> Result<Value, Error> {
        let result = self.probability_type(x)?;
        self.apply("SOFTMAX", Op::Softmax { beta }, &[x], result)
    }

    fn product(
        &mut self,
        name: &'static str,
        (x, weights, bias): (Value, Value, Option<Value>),
        output: Output,
        op: impl FnOnce(Product) -> Op,
    ) -> Result<Value, Error> {
        let result = self.computed_type(name, x, output)?;
        let (dtype, bias_dtype) =
            (result.dtype, bias.map(|bias| self.type_of(bias)).transpose()?.map(|ty| ty.dtype));
        let is_wide = dtype == DType::I16 && bias_dtype != Some(DType::I32);
        let by_channel = self.type_of(weights)?.quantization.as_ref().is_some_and(|it| it.axis().is_some());
        let product = Product {
            activation: output.activation,
            rounding: if is_wide { Rounding::Wide } else { Rounding::Double },
            asymmetric_inputs: dtype.is_float() && by_channel,
            ..Product::default()
        };
        let inputs: Vec<_> = [x, weights].into_iter().chain(bias).collect();
        self.apply(name, op(product), &inputs, result)
    }
}

fn pool(op: PoolOp, size: [usize; 2], window: Window) -> Op {
    Op::Pool { op, size, window: window.0, activation: Activation::None }
}
