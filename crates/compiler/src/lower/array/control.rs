//! Control flow within one operator: branches, and loops over time.
//!
//! In a loop, a state goes through a sequence, a chunk of steps in each iteration.
//!
//! The first chunk takes what is left over, and stands before the loop. For 21 steps in chunks of 8:
//!
//! ```text
//! y[0..5], state = body(x[0..5], state)
//! for i in 0..2:
//!     y[5 + 8i..][..8], state = body(x[5 + 8i..][..8], state)
//! ```
//!
//! Only a gather and a scatter know `i`. Between them the body has fixed addresses, and fuses like any other code.

use fusenest_graph::geometry::Span;
use fusenest_kernel::Lane;

use super::{Array, ArrayBuilder, Indexing, Strided};
use crate::loops::{Interval, Stmt};

/// What some steps give.
pub(in crate::lower) struct Scanned<const N: usize> {
    /// With a slice for each step. It may be empty along another axis.
    pub outputs: Array,
    /// After the last step.
    pub state: [Array; N],
}

impl ArrayBuilder {
    /// Takes `state` through the steps of `x`, which lie along `axis`. `body` is called at most twice, with up to
    /// two `chunk`s of them.
    pub fn scan<const N: usize>(
        &mut self,
        x: Array,
        axis: usize,
        chunk: usize,
        state: [Array; N],
        mut body: impl FnMut(&mut Self, Array, [Array; N]) -> Scanned<N>,
    ) -> Scanned<N> {
        let (steps, x) = (x.shape[axis], self.share(x));
        if steps <= 2 * chunk {
            return body(self, x, state);
        }
        let (iterations, head) = ((steps - 1) / chunk, (steps - 1) % chunk + 1);
        let with_steps =
            |x: &Array, steps: usize| [&x.shape[..axis], &[steps], &x.shape[axis + 1..]].concat();
        let (chunk_shape, input) = (with_steps(&x, chunk), self.strided(x.clone()));

        let first = self.slice(x, axis, Span::all(head));
        let Scanned { outputs, state } = body(self, first, state);
        let (shape, rest) = (with_steps(&outputs, steps), with_steps(&outputs, steps - head));
        let outputs = self.concat(vec![outputs.clone(), Array::empty(&rest, outputs.lane)], axis);
        let output = self.variable(outputs);
        let carried = state.each_ref().map(|x| self.variable(x.clone()));
        let state = std::array::from_fn(|i| carried[i].array(&state[i].shape));
        let counter = self.variable(Array::fill(&[], Lane::I64, 0));

        let (condition, outer) = (self.temporary_buffer(1), self.swap_block(Vec::new()));
        let goes_on = self.map([counter.array(&[])], |[i]| i.lt(iterations as i64).cast(Lane::I8));
        self.store(goes_on, condition);
        let test = self.swap_block(Vec::new());

        let past_head =
            |all: &Strided| Strided { offset: all.offset + head as i64 * all.strides[axis], ..all.clone() };
        let by_chunks = |all: &Strided| {
            let indices = counter.with_strides(vec![0; all.strides.len()]);
            [Indexing { indices, limit: iterations, step: chunk as i64 * all.strides[axis] }]
        };
        let inputs = self.copy(past_head(&input).gather(&chunk_shape, &by_chunks(&input)));
        let next = body(self, inputs.array(&chunk_shape), state.clone());
        if next.outputs.elements() > 0 {
            self.scatter(next.outputs, &past_head(&output), &by_chunks(&output));
        }
        // Nothing is overwritten while a lazy array may still read it.
        let count = self.map([counter.array(&[])], |[i]| i + 1);
        let updates = next.state.into_iter().zip(&carried).chain([(count, &counter)]);
        let updates = Vec::from_iter(updates.map(|(x, to)| match x.as_strided() {
            Some(at) if carried.iter().all(|each| each.buffer != at.buffer) => (x, to.buffer),
            _ => (self.copy(x.clone()).array(&x.shape), to.buffer),
        }));
        for (x, buffer) in updates {
            self.store(x, buffer);
        }
        let body = self.swap_block(outer);
        self.push(Stmt::While { test, condition, body });
        Scanned { outputs: output.array(&shape), state }
    }

    /// What `arm` gives for the value of `condition`, a single byte, in each run. Only that one is computed.
    pub fn branch(&mut self, condition: Array, mut arm: impl FnMut(&mut Self, bool) -> Array) -> Array {
        let condition = self.copy(condition).buffer;
        let outer = self.swap_block(Vec::new());
        let first = arm(self, true);
        let (shape, result) = (first.shape.clone(), self.variable(first));
        let then = self.swap_block(Vec::new());
        let second = arm(self, false);
        self.store(second, result.buffer);
        let otherwise = self.swap_block(outer);
        self.push(Stmt::If { condition, then, otherwise });
        result.array(&shape)
    }

    /// A copy of `x` that is going to be overwritten with other values.
    pub fn variable(&mut self, x: Array) -> Strided {
        Strided { range: Interval::of(x.lane), ..self.copy(x) }
    }
}
