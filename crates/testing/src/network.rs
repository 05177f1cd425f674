//! Random convolutional networks: longer and more regular than the other random graphs, so that their layers
//! can stream through one another.

use fusenest_graph::op::{Activation, BinaryOp, Padding, PoolOp, Product, ReduceOp, Window};
use fusenest_graph::{DType, Op, Quantization, TensorType, ValueId};

use crate::{Case, Dice, Sketch, integers};

/// A value with its height, width and channels.
#[derive(Clone, Copy)]
struct Image {
    value: ValueId,
    shape: [usize; 3],
}

struct Network {
    sketch: Sketch,
    dice: Dice,
    /// The type of every image. Sharing it lets any two be concatenated.
    ty: TensorType,
}

impl Case {
    /// Draws a chain of convolutions, pools, residual blocks and concatenations, perhaps with a classifier.
    pub fn draw_network(mut dice: Dice) -> Self {
        let ty = match dice.below(8) {
            0 => TensorType::new(DType::F32, []),
            1 => TensorType::new(DType::U8, []).quantized(1.0, 120),
            2 => TensorType::new(DType::I16, []).quantized(1.0, 0),
            _ => TensorType::new(DType::I8, []).quantized(1.0, dice.pick(&[-128, -20, 0, 7])),
        };
        let shape = [dice.pick(&[1, 7, 12, 16, 25]), dice.within(1..=26), dice.pick(&[1, 3, 4, 8])];
        let mut network = Network { sketch: Sketch::new(dice.bits()), dice, ty };
        let value = network.sketch.any_input(network.ty.with_shape([1, shape[0], shape[1], shape[2]]));
        let last = (0..network.dice.within(2..=6)).fold(Image { value, shape }, |x, _| network.block(x));
        network.head(last);
        network.sketch.finish_exact()
    }
}

impl Network {
    fn block(&mut self, x: Image) -> Image {
        let (channels, stride) = (self.dice.pick(&[2, 4, 7, 8, 16, 19, 36]), self.dice.pick(&[1, 1, 2]));
        let padding = self.dice.pick(&[Padding::Same, Padding::Same, Padding::Valid]);
        match self.dice.below(7) {
            0 | 1 => self.convolution(x, Some(channels), stride, padding),
            2 | 3 => {
                let wide = self.convolution(x, Some(channels), 1, Padding::Same);
                self.convolution(wide, None, stride, padding)
            }
            4 => {
                let (op, activation) = (self.dice.pick(&[PoolOp::Max, PoolOp::Average]), Activation::None);
                let (size, window, shape) = self.window(x, stride, padding, 1);
                Image {
                    value: self.sketch.apply(Op::Pool { op, size, window, activation }, &[x.value], &self.ty),
                    shape,
                }
            }
            5 => {
                let inner = self.convolution(x, Some(channels), 1, Padding::Same);
                let branch = self.convolution(inner, Some(x.shape[2]), 1, Padding::Same);
                let add = Op::Binary(BinaryOp::Add { power_of_two: false }, Activation::None);
                Image { value: self.sketch.apply(add, &[x.value, branch.value], &self.ty), ..x }
            }
            _ => {
                let branch = self.convolution(x, Some(channels), 1, Padding::Same);
                let concat = Op::Concat { axis: 3, activation: Activation::None, rescale: false };
                let value = self.sketch.apply(concat, &[x.value, branch.value], &self.ty);
                Image { value, shape: [x.shape[0], x.shape[1], x.shape[2] + channels] }
            }
        }
    }

    /// The size and the steps of a window that fits, and the shape that it leaves.
    fn window(
        &mut self,
        x: Image,
        stride: usize,
        padding: Padding,
        dilation: usize,
    ) -> ([usize; 2], Window, [usize; 3]) {
        let mut shape = x.shape;
        let size = [0, 1].map(|axis| {
            let taps = self.dice.pick(&[1, 1, 2, 3, 3, 3, 5, 9]).min((shape[axis] - 1) / dilation + 1);
            let lost = if padding == Padding::Valid { (taps - 1) * dilation } else { 0 };
            shape[axis] = (shape[axis] - lost).div_ceil(stride);
            taps
        });
        (size, Window { stride: [stride; 2], dilation: [dilation; 2], padding }, shape)
    }

    /// Depthwise, if no `channels` are given.
    fn convolution(&mut self, x: Image, channels: Option<usize>, stride: usize, padding: Padding) -> Image {
        let dilation = self.dice.pick(&[1, 1, 1, 1, 2]);
        let ([rows, columns], window, [height, width, inputs]) = self.window(x, stride, padding, dilation);
        let product = Product {
            activation: self.dice.pick(&[Activation::None, Activation::Relu]),
            ..Product::default()
        };
        let (op, shape, axis) = match channels {
            Some(outputs) => (Op::Conv { window, product }, [outputs, rows, columns, inputs], 0),
            None => (
                Op::DepthwiseConv { window, product },
                [1, rows, columns, inputs * self.dice.pick(&[1, 1, 1, 2])],
                3,
            ),
        };
        Image { value: self.product(op, x.value, &shape, axis), shape: [height, width, shape[axis]] }
    }

    /// The weights' scales keep the result about as large as the data.
    fn product(&mut self, op: Op, x: ValueId, shape: &[usize], axis: usize) -> ValueId {
        let terms = shape.iter().product::<usize>() / shape[axis];
        let scale = 1.0 / (74.0 * (terms as f32).sqrt());
        let scales = Vec::from_iter((0..shape[axis]).map(|_| (scale * self.dice.real(0.5, 1.5), 0)));
        let weights =
            TensorType::new(if self.ty.dtype == DType::I16 { DType::I8 } else { self.ty.dtype }, shape);
        let weights = self.sketch.any_constant(match self.ty.dtype {
            DType::F32 => weights,
            DType::U8 => weights.quantized(scale, 131),
            _ => weights.with_quantization(Some(Quantization::per_channel(axis, scales))),
        });
        let bias = match self.ty.dtype {
            DType::F32 => self.sketch.random(&self.ty.with_shape([shape[axis]])),
            _ => integers(
                TensorType::new(DType::I32, [shape[axis]]),
                (0..shape[axis]).map(|_| self.dice.signed(-999, 999)),
            ),
        };
        let bias = self.sketch.constant(bias);
        self.sketch.apply(op, &[x, weights, bias], &self.ty)
    }

    fn head(&mut self, x: Image) {
        match self.dice.below(4) {
            0 => {
                let (axes, op) =
                    (self.sketch.parameter(&[2], &[1, 2]), self.dice.pick(&[ReduceOp::Mean, ReduceOp::Max]));
                self.sketch.apply(Op::Reduce { op, keep_dims: false }, &[x.value, axes], &self.ty);
            }
            1 => {
                let shape = [self.dice.within(1..=6), x.shape.iter().product()];
                self.product(
                    Op::FullyConnected { keep_dims: false, product: Product::default() },
                    x.value,
                    &shape,
                    0,
                );
            }
            _ => {}
        }
    }
}
