//! Random trees of operators on images, drawn from the root down.
//!
//! Graphs that grow from their inputs seldom have two unlike results of one shape. Here each operator asks for operands
//! of the shapes that it needs, so any producer meets any other in an elementwise operator, and fuses with it.

use fusenest_graph::op::{
    Activation, BinaryOp, Outside, Padding, PoolOp, Product, ReduceOp, ResizeOp, ScatterOp, Window,
};
use fusenest_graph::{DType, Op, TensorType, ValueId};

use crate::{Case, Dice, Sketch};

/// Batch, height, width and channels.
type Image = [usize; 4];

/// The operators from the root to a leaf.
const DEPTH: usize = 3;

impl Case {
    /// Two subtrees of floats or bytes that meet in a sum or a product. Its floats must be exact.
    pub fn draw_tree(mut dice: Dice) -> Self {
        let element = TensorType::new(DType::F32, []);
        let element = if dice.flip() { element } else { TensorType::new(DType::I8, []).quantized(0.05, 3) };
        let image =
            [dice.pick(&[1, 1, 2]), dice.within(1..=7), dice.within(1..=11), dice.pick(&[1, 3, 8, 19])];
        let mut tree = Tree { sketch: Sketch::new(dice.bits()), dice, element };
        tree.meeting(image, DEPTH);
        tree.sketch.finish_exact()
    }
}

struct Tree {
    sketch: Sketch,
    dice: Dice,
    /// The type and the quantization of all but the weights.
    element: TensorType,
}

fn window(stride: usize) -> Window {
    Window { stride: [stride; 2], dilation: [1; 2], padding: Padding::Same }
}

fn resized(mut image: Image, axis: usize, size: usize) -> Image {
    image[axis] = size;
    image
}

impl Tree {
    fn apply(&mut self, op: Op, operands: &[ValueId]) -> ValueId {
        self.sketch.apply(op, operands, &self.element)
    }

    fn vector(&mut self, elements: &[usize]) -> ValueId {
        self.matrix(&[elements.len()], elements)
    }

    fn matrix(&mut self, shape: &[usize], elements: &[usize]) -> ValueId {
        self.sketch.parameter(shape, &Vec::from_iter(elements.iter().map(|&element| element as i64)))
    }

    fn weights(&mut self, shape: Image) -> ValueId {
        let ty = TensorType::new(self.element.dtype, shape);
        self.sketch.any_constant(if ty.dtype.is_float() { ty } else { ty.quantized(0.004, 0) })
    }

    /// Any tree of up to `depth` operators, whose result has this shape.
    fn subtree(&mut self, image: Image, depth: usize) -> ValueId {
        let Some(below) = depth.checked_sub(1) else {
            return self.sketch.any_input(self.element.with_shape(image));
        };
        match self.dice.within(0..=7) {
            0 => self.meeting(image, depth),
            1..=3 => self.layer(image, below),
            4..=6 => self.movement(image, below),
            _ => self.subtree(image, 0),
        }
    }

    fn meeting(&mut self, image: Image, depth: usize) -> ValueId {
        let broadcasts = self.dice.one_in(4);
        let other = image.map(|size| if broadcasts && self.dice.flip() { 1 } else { size });
        let mut operands = [image, other].map(|image| self.subtree(image, depth - 1));
        operands.rotate_left(self.dice.within(0..=1));
        let op = self.dice.pick(&[BinaryOp::Add { power_of_two: false }, BinaryOp::Mul]);
        self.apply(Op::Binary(op, Activation::None), &operands)
    }

