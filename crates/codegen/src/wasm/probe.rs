//! A module that tells whether relaxed SIMD does here what some kernels rely on.
//!
//! An engine may choose among several results for a relaxed instruction, but has to choose alike throughout. So a few
//! operands for which the choices differ tell which it has taken.

use wasm_encoder::Instruction::{self, *};

use super::Sections;
use super::function::Function;

bitflags::bitflags! {
    /// Results of relaxed instructions that the standard allows, but does not promise.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Behaviours: u8 {
        /// `relaxed_madd` rounds once. The standard has one choice for both widths.
        const FUSED = 1;
        /// The second operand of the dot product is a whole byte without a sign, and no sum saturates.
        const UNSIGNED_DOT = 1 << 1;
        /// The same with a sign.
        const SIGNED_DOT = 1 << 2;
    }
}

/// What one instruction must make of three vectors, each of which repeats a word.
struct Experiment {
    shows: Behaviours,
    instruction: Instruction<'static>,
    operands: [i32; 3],
    expected: i32,
}

fn experiments() -> [Experiment; 5] {
    // Each sum wraps, and pairs of the largest products do not fit 16 bits.
    let dot = |shows, weight: i32, data: i32, sum: i32| Experiment {
        shows,
        instruction: I32x4RelaxedDotI8x16I7x16AddS,
        operands: [i32::from_le_bytes([weight as u8; 4]), i32::from_le_bytes([data as u8; 4]), sum],
        expected: sum.wrapping_add(4 * weight * data),
    };
    // The product is 1 − ε², which rounds to 1.
    let [a, b, c] = [1.0 + f32::EPSILON, 1.0 - f32::EPSILON, -1.0];
    let fused = Experiment {
        shows: Behaviours::FUSED,
        instruction: F32x4RelaxedMadd,
        operands: [a, b, c].map(|x| x.to_bits() as i32),
        expected: (-f32::EPSILON * f32::EPSILON).to_bits() as i32,
    };
    [
        dot(Behaviours::UNSIGNED_DOT, -128, 255, i32::MIN),
        dot(Behaviours::UNSIGNED_DOT, 127, 255, i32::MAX),
        dot(Behaviours::SIGNED_DOT, -128, -128, i32::MAX),
        dot(Behaviours::SIGNED_DOT, 127, -128, i32::MIN),
        fused,
    ]
}

/// A module that is valid only where there is relaxed SIMD. Its function `passes(0)` gives 1 if that has all of
/// the `needed` behaviours, and else 0. The parameter keeps an optimizer from answering in the processor's place.
pub fn probe(needed: Behaviours) -> Vec<u8> {
    let mut passes = Function::new(1, 1);
    let splat = |word: i32| [I32Const(word), LocalGet(0), I32Add, I32x4Splat];
    // All bits set, by way of a relaxed instruction.
    passes.emit([-1, 0].into_iter().flat_map(splat).chain([I8x16RelaxedSwizzle]));
    for experiment in experiments().into_iter().filter(|each| needed.contains(each.shows)) {
        passes.emit(experiment.operands.into_iter().flat_map(splat).chain([experiment.instruction]));
        passes.emit(splat(experiment.expected).into_iter().chain([I32x4Eq, V128And]));
    }
    passes.emit([I32x4AllTrue]);
    let mut sections = Sections::default();
    sections.export_function("passes", passes).expect("it is small");
    sections.finish()
}
