//! Sums of products: convolutions and matrix products. Each operator only says which loops move its
//! operands; the arithmetic around the sum is the same for all.

mod convolution;
mod hybrid;
mod matrix;
mod scale;
mod weights;

pub(super) use convolution::{convolution, transposed_convolution};
pub(super) use hybrid::{quantize_rows, row_zero_points};
pub(super) use matrix::{batch_matmul, fully_connected};

use fusenest_graph::quant::{Contraction, IntegerProduct};
use fusenest_kernel::Lane;
use weights::Weights;

use super::{Lowered, Operation};
use crate::loops::Range;
use crate::lower::array::{Array, ArrayBuilder, Order, Strided};
use crate::lower::ops::reduce::sum_along;
use crate::lower::reasons::Unlowered;
use hybrid::quantize_data;
use hybrid::scale_to_floats;
use scale::requantize_sum;
use weights::weight_totals;
use weights::weights_of;

/// An operator's operands, ready to be multiplied.
struct Factors {
    arithmetic: Contraction,
    /// The data, which is yet to be staged as `lane` and padded with `zero`.
    data: Array,
    lane: Lane,
    /// The staged value that stands for zero. The sum is corrected for it.
    zero: i64,
    weights: Weights,
    /// One for each output channel.
    bias: Option<Array>,
    /// The scales of data that is quantized at run time.
    scales: Option<Array>,
    result: Lane,
    order: Order,
}

/// The loops of one sum.
struct Sum {
    /// The result's axes. The last `channel_axes` of them make up the output channel.
    shape: Vec<usize>,
    channel_axes: usize,
    /// The loops that are summed over.
    extents: Vec<usize>,
    /// Each with a stride for every axis and every loop.
    data: Strided,
    weights: Strided,
}

/// `channel_axis` is where the weights have their output channels. With `is_depthwise`, each channel
/// reads data of its own, which then gains nothing from being widened beforehand.
fn factors_of(
    build: &mut ArrayBuilder,
    node: &Operation,
    channel_axis: usize,
    is_depthwise: bool,
) -> Lowered<Factors> {
    let arithmetic = Contraction::new(node.op, &node.types, node.result()).ok_or(Unlowered::Invalid)?;
    let bias = node.op.bias().and_then(|index| node.operands.get(index).cloned());
    let (mut data, result) = (node.operand(0), node.lane());
    let (mut zero, weight_zeros, scales) = match &arithmetic {
        Contraction::Float(_) => {
            let (weights, lane) = (weights_of(build, node, channel_axis, &[0])?, Lane::F32);
            return Ok(Factors {
                arithmetic,
                data,
                lane,
                zero: 0,
                weights,
                bias,
                scales: None,
                result,
                order: node.order(),
            });
        }
        Contraction::Integer(integer) => (i64::from(integer.input_zero), &integer.weight_zeros, None),
        Contraction::Hybrid(hybrid) => {
            let [values, scales] = quantize_data(build, node, hybrid);
            data = values;
            (0, &hybrid.weight_zeros, Some(scales))
        }
    };
    let weights = weights_of(build, node, channel_axis, weight_zeros)?;
    let is_bytes = data.lane.size() == 1 && weights.at.lane == Lane::I8;
    let lane = if !weights.is_constant {
        data = build.map([data], |[x]| x.cast(Lane::I16) - zero);
        zero = 0;
        Lane::I16
    } else if is_depthwise {
        data.lane
    } else if is_bytes
        && node.target.products.iter().any(|product| product.left == Lane::I8 && product.m == 1)
    {
        let offset = Range::of(data.lane).low - Range::of(Lane::I8).low;
        data = build.map([data], |[x]| (x - offset).cast(Lane::I8));
        zero -= offset;
        Lane::I8
    } else {
        Lane::I16
    };
    Ok(Factors { arithmetic, data, lane, zero, weights, bias, scales, result, order: Order::Any })
}

