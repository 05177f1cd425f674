//! Functions of one or two bytes that turn out to be `clamp((a · p + b · q + offset) >> shift)`.
//!
//! An int8 ADD rounds each term, and then their sum twice: three 64-bit products. But it has only 65,536 arguments,
//! and for most scales a single rounding gives the same on all of them. Given factors, each argument with its exact
//! result bounds the offset from both sides. If an offset is left between all the bounds, the formula is exact.

use fusenest_kernel::Lane;

use crate::loops::{Expr, Interval};

/// The bits that a second pair of multiplications adds to the factors, where one pair is too coarse.
const FINE_BITS: u32 = 8;

/// How near to an integer a plane counts as tying.
const NEAR: f64 = 1.0 / 1024.0;

/// `a · slopes[0] + b · slopes[1] + intercept`, and how far from it a function may stray.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    pub slopes: [f64; 2],
    pub intercept: f64,
    pub error: f64,
}

impl Plane {
    fn at(self, a: i64, b: i64) -> f64 {
        a as f64 * self.slopes[0] + b as f64 * self.slopes[1] + self.intercept
    }
}

/// The arguments `a` and `b`, and the exact result `y` there.
#[derive(Clone, Copy)]
struct Sample {
    a: i64,
    b: i64,
    y: i64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Affine {
    factors: [i64; 2],
    offset: i64,
    shift: u32,
    /// How many of the low bits of the factors and the offset are handled apart.
    fine_bits: u32,
    bounds: Interval,
}

/// The least and the greatest offset that the samples allow.
fn offsets(samples: &[Sample], factors: [i64; 2], shift: u32, bounds: Interval) -> (i64, i64) {
    samples.iter().fold((i64::MIN / 2, i64::MAX / 2), |(low, high), &Sample { a, b, y }| {
        let least = (y << shift) - a * factors[0] - b * factors[1];
        let low = if y > bounds.low { low.max(least) } else { low };
        (low, if y < bounds.high { high.min(least + (1 << shift) - 1) } else { high })
    })
}

impl Affine {
    fn sum(&self, a: i64, b: i64) -> i64 {
        a * self.factors[0] + b * self.factors[1] + self.offset
    }

    /// A formula for the function that has `values` from `first` on, if one is exact.
    pub fn of_table(first: i64, values: &[i64]) -> Option<Self> {
        const SHIFT: u32 = 16;
        const STEEPEST: i64 = 64;
        let bounds = Interval::new(*values.iter().min()?, *values.iter().max()?);
        let samples: Vec<Sample> = (first..).zip(values).map(|(a, &y)| Sample { a, b: 0, y }).collect();
        // Steps of a line differ by one at most, which rules out most tables at once.
        let steps = values.windows(2).filter(|pair| pair.iter().all(|&y| bounds.low < y && y < bounds.high));
        let steps = Interval::spanning(Lane::I64, steps.map(|pair| (pair[1] - pair[0]).into()));
        if steps != Interval::of(Lane::I64) && steps.high - steps.low > 1 {
            return None;
        }
        // The room for the offset is concave in the factor, so bisecting its slope finds the most.
        let room = |factor: i64| {
            let (low, high) = offsets(&samples, [factor, 0], SHIFT, bounds);
            high - low
        };
        let (mut low, mut high) = (-(STEEPEST << SHIFT), STEEPEST << SHIFT);
        while low < high {
            let middle = (low + high) >> 1;
            (low, high) = if room(middle) < room(middle + 1) { (middle + 1, high) } else { (low, middle) };
        }
        let nearest_whole = (low + (1 << (SHIFT - 1))) >> SHIFT;
        [(nearest_whole, 0), (low, SHIFT)].into_iter().find_map(|(factor, shift)| {
            let (low, high) = offsets(&samples, [factor, 0], shift, bounds);
            let offset = if bounds.low < bounds.high { low } else { bounds.low << shift };
            (low <= high).then_some(Self { factors: [factor, 0], offset, shift, fine_bits: 0, bounds })
        })
    }

