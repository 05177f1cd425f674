//! The GRU, whose reset gate applies after the product with the state.

use fusenest_graph::geometry::Sequence;
use fusenest_graph::op::{Gru, UnaryOp};

use crate::lower::Lowering;
use crate::lower::ops::reduce::float;
use crate::lower::ops::{Lowered, Operation};

impl Lowering<'_> {
    pub(in crate::lower::ops) fn gru(&mut self, node: &Operation, gru: &Gru) -> Lowered {
        let operand = |slot: usize| gru.operand(slot).map_or(float(0.0), |index| node.operand(index));
        let (mut state, maths) = (operand(Gru::STATE), self.maths());
        let (input, units) = (Sequence::of_gru(gru, &node.types[0].shape, state.shape[0]), state.shape[1]);
        self.may_unroll(input.steps)?;
        if input.steps == 0 {
            return Ok(state);
        }
        let mut matrix = |slot: usize| self.float_matrix(node, gru.operand(slot).as_slice(), false);
        let (weights, recurrent) = (matrix(Gru::WEIGHTS)?, matrix(Gru::RECURRENT)?);
        let x = self.reshape(operand(Gru::INPUT), &[input.batch * input.steps, input.features]);
        let fresh = self.float_product(x, &weights, operand(Gru::BIAS));

        let sequence = self.unroll(input, fresh, |this, fresh| {
            let carried = this.float_product(state.clone(), &recurrent, operand(Gru::RECURRENT_BIAS));
            let sums = [fresh, this.stored(carried, "each gate is a part of it")];
            let [update, reset, [fresh, carried]] =
                [0, 1, 2].map(|position| sums.each_ref().map(|all| this.gate(all, position, units)));
            let [update, reset] = [update, reset].map(|sums| {
                this.map(sums, |[fresh, carried]| maths.unary(UnaryOp::Logistic, fresh + carried))
            });
            let next = this.map(
                [state.clone(), update, reset, fresh, carried],
                |[state, update, reset, fresh, carried]| {
                    state * update
                        + maths.unary(UnaryOp::Tanh, reset * carried + fresh) * (state.like(1.0) - update)
                },
            );
            state = this.carried(next);
            state.clone()
        });
        Ok(if gru.return_sequences { sequence } else { state })
    }
}
