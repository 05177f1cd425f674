//! The interpreter's own float functions, for kernels that must match it bit for bit.

use fusenest_graph::float;
use fusenest_graph::op::{BinaryOp, UnaryOp};
use fusenest_kernel::{Function, Library};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Routine {
    Unary(UnaryOp),
    Binary(BinaryOp),
}

macro_rules! library {
    ($($index:literal => $routine:expr),* $(,)?) => {
        const ROUTINES: &[Routine] = &[$($routine),*];

        pub(crate) static LIBRARY: Library = {
            let mut table: Library = [apply::<0>; _];
            $(table[$index] = apply::<$index>;)*
            table
        };
    };
}

library! {
    0 => Routine::Unary(UnaryOp::Cos),
    1 => Routine::Unary(UnaryOp::Elu),
    2 => Routine::Unary(UnaryOp::Exp),
    3 => Routine::Unary(UnaryOp::Gelu { approximate: false }),
    4 => Routine::Unary(UnaryOp::Gelu { approximate: true }),
    5 => Routine::Unary(UnaryOp::Log),
    6 => Routine::Unary(UnaryOp::Logistic),
    7 => Routine::Unary(UnaryOp::Sin),
    8 => Routine::Unary(UnaryOp::Tanh),
    9 => Routine::Binary(BinaryOp::FloorMod),
    10 => Routine::Binary(BinaryOp::Pow),
}

extern "C" fn apply<const INDEX: usize>(a: f32, b: f32) -> f32 {
    match ROUTINES[INDEX] {
        Routine::Unary(op) => float::unary(op, a),
        Routine::Binary(op) => float::binary(op, a, b),
    }
}

impl Routine {
    /// How kernels name it, if the library has it.
    pub fn function(self) -> Option<Function> {
        ROUTINES.iter().position(|&known| known == self).map(|index| Function(index as u8))
    }
}
