//! The LSTM, on floats with float or int8 weights, and on integers.

use std::borrow::Cow;

use fusenest_graph::fixed::saturate_i16;
use fusenest_graph::geometry::Sequence;
use fusenest_graph::op::Lstm;
use fusenest_graph::quant::{IntegerGate, IntegerLstm};
use fusenest_graph::{DType, OpError, Tensor, float};

use super::product::Factor;
use super::recurrent::Matrix;
use crate::elements::{Outcome, centered, collect, filled, floats, integers, store_integers};

/// A node's options, operands and sizes.
struct Node<'a> {
    options: &'a Lstm,
    operands: &'a [&'a Tensor],
    input: Sequence,
    cells: usize,
    outputs: usize,
}

impl<'a> Node<'a> {
    fn optional(&self, slot: usize) -> Option<&'a Tensor> {
        self.options.operand(slot).map(|index| self.operands[index])
    }

    fn required(&self, slot: usize) -> &'a Tensor {
        self.optional(slot).expect("`infer` requires it")
    }

    /// Calls `step` with each input vector and its sequence's output and cell states, and gives
    /// the output state after each.
    fn unroll<T: Copy + Default>(
        &self,
        x: &[T],
        (states, cells): (&mut [T], &mut [T]),
        mut step: impl FnMut(&[T], &mut [T], &mut [T]),
    ) -> Result<Vec<T>, OpError> {
        let Sequence { batch, steps, features, .. } = self.input;
        let mut out = filled(batch * steps * self.outputs, T::default())?;
        for (sequence, (state, cell)) in
            states.chunks_mut(self.outputs).zip(cells.chunks_mut(self.cells)).enumerate()
        {
            for row in (0..steps).map(|time| self.input.row(sequence, time)) {
                step(&x[row * features..][..features], state, cell);
                out[row * self.outputs..][..self.outputs].copy_from_slice(state);
            }
        }
        Ok(out)
    }
}

pub fn lstm(options: &Lstm, operands: &[&Tensor], results: &mut [Tensor]) -> Outcome {
    let input = Sequence::of_lstm(options, operands[0].shape());
    let [outputs, cells] = [1, 2].map(|state| results[state].ty().elements() / input.batch);
    let node = Node { options, operands, input, cells, outputs };
    if operands[0].ty().dtype == DType::F32 {
        float_lstm(&node, results)
    } else {
        integer_lstm(&node, results)
    }
}

struct FloatGate<'a> {
    weights: Matrix<'a>,
    recurrent: Matrix<'a>,
    peephole: Option<Cow<'a, [f32]>>,
    layer_norm: Option<&'a [f32]>,
    bias: &'a [f32],
    sums: Vec<f32>,
}

impl<'a> FloatGate<'a> {
    fn new(node: &Node<'a>, gate: usize) -> Result<Self, OpError> {
        let matrix = |slot: usize| Matrix::new(node.required(slot + gate), node.options.asymmetric_inputs);
        Ok(Self {
            weights: matrix(Lstm::WEIGHTS)?,
            recurrent: matrix(Lstm::RECURRENT)?,
            peephole: Lstm::PEEPHOLES[gate].and_then(|slot| node.optional(slot)).map(floats).transpose()?,
            layer_norm: node.optional(Lstm::LAYER_NORM + gate).map(Tensor::view),
            bias: node.required(Lstm::BIAS + gate).view(),
            sums: filled(node.cells, 0.0)?,
        })
    }

    /// The gate before its activation.
    fn sum(&mut self, x: &[f32], state: &[f32], cell: &[f32]) -> &[f32] {
        let sums = &mut self.sums[..];
        if self.layer_norm.is_some() {
            sums.fill(0.0)
        } else {
            sums.copy_from_slice(self.bias)
        }
        self.weights.add_product(x, sums);
        self.recurrent.add_product(state, sums);
        for ((sum, weight), cell) in sums.iter_mut().zip(self.peephole.as_deref().unwrap_or(&[])).zip(cell) {
            *sum += weight * cell;
        }
        if let Some(weights) = self.layer_norm {
            let count = sums.len() as f32;
            let mean = sums.iter().sum::<f32>() / count;
            let variance = sums.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / count;
            let inverse = 1.0 / (variance + 1e-8).sqrt();
            for ((sum, weight), bias) in sums.iter_mut().zip(weights).zip(self.bias) {
                *sum = (*sum - mean) * inverse * weight + bias;
            }
        }
        sums
    }
}

