//! Operators that only move elements.

use fusenest_graph::geometry::{self, Span};
use fusenest_graph::op::{Activation, SliceMasks};
use fusenest_graph::{Shape, Tensor, float, quant};

use crate::elements::{Outcome, Stored, fill_with_zero_point, with_type};
use crate::layout::{self, View};

/// Concat and stack: for each index before the axis, a run from each operand.
pub fn concat(operands: &[&Tensor], axis: i32, activation: Activation, out: &mut Tensor) -> Outcome {
    let ty = out.ty().clone();
    let outer = geometry::elements(&ty.shape[..geometry::axis(axis, ty.rank())?]);
    let mut start = 0;
    for x in operands.iter().filter(|x| x.ty().elements() > 0) {
        let (run, table) = (x.bytes().len() / outer, quant::concat_table(x.ty(), &ty));
        for (row, x) in out.bytes_mut().chunks_mut(ty.bytes() / outer).zip(x.bytes().chunks(run)) {
            let place = &mut row[start..][..run];
            match &table {
                Some(table) => place.iter_mut().zip(x).for_each(|(out, &x)| *out = table[usize::from(x)]),
                None => place.copy_from_slice(x),
            }
        }
        start += run;
    }
    if activation != Activation::None {
        activate(activation, out);
    }
    Ok(())
}

fn activate(activation: Activation, out: &mut Tensor) {
    fn update<T: Stored>(out: &mut Tensor, function: impl Fn(T::Wide) -> T::Wide) {
        out.view_mut::<T>().iter_mut().for_each(|x| *x = T::from_wide(function(x.to_wide())));
    }
    let dtype = out.ty().dtype;
    if dtype.is_float() {
        let bounds = quant::float_bounds(activation, dtype);
        with_type!(T: float = dtype, update::<T>(out, |x| float::clamp(x, bounds)));
    } else {
        let (min, max) = quant::integer_bounds(activation, out.ty());
        with_type!(T: integer = dtype, update::<T>(out, |x| x.clamp(min, max)));
    }
}

/// Split and unstack: the reverse of [`concat`].
pub fn split(x: &Tensor, axis: usize, results: &mut [Tensor]) {
    let outer = geometry::elements(&x.shape()[..axis]);
    let mut start = 0;
    for out in results.iter_mut().filter(|out| out.ty().elements() > 0) {
        let run = out.bytes().len() / outer;
        for (out, row) in out.bytes_mut().chunks_mut(run).zip(x.bytes().chunks(x.bytes().len() / outer)) {
            out.copy_from_slice(&row[start..][..run]);
        }
        start += run;
    }
}

/// Views `x` under `shape`, and reorders those axes.
fn permute(x: &Tensor, shape: &[usize], order: &[usize], out: &mut Tensor) {
    let permuted: Shape = order.iter().map(|&axis| shape[axis]).collect();
    layout::read(&permuted, x, &View::dense(shape).permute(order), out);
}

pub fn transpose(x: &Tensor, order: &[i64], out: &mut Tensor) -> Outcome {
    permute(x, x.shape(), &geometry::permutation(order, x.ty().rank())?, out);
    Ok(())
}

pub fn space_to_depth(x: &Tensor, block: usize, out: &mut Tensor) {
    let shape = x.shape();
    permute(
        x,
        &[shape[0], shape[1] / block, block, shape[2] / block, block, shape[3]],
        &[0, 1, 3, 2, 4, 5],
        out,
    );
}

pub fn depth_to_space(x: &Tensor, block: usize, out: &mut Tensor) {
    let (shape, channels) = (x.shape(), out.shape()[3]);
    permute(x, &[shape[0], shape[1], shape[2], block, block, channels], &[0, 1, 3, 2, 4, 5], out);
}

/// A part of a tensor, and its shape.
fn part(shape: &[usize], spans: impl IntoIterator<Item = Span>) -> (View, Shape) {
    spans.into_iter().enumerate().fold(
        (View::dense(shape), Shape::new()),
        |(view, mut lens), (axis, span)| {
            lens.push(span.len);
            (view.slice(axis, span), lens)
        },
    )
}

fn take(x: &Tensor, spans: impl IntoIterator<Item = Span>, out: &mut Tensor) {
    let (view, shape) = part(x.shape(), spans);
    layout::read(&shape, x, &view, out);
}

pub fn slice(x: &Tensor, begin: &[i64], size: &[i64], out: &mut Tensor) -> Outcome {
    take(x, geometry::slice(x.shape(), begin, size)?, out);
    Ok(())
}