    /// A formula for `exact`, which is `floor(plane ± error)`, clamped to `bounds`.
    ///
    /// A formula that stays as near to the plane can differ from it only where the plane nearly ties
    /// between two integers, so those few points are all that has to be checked.
    pub fn of_plane(
        plane: Plane,
        domain: [Interval; 2],
        bounds: Interval,
        exact: impl Fn(i64, i64) -> i64,
    ) -> Option<Self> {
        let corners =
            [domain[0].low, domain[0].high].map(|a| [domain[1].low, domain[1].high].map(|b| (a, b)));
        let corners = corners.as_flattened();
        let largest = corners.iter().map(|&(a, b)| plane.at(a, b).abs()).fold(2.0, f64::max);
        if plane.error >= NEAR / 2.0 {
            return None;
        }
        // As many fraction bits as leave the sum within 32.
        let shift = 30u32.checked_sub((largest + 2.0).log2() as u32)?;

        // With the columns in the order of their fractions, the near ties in each row are one run of them.
        let fraction = |real: f64| (real.rem_euclid(1.0) * 2f64.powi(32)) as u32;
        let columns = (domain[1].low..=domain[1].high).map(|b| (fraction(plane.slopes[1] * b as f64), b));
        let mut columns = Vec::from_iter(columns);
        columns.sort_unstable();
        let mut samples: Vec<Sample> = Vec::new();
        for a in domain[0].low..=domain[0].high {
            let from = fraction(-plane.at(a, 0) - NEAR);
            let (before, after) = columns.split_at(columns.partition_point(|&(own, _)| own < from));
            let ties = after
                .iter()
                .chain(before)
                .take_while(|(own, _)| own.wrapping_sub(from) < fraction(2.0 * NEAR));
            samples.extend(ties.map(|&(_, b)| Sample { a, b, y: exact(a, b) }));
        }
        [0, FINE_BITS].into_iter().find_map(|fine_bits| {
            let unit = 2f64.powi((shift + fine_bits) as i32);
            let [p, q] = plane.slopes.map(|slope| (slope * unit).round() as i64);
            let mut nearby = [0, 1, -1].into_iter().flat_map(|i| [0, 1, -1].map(|j| [p + i, q + j]));
            nearby.find_map(|factors| {
                let (low, high) = offsets(&samples, factors, shift + fine_bits, bounds);
                let offset = ((plane.intercept * unit) as i64).max(low).min(high);
                let formula = Self { factors, offset, shift: shift + fine_bits, fine_bits, bounds };
                let is_near = |&(a, b): &(i64, i64)| {
                    (formula.sum(a, b) as f64 / unit - plane.at(a, b)).abs() < NEAR / 2.0
                };
                (low <= high && corners.iter().all(is_near)).then_some(formula)
            })
        })
    }

    /// The formula on one or two integers, as a result of type `to`.
    pub fn apply<'a>(&self, operands: &[Expr<'a>], to: Lane) -> Expr<'a> {
        if let ([x], [1, 0], 0) = (operands, self.factors, self.shift)
            && x.lane().size() == to.size()
            && self.bounds.contains(Interval::new(x.range().low + self.offset, x.range().high + self.offset))
        {
            return x.cast(to) + self.offset;
        }
        // Only the whole sum has to fit; its terms may wrap.
        let sum = |part: &dyn Fn(i64) -> i64| {
            let terms = operands.iter().zip(self.factors).map(|(x, factor)| x.cast(Lane::I32) * part(factor));
            terms.reduce(|a, b| a + b).map_or(operands[0], |terms| terms + part(self.offset))
        };
        let mut total = sum(&|whole| whole >> self.fine_bits);
        if self.fine_bits > 0 {
            total = total + (sum(&|whole| whole & ((1 << self.fine_bits) - 1)) >> self.fine_bits);
        }
        (total >> (self.shift - self.fine_bits)).saturate(to, self.bounds)
    }
}