fn float_lstm(node: &Node, results: &mut [Tensor]) -> Outcome {
    let Lstm { activation, cell_clip, projection_clip, asymmetric_inputs, .. } = *node.options;
    let clip = |x: f32, limit: f32| if limit > 0.0 { float::clamp(x, (-limit, limit)) } else { x };
    let mut input = node.optional(Lstm::WEIGHTS).map(|_| FloatGate::new(node, 0)).transpose()?;
    let (mut forget, mut candidate, mut output) =
        (FloatGate::new(node, 1)?, FloatGate::new(node, 2)?, FloatGate::new(node, 3)?);
    let mut projection =
        node.optional(Lstm::PROJECTION).map(|weights| Matrix::new(weights, asymmetric_inputs)).transpose()?;
    let mut hidden = filled(node.cells, 0.0)?;

    let step = |x: &[f32], state: &mut [f32], cell: &mut [f32]| {
        let input = input.as_mut().map(|gate| gate.sum(x, state, cell));
        let (forget, candidate) = (forget.sum(x, state, cell), candidate.sum(x, state, cell));
        for (i, cell) in cell.iter_mut().enumerate() {
            let forget = float::logistic(forget[i]);
            let input = input.map_or(1.0 - forget, |input| float::logistic(input[i]));
            *cell =
                clip(forget * *cell + float::cell_activation(activation, candidate[i]) * input, cell_clip);
        }
        for ((hidden, &output), &cell) in hidden.iter_mut().zip(output.sum(x, state, cell)).zip(&*cell) {
            *hidden = float::logistic(output) * float::cell_activation(activation, cell);
        }
        let Some(projection) = &mut projection else { return state.copy_from_slice(&hidden) };
        match node.optional(Lstm::PROJECTION_BIAS) {
            Some(bias) => state.copy_from_slice(bias.view()),
            None => state.fill(0.0),
        }
        projection.add_product(&hidden, state);
        state.iter_mut().for_each(|x| *x = clip(*x, projection_clip));
    };

    let [out, state, cell] = results else { unreachable!("`infer` requires three results") };
    state.bytes_mut().copy_from_slice(node.required(Lstm::OUTPUT_STATE).bytes());
    cell.bytes_mut().copy_from_slice(node.required(Lstm::CELL_STATE).bytes());
    let sequence = node.unroll(node.operands[0].view(), (state.view_mut(), cell.view_mut()), step)?;
    out.view_mut().copy_from_slice(&sequence);
    Ok(())
}

struct Gate<'a> {
    scales: IntegerGate,
    weights: Vec<i16>,
    recurrent: Vec<i16>,
    peephole: &'a [i16],
    layer_norm: &'a [i16],
    bias: Vec<i64>,
    sums: Vec<i16>,
}

impl<'a> Gate<'a> {
    fn new(node: &Node<'a>, gate: usize, scales: IntegerGate) -> Result<Self, OpError> {
        let vector =
            |slot: Option<usize>| slot.and_then(|slot| node.optional(slot)).map_or(&[][..], Tensor::view);
        Ok(Self {
            scales,
            weights: centered(node.required(Lstm::WEIGHTS + gate), 0)?,
            recurrent: centered(node.required(Lstm::RECURRENT + gate), 0)?,
            peephole: vector(Lstm::PEEPHOLES[gate]),
            layer_norm: vector(Some(Lstm::LAYER_NORM + gate)),
            bias: integers(node.required(Lstm::BIAS + gate))?,
            sums: filled(node.cells, 0)?,
        })
    }

