//! Operators that pick, repeat or rearrange elements.

use fusenest_graph::op::{Outside, ResizeOp, ScatterOp};
use fusenest_graph::{DType, Op, Shape, TensorType, ValueId};

use super::Recipe;
use super::layers::image;
use super::movement::{paddings, part};
use crate::data::{ALL, Contents, INDICES};
use crate::draft::Draft;

pub const RECIPES: &[Recipe] = &[
    gather,
    gather,
    gather_nd,
    scatter,
    scatter,
    update_slice,
    update_at,
    moving_slice,
    one_hot,
    resize,
    resize,
    tile,
    broadcast,
    reverse,
    mirror_pad,
    space_and_depth,
    space_and_batch,
    fill,
    range,
];

/// Indices below `size`. Once in a while some are out of range.
fn indices(d: &mut Draft, shape: Shape, size: usize) -> ValueId {
    let stray = i64::from(d.dice.one_in(16));
    let (ty, is_constant) = (TensorType::new(d.dice.pick(INDICES), shape), d.dice.one_in(3));
    d.source(ty, Contents::Between(-stray, size.max(1) as i64 - 1 + stray), is_constant)
}

fn gather(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=6);
    let (along, axis) = d.dice.axis(ty.rank());
    let batch_dims = if d.dice.one_in(4) { d.dice.within(0..=along) } else { 0 };
    let shape = [&ty.shape[..batch_dims], &d.dice.shape(0..=2, 20)].concat();
    let indices = indices(d, shape, ty.shape[along]);
    d.apply(Op::Gather { axis, batch_dims: batch_dims as i32 }, &[x, indices], ty)
}

fn gather_nd(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=6);
    let depth = d.dice.within(1..=ty.rank());
    let shape = [d.dice.shape(0..=2, 20), vec![depth]].concat();
    let indices = indices(d, shape, *ty.shape[..depth].iter().min()?);
    d.apply(Op::GatherNd, &[x, indices], ty)
}

fn scatter(d: &mut Draft) -> Option<ValueId> {
    use ScatterOp::{Add, Max, Min, Mul, Replace};
    let (x, ty) = d.subject(ALL, 1..=6);
    let (depth, entries) = (d.dice.within(1..=ty.rank()), d.dice.shape(0..=2, 20));
    let outside = d.dice.pick(&[Outside::Fails, Outside::Skipped, Outside::SkippedIfNegative]);
    let op = Op::Scatter { op: d.dice.pick(&[Replace, Add, Mul, Max, Min]), outside };
    let indices = indices(d, [&entries[..], &[depth]].concat(), *ty.shape[..depth].iter().min()?);
    let updates = d.exactly(ty.with_shape([&entries, &ty.shape[depth..]].concat()));
    d.apply(op, &[x, indices, updates], ty)
}

fn update_slice(d: &mut Draft) -> Option<ValueId> {
    let (x, _) = d.subject(ALL, 1..=6);
    updated(d, x)
}

/// `x` with a part replaced.
pub fn updated(d: &mut Draft, x: ValueId) -> Option<ValueId> {
    let ty = d.ty(x);
    let shape: Shape = ty.shape.iter().map(|&size| part(&mut d.dice, size).1).collect();
    let operands = [x, d.exactly(ty.with_shape(shape)), indices(d, vec![ty.rank()], *ty.shape.iter().max()?)];
    d.apply(Op::UpdateSlice, &operands, ty)
}

fn update_at(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=6);
    let (axis, mut shape) = (d.dice.below(ty.rank()), ty.shape.clone());
    shape[axis] = part(&mut d.dice, shape[axis]).1;
    let index = indices(d, Vec::new(), ty.shape[axis] - shape[axis] + 1);
    let update = d.exactly(ty.with_shape(shape));
    d.apply(Op::UpdateAt { axis }, &[x, update, index], ty)
}

/// A slice of a fixed size whose place is known only at run time.
fn moving_slice(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=4);
    let play = d.dice.within(0..=*ty.shape.iter().min()?);
    let sizes: Shape = ty.shape.iter().map(|size| size - play).collect();
    let begin = d.source(TensorType::new(DType::I32, [ty.rank()]), Contents::Between(0, play as i64), false);
    let sizes = d.vector(&sizes);
    d.apply(Op::Slice, &[x, begin, sizes], ty)
}

fn one_hot(d: &mut Draft) -> Option<ValueId> {
    let (shape, depth, dtype) = (d.dice.shape(0..=3, 40), d.dice.size(), d.dice.pick(ALL));
    let ((_, axis), ty) = (d.dice.axis(shape.len() + 1), d.dice.tensor_type(dtype, []));
    let operands =
        [indices(d, shape, depth + 1), d.scalar(depth as i32), d.exactly(ty.clone()), d.exactly(ty.clone())];
    d.apply(Op::OneHot { axis }, &operands, ty)
}

