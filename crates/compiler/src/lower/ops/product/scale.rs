//! From an integer sum to the stored result, in each of the roundings.

use std::ops::Range;

use fusenest_graph::op::Rounding;
use fusenest_graph::quant::IntegerProduct;
use fusenest_kernel::{Binary, Goal, Lane};

use crate::loops::{Expr, Interval};
use crate::lower::array::{Array, ArrayBuilder};

/// The factors that [`times_double`] takes.
const PLAIN: Range<f64> = f64::MIN_POSITIVE..(1 << 19) as f64;

/// `round(x as f64 · factor)` in integers, since a small core would call a library for doubles. The factor is its
/// `mantissa` of 53 bits, in two words, over `2^(shift + 33)`.
///
/// The product of doubles is rounded to 53 bits first. That only matters where it lifts a product onto a tie, whose
/// last bit is even. So it does what adding half of the last place does.
fn times_double<'a>(x: Expr<'a>, mantissa: [Expr<'a>; 2], shift: Expr<'a>) -> Expr<'a> {
    let magnitude = x.abs().bits_as(Lane::U32).cast(Lane::I64);
    let [low, high] = mantissa.map(|word| magnitude * word.cast(Lane::I64));
    let high = high + (low >> 32);
    let halves = (high >> 21).cast(Lane::I32);
    let half_place = x.like(1).binary(Binary::ShiftLeft, (halves | 1).highest_bit()) & halves;
    let lifted = high + (((low & 0xffff_ffff_i64) + half_place.cast(Lane::I64)) >> 32);
    let rounded = (lifted.binary(Binary::ShiftRight, shift.cast(Lane::I64)) + 1) >> 1;
    x.select(-rounded, rounded)
}

/// As [`IntegerProduct::finish`], for a sum whose last axes have the shape `channels`.
pub(super) fn requantize_sum(
    build: &mut ArrayBuilder,
    sum: Array,
    integer: &IntegerProduct,
    channels: &[usize],
    lane: Lane,
    goal: Goal,
) -> Array {
    let (scales, output, range) = (&integer.scales, integer.output, sum.range());
    let mut each =
        |lane: Lane, value: &dyn Fn(usize) -> i64| build.values(channels, lane, (0..scales.len()).map(value));
    match integer.rounding {
        Rounding::Double => {
            let multipliers = each(Lane::I64, &|channel| Expr::packed(scales[channel].multiplier));
            let scaled = Interval::spanning(
                Lane::I32,
                scales.iter().flat_map(|scale| range.rescaled(scale.multiplier).ends()),
            );
            build.map([sum, multipliers], |[sum, by]| {
                sum.cast(Lane::I32).rescale_by(by).within(scaled).finish(output, lane)
            })
        }
        Rounding::Float if scales.iter().all(|scale| scale.real == 1.0) => {
            build.map([sum], |[sum]| sum.finish(output, lane))
        }
        Rounding::Float
            if goal == Goal::Memory
                && range.fits(Lane::I32)
                && scales.iter().all(|scale| PLAIN.contains(&scale.real)) =>
        {
            let parts = |channel: usize| {
                let bits = scales[channel].real.to_bits() as i64;
                [bits & 0xffff_ffff, bits >> 32 & 0xf_ffff | 1 << 20, (1075 - 33 - (bits >> 52)).min(63)]
            };
            let [low, high, shift] = [(0, Lane::U32), (1, Lane::U32), (2, Lane::U8)]
                .map(|(part, lane)| each(lane, &|channel| parts(channel)[part]));
            build.map([sum, low, high, shift], |[sum, low, high, shift]| {
                times_double(sum.cast(Lane::I32), [low, high], shift).finish(output, lane)
            })
        }
        Rounding::Float => {
            let factors = each(Lane::F64, &|channel| scales[channel].real.to_bits() as i64);
            let centered = Interval::new(output.min - output.zero_point, output.max - output.zero_point);
            build.map([sum, factors], |[sum, factor]| {
                (sum.cast(Lane::F64) * factor).round_within(centered).finish(output, lane)
            })
        }
        Rounding::Single => {
            let factors = each(Lane::F32, &|channel| (scales[channel].real as f32).to_bits().into());
            build.map([sum, factors], |[sum, factor]| (sum.cast(Lane::F32) * factor).discretize(output, lane))
        }
        // Scalar code shifts 64 bits by any amount, so three bytes for each channel are enough.
        Rounding::Wide if goal == Goal::Memory => {
            let mantissas = each(Lane::I16, &|channel| scales[channel].multiplier.mantissa_q15().into());
            let shifts = each(Lane::I8, &|channel| scales[channel].multiplier.wide_shift().into());
            build.map([sum, mantissas, shifts], |operands| {
                let [sum, mantissa, shift] = operands.map(|x| x.cast(Lane::I64));
                let half = shift.like(1).binary(Binary::ShiftLeft, shift - 1);
                (sum * mantissa + half).binary(Binary::ShiftRight, shift).finish(output, lane)
            })
        }
        Rounding::Wide => {
            let shift = |channel: usize| scales[channel].multiplier.wide_shift();
            let least = (0..scales.len()).map(shift).min().unwrap_or(1);
            let mantissas = each(Lane::I64, &|channel| scales[channel].multiplier.mantissa_q15().into());
            let halves = each(Lane::I64, &|channel| 1 << (shift(channel) - 1));
            // Only words can be shifted lane by lane, so the rest of each shift goes bit by bit.
            let has = |channel: usize, bit: u32| (shift(channel) - least) >> bit & 1 == 1;
            let bits = (0..6).filter(|&bit| (0..scales.len()).any(|channel| has(channel, bit)));
            let masks: Vec<_> =
                bits.map(|bit| (bit, each(Lane::I64, &|channel| -i64::from(has(channel, bit))))).collect();
            let scaled = build.map([sum, mantissas, halves], |[sum, mantissa, half]| {
                (sum.cast(Lane::I64) * mantissa + half) >> least
            });
            let scaled = masks.into_iter().fold(scaled, |x, (bit, mask)| {
                build.map([x, mask], |[x, mask]| mask.select(x >> (1 << bit), x))
            });
            build.map([scaled], |[scaled]| scaled.finish(output, lane))
        }
    }
}