    /// The gate before its activation. `x` and `state` are centered.
    fn sum(&mut self, lstm: &IntegerLstm, x: &[i16], state: &[i16], cell: &[i16]) -> &[i16] {
        let IntegerGate { input, recurrent, peephole, layer_norm } = self.scales;
        for (i, sum) in self.sums.iter_mut().enumerate() {
            let bias = if layer_norm.is_some() { 0 } else { self.bias[i] };
            *sum = lstm.accumulate(0, i16::dot(bias, x, &self.weights[i * x.len()..]), input);
            *sum = lstm.accumulate(*sum, i16::dot(0, state, &self.recurrent[i * state.len()..]), recurrent);
            if let Some(multiplier) = peephole {
                let product = multiplier.apply(i32::from(self.peephole[i]) * i32::from(cell[i]));
                *sum = saturate_i16(product.saturating_add((*sum).into()));
            }
        }
        if let Some(layer_norm) = layer_norm {
            layer_norm.apply(&mut self.sums, self.layer_norm, &self.bias);
        }
        &self.sums
    }
}

fn integer_lstm(node: &Node, results: &mut [Tensor]) -> Outcome {
    let lstm = IntegerLstm::new(node.options, &super::types(node.operands));
    let [input, forget, candidate, output] =
        [0, 1, 2, 3].map(|gate| lstm.gates[gate].map(|scales| Gate::new(node, gate, scales)));
    let (mut input, Some(mut forget), Some(mut candidate), Some(mut output)) =
        (input.transpose()?, forget.transpose()?, candidate.transpose()?, output.transpose()?)
    else {
        unreachable!("`infer` requires the last three gates")
    };
    let projection =
        node.optional(Lstm::PROJECTION).map_or(Ok(Vec::new()), |weights| centered(weights, 0))?;
    let projection_bias =
        node.optional(Lstm::PROJECTION_BIAS).map_or_else(|| filled(node.outputs, 0), integers)?;
    let zero_point = node.required(Lstm::OUTPUT_STATE).ty().zero_point();
    let mut hidden = filled(node.cells, 0i16)?;

    let step = |x: &[i16], state: &mut [i16], cell: &mut [i16]| {
        let input = input.as_mut().map(|gate| gate.sum(&lstm, x, state, cell));
        let (forget, candidate) = (forget.sum(&lstm, x, state, cell), candidate.sum(&lstm, x, state, cell));
        for (i, cell) in cell.iter_mut().enumerate() {
            let forget = lstm.logistic(forget[i]);
            let input = input.map_or(i16::MAX - forget, |input| lstm.logistic(input[i]));
            *cell = lstm.next_cell(*cell, [input, forget, lstm.tanh(candidate[i])]);
        }
        // Without a projection, the stored hidden state is taken for the output state as it is.
        let center = if lstm.projection.is_some() { lstm.hidden.1.zero_point } else { zero_point };
        for ((hidden, &output), &cell) in hidden.iter_mut().zip(output.sum(&lstm, x, state, cell)).zip(&*cell)
        {
            *hidden = (lstm.next_hidden(cell, lstm.logistic(output)) - center) as i16;
        }
        let Some((multiplier, last)) = lstm.projection else { return state.copy_from_slice(&hidden) };
        for ((state, row), &bias) in state.iter_mut().zip(projection.chunks(node.cells)).zip(&projection_bias)
        {
            *state = (last.store(multiplier.apply(i16::dot(bias, row, &hidden) as i32)) - zero_point) as i16;
        }
    };

    let x = centered(node.operands[0], node.operands[0].ty().zero_point())?;
    let mut state = centered(node.required(Lstm::OUTPUT_STATE), zero_point)?;
    let mut cell =
        collect(node.input.batch * node.cells, node.required(Lstm::CELL_STATE).view().iter().copied())?;
    let sequence = node.unroll(&x, (&mut state, &mut cell), step)?;
    for (out, (values, zero_point)) in
        results.iter_mut().zip([(sequence, zero_point), (state, zero_point), (cell, 0)])
    {
        store_integers(out, values.into_iter().map(|x| i64::from(x) + i64::from(zero_point)));
    }
    Ok(())
}
