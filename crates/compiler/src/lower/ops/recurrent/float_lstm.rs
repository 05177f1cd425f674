//! The LSTM on floats, with float or int8 weights.

use fusenest_graph::op::{Lstm, UnaryOp};
use fusenest_kernel::{Lane, Unary};

use super::lstm::{CANDIDATE, FORGET, INPUT, Layer, OUTPUT};
use crate::loops::Expr;
use crate::lower::Lowering;
use crate::lower::array::Array;
use crate::lower::ops::Lowered;
use crate::lower::ops::reduce::float;

fn clip(x: Expr, limit: f32) -> Expr {
    if limit > 0.0 { x.clamp((-limit, limit)) } else { x }
}

impl Lowering<'_> {
    pub(super) fn float_lstm(
        &mut self,
        layer: &Layer,
        [x, mut state, mut cell]: [Array; 3],
    ) -> Lowered<[Array; 3]> {
        let Lstm { activation, cell_clip, projection_clip, asymmetric_inputs, .. } = *layer.options;
        let mut matrix = |operands: &[usize]| self.float_matrix(layer.node, operands, asymmetric_inputs);
        let weights = matrix(&layer.of_gates(Lstm::WEIGHTS))?;
        let recurrent = matrix(&layer.of_gates(Lstm::RECURRENT))?;
        let projection = layer.options.operand(Lstm::PROJECTION).map(|index| matrix(&[index])).transpose()?;
        let (biases, maths) = (self.gate_biases(layer, Lane::F32), self.maths());
        let fresh = self.float_product(x, &weights, biases);

        let sequence = self.unroll(layer.input, fresh, |this, fresh| {
            let sums = this.float_product(state.clone(), &recurrent, fresh);
            let sums = this.stored(sums, "each gate is a part of it");
            let mut gate = |gate: usize| {
                let sum = this.float_gate(layer, &sums, gate, &cell);
                this.map([sum], |[sum]| match gate {
                    CANDIDATE => maths.cell_activation(activation, sum),
                    _ => maths.unary(UnaryOp::Logistic, sum),
                })
            };
            let [forget, candidate] = [FORGET, CANDIDATE].map(&mut gate);
            let input = match layer.first_gate {
                INPUT => gate(INPUT),
                _ => this.map([forget.clone()], |[forget]| forget.like(1.0) - forget),
            };
            let next = this
                .map([cell.clone(), input, forget, candidate], |[cell, input, forget, candidate]| {
                    clip(forget * cell + candidate * input, cell_clip)
                });
            cell = this.carried(next);
            let output = this.float_gate(layer, &sums, OUTPUT, &cell);
            let mut hidden = this.map([output, cell.clone()], |[output, cell]| {
                maths.unary(UnaryOp::Logistic, output) * maths.cell_activation(activation, cell)
            });
            if let Some(projection) = &projection {
                let bias = layer.optional(Lstm::PROJECTION_BIAS).unwrap_or(float(0.0));
                let projected = this.float_product(hidden, projection, bias);
                hidden = this.map([projected], |[x]| clip(x, projection_clip));
            }
            state = this.carried(hidden);
            state.clone()
        });
        Ok([sequence, state, cell])
    }

    /// A gate before its activation.
    fn float_gate(&mut self, layer: &Layer, sums: &Array, gate: usize, cell: &Array) -> Array {
        let mut sum = self.gate(sums, gate - layer.first_gate, layer.cells);
        if let Some(index) = layer.peephole(gate) {
            sum = self.map([sum, layer.node.operand(index), cell.clone()], |[sum, weight, cell]| {
                sum + weight.real(layer.node.types[index]) * cell
            });
        }
        let [Some(weights), Some(bias)] =
            [Lstm::LAYER_NORM, Lstm::BIAS].map(|slot| layer.optional(slot + gate))
        else {
            return sum;
        };
        let mean = |this: &mut Self, terms: Array| {
            let total = this.sum(terms, &[false, true], Lane::F32);
            let mean = this.map([total], |[total]| total / layer.cells as f32);
            this.stored(mean, "each element of its row needs it")
        };
        let center = mean(self, sum.clone());
        let centered = self.map([sum, center], |[sum, center]| sum - center);
        let squares = self.map([centered.clone()], |[x]| x * x);
        let variance = mean(self, squares);
        let inverse = self.map([variance], |[x]| x.like(1.0) / (x + 1e-8f32).unary(Unary::Sqrt));
        self.map([centered, inverse, weights, bias], |[x, inverse, weight, bias]| x * inverse * weight + bias)
    }
}
