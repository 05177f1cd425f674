//! Functions of one or two bytes that turn out to be `clamp((a · p + b · q + offset) >> shift)`.

use fusenest_kernel::Lane;

use crate::loops::{Expr, Range};

/// The bits that a second pair of multiplications adds to the factors, where one pair is too coarse.
const FINE_BITS: u32 = 8;

/// Arguments, and the exact result there.
type Sample = ([i64; 2], i64);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Affine {
    factors: [i64; 2],
    offset: i64,
    shift: u32,
    /// How many of the low bits of the factors and the offset are handled apart.
    fine_bits: u32,
    bounds: Range,
}

/// The least and the greatest offset that the samples allow.
fn offsets(samples: &[Sample], factors: [i64; 2], shift: u32, bounds: Range) -> (i64, i64) {
    samples.iter().fold((i64::MIN / 2, i64::MAX / 2), |(low, high), &([a, b], y)| {
        let least = (y << shift) - a * factors[0] - b * factors[1];
        let low = if y > bounds.low { low.max(least) } else { low };
        (low, if y < bounds.high { high.min(least + (1 << shift) - 1) } else { high })
    })
}

impl Affine {
    /// The formula with these factors that fits the samples and stays within 32 bits on `domain`.
    fn through(
        samples: &[Sample],
        factors: [i64; 2],
        [shift, fine_bits]: [u32; 2],
        domain: [Range; 2],
        bounds: Range,
    ) -> Option<Self> {
        let (low, high) = offsets(samples, factors, shift, bounds);
        let formula =
            Self { factors, offset: low / 2 + high / 2 + (low & high & 1), shift, fine_bits, bounds };
        let corners = [domain[0].low, domain[0].high]
            .map(|a| [domain[1].low, domain[1].high].map(|b| formula.sum(a, b)));
        let fits = corners.as_flattened().iter().all(|sum| i32::try_from(sum >> fine_bits).is_ok());
        ((low..=high).contains(&formula.offset) && fits).then_some(formula)
    }

    fn sum(&self, a: i64, b: i64) -> i64 {
        a * self.factors[0] + b * self.factors[1] + self.offset
    }

    /// A formula for the function that has `values` from `first` on, if one is exact.
    pub fn of_table(first: i64, values: &[i64]) -> Option<Self> {
        const SHIFT: u32 = 16;
        let bounds = Range::new(*values.iter().min()?, *values.iter().max()?);
        let samples: Vec<Sample> = (first..).zip(values).map(|(x, &y)| ([x, 0], y)).collect();
        // The room for the offset is concave in the factor, so bisecting its slope finds the most.
        let room = |factor: i64| {
            let (low, high) = offsets(&samples, [factor, 0], SHIFT, bounds);
            high - low
        };
        let (mut low, mut high) = (-(64 << SHIFT), 64 << SHIFT);
        while low < high {
            let middle = (low + high) >> 1;
            (low, high) = if room(middle) < room(middle + 1) { (middle + 1, high) } else { (low, middle) };
        }
        let domain = [Range::new(first, first + values.len() as i64 - 1), Range::new(0, 0)];
        let nearest_whole = (low + (1 << (SHIFT - 1))) >> SHIFT;
        Self::through(&samples, [nearest_whole, 0], [0, 0], domain, bounds)
            .or_else(|| Self::through(&samples, [low, 0], [SHIFT, 0], domain, bounds))
    }

    /// A formula for `exact`, which is about `floor(a · slopes[0] + b · slopes[1] + intercept)`.
    pub fn of_plane(
        slopes: [f64; 2],
        intercept: f64,
        domain: [Range; 2],
        bounds: Range,
        exact: impl Fn(i64, i64) -> i64,
    ) -> Option<Self> {
        let [all_a, all_b] = domain.map(|range| range.low..range.high + 1);
        let reach = |side: usize| domain[side].ends().map(|end| end as f64 * slopes[side]);
        let largest =
            reach(0).iter().flat_map(|a| reach(1).map(|b| (a + b + intercept).abs())).fold(2.0, f64::max);
        let shift = 30u32.checked_sub((largest + 2.0).log2() as u32).filter(|&shift| shift >= 12)?;

        // Only the points that nearly tie say anything about the factors.
        let fraction = |real: f64| (real.rem_euclid(1.0) * 2f64.powi(32)) as u32;
        let ([p, q], start) = (slopes.map(fraction), fraction(intercept).wrapping_add(1 << 22));
        let mut samples: Vec<Sample> = Vec::new();
        for a in all_a.clone() {
            let row = start.wrapping_add(p.wrapping_mul(a as u32));
            let ties = all_b.clone().filter(|&b| row.wrapping_add(q.wrapping_mul(b as u32)) < 1 << 23);
            samples.extend(ties.map(|b| ([a, b], exact(a, b))));
        }
        [0, FINE_BITS].into_iter().find_map(|fine_bits| {
            let shift = shift + fine_bits;
            let [p, q] = slopes.map(|slope| (slope * 2f64.powi(shift as i32)).round() as i64);
            let nearby = [0, 1, -1].into_iter().flat_map(|i| [0, 1, -1].map(|j| [p + i, q + j]));
            let formula = nearby
                .into_iter()
                .find_map(|factors| Self::through(&samples, factors, [shift, fine_bits], domain, bounds))?;
            let agrees =
                |a: i64, b: i64| (formula.sum(a, b) >> shift).max(bounds.low).min(bounds.high) == exact(a, b);
            all_a.clone().all(|a| all_b.clone().all(|b| agrees(a, b))).then_some(formula)
        })
    }

    /// The formula on one or two integers, as a result of type `to`.
    pub fn apply<'a>(&self, operands: &[Expr<'a>], to: Lane) -> Expr<'a> {
        if let ([x], [1, 0], 0) = (operands, self.factors, self.shift)
            && x.lane().size() == to.size()
            && self.bounds.contains(Range::new(x.range().low + self.offset, x.range().high + self.offset))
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
