//! Stack, concat and mul.

use fusenest_graph::op::{Activation, BinaryOp};
use fusenest_graph::{Op, ValueId};

use super::Recipe;
use super::elementwise::binary;
use crate::data::ALL;
use crate::draft::Draft;

pub const RECIPES: &[Recipe] = &[stack, concat, |d| binary(d, BinaryOp::Mul, ALL)];

const COUNTS: &[usize] = &[2, 2, 2, 3, 3, 4, 4, 1, 5, 8, 9];

fn stack(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 0..=7);
    let mut operands = vec![x];
    operands.resize_with(d.dice.pick(COUNTS), || d.exactly(ty.clone()));
    d.dice.shuffle(&mut operands);
    let (_, axis) = d.dice.axis(ty.rank() + 1);
    d.apply(Op::Stack { axis }, &operands, ty)
}

fn concat(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=8);
    let (along, axis) = d.dice.axis(ty.rank());
    let rescale = ty.dtype.size() == 1 && d.dice.one_in(3);
    let mut operands = vec![x];
    operands.resize_with(d.dice.pick(COUNTS), || {
        let mut shape = ty.shape.clone();
        shape[along] = match d.dice.below(12) {
            0..5 => shape[along],
            5 => 0,
            _ => d.dice.size().min(2 * shape[along] + 2),
        };
        if rescale && d.dice.flip() { d.alike(ty.dtype, shape) } else { d.exactly(ty.with_shape(shape)) }
    });
    d.dice.shuffle(&mut operands);
    let activation = if d.dice.one_in(3) { d.dice.activation() } else { Activation::None };
    d.apply(Op::Concat { axis, activation, rescale }, &operands, ty)
}
