//! Convolutions and matrix products. Each is written once, as sums over floats or over centered integers.

use std::borrow::Cow;

use fusenest_graph::geometry::{self, WindowAxis};
use fusenest_graph::quant::{Contraction, DynamicRange};
use fusenest_graph::{Op, OpError, Tensor, float};

use super::image::{pixels, taps};
use crate::elements::{Outcome, centered, collect, filled, integers, store_floats, store_integers, zeroed};
use crate::layout::{self, View, walk};

/// A number that is multiplied, and added to a sum.
pub trait Factor: Copy {
    type Sum: Copy + Default;

    fn add_product(sum: Self::Sum, a: Self, b: Self) -> Self::Sum;

    /// Adds the products of two runs, in order.
    #[inline]
    fn dot(sum: Self::Sum, a: &[Self], b: &[Self]) -> Self::Sum {
        a.iter().zip(b).fold(sum, |sum, (&a, &b)| Self::add_product(sum, a, b))
    }
}

impl Factor for f32 {
    type Sum = f32;

    #[inline]
    fn add_product(sum: f32, a: f32, b: f32) -> f32 {
        sum + a * b
    }
}

impl Factor for i16 {
    type Sum = i64;

    #[inline]
    fn add_product(sum: i64, a: i16, b: i16) -> i64 {
        sum.wrapping_add((i32::from(a) * i32::from(b)).into())
    }
}

pub fn contract(op: &Op, operands: &[&Tensor], out: &mut Tensor) -> Outcome {
    let contraction =
        Contraction::new(op, &super::types(operands), out.ty()).expect("it is a sum of products");
    let bias = op.bias().and_then(|bias| operands.get(bias));
    // A matmul works on the rows of both operands.
    let (x, weights) = match *op {
        Op::BatchMatMul { transpose_a, transpose_b, .. } => {
            (transposed(operands[0], transpose_a)?, transposed(operands[1], !transpose_b)?)
        }
        _ => (Cow::Borrowed(operands[0]), Cow::Borrowed(operands[1])),
    };
    let shape = out.shape().to_vec();
    let shapes = Shapes { x: x.shape(), weights: weights.shape(), result: &shape };
    let channels = (0..shapes.channels()).cycle();
    let float_bias = |channel: usize| bias.map_or(0.0, |bias| bias.view::<f32>()[channel]);
    match contraction {
        Contraction::Float(bounds) => {
            let sums = shapes.sums::<f32>(op, x.view(), weights.view())?;
            let bias = collect(shapes.channels(), (0..).map(float_bias))?;
            store_floats(
                out,
                sums.into_iter()
                    .zip(channels)
                    .map(|(sum, channel)| float::clamp(sum + bias[channel], bounds)),
            );
        }
        Contraction::Integer(product) => {
            let sums = shapes.sums(
                op,
                &centered(&x, product.input_zero)?,
                &centered_weights(op, &weights, &product.weight_zeros)?,
            )?;
            let bias = bias.map_or_else(|| filled(shapes.channels(), 0), |bias| integers(bias))?;
            let finish = |(sum, channel): (i64, usize)| {
                product.finish(sum.wrapping_add(bias[channel]), channel).into()
            };
            store_integers(out, sums.into_iter().zip(channels).map(finish));
        }
        Contraction::Hybrid(product) => {
            let by_row = matches!(op, Op::FullyConnected { .. } | Op::BatchMatMul { .. });
            let group = if by_row { shapes.depth() } else { geometry::elements(&x.shape()[1..]) };
            let (data, scales) = quantize_groups(x.view(), group, product.asymmetric)?;
            let sums = shapes.sums(op, &data, &centered_weights(op, &weights, &product.weight_zeros)?)?;
            let groups = shapes.groups(op, by_row)?;
            let run = sums.len() / groups.len();
            let finish = |(at, (sum, channel)): (usize, (i64, usize))| {
                product.finish(
                    sum as i32,
                    scales.get(groups[at / run]).copied().unwrap_or(0.0),
                    channel,
                    float_bias(channel),
                )
            };
            store_floats(out, sums.into_iter().zip(channels).enumerate().map(finish));
        }
    }
    Ok(())
}

/// The weights less their zero point, of which there is one or one for each output channel.
fn centered_weights(op: &Op, weights: &Tensor, zeros: &[i32]) -> Result<Vec<i16>, OpError> {
    if let &[zero] = zeros {
        return centered(weights, zero);
    }
    let shape = weights.shape();
    let channel_axis = match op {
        Op::DepthwiseConv { .. } => 3,
        Op::BatchMatMul { .. } => shape.len() - 2,
        _ => 0,
    };
    let mut values = centered(weights, 0)?;
    let runs = values.chunks_mut(geometry::elements(&shape[channel_axis + 1..]).max(1));
    for (run, &zero) in runs.zip(zeros.iter().cycle()) {
        run.iter_mut().for_each(|weight| *weight -= zero as i16);
    }
    Ok(values)
}

/// Quantizes each run of `group` floats. Gives the centered values, and each run's scale.
fn quantize_groups(x: &[f32], group: usize, asymmetric: bool) -> Result<(Vec<i16>, Vec<f32>), OpError> {
    let groups = x.chunks(group.max(1));
    let ranges = collect(groups.len(), groups.clone().map(|group| DynamicRange::of(group, asymmetric)))?;
    let data = collect(x.len(), groups.zip(&ranges).flat_map(|(group, range)| range.centered(group)))?;
    Ok((data, collect(ranges.len(), ranges.iter().map(|range| range.scale))?))
}