fn resize(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = image(d);
    let doubles = d.dice.flip();
    let size = [1, 2]
        .map(|axis| if doubles { 2 * ty.shape[axis] } else { d.dice.within(1..=2 * ty.shape[axis] + 3) });
    let op = d.dice.pick(&[ResizeOp::Bilinear, ResizeOp::Nearest]);
    let op = Op::Resize { op, align_corners: d.dice.one_in(3), half_pixel_centers: d.dice.flip() };
    let size = d.vector(&size);
    d.apply(op, &[x, size], ty)
}

fn tile(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=6);
    let multiples: Vec<_> = ty.shape.iter().map(|_| d.dice.pick(&[1, 1, 1, 2, 2, 3, 5])).collect();
    let multiples = d.vector(&multiples);
    d.apply(Op::Tile, &[x, multiples], ty)
}

fn broadcast(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 0..=6);
    let mut shape = d.dice.shape(0..=2, 6);
    shape.extend(ty.shape.iter().map(|&size| if size == 1 { d.dice.size().min(17) } else { size }));
    let shape = d.vector(&shape);
    d.apply(Op::BroadcastTo, &[x, shape], ty)
}

fn reverse(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=8);
    let axes: Vec<_> = (0..d.dice.within(1..=2)).map(|_| d.dice.axis(ty.rank()).1).collect();
    let axes = d.vector(&axes);
    d.apply(Op::Reverse, &[x, axes], ty)
}

fn mirror_pad(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 1..=5);
    let symmetric = d.dice.flip();
    let paddings = paddings(d, &ty.shape, |size| size.saturating_sub(usize::from(!symmetric)).min(4));
    d.apply(Op::MirrorPad { symmetric }, &[x, paddings], ty)
}

fn space_and_depth(d: &mut Draft) -> Option<ValueId> {
    let (block, dtype) = (d.dice.pick(&[2, 2, 3, 4, 1]), d.dice.pick(ALL));
    let (op, multiples) = if d.dice.flip() {
        (Op::SpaceToDepth { block }, [1, block, block, 1])
    } else {
        (Op::DepthToSpace { block }, [1, 1, 1, block * block])
    };
    let fits = |ty: &TensorType| {
        ty.rank() == 4 && ty.shape.iter().zip(multiples).all(|(size, step)| size % step == 0)
    };
    let x = d.find(fits).unwrap_or_else(|| {
        let shape = d.dice.shape(4..=4, d.room / (block * block));
        d.alike(dtype, shape.iter().zip(multiples).map(|(size, step)| size * step).collect())
    });
    d.apply(op, &[x], d.ty(x))
}

/// Space to batch, and mostly back again with other crops.
fn space_and_batch(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 3..=4);
    let space = &ty.shape[1..ty.rank() - 1];
    let (mut blocks, mut amounts) = (Vec::new(), Vec::new());
    for &size in space {
        let (block, before) = (d.dice.within(1..=3), d.dice.below(3));
        blocks.push(block);
        amounts.extend(
            [before, (size + before).next_multiple_of(block) - size - before].map(|amount| amount as i64),
        );
    }
    let (blocks, amounts) = (d.vector(&blocks), d.integers([space.len(), 2], amounts));
    let batched = d.apply(Op::SpaceToBatch, &[x, blocks, amounts], ty.clone())?;
    if d.dice.one_in(3) {
        return Some(batched);
    }
    let crops = paddings(d, space, |size| size / 2);
    d.apply(Op::BatchToSpace, &[batched, blocks, crops], ty)
}

fn fill(d: &mut Draft) -> Option<ValueId> {
    let (x, ty) = d.subject(ALL, 0..=8);
    if d.dice.flip() {
        return d.apply(Op::ZerosLike, &[x], ty);
    }
    d.apply(Op::Shape, &[x], TensorType::new(DType::I32, []))?;
    let operands = [d.vector(&ty.shape), d.exactly(ty.with_shape([]))];
    d.apply(Op::Fill, &operands, ty)
}

fn range(d: &mut Draft) -> Option<ValueId> {
    let (start, delta) = (d.dice.signed(-9, 9), d.dice.pick(&[1, 2, -1, -3]));
    let operands = [start, start + delta * d.dice.size() as i64, delta].map(|number| d.scalar(number));
    d.apply(Op::Range, &operands, TensorType::new(DType::I32, []))
}