/// The stored results of a sum.
fn sum_of_products(build: &mut ArrayBuilder, factors: &Factors, sum: &Sum) -> Array {
    let channels = &sum.shape[sum.shape.len() - sum.channel_axes..];
    let bias = factors.bias.clone().map(|bias| build.reshape(bias, channels));
    match &factors.arithmetic {
        Contraction::Integer(integer) => {
            let total = integer_sum(build, factors, integer, sum, bias);
            requantize_sum(build, total, integer, channels, factors.result)
        }
        &Contraction::Float(bounds) => {
            // The interpreter adds the bias last.
            let zero = Array::fill(&[], Lane::F32, 0);
            let [first, last] = if factors.order == Order::Reference { [None, bias] } else { [bias, None] };
            let initial = build.broadcast(first.unwrap_or(zero), &sum.shape);
            let mut total = build.contract(
                [&sum.data, &sum.weights],
                &sum.extents,
                initial,
                Range::of(Lane::F32),
                factors.order,
            );
            if let Some(bias) = last {
                total = build.map([total, bias], |[total, bias]| total + bias);
            }
            build.map([total], |[total]| total.clamp(bounds))
        }
        Contraction::Hybrid(hybrid) => {
            let initial = Array::fill(&sum.shape, Lane::I32, 0);
            let total = build.contract(
                [&sum.data, &sum.weights],
                &sum.extents,
                initial,
                Range::of(Lane::I32),
                Order::Any,
            );
            let [scales, bias] =
                [factors.scales.clone(), bias].map(|x| x.unwrap_or(Array::fill(&[], Lane::F32, 0)));
            scale_to_floats(build, [total, scales, bias], hybrid, channels)
        }
    }
}

/// `bias + Σ (x − zero) · w`, in 32 bits unless it must not wrap there.
fn integer_sum(
    build: &mut ArrayBuilder,
    factors: &Factors,
    integer: &IntegerProduct,
    sum: &Sum,
    bias: Option<Array>,
) -> Array {
    let channels = &sum.shape[sum.shape.len() - sum.channel_axes..];
    let data = factors.data.range().ends().map(|end| end - i128::from(factors.zero));
    let totals = weight_totals(build, &factors.weights, sum);
    let ends = totals.iter().flat_map(|&[down, up]| {
        let [down, up, low, high] = [down.into(), up.into(), data[0].min(0), data[1].max(0)];
        [low * up + high * down, high * up + low * down]
    });
    let products = Range::spanning(Lane::I64, ends);
    let bias = bias.unwrap_or_else(|| Array::fill(&[], Lane::I32, 0));
    let range = Range::combine(fusenest_kernel::Binary::Add, Lane::I64, products, bias.range());
    if integer.wide && !products.fits(Lane::I32) {
        let all = [&sum.shape[..], &sum.extents].concat();
        let terms = build.map([sum.data.array(&all), sum.weights.array(&all)], |[x, w]| {
            x.centered(factors.zero as i32) * w.cast(Lane::I32)
        });
        let total = sum_along(
            build,
            terms,
            &Vec::from_iter((0..all.len()).map(|axis| axis >= sum.shape.len())),
            Lane::I64,
            Order::Any,
        );
        let total = build.reshape(total, &sum.shape);
        return build.map([total, bias], |[total, bias]| total + bias.cast(Lane::I64));
    }
    let is_bias_apart = integer.wide && !range.fits(Lane::I32);
    let correction =
        totals.iter().map(|[down, up]| i64::from((down + up).wrapping_mul(-factors.zero) as i32));
    let correction: Vec<_> = if factors.zero == 0 { vec![0] } else { correction.collect() };
    let initial = if is_bias_apart {
        build.values(channels, Lane::I32, correction)
    } else {
        plus(build, bias.clone(), channels, correction)
    };
    let initial = build.broadcast(initial, &sum.shape);
    let within = Range::spanning(Lane::I32, if is_bias_apart { products } else { range }.ends());
    let total = build.contract([&sum.data, &sum.weights], &sum.extents, initial, within, Order::Any);
    if is_bias_apart {
        build.map([total, bias], |[total, bias]| total.cast(Lane::I64) + bias.cast(Lane::I64))
    } else {
        total
    }
}

/// The wrapped 32-bit sum of a bias and constants, which is a constant if the bias is.
fn plus(build: &mut ArrayBuilder, bias: Array, channels: &[usize], constants: Vec<i64>) -> Array {
    let bias = build.broadcast(bias, channels);
    if let Some(known) = build.contents(&bias) {
        let sums = known
            .into_iter()
            .zip(constants.into_iter().cycle())
            .map(|(a, b)| i64::from(a.wrapping_add(b) as i32));
        return build.values(channels, Lane::I32, sums);
    }
    let constants = build.values(channels, Lane::I32, constants);
    build.map([bias, constants], |[bias, constant]| bias.cast(Lane::I32) + constant)
}
