//! Views and padding, and the arithmetic that most often stands between them.

use fusenest_graph::op::{BinaryOp, SliceMasks};
use fusenest_graph::{DType, Op, Shape, TensorType, ValueId};

use super::Recipe;
use super::elementwise::binary;
use crate::Dice;
use crate::data::{ALL, NEURAL, QUANTIZED};
use crate::draft::Draft;

pub const RECIPES: &[Recipe] = &[
    reshape,
    squeeze,
    expand_dims,
    transpose,
    slice,
    strided_slice,
    split,
    split_sizes,
    unstack,
    pad,
    |d| binary(d, BinaryOp::Add { power_of_two: false }, ALL),
    |d| binary(d, BinaryOp::Sub { power_of_two: false }, ALL),
    quantize,
    dequantize,
];

fn reshape(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 0..=8);
    let mut sizes: Vec<_> = regrouped(&mut d.dice, &ty.shape).into_iter().map(|size| size as i64).collect();
    if ty.elements() > 0 && !sizes.is_empty() && d.dice.one_in(3) {
        let axis = d.dice.below(sizes.len());
        sizes[axis] = -1;
    }
    let shape = d.vector(&sizes);
    d.apply(Op::Reshape, &[x, shape], ty)
}

/// Another shape with as many elements. Mostly it only splits and merges neighbouring axes.
fn regrouped(dice: &mut Dice, shape: &[usize]) -> Shape {
    let mut factors = Vec::new();
    for &size in shape {
        let divisors: Vec<_> = (1..=size.max(1)).filter(|divisor| size % divisor == 0).collect();
        let divisor = dice.pick(&divisors);
        factors.extend([divisor, size / divisor]);
    }
    if dice.one_in(4) {
        dice.shuffle(&mut factors);
    }
    let mut sizes = Shape::new();
    for factor in factors {
        let is_full = sizes.len() == 6;
        match sizes.last_mut() {
            Some(last) if is_full || dice.flip() => *last *= factor,
            _ => sizes.push(factor),
        }
    }
    sizes
}

fn squeeze(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 0..=8);
    let axes =
        (0..ty.rank()).filter(|&axis| ty.shape[axis] == 1 && d.dice.flip()).map(|axis| axis as i32).collect();
    d.apply(Op::Squeeze { axes }, &[x], ty)
}

fn expand_dims(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 0..=7);
    let (_, axis) = d.dice.axis(ty.rank() + 1);
    let axis = d.scalar(axis);
    d.apply(Op::ExpandDims, &[x, axis], ty)
}

fn transpose(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=8);
    let mut order: Vec<_> = (0..ty.rank()).collect();
    d.dice.shuffle(&mut order);
    let order = d.vector(&order);
    d.apply(Op::Transpose, &[x, order], ty)
}

/// A start and a length within `size`.
pub fn part(dice: &mut Dice, size: usize) -> (usize, usize) {
    if dice.flip() {
        return (0, size);
    }
    let start = dice.below(size);
    (start, if dice.one_in(24) { 0 } else { size.min(1) + dice.below(size - start) })
}

fn slice(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=8);
    let mut side = |&size| {
        let (start, length) = part(&mut d.dice, size);
        (start, if start + length == size && d.dice.flip() { -1 } else { length as i64 })
    };
    let (begin, size): (Vec<_>, Vec<_>) = ty.shape.iter().map(&mut side).unzip();
    let operands = [x, d.vector(&begin), d.vector(&size)];
    d.apply(Op::Slice, &operands, ty)
}

fn strided_slice(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=8);
    let (mut begin, mut end, mut strides) = (Vec::new(), Vec::new(), Vec::new());
    let mut masks = SliceMasks::default();
    for &size in &ty.shape {
        if d.dice.one_in(16) {
            masks.new_axis |= 1 << begin.len();
            [(&mut begin, 0), (&mut end, 0), (&mut strides, 1)]
                .into_iter()
                .for_each(|(list, x)| list.push(x));
        }
        let (start, length) = part(&mut d.dice, size);
        let (first, last, size) = (start as i64, (start + length) as i64, size as i64);
        let stride = d.dice.pick(&[1, 1, 1, 1, 2, 2, 3, -1, -1, -2]);
        let bit = 1 << begin.len();
        match d.dice.below(12) {
            0 => masks.begin |= bit,
            1 => masks.end |= bit,
            2 if stride == 1 => masks.shrink |= bit,
            3 if masks.ellipsis == 0 => masks.ellipsis |= bit,
            _ => {}
        }
        begin.push(if stride > 0 { first } else { last - 1 } - if d.dice.one_in(4) { size } else { 0 });
        end.push(if stride > 0 { last } else { first - 1 - size });
        strides.push(stride);
    }
    let operands = [x, d.vector(&begin), d.vector(&end), d.vector(&strides)];
    d.apply(Op::StridedSlice(masks), &operands, ty)
}

fn split(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=8);
    let (along, axis) = d.dice.axis(ty.rank());
    let counts: Vec<_> = (1..=8).filter(|count| ty.shape[along] % count == 0).collect();
    let (count, axis) = (d.dice.pick(&counts), d.scalar(axis));
    d.apply_many(Op::Split, &[x, axis], vec![ty; count])?.pop()
}

fn split_sizes(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=8);
    let (along, axis) = d.dice.axis(ty.rank());
    let (start, length) = part(&mut d.dice, ty.shape[along]);
    let mut sizes = [start, length, ty.shape[along] - start - length].map(|size| size as i64);
    if d.dice.flip() {
        sizes[d.dice.below(3)] = -1;
    }
    let operands = [x, d.vector(&sizes), d.scalar(axis)];
    d.apply_many(Op::SplitSizes, &operands, vec![ty; 3])?.pop()
}

fn unstack(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=8);
    let (along, axis) = d.dice.axis(ty.rank());
    let count = Some(ty.shape[along]).filter(|&count| count <= 9)?;
    d.apply_many(Op::Unstack { axis }, &[x], vec![ty; count])?.pop()
}

/// How much to add before and after each axis: at most `most(size)`.
pub fn paddings(d: &mut Draft, shape: &[usize], most: impl Fn(usize) -> usize) -> ValueId {
    let mut amounts = Vec::new();
    for &size in shape {
        let most = if d.dice.flip() { most(size) } else { 0 };
        amounts.extend([(); 2].map(|()| d.dice.within(0..=most) as i64));
    }
    d.integers([shape.len(), 2], amounts)
}

fn pad(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=6);
    let mut operands = vec![x, paddings(d, &ty.shape, |_| 3)];
    if d.dice.one_in(3) {
        operands.push(d.exactly(ty.with_shape([])));
    }
    d.apply(Op::Pad, &operands, ty)
}

fn quantize(d: &mut Draft) -> Option<ValueId> {
    let (x, _) = d.subject(NEURAL, 0..=8);
    let dtype = d.dice.pick(QUANTIZED);
    let result = d.dice.tensor_type(dtype, []);
    d.apply(Op::Quantize, &[x], result)
}

fn dequantize(d: &mut Draft) -> Option<ValueId> {
    let (x, _) = d.subject(&[DType::I8, DType::U8, DType::I16, DType::F16], 0..=8);
    d.apply(Op::Dequantize, &[x], TensorType::new(DType::F32, []))
}