/// `x`, with its last two axes swapped if `swap` is set.
fn transposed(x: &Tensor, swap: bool) -> Result<Cow<'_, Tensor>, OpError> {
    if !swap {
        return Ok(Cow::Borrowed(x));
    }
    let rank = x.ty().rank();
    let (mut order, mut shape) = (Vec::from_iter(0..rank), x.shape().to_vec());
    order.swap(rank - 2, rank - 1);
    shape.swap(rank - 2, rank - 1);
    let mut out = zeroed(x.ty().with_shape(&shape[..]))?;
    layout::read(&shape, x, &View::dense(x.shape()).permute(&order), &mut out);
    Ok(Cow::Owned(out))
}

struct Shapes<'a> {
    x: &'a [usize],
    weights: &'a [usize],
    result: &'a [usize],
}

impl Shapes<'_> {
    fn channels(&self) -> usize {
        self.result[self.result.len() - 1]
    }

    /// The length of the runs that are multiplied.
    fn depth(&self) -> usize {
        self.weights[self.weights.len() - 1]
    }

    /// For each row or batch item of the result, the one of `x` that it comes from.
    fn groups(&self, op: &Op, by_row: bool) -> Result<Vec<usize>, OpError> {
        let rows = &self.result[..if by_row { self.result.len() - 1 } else { 1 }];
        let mut groups = collect(geometry::elements(rows), 0..)?;
        if matches!(op, Op::BatchMatMul { .. }) {
            let source = View::broadcast(&self.x[..self.x.len() - 1], rows.len());
            walk(rows, [&View::dense(rows), &source], |[row, source]| groups[row] = source);
        }
        Ok(groups)
    }

    /// Each result's sum of products, without a bias.
    fn sums<T: Factor>(&self, op: &Op, x: &[T], weights: &[T]) -> Result<Vec<T::Sum>, OpError> {
        let mut sums = filled(geometry::elements(self.result), T::Sum::default())?;
        let size = || [self.weights[1], self.weights[2]];
        match *op {
            Op::Conv { window, .. } => {
                self.conv(geometry::window(self.x, size(), window)?, x, weights, &mut sums)
            }
            Op::DepthwiseConv { window, .. } => {
                self.depthwise(geometry::window(self.x, size(), window)?, x, weights, &mut sums)
            }
            Op::TransposeConv { window, .. } => {
                self.transpose_conv(
                    geometry::transposed_window(self.x, self.result, size(), window)?,
                    x,
                    weights,
                    &mut sums,
                );
            }
            Op::BatchMatMul { .. } => self.matmul(x, weights, &mut sums),
            _ => {
                for (sums, row) in sums.chunks_mut(self.channels()).zip(x.chunks(self.depth())) {
                    add_dots(sums, row, weights, self.depth());
                }
            }
        }
        Ok(sums)
    }

    fn conv<T: Factor>(&self, axes: [WindowAxis; 2], x: &[T], weights: &[T], sums: &mut [T::Sum]) {
        let (depth, filter) = (self.depth(), weights.len() / self.channels());
        let per_group = self.channels() / (self.x[3] / depth);
        for (sums, pixel) in sums.chunks_mut(self.channels()).zip(pixels(self.result)) {
            for (tap, source) in taps(axes, pixel) {
                for (group, sums) in sums.chunks_mut(per_group).enumerate() {
                    let run = &x[source * self.x[3] + group * depth..][..depth];
                    add_dots(sums, run, &weights[group * per_group * filter + tap * depth..], filter);
                }
            }
        }
    }

    fn depthwise<T: Factor>(&self, axes: [WindowAxis; 2], x: &[T], weights: &[T], sums: &mut [T::Sum]) {
        let (inputs, outputs) = (self.x[3], self.channels());
        let copies = outputs / inputs;
        for (sums, pixel) in sums.chunks_mut(outputs).zip(pixels(self.result)) {
            for (tap, source) in taps(axes, pixel) {
                let values =
                    x[source * inputs..][..inputs].iter().flat_map(|&x| std::iter::repeat_n(x, copies));
                for ((sum, &weight), x) in sums.iter_mut().zip(&weights[tap * outputs..]).zip(values) {
                    *sum = T::add_product(*sum, x, weight);
                }
            }
        }
    }

    /// Each pixel of `x` in turn adds to the results under its window.
    fn transpose_conv<T: Factor>(&self, axes: [WindowAxis; 2], x: &[T], weights: &[T], sums: &mut [T::Sum]) {
        let (depth, outputs) = (self.depth(), self.channels());
        for (run, pixel) in x.chunks(depth).zip(pixels(self.x)) {
            for (tap, target) in taps(axes, pixel) {
                add_dots(
                    &mut sums[target * outputs..][..outputs],
                    run,
                    &weights[tap * depth..],
                    weights.len() / outputs,
                );
            }
        }
    }

    fn matmul<T: Factor>(&self, a: &[T], b: &[T], sums: &mut [T::Sum]) {
        let (depth, columns, rows) = (self.depth(), self.channels(), &self.result[..self.result.len() - 1]);
        let row_of_a = View::broadcast(&self.x[..self.x.len() - 1], rows.len());
        let matrix_of_b =
            View::broadcast(&[&self.weights[..self.weights.len() - 2], &[1]].concat(), rows.len());
        walk(rows, [&View::dense(rows), &row_of_a, &matrix_of_b], |[row, i, j]| {
            add_dots(
                &mut sums[row * columns..][..columns],
                &a[i * depth..][..depth],
                &b[j * columns * depth..],
                depth,
            );
        });
    }
}

/// Adds to each sum the product of `run` with its own weights, which start `stride` apart.
pub fn add_dots<T: Factor>(sums: &mut [T::Sum], run: &[T], weights: &[T], stride: usize) {
    for (index, sum) in sums.iter_mut().enumerate() {
        *sum = T::dot(*sum, run, &weights[index * stride..]);
    }
}
