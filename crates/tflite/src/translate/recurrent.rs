//! Recurrent operators. In the file they update their state in place; their nodes return it.

use fusenest_graph::op::{CellActivation, Gru, Lstm};
use fusenest_graph::{Op, Value, ValueId};

use super::operator::{Operator, Refusal, TANH};
use super::subgraph::{Builder, Slot};
use crate::error::Result;
use crate::file::options::{circle_gru, sequence_lstm, svdf};
use crate::file::schema::operator;

/// The positions of an LSTM's output state and cell state among its inputs.
const LSTM_STATE: std::ops::Range<usize> = 18..20;

impl Builder<'_, '_> {
    pub(super) fn lstm(&mut self, operator: &Operator) -> Result<(), Refusal> {
        let count = operator.inputs.len();
        if count != 20 && count != 24 {
            return Err(Refusal::invalid(format!("takes 20 or 24 inputs, not {count}")));
        }
        if operator.get(sequence_lstm::DIAGONAL_RECURRENT_WEIGHTS)? {
            return Err(Refusal::unsupported("its recurrent weights are diagonal"));
        }
        let activation = match operator.get(sequence_lstm::ACTIVATION)? {
            TANH => CellActivation::Tanh,
            _ => CellActivation::Clamp(operator.activation(sequence_lstm::ACTIVATION)?),
        };
        let intermediates =
            operator.table.numbers::<i32>(operator::INTERMEDIATES)?.into_iter().map(|index| {
                let ty = &self.tensor(index)?.public.ty;
                Ok((ty.scale(), ty.zero_point()))
            });
        let intermediates = intermediates.collect::<Result<_>>()?;
        let (present, operands) = self.present_operands(&operator.inputs)?;
        let lstm = Lstm {
            present,
            activation,
            cell_clip: operator.get(sequence_lstm::CELL_CLIP)?,
            projection_clip: operator.get(sequence_lstm::PROJECTION_CLIP)?,
            time_major: operator.get(sequence_lstm::TIME_MAJOR)?,
            asymmetric_inputs: operator.get(sequence_lstm::ASYMMETRIC_INPUTS)?,
            intermediates,
            micro: false,
        };
        self.add_stateful(Op::Lstm(lstm), operands, operator.output()?, &operator.inputs[LSTM_STATE])
    }

    pub(super) fn svdf(&mut self, operator: &Operator) -> Result<(), Refusal> {
        let op = Op::Svdf {
            rank: operator.positive(svdf::RANK, "rank")?,
            activation: operator.activation(svdf::ACTIVATION)?,
            asymmetric_inputs: operator.get(svdf::ASYMMETRIC_INPUTS)?,
        };
        let [x, feature_weights, time_weights, bias, state] = operator.exactly()?;
        let inputs = [x, feature_weights, time_weights, state, bias];
        let operands = self.operands(&inputs[..if bias == -1 { 4 } else { 5 }])?;
        self.add_stateful(op, operands, operator.output()?, &[state])
    }

    pub(super) fn gru(&mut self, operator: &Operator) -> Result<(Op, Vec<ValueId>), Refusal> {
        let (present, operands) = self.present_operands(&operator.exactly::<6>()?)?;
        let gru = Gru {
            present,
            return_sequences: operator.get(circle_gru::RETURN_SEQUENCES)?,
            time_major: operator.get(circle_gru::TIME_MAJOR)?,
        };
        Ok((Op::Gru(gru), operands))
    }

    /// The operands that are not omitted, with a bit for each. Old files omit one by making it empty.
    fn present_operands(&mut self, inputs: &[i32]) -> Result<(u32, Vec<ValueId>), Refusal> {
        let (mut present, mut given) = (0, Vec::new());
        for (position, &index) in inputs.iter().enumerate().filter(|&(_, &index)| index != -1) {
            let tensor = self.tensor(index)?;
            if position == 0 || tensor.is_variable || tensor.public.ty.elements() != 0 {
                present |= 1 << position;
                given.push(index);
            }
        }
        Ok((present, self.operands(&given)?))
    }

    /// Adds a node that gives `output` and then each of the `states`, which persist if they are variables.
    fn add_stateful(
        &mut self,
        op: Op,
        operands: Vec<ValueId>,
        output: i32,
        states: &[i32],
    ) -> Result<(), Refusal> {
        self.check_usable(&[output])?;
        let mut results = vec![self.tensor(output)?.value()];
        for &state in states {
            results.push(Value { file_index: None, ..self.tensor(state)?.value() });
        }
        let results = self.graph.add_node(op, operands, results, self.origin);
        for (&state, &next) in states.iter().zip(&results[1..]) {
            if self.tensor(state)?.is_variable {
                self.write(state, Slot::Value(next))?;
            }
        }
        Ok(self.write(output, Slot::Value(results[0]))?)
    }
}
