//! Takes floats out of integer arithmetic, since a small core would call a library for them.
//!
//! Lowering finds an integer's highest bit in the exponent of its float, which is quickest in vectors.

use fusenest_kernel::{Binary, Lane};

use crate::loops::{Body, Expr, Node, Scope};

/// The bits of an `F32` below its exponent, and the exponent of 1.
const FRACTION_BITS: i8 = 23;
const EXPONENT_BIAS: i32 = 127;

pub(super) fn without_float_exponents(body: &Body) -> Body {
    Scope::build(|scope| {
        scope.rewrite(body, |term| exponent_source(term).map_or(term, |x| highest_bit(x) + EXPONENT_BIAS))
    })
}

/// `x`, if `term` is the exponent field of the float of `x & !(x >> 1)`. That has the highest bit of `x`
/// and not the next, so it is never negative and never rounds up to a power of two.
fn exponent_source(term: Expr) -> Option<Expr> {
    let Node::Shift(bits, by) = term.node() else { return None };
    let Node::Bits(float) = term.at(bits).node() else { return None };
    let Node::Convert(sparse) = term.at(float).node() else { return None };
    let Node::Binary(Binary::And, x, mask) = term.at(sparse).node() else { return None };
    let Node::Binary(Binary::Xor, half, ones) = term.at(mask).node() else { return None };
    let is_sparse = term.at(half).node() == Node::Shift(x, -1) && term.at(ones).literal() == Some(-1);
    let is_exponent = by == -FRACTION_BITS && [term.lane(), term.at(x).lane()] == [Lane::I32; 2];
    (is_sparse && is_exponent).then(|| term.at(x))
}

/// Of a positive `I32`, by bisection.
fn highest_bit(x: Expr) -> Expr {
    [16, 8, 4, 2, 1]
        .into_iter()
        .fold(x.like(0), |bit, half: i32| bit + (x.binary(Binary::ShiftRight, bit + half).gt(0) & half))
}