pub fn strided_slice(
    x: &Tensor,
    [begin, end, strides]: [Vec<i64>; 3],
    masks: SliceMasks,
    out: &mut Tensor,
) -> Outcome {
    take(x, geometry::strided_slice(x.shape(), &begin, &end, &strides, masks)?.0, out);
    Ok(())
}

pub fn reverse(x: &Tensor, axes: &[i64], out: &mut Tensor) -> Outcome {
    let reversed = geometry::axis_set(axes, x.ty().rank())?;
    let span = |(&size, reversed)| if reversed { Span::reversed(size) } else { Span::all(size) };
    take(x, x.shape().iter().zip(reversed).map(span), out);
    Ok(())
}

pub fn pad(x: &Tensor, paddings: &[i64], fill: Option<&Tensor>, out: &mut Tensor) -> Outcome {
    match fill {
        Some(fill) => layout::broadcast(fill, out),
        None => fill_with_zero_point(out),
    }
    layout::write(x, out, geometry::paddings(paddings, x.ty().rank())?.iter().map(|&[before, _]| before));
    Ok(())
}

/// Copies one box for each choice of the front margin, the middle or the back margin along each axis.
pub fn mirror_pad(x: &Tensor, paddings: &[i64], symmetric: bool, out: &mut Tensor) -> Outcome {
    let mut boxes = vec![(View::dense(x.shape()), View::dense(out.shape()), Shape::new())];
    for (axis, padding) in geometry::paddings(paddings, x.ty().rank())?.into_iter().enumerate() {
        let (mut finer, mut start) = (Vec::new(), 0);
        for span in
            geometry::mirror(x.shape()[axis], padding, symmetric)?.into_iter().filter(|span| span.len > 0)
        {
            finer.extend(boxes.iter().cloned().map(|(from, to, shape)| {
                (from.slice(axis, span), to.skip(axis, start), [shape, vec![span.len]].concat())
            }));
            start += span.len;
        }
        boxes = finer;
    }
    boxes.iter().for_each(|(from, to, shape)| layout::copy(shape, (x, from), (out, to)));
    Ok(())
}

/// Each axis becomes two, and `x` is broadcast along the outer ones.
pub fn tile(x: &Tensor, out: &mut Tensor) {
    let once: Shape = x.shape().iter().flat_map(|&size| [1, size]).collect();
    let tiled: Shape =
        x.shape().iter().zip(out.shape()).flat_map(|(&size, &whole)| [whole / size, size]).collect();
    layout::read(&tiled, x, &View::broadcast(&once, once.len()), out);
}

/// For each place within a block: the elements that lie there in a tensor of the shape `space`,
/// where they lie in the form of the shape `batch`, and the shape of both.
fn blocks(
    space: &[usize],
    batch: &[usize],
    block: &[i64],
    margins: &[i64],
    mut visit: impl FnMut(&[usize], View, View),
) -> Outcome {
    let (block, margins) = (geometry::sizes(block)?, geometry::paddings(margins, block.len())?);
    let strides = geometry::strides(&block);
    for place in 0..geometry::elements(&block) {
        let (mut shape, mut in_space) = (space.to_vec(), View::dense(space));
        let mut in_batch = View::dense(batch).skip(0, place * space[0]);
        for (i, (&size, &[before, _])) in block.iter().zip(&margins).enumerate() {
            let offset = place / strides[i] % size;
            let blocks_before = |position: usize| position.saturating_sub(offset).div_ceil(size);
            let (first, past) = (blocks_before(before), blocks_before(before + space[i + 1]));
            shape[i + 1] = past - first;
            let span = Span { start: first * size + offset - before, step: size as isize, len: past - first };
            (in_space, in_batch) = (in_space.slice(i + 1, span), in_batch.skip(i + 1, first));
        }
        visit(&shape, in_space, in_batch);
    }
    Ok(())
}

pub fn space_to_batch(x: &Tensor, block: &[i64], paddings: &[i64], out: &mut Tensor) -> Outcome {
    fill_with_zero_point(out);
    let batch = out.shape().to_vec();
    if x.ty().elements() == 0 {
        return Ok(());
    }
    blocks(x.shape(), &batch, block, paddings, |shape, from, to| layout::copy(shape, (x, &from), (out, &to)))
}

pub fn batch_to_space(x: &Tensor, block: &[i64], crops: &[i64], out: &mut Tensor) -> Outcome {
    let space = out.shape().to_vec();
    blocks(&space, x.shape(), block, crops, |shape, to, from| layout::copy(shape, (x, &from), (out, &to)))
}
