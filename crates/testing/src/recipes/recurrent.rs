//! LSTM, GRU and SVDF.

use fusenest_graph::op::{Activation, CellActivation, Gru, Lstm};
use fusenest_graph::{DType, Op, Shape, TensorType, ValueId};

use super::Recipe;
use crate::data::Contents;
use crate::draft::Draft;

pub const RECIPES: &[Recipe] = &[lstm, lstm, gru, svdf];

/// A short sequence: a float one would grow apart between backends over many steps.
fn sequence(d: &mut Draft, dtype: DType, time_major: bool) -> (ValueId, usize, usize) {
    let (batch, steps, features) = (d.dice.pick(&[1, 1, 2, 3]), d.dice.within(1..=3), d.dice.size().min(33));
    let shape = if time_major { vec![steps, batch, features] } else { vec![batch, steps, features] };
    (d.alike(dtype, shape), batch, features)
}

fn weights(d: &mut Draft, dtype: DType, shape: impl Into<Shape>) -> ValueId {
    let ty = TensorType::new(dtype, shape);
    match dtype {
        DType::F32 => d.source(ty, Contents::Tame, true),
        DType::I32 => d.source(ty.quantized(1e-4, 0), Contents::Between(-9000, 9000), true),
        _ => {
            let scale = d.dice.real(0.3, 0.6) / if dtype == DType::I16 { 32768.0 } else { 128.0 };
            d.source(ty.quantized(scale, 0), Contents::Tame, true)
        }
    }
}

/// The types of the data, the weights and the biases: floats, integers, or floats with integer weights.
fn dtypes(d: &mut Draft) -> [DType; 3] {
    let (floats, integers) = ([DType::F32; 3], [DType::I8, DType::I8, DType::I32]);
    d.dice.pick(&[floats, integers, floats, integers, [DType::F32, DType::I8, DType::F32]])
}

fn lstm(d: &mut Draft) -> Option<ValueId> {
    let ([data, weight, bias], time_major) = (dtypes(d), d.dice.flip());
    let (x, batch, features) = sequence(d, data, time_major);
    let cells = d.dice.size().min(33);
    let [peepholes, projects, normalizes] = [(); 3].map(|()| data == DType::F32 && d.dice.one_in(5));
    let outputs = if projects { d.dice.size().min(17) } else { cells };

    let mut slots = [None; 24];
    slots[Lstm::INPUT] = Some(x);
    for gate in usize::from(d.dice.one_in(5))..4 {
        slots[Lstm::WEIGHTS + gate] = Some(weights(d, weight, [cells, features]));
        slots[Lstm::RECURRENT + gate] = Some(weights(d, weight, [cells, outputs]));
        slots[Lstm::BIAS + gate] = Some(weights(d, bias, [cells]));
        slots[Lstm::LAYER_NORM + gate] = normalizes.then(|| weights(d, data, [cells]));
        if let Some(slot) = Lstm::PEEPHOLES[gate].filter(|_| peepholes) {
            slots[slot] = Some(weights(d, weight, [cells]));
        }
    }
    slots[Lstm::PROJECTION] = projects.then(|| weights(d, weight, [outputs, cells]));
    let output = d.dice.scaled(TensorType::new(data, [batch, outputs]), 1.0 / 128.0);
    let cell = match data {
        DType::I8 => TensorType::new(DType::I16, [batch, cells])
            .quantized(0.5_f32.powi(d.dice.within(9..=15) as i32), 0),
        _ => TensorType::new(data, [batch, cells]),
    };
    slots[Lstm::OUTPUT_STATE] = Some(d.source(output.clone(), Contents::Tame, false));
    slots[Lstm::CELL_STATE] = Some(d.source(cell.clone(), Contents::Tame, false));

    let lstm = Lstm {
        present: slots.iter().rev().fold(0, |bits, slot| bits << 1 | u32::from(slot.is_some())),
        activation: CellActivation::Tanh,
        cell_clip: d.dice.pick(&[0.0, 10.0, 0.7]),
        projection_clip: d.dice.pick(&[0.0, 1.5]),
        time_major,
        asymmetric_inputs: data != weight && d.dice.flip(),
        intermediates: Vec::new(),
        micro: data == DType::I8 && d.dice.one_in(3),
    };
    // With integer weights, each step rounds the last one's inexact state.
    (data == weight || d.ty(x).elements() == batch * features && !projects).then_some(())?;
    let operands: Vec<_> = slots.into_iter().flatten().collect();
    d.apply_many(Op::Lstm(lstm), &operands, vec![output.clone(), output, cell])?.pop()
}

fn gru(d: &mut Draft) -> Option<ValueId> {
    let (x, batch, features) = sequence(d, DType::F32, false);
    let (units, has_bias) = (d.dice.size().min(17), d.dice.flip());
    let mut operands = vec![x];
    for width in [features, units] {
        operands.push(weights(d, DType::F32, [3 * units, width]));
        operands.extend(has_bias.then(|| weights(d, DType::F32, [3 * units])));
    }
    operands.push(weights(d, DType::F32, [batch, units]));
    let present = if has_bias { 0b11_1111 } else { 0b10_1011 };
    let gru = Gru { present, return_sequences: d.dice.flip(), time_major: false };
    d.apply(Op::Gru(gru), &operands, TensorType::new(DType::F32, []))
}

fn svdf(d: &mut Draft) -> Option<ValueId> {
    let [data, weight, bias] = dtypes(d);
    let (batch, features, units) = (d.dice.within(1..=3), d.dice.size().min(33), d.dice.size().min(17));
    let (rank, memory) = (d.dice.within(1..=2), d.dice.within(1..=9));
    let (state, time) = if data == DType::I8 { (DType::I16, DType::I16) } else { (data, weight) };
    let state = d.dice.tensor_type(state, [batch, memory * rank * units]);
    let mut operands = vec![
        d.alike(data, vec![batch, features]),
        weights(d, weight, [rank * units, features]),
        weights(d, time, [rank * units, memory]),
        d.source(state.clone(), Contents::Tame, false),
    ];
    operands.extend(d.dice.flip().then(|| weights(d, bias, [units])));
    let activation = d.dice.pick(&[Activation::Relu, Activation::None]);
    let op = Op::Svdf { rank, activation, asymmetric_inputs: data != weight && d.dice.flip() };
    let output = d.dice.tensor_type(data, []);
    d.apply_many(op, &operands, vec![output, state])?.pop()
}
