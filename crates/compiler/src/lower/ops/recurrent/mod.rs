//! Recurrent operators, as loops over time.
//!
//! The products with the input are formed for all steps at once. Constants are made before the first
//! step, so that the steps differ only in their variables, and share their kernels and packed weights.

mod float_lstm;
mod gru;
mod integer_lstm;
mod lstm;
mod matrix;
mod svdf;

pub(super) use gru::gru;
pub(super) use lstm::lstm;
pub(super) use svdf::svdf;

use fusenest_graph::geometry::{Sequence, Span};

use crate::lower::array::{Array, ArrayBuilder, Scanned};

/// The steps in one iteration. Within it, each reads the state where the one before left it.
const UNROLLED_STEPS: usize = 8;

/// Calls `step` with the rows of `x` that belong to each point in time, and with the state. The first array of
/// the state that it gives is its output too. There is at least one step.
fn over_time<const N: usize>(
    build: &mut ArrayBuilder,
    input: Sequence,
    x: Array,
    state: [Array; N],
    mut step: impl FnMut(&mut ArrayBuilder, Array, [Array; N]) -> [Array; N],
) -> Scanned<N> {
    let (features, time) = (x.shape[1], usize::from(!input.time_major));
    let x = build.reshape(x, &Sequence { features, ..input }.shape());
    build.scan(x, time, UNROLLED_STEPS, state, |build, x, mut state| {
        let mut outputs = Vec::new();
        for start in 0..x.shape[time] {
            let rows = build.slice(x.clone(), time, Span { start, step: 1, len: 1 });
            let rows = build.reshape(rows, &[input.batch, features]);
            state = step(build, rows, state);
            outputs.push(state[0].clone().with_axis(time));
        }
        Scanned { outputs: build.concat(outputs, time), state }
    })
}

/// One gate's columns of a matrix in which the gates lie side by side.
fn gate_columns(build: &mut ArrayBuilder, gates: &Array, position: usize, len: usize) -> Array {
    build.slice(gates.clone(), 1, Span { start: position * len, step: 1, len })
}
