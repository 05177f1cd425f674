//! How to propose each operator.

mod basic;
mod bits;
mod control;
mod elementwise;
mod indexing;
mod layers;
mod movement;
mod recurrent;
mod reduction;

use fusenest_graph::ValueId;
use fusenest_graph::op::Activation;

use crate::Dice;
use crate::draft::Draft;

/// Adds a few nodes and gives a result of the last one, or gives up.
type Recipe = fn(&mut Draft) -> Option<ValueId>;

/// A group of related operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Stack, concat and mul.
    Core,
    /// Views and padding, with add, sub and the changes of quantization.
    Movement,
    /// Convolutions, matrix products, pools, mean and softmax.
    Layers,
    /// Functions of one or two elements, comparisons, select and cast.
    Elementwise,
    /// Operations on bits, Fourier transforms, and casts of the rarer types.
    Bits,
    /// Reductions, arg-min and arg-max, running sums, top-k and normalizations.
    Reductions,
    /// Gathers, scatters, updates, resizes, tiling and the moves between space, depth and batch.
    Indexing,
    /// LSTM, GRU and SVDF.
    Recurrent,
    /// Branches, loops and variables.
    Control,
}

impl Family {
    /// Every family.
    pub const ALL: &[Self] = &[
        Self::Core,
        Self::Movement,
        Self::Layers,
        Self::Elementwise,
        Self::Bits,
        Self::Reductions,
        Self::Indexing,
        Self::Recurrent,
        Self::Control,
    ];

    pub(crate) fn recipes(self) -> &'static [Recipe] {
        match self {
            Self::Core => basic::RECIPES,
            Self::Movement => movement::RECIPES,
            Self::Layers => layers::RECIPES,
            Self::Elementwise => elementwise::RECIPES,
            Self::Bits => bits::RECIPES,
            Self::Reductions => reduction::RECIPES,
            Self::Indexing => indexing::RECIPES,
            Self::Recurrent => recurrent::RECIPES,
            Self::Control => control::RECIPES,
        }
    }
}

impl Dice {
    fn activation(&mut self) -> Activation {
        let clamps = [Activation::Relu, Activation::Relu6, Activation::ReluN1To1];
        if self.one_in(3) { self.pick(&clamps) } else { Activation::None }
    }
}