    /// An operator that computes.
    fn layer(&mut self, image @ [batch, height, width, channels]: Image, below: usize) -> ValueId {
        let (stride, side, product) =
            (self.dice.pick(&[1, 1, 2]), self.dice.pick(&[1, 3]), Product::default());
        let (larger, window) = ([batch, stride * height, stride * width, channels], window(stride));
        match self.dice.within(0..=6) {
            0 | 1 => {
                let depth = self.dice.pick(&[2, 16]);
                let x = self.subtree(resized(larger, 3, depth), below);
                let weights = self.weights([channels, side, side, depth]);
                self.apply(Op::Conv { window, product }, &[x, weights])
            }
            2 => {
                let operands = [self.subtree(larger, below), self.weights([1, side, side, channels])];
                self.apply(Op::DepthwiseConv { window, product }, &operands)
            }
            3 => {
                let x = self.subtree([batch, height.div_ceil(stride), width.div_ceil(stride), 5], below);
                let operands = [x, self.weights([channels, side, side, 5]), self.vector(&image)];
                self.apply(Op::TransposeConv { window, product }, &operands)
            }
            4 => {
                let (op, x) = (self.dice.pick(&[PoolOp::Average, PoolOp::Max]), self.subtree(larger, below));
                self.apply(Op::Pool { op, size: [side; 2], window, activation: Activation::None }, &[x])
            }
            5 => {
                let op = self.dice.pick(&[ReduceOp::Mean, ReduceOp::Max]);
                let axis = image.iter().rposition(|&size| size == 1);
                let x = self.subtree(axis.map_or(image, |axis| resized(image, axis, 9)), below);
                let axes = self.vector(axis.as_slice());
                self.apply(Op::Reduce { op, keep_dims: true }, &[x, axes])
            }
            _ => {
                let [rows, columns] =
                    [height, width].map(|size| self.dice.within(size.div_ceil(2)..=size + 1));
                let operands =
                    [self.subtree([batch, rows, columns, channels], below), self.vector(&[height, width])];
                let (op, half_pixel_centers) =
                    (self.dice.pick(&[ResizeOp::Nearest, ResizeOp::Bilinear]), self.dice.flip());
                self.apply(Op::Resize { op, align_corners: false, half_pixel_centers }, &operands)
            }
        }
    }

    /// An operator that only moves elements.
    fn movement(&mut self, image: Image, below: usize) -> ValueId {
        let axis = self.dice.within(0..=3);
        let (size, cut) = (image[axis], self.dice.within(1..=image[axis]));
        let mut at_axis = [0; 4];
        match self.dice.within(0..=7) {
            0 if cut < size => {
                let parts = [cut, size - cut].map(|size| self.subtree(resized(image, axis, size), below));
                self.apply(
                    Op::Concat { axis: axis as i32, activation: Activation::None, rescale: false },
                    &parts,
                )
            }
            0 | 1 => {
                at_axis[axis] = size - cut;
                let paddings = at_axis.map(|padding| [padding / 2, padding - padding / 2]);
                let x = self.subtree(resized(image, axis, cut), below);
                let paddings = self.matrix(&[4, 2], paddings.as_flattened());
                self.apply(Op::Pad, &[x, paddings])
            }
            2 => {
                at_axis[axis] = cut;
                let x = self.subtree(resized(image, axis, size + cut), below);
                let operands = [x, self.vector(&at_axis), self.vector(&image)];
                self.apply(Op::Slice, &operands)
            }
            3 => {
                let (mut order, other) = ([0, 1, 2, 3], self.dice.within(1..=3));
                order.swap(axis, other);
                let operands = [self.subtree(order.map(|axis| image[axis]), below), self.vector(&order)];
                self.apply(Op::Transpose, &operands)
            }
            4 => {
                let operands = [self.subtree(image, below), self.vector(&[axis])];
                self.apply(Op::Reverse, &operands)
            }
            5 => {
                let x = self.subtree([image[0], image[2], image[3], image[1]], below);
                let shape = self.vector(&image);
                self.apply(Op::Reshape, &[x, shape])
            }
            6 => {
                let indices = Vec::from_iter((0..size).map(|_| self.dice.below(cut)));
                let operands = [self.subtree(resized(image, axis, cut), below), self.vector(&indices)];
                self.apply(Op::Gather { axis: axis as i32, batch_dims: 0 }, &operands)
            }
            _ => {
                let rows = [(); 2].map(|()| [0, 1].map(|axis| self.dice.below(image[axis])));
                let x = self.subtree(image, below);
                let indices = self.matrix(&[1, 2, 2], rows.as_flattened());
                let updates = self.subtree([1, 2, image[2], image[3]], below);
                self.apply(
                    Op::Scatter { op: ScatterOp::Replace, outside: Outside::Fails },
                    &[x, indices, updates],
                )
            }
        }
    }
}
