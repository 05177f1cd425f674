//! Sums of products: convolutions and matrix products. Each operator only says which loops move its
//! operands; the arithmetic around the sum is the same for all.

mod convolution;
mod hybrid;
mod matrix;
mod scale;
mod weights;

use fusenest_graph::quant::{Contraction, IntegerProduct};
use fusenest_kernel::Lane;
use weights::Weights;

use super::{Lowered, Operation};
use crate::loops::Range;
use crate::lower::Lowering;
use crate::lower::array::{Array, Strided};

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

impl Lowering<'_> {
    /// `channel_axis` is where the weights have their output channels. With `is_lanewise`, each channel
    /// reads data of its own, which then gains nothing from being widened beforehand.
    fn factors(&mut self, node: &Operation, channel_axis: usize, is_lanewise: bool) -> Lowered<Factors> {
        let arithmetic = Contraction::new(node.op, &node.types, node.result()).ok_or("it is no product")?;
        let bias = node.op.bias().and_then(|index| node.operands.get(index).cloned());
        let (mut data, result) = (node.operand(0), node.lane());
        let (mut zero, weight_zero, scales) = match &arithmetic {
            Contraction::Float(_) => {
                let (weights, lane) = (self.weights(node, channel_axis, 0)?, Lane::F32);
                return Ok(Factors { arithmetic, data, lane, zero: 0, weights, bias, scales: None, result });
            }
            Contraction::Integer(integer) => (i64::from(integer.input_zero), integer.weight_zero, None),
            Contraction::Hybrid(hybrid) => {
                let [values, scales] = self.quantize_data(node, hybrid);
                data = values;
                (0, 0, Some(scales))
            }
        };
        let weights = self.weights(node, channel_axis, weight_zero)?;
        let is_bytes = data.lane.size() == 1 && weights.at.lane == Lane::I8;
        let lane = if !weights.is_constant {
            data = self.map([data], |[x]| x.cast(Lane::I16) - zero);
            zero = 0;
            Lane::I16
        } else if is_lanewise {
            data.lane
        } else if is_bytes && self.target.dot_depth == 4 {
            let offset = Range::of(data.lane).low - Range::of(Lane::I8).low;
            data = self.map([data], |[x]| (x - offset).cast(Lane::I8));
            zero -= offset;
            Lane::I8
        } else {
            Lane::I16
        };
        Ok(Factors { arithmetic, data, lane, zero, weights, bias, scales, result })
    }

    /// The stored results of a sum.
    fn sum_of_products(&mut self, factors: &Factors, sum: &Sum) -> Array {
        let channels = &sum.shape[sum.shape.len() - sum.channel_axes..];
        let bias = factors.bias.clone().map(|bias| self.reshape(bias, channels));
        match &factors.arithmetic {
            Contraction::Integer(integer) => {
                let total = self.integer_sum(factors, integer, sum, bias);
                self.scale(total, integer, channels, factors.result)
            }
            &Contraction::Float(bounds) => {
                // The interpreter adds the bias last.
                let zero = Array::fill(&[], Lane::F32, 0);
                let [first, last] = if self.is_exact { [None, bias] } else { [bias, None] };
                let initial = self.broadcast(first.unwrap_or(zero), &sum.shape);
                let mut total =
                    self.contract([&sum.data, &sum.weights], &sum.extents, initial, Range::of(Lane::F32));
                if let Some(bias) = last {
                    total = self.map([total, bias], |[total, bias]| total + bias);
                }
                self.map([total], |[total]| total.clamp(bounds))
            }
            Contraction::Hybrid(hybrid) => {
                let initial = Array::fill(&sum.shape, Lane::I32, 0);
                let total =
                    self.contract([&sum.data, &sum.weights], &sum.extents, initial, Range::of(Lane::I32));
                let [scales, bias] =
                    [factors.scales.clone(), bias].map(|x| x.unwrap_or(Array::fill(&[], Lane::F32, 0)));
                self.scale_to_floats([total, scales, bias], hybrid, channels)
            }
        }
    }

    /// `bias + Σ (x − zero) · w`, in 32 bits unless it must not wrap there.
    fn integer_sum(
        &mut self,
        factors: &Factors,
        integer: &IntegerProduct,
        sum: &Sum,
        bias: Option<Array>,
    ) -> Array {
        let channels = &sum.shape[sum.shape.len() - sum.channel_axes..];
        let data = factors.data.range().ends().map(|end| end - i128::from(factors.zero));
        let totals = self.totals(&factors.weights, sum);
        let ends = totals.iter().flat_map(|&[down, up]| {
            let [down, up, low, high] = [down.into(), up.into(), data[0].min(0), data[1].max(0)];
            [low * up + high * down, high * up + low * down]
        });
        let products = Range::spanning(Lane::I64, ends);
        let bias = bias.unwrap_or_else(|| Array::fill(&[], Lane::I32, 0));
        let range = Range::combine(fusenest_kernel::Binary::Add, Lane::I64, products, bias.range());
        if integer.wide && !products.fits(Lane::I32) {
            let all = [&sum.shape[..], &sum.extents].concat();
            let terms = self.map([sum.data.array(&all), sum.weights.array(&all)], |[x, w]| {
                x.centered(factors.zero as i32) * w.cast(Lane::I32)
            });
            let total = self.sum(
                terms,
                &Vec::from_iter((0..all.len()).map(|axis| axis >= sum.shape.len())),
                Lane::I64,
            );
            let total = self.reshape(total, &sum.shape);
            return self.map([total, bias], |[total, bias]| total + bias.cast(Lane::I64));
        }
        let is_bias_apart = integer.wide && !range.fits(Lane::I32);
        let correction =
            totals.iter().map(|[down, up]| i64::from((down + up).wrapping_mul(-factors.zero) as i32));
        let correction: Vec<_> = if factors.zero == 0 { vec![0] } else { correction.collect() };
        let initial = if is_bias_apart {
            self.values(channels, Lane::I32, correction)
        } else {
            self.plus(bias.clone(), channels, correction)
        };
        let initial = self.broadcast(initial, &sum.shape);
        let within = Range::spanning(Lane::I32, if is_bias_apart { products } else { range }.ends());
        let total = self.contract([&sum.data, &sum.weights], &sum.extents, initial, within);
        if is_bias_apart {
            self.map([total, bias], |[total, bias]| total.cast(Lane::I64) + bias.cast(Lane::I64))
        } else {
            total
        }
    }

    /// The wrapped 32-bit sum of a bias and constants, which is a constant if the bias is.
    fn plus(&mut self, bias: Array, channels: &[usize], constants: Vec<i64>) -> Array {
        let bias = self.broadcast(bias, channels);
        if let Some(known) = self.contents(&bias) {
            let sums = known
                .into_iter()
                .zip(constants.into_iter().cycle())
                .map(|(a, b)| i64::from(a.wrapping_add(b) as i32));
            return self.values(channels, Lane::I32, sums);
        }
        let constants = self.values(channels, Lane::I32, constants);
        self.map([bias, constants], |[bias, constant]| bias.cast(Lane::I32) + constant)
    }
}
