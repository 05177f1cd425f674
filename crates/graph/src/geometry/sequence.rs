//! The layout of a recurrent operator's input.

use crate::Shape;
use crate::op::{Gru, Lstm};

/// A batch of sequences of feature vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// The number of sequences.
    pub batch: usize,
    /// The length of each.
    pub steps: usize,
    /// The length of a vector.
    pub features: usize,
    /// Whether time is the outermost axis.
    pub time_major: bool,
}

impl Sequence {
    fn new(x: &[usize], time_major: bool) -> Self {
        let (steps, batch) = if time_major { (x[0], x[1]) } else { (x[1], x[0]) };
        Self { batch, steps, features: x[2], time_major }
    }

    /// The layout of an LSTM's input, of rank 3, or of rank 2 for a single step.
    pub fn of_lstm(lstm: &Lstm, x: &[usize]) -> Self {
        match *x {
            [batch, features] => Self::new(&[1, batch, features], true),
            _ => Self::new(x, lstm.time_major),
        }
    }

    /// The layout of a GRU's input, of rank 3. Circle's tools write time-major inputs without
    /// saying so, and only the number of states shows it.
    pub fn of_gru(gru: &Gru, x: &[usize], states: usize) -> Self {
        Self::new(x, gru.time_major || x[0] != states)
    }

    /// The place of one vector among all of them.
    pub fn row(self, sequence: usize, step: usize) -> usize {
        if self.time_major { step * self.batch + sequence } else { sequence * self.steps + step }
    }

    /// The shape of a tensor with this layout.
    pub fn shape(self) -> Shape {
        let Self { batch, steps, features, time_major } = self;
        if time_major { vec![steps, batch, features] } else { vec![batch, steps, features] }
    }
}
