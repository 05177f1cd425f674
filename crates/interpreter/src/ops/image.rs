//! Pools and resizes of NHWC images.

use fusenest_graph::fixed::{round_div, round_shift_wide};
use fusenest_graph::geometry::{self, Sample, Sampler, WindowAxis};
use fusenest_graph::op::{Activation, PoolOp, ResizeOp, Window};
use fusenest_graph::{DType, OpError, Tensor, float, quant};

use crate::elements::{Outcome, collect, filled, integers, store_floats, store_integers};
use crate::layout;

/// The batch item, row and column of each pixel, in order.
pub fn pixels(shape: &[usize]) -> impl Iterator<Item = [usize; 3]> + use<> {
    let (height, width) = (shape[1], shape[2]);
    (0..shape[0]).flat_map(move |n| (0..height).flat_map(move |y| (0..width).map(move |x| [n, y, x])))
}

/// Each tap of the window at a pixel that lies inside the image, in row-major order: its place
/// among the taps, and that of the pixel under it among all pixels.
pub fn taps([rows, columns]: [WindowAxis; 2], [n, y, x]: [usize; 3]) -> impl Iterator<Item = (usize, usize)> {
    let across = columns.taps_at(x);
    rows.taps_at(y).flat_map(move |(i, y)| {
        across.clone().map(move |(j, x)| (i * columns.taps + j, (n * rows.input + y) * columns.input + x))
    })
}

/// Folds each window of each channel, and finishes with the number of elements in it.
fn fold_windows<T: Copy>(
    x: &[T],
    axes: [WindowAxis; 2],
    shape: &[usize],
    start: T,
    combine: impl Fn(T, T) -> T,
    finish: impl Fn(T, usize) -> T,
) -> Result<Vec<T>, OpError> {
    let (mut totals, channels) = (filled(geometry::elements(shape), start)?, shape[3]);
    for (totals, pixel) in totals.chunks_mut(channels).zip(pixels(shape)) {
        let mut count = 0;
        for (_, source) in taps(axes, pixel) {
            totals
                .iter_mut()
                .zip(&x[source * channels..])
                .for_each(|(total, &x)| *total = combine(*total, x));
            count += 1;
        }
        totals.iter_mut().for_each(|total| *total = finish(*total, count));
    }
    Ok(totals)
}

pub fn pool(
    op: PoolOp,
    x: &Tensor,
    size: [usize; 2],
    window: Window,
    activation: Activation,
    out: &mut Tensor,
) -> Outcome {
    let (axes, shape) = (geometry::window(x.shape(), size, window)?, out.shape());
    if x.ty().dtype == DType::F32 {
        let (x, mean) = (x.view(), |sum: f32, count: usize| sum / count as f32);
        let pooled = match op {
            PoolOp::Average => fold_windows(x, axes, shape, 0.0, |sum, x| sum + x, mean),
            PoolOp::L2 => {
                fold_windows(x, axes, shape, 0.0, |sum, x| sum + x * x, |sum, count| mean(sum, count).sqrt())
            }
            PoolOp::Max => fold_windows(
                x,
                axes,
                shape,
                f32::MIN,
                |most, x| if x > most { x } else { most },
                |most, _| most,
            ),
        }?;
        let bounds = quant::float_bounds(activation, DType::F32);
        store_floats(out, pooled.into_iter().map(|x| float::clamp(x, bounds)));
    } else {
        let x = integers(x)?;
        let pooled = match op {
            PoolOp::Max => fold_windows(&x, axes, shape, i64::MIN, i64::max, |most, _| most),
            _ => {
                fold_windows(&x, axes, shape, 0, |sum, x| sum + x, |sum, count| round_div(sum, count as i64))
            }
        }?;
        let (min, max) = quant::integer_bounds(activation, out.ty());
        store_integers(out, pooled.into_iter().map(|x| x.clamp(min, max)));
    }
    Ok(())
}

pub fn resize(
    op: ResizeOp,
    x: &Tensor,
    align_corners: bool,
    half_pixel_centers: bool,
    out: &mut Tensor,
) -> Outcome {
    let (from, to) = (x.shape(), out.shape().to_vec());
    let samplers = [1, 2].map(|axis| Sampler::new(from[axis], to[axis], align_corners, half_pixel_centers));
    match (op, x.ty().dtype) {
        (ResizeOp::Nearest, _) => {
            let nearest = |[n, y, x]: [usize; 3]| {
                (n * from[1] + samplers[0].nearest(y)) * from[2] + samplers[1].nearest(x)
            };
            layout::read_runs(x, from[3], pixels(&to).map(nearest), out);
        }
        (_, DType::F32) => store_floats(out, bilinear(x.view(), from, &to, samplers, Sampler::float, 1.0)),
        (_, DType::U8) => {
            let x = collect(x.bytes().len(), x.bytes().iter().map(|&x| f32::from(x)))?;
            store_integers(
                out,
                bilinear(&x, from, &to, samplers, Sampler::float, 1.0).map(|x| ((x + 0.5) as u8).into()),
            );
        }
        _ => {
            let x = integers(x)?;
            let sums = bilinear(&x, from, &to, samplers, Sampler::fixed, Sampler::ONE);
            store_integers(out, sums.map(|sum| round_shift_wide(sum, 2 * Sampler::ONE.ilog2())));
        }
    }
    Ok(())
}

fn bilinear<'a, T>(
    image: &'a [T],
    from: &'a [usize],
    to: &[usize],
    [rows, columns]: [Sampler; 2],
    sample: fn(Sampler, usize) -> Sample<T>,
    one: T,
) -> impl Iterator<Item = T> + use<'a, T>
where
    T: Copy + std::ops::Add<Output = T> + std::ops::Sub<Output = T> + std::ops::Mul<Output = T>,
{
    pixels(to).flat_map(move |[n, y, x]| {
        let (y, x) = (sample(rows, y), sample(columns, x));
        (0..from[3]).map(move |channel| {
            let at = |y: usize, x: usize| image[((n * from[1] + y) * from[2] + x) * from[3] + channel];
            at(y.low, x.low) * (one - y.weight) * (one - x.weight)
                + at(y.high, x.low) * y.weight * (one - x.weight)
                + at(y.low, x.high) * (one - y.weight) * x.weight
                + at(y.high, x.high) * y.weight * x.weight
        })
    })
}
