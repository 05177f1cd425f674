//! What the LSTMs on floats and on integers have in common.

use fusenest_graph::geometry::Sequence;
use fusenest_graph::op::Lstm;
use fusenest_kernel::Lane;

use super::float_lstm::float_lstm;
use super::integer_lstm::integer_lstm;
use crate::lower::array::{Array, ArrayBuilder};
use crate::lower::ops::{Lowered, Operation};

pub(super) const INPUT: usize = 0;
pub(super) const FORGET: usize = 1;
pub(super) const CANDIDATE: usize = 2;
pub(super) const OUTPUT: usize = 3;

/// A node's options, operands and sizes.
pub(super) struct Layer<'a> {
    pub node: &'a Operation<'a>,
    pub options: &'a Lstm,
    pub input: Sequence,
    pub cells: usize,
    /// The input gate, or the forget gate if that stands in for it.
    pub first_gate: usize,
}

impl Layer<'_> {
    pub fn optional(&self, slot: usize) -> Option<Array> {
        self.options.operand(slot).map(|index| self.node.operand(index))
    }

    pub fn peephole(&self, gate: usize) -> Option<usize> {
        self.options.operand(Lstm::PEEPHOLES[gate]?)
    }

    /// The operand of each gate, given that of the input gate.
    pub fn of_gates(&self, slot: usize) -> Vec<usize> {
        (slot..slot + 4).filter_map(|slot| self.options.operand(slot)).collect()
    }
}

/// The sequence, the last output state and the last cell state.
pub(in crate::lower::ops) fn lstm(
    build: &mut ArrayBuilder,
    node: &Operation,
    options: &Lstm,
) -> Lowered<Vec<Array>> {
    let input = Sequence::of_lstm(options, &node.types[0].shape);
    let [state, cell] = [Lstm::OUTPUT_STATE, Lstm::CELL_STATE].map(|slot| {
        let x = node.operand(options.operand(slot).unwrap_or(0));
        build.reshape(x.clone(), &[input.batch, x.elements() / input.batch])
    });
    if input.steps == 0 {
        return Ok(vec![Array::empty(&node.result().shape, node.lane()), state, cell]);
    }
    let first_gate = if options.operand(Lstm::WEIGHTS).is_some() { INPUT } else { FORGET };
    let layer = Layer { node, options, input, cells: cell.shape[1], first_gate };
    let x = build.reshape(node.operand(0), &[input.batch * input.steps, input.features]);
    let operands = [x, state, cell];
    let lower = if node.lane().is_float() { float_lstm } else { integer_lstm };
    lower(build, &layer, operands).map(Vec::from)
}

/// What the gates' sums start from: their biases, unless those follow a layer norm.
pub(super) fn gate_biases(build: &mut ArrayBuilder, layer: &Layer, lane: Lane) -> Array {
    if layer.optional(Lstm::LAYER_NORM + OUTPUT).is_some() {
        return Array::fill(&[], lane, 0);
    }
    let biases =
        Vec::from_iter(layer.of_gates(Lstm::BIAS).into_iter().map(|index| layer.node.operand(index)));
    let known: Option<Vec<_>> = biases.iter().map(|bias| build.contents(bias)).collect();
    match known {
        Some(known) => build.values(&[biases.len() * layer.cells], lane, known.concat()),
        None => {
            let joined = build.concat(biases, 0);
            build.share(joined)
        }
    }
}
