//! Recurrent operators, unrolled over time.
//!
//! The products with the input are formed for all steps at once. Constants are made before the first
//! step, so that the steps differ only in their variables, and share their kernels and packed weights.

mod float_lstm;
mod gru;
mod integer_lstm;
mod lstm;
mod matrix;
mod svdf;

use fusenest_graph::geometry::{Sequence, Span};

use crate::lower::Lowering;
use crate::lower::array::Array;

impl Lowering<'_> {
    /// Calls `step` with the rows of `x` that belong to each point in time, and joins what it gives.
    /// There is at least one step.
    fn unroll(
        &mut self,
        input: Sequence,
        x: Array,
        mut step: impl FnMut(&mut Self, Array) -> Array,
    ) -> Array {
        let (features, time) = (x.shape[1], usize::from(!input.time_major));
        let x = self.stored(x, "it is computed for all steps at once");
        let x = self.reshape(x, &Sequence { features, ..input }.shape());
        let at = |start: usize| {
            let rows = self.slice(x.clone(), time, Span { start, step: 1, len: 1 });
            let rows = self.reshape(rows, &[input.batch, features]);
            step(self, rows).with_axis(time)
        };
        let steps = (0..input.steps).map(at).collect();
        self.concat(steps, time)
    }

    /// One gate's columns of a matrix in which the gates lie side by side.
    fn gate(&mut self, gates: &Array, position: usize, len: usize) -> Array {
        self.slice(gates.clone(), 1, Span { start: position * len, step: 1, len })
    }

    /// A state in memory, which also ends the expression of its step.
    fn carried(&mut self, state: Array) -> Array {
        self.stored(state, "the next step starts from it")
    }
}
