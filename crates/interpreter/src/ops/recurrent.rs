//! SVDF and GRU, and the matrices of float recurrent operators.

use fusenest_graph::geometry::Sequence;
use fusenest_graph::op::{Activation, CellActivation, Gru};
use fusenest_graph::quant::{DynamicRange, IntegerSvdf};
use fusenest_graph::{DType, OpError, Tensor, float};

use super::product::Factor;
use crate::elements::{Outcome, centered, collect, filled, floats, integers, store_floats, store_integers};

/// Weights that multiply float vectors.
pub enum Matrix<'a> {
    Float(&'a [f32]),
    /// A vector is quantized to meet these, in `buffer`.
    Hybrid {
        weights: Vec<i16>,
        scale: f32,
        asymmetric: bool,
        buffer: Vec<i16>,
    },
}

impl<'a> Matrix<'a> {
    pub fn new(weights: &'a Tensor, asymmetric: bool) -> Result<Self, OpError> {
        if weights.ty().dtype == DType::F32 {
            return Ok(Self::Float(weights.view()));
        }
        let (scale, buffer) = (weights.ty().scale(), filled(weights.shape()[1], 0)?);
        Ok(Self::Hybrid { weights: centered(weights, 0)?, scale, asymmetric, buffer })
    }

    /// Adds each row's product with `x` to that row's sum.
    pub fn add_product(&mut self, x: &[f32], sums: &mut [f32]) {
        match self {
            Self::Float(weights) => {
                sums.iter_mut()
                    .zip(weights.chunks(x.len()))
                    .for_each(|(sum, row)| *sum += f32::dot(0.0, row, x));
            }
            Self::Hybrid { weights, scale, asymmetric, buffer } => {
                let range = DynamicRange::of(x, *asymmetric);
                buffer.clear();
                buffer.extend(range.centered(x));
                for (sum, row) in sums.iter_mut().zip(weights.chunks(x.len())) {
                    *sum += i16::dot(0, row, buffer) as i32 as f32 * (range.scale * *scale);
                }
            }
        }
    }
}

/// Moves each filter's memory one step back, and appends its newest feature.
fn remember<T: Copy>(state: &mut [T], memory: usize, features: impl IntoIterator<Item = T>) {
    for (state, feature) in state.chunks_mut(memory).zip(features) {
        state.copy_within(1.., 0);
        state[memory - 1] = feature;
    }
}

pub fn svdf(
    rank: usize,
    activation: Activation,
    asymmetric: bool,
    operands: &[&Tensor],
    results: &mut [Tensor],
) -> Outcome {
    let (x, bias) = (operands[0], operands.get(4));
    let (depth, filters, memory) = (x.shape()[1], operands[2].shape()[0], operands[2].shape()[1]);
    let (units, span) = (filters / rank, rank * memory);
    if x.ty().dtype == DType::I8 {
        let IntegerSvdf { feature, time } = IntegerSvdf::new(&super::types(operands), results[0].ty());
        let (x, weights, time_weights) =
            (centered(x, x.ty().zero_point())?, centered(operands[1], 0)?, centered(operands[2], 0)?);
        let mut state = centered(operands[3], feature.1.zero_point)?;
        let newest = |x, row| {
            (feature.1.store(feature.0.apply(i16::dot(0, x, row) as i32)) - feature.1.zero_point) as i16
        };
        remember(
            &mut state,
            memory,
            x.chunks(depth).flat_map(|x| weights.chunks(depth).map(move |row| newest(x, row))),
        );
        let bias = bias.map_or_else(|| filled(units, 0), |bias| integers(bias))?;
        let sums = state.chunks(span).zip(time_weights.chunks(span).zip(&bias).cycle());
        let sums = sums.map(|(state, (weights, &bias))| i16::dot(bias, state, weights));
        store_integers(&mut results[0], sums.map(|sum| time.1.store(time.0.apply(sum as i32)).into()));
        store_integers(&mut results[1], state.iter().map(|&x| (i32::from(x) + feature.1.zero_point).into()));
        return Ok(());
    }

    let (mut weights, time_weights) = (Matrix::new(operands[1], asymmetric)?, floats(operands[2])?);
    let mut features = filled(x.shape()[0] * filters, 0.0)?;
    x.view::<f32>()
        .chunks(depth)
        .zip(features.chunks_mut(filters))
        .for_each(|(x, features)| weights.add_product(x, features));
    results[1].bytes_mut().copy_from_slice(operands[3].bytes());
    remember(results[1].view_mut(), memory, features);
    let (out, state) = results.split_at_mut(1);
    let unit = |(unit, state): (usize, &[f32])| {
        let filters = state.chunks(memory).zip(time_weights[unit * span..].chunks(memory));
        let sum = filters.fold(0.0, |sum, (state, weights)| sum + f32::dot(0.0, state, weights));
        float::cell_activation(
            CellActivation::Clamp(activation),
            sum + bias.map_or(0.0, |bias| bias.view::<f32>()[unit]),
        )
    };
    store_floats(&mut out[0], (0..units).cycle().zip(state[0].view::<f32>().chunks(span)).map(unit));
    Ok(())
}

/// The reset gate applies after the product with the state, as in Keras.
pub fn gru(gru: &Gru, operands: &[&Tensor], out: &mut Tensor) -> Outcome {
    let slot = |slot: usize| gru.operand(slot).map_or(&[][..], |index| operands[index].view::<f32>());
    let (x, units) = (slot(Gru::INPUT), out.shape()[2]);
    let mut states = collect(slot(Gru::STATE).len(), slot(Gru::STATE).iter().copied())?;
    let input = Sequence::of_gru(gru, operands[0].shape(), states.len() / units);
    let affine = |weights: usize, bias: usize, x: &[f32], sums: &mut [f32]| {
        sums.fill(0.0);
        Matrix::Float(slot(weights)).add_product(x, sums);
        sums.iter_mut().zip(slot(bias)).for_each(|(sum, bias)| *sum += bias);
    };
    let (mut fresh, mut carried) = (filled(3 * units, 0.0)?, filled(3 * units, 0.0)?);
    let out = out.view_mut::<f32>();
    for (sequence, state) in states.chunks_mut(units).enumerate() {
        for step in 0..input.steps {
            let row = input.row(sequence, step);
            affine(Gru::WEIGHTS, Gru::BIAS, &x[row * input.features..][..input.features], &mut fresh);
            affine(Gru::RECURRENT, Gru::RECURRENT_BIAS, state, &mut carried);
            for (unit, state) in state.iter_mut().enumerate() {
                let [update, reset] = [unit, units + unit].map(|at| float::logistic(fresh[at] + carried[at]));
                let candidate = float::tanh(reset * carried[2 * units + unit] + fresh[2 * units + unit]);
                *state = *state * update + candidate * (1.0 - update);
            }
            if gru.return_sequences {
                out[row * units..][..units].copy_from_slice(state);
            }
        }
    }
    if !gru.return_sequences {
        out.copy_from_slice(&states);
    }
    Ok(())
}
