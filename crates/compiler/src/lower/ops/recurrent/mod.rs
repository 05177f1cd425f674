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

pub(super) use gru::gru;
pub(super) use lstm::lstm;
pub(super) use svdf::svdf;

use fusenest_graph::geometry::{Sequence, Span};

use crate::lower::array::{Array, ArrayBuilder};

/// Calls `step` with the rows of `x` that belong to each point in time, and joins what it gives.
/// There is at least one step.
fn unroll(
    build: &mut ArrayBuilder,
    input: Sequence,
    x: Array,
    mut step: impl FnMut(&mut ArrayBuilder, Array) -> Array,
) -> Array {
    let (features, time) = (x.shape[1], usize::from(!input.time_major));
    let x = build.share(x);
    let x = build.reshape(x, &Sequence { features, ..input }.shape());
    let at = |start: usize| {
        let rows = build.slice(x.clone(), time, Span { start, step: 1, len: 1 });
        let rows = build.reshape(rows, &[input.batch, features]);
        step(build, rows).with_axis(time)
    };
    let steps = (0..input.steps).map(at).collect();
    build.concat(steps, time)
}

/// One gate's columns of a matrix in which the gates lie side by side.
fn gate_columns(build: &mut ArrayBuilder, gates: &Array, position: usize, len: usize) -> Array {
    build.slice(gates.clone(), 1, Span { start: position * len, step: 1, len })
}
