//! Transcendental functions on 32-bit fixed-point numbers.

use super::{Multiplier, high_mul, round_shift, round_shift_wide, saturating_shl};

/// `√½` in Q31.
pub const SQRT_HALF: i32 = 1_518_500_250;

/// `½^¼` in Q31.
pub const FOURTH_ROOT_OF_HALF: i32 = 1_805_811_301;

/// `ln 2` in Q31.
pub const LN_2: i32 = 1_488_522_236;

/// `48/17` in Q29. With [`RECIPROCAL_SLOPE`], it makes the line that is nearest to `1 / x` from ½ to 1.
pub const RECIPROCAL_INTERCEPT: i32 = 1_515_870_810;

/// `−32/17` in Q29.
pub const RECIPROCAL_SLOPE: i32 = -1_010_580_540;

/// In Q31, the factor of `q³` above the line of the rational function in [`log_of_sum`].
pub const LOG_NUMERATOR: i32 = 117_049_297;

/// Below that line: the factors of `mean`, `mean · q²` and `q`.
pub const LOG_DENOMINATOR: [i32; 3] = [1_057_819_769, 127_690_142, 638_450_708];

/// `exp(a)` in Q31, for `a ≤ 0` with 26 fraction bits.
pub fn exp_of_negative(a: i32) -> i32 {
    const EXP_OF_MINUS_AN_EIGHTH: i32 = 1_895_147_668;
    const A_THIRD: i32 = 715_827_883;
    /// `exp(−2^k / 4)`.
    const FACTORS: [i32; 7] =
        [1_672_461_947, 1_302_514_674, 790_015_084, 290_630_308, 39_332_535, 720_401, 242];
    if a >= 0 {
        return i32::MAX;
    }
    // A Taylor series around −1/8 covers the last quarter, and factors cover the whole quarters.
    let rest = (a & 0xff_ffff) - (1 << 24);
    let t = 32 * rest + (1 << 28);
    let t2 = high_mul(t, t);
    let higher = high_mul(round_shift(high_mul(t2, t2), 2) + high_mul(t2, t), A_THIRD);
    let series = t + round_shift(higher + t2, 1);
    let start = EXP_OF_MINUS_AN_EIGHTH.wrapping_add(high_mul(EXP_OF_MINUS_AN_EIGHTH, series));
    let quarters = rest.wrapping_sub(a) >> 24;
    (0..7).filter(|k| quarters >> k & 1 == 1).fold(start, |y, k| high_mul(y, FACTORS[k]))
}

/// `1 / f` in Q31, where `f` is the positive `x` scaled by a power of two to lie from 1 to 2.
pub fn reciprocal(x: i32) -> i32 {
    let half = (x.cast_unsigned().unbounded_shl(x.leading_zeros()) >> 1).cast_signed();
    // Newton's method in Q29.
    let mut estimate = RECIPROCAL_INTERCEPT + high_mul(half, RECIPROCAL_SLOPE);
    for _ in 0..3 {
        let error = (1 << 29) - high_mul(half, estimate);
        estimate = estimate.wrapping_add(saturating_shl(high_mul(estimate, error), 2));
    }
    saturating_shl(estimate, 1)
}

/// `ln(x)` with 26 fraction bits, for `x ≥ 1` with 19.
pub fn log_of_sum(x: i32) -> i32 {
    const QUARTER_Q25: i32 = 1 << 23;
    // Split off a power of two from x and from x / √2, so that one rest lies near the fourth root of one half.
    let split = |zeros: u32| (saturating_shl(x, zeros - 1), (13 - zeros.cast_signed()) << 25);
    let (plain, scaled) = (split(x.leading_zeros()), split(high_mul(x, SQRT_HALF).leading_zeros()));
    let rest = saturating_shl(high_mul(plain.0, SQRT_HALF), 1).min(scaled.0);
    let power = (plain.1 - 3 * QUARTER_Q25).max(scaled.1 - QUARTER_Q25);

    // A rational function gives the logarithm of the rest.
    let mean = round_shift_wide(i64::from(rest) + i64::from(FOURTH_ROOT_OF_HALF), 1) as i32;
    let q = 2 * (rest - FOURTH_ROOT_OF_HALF);
    let square = high_mul(q, q);
    let numerator = high_mul(q, rest) + high_mul(high_mul(q, square), LOG_NUMERATOR);
    let [a, b, c] = LOG_DENOMINATOR;
    let denominator = high_mul(mean, a + q + high_mul(square, b)) + high_mul(q, c);
    let inverse = reciprocal((1 << 30) + (denominator >> 1));
    saturating_shl(high_mul(power, LN_2) + high_mul(round_shift(numerator, 6), inverse), 1)
}

/// About `1 / √n`, and 1 for `n ≤ 1`.
pub fn inverse_sqrt(mut n: i32) -> Multiplier {
    if n <= 1 {
        return Multiplier { mantissa: i32::MAX, exponent: 0 };
    }
    let mut exponent = -11;
    while n >= 1 << 29 {
        n /= 4;
        exponent -= 1;
    }
    while n < 1 << 27 {
        n *= 4;
        exponent += 1;
    }
    // Newton's method in Q28, from 1.
    let half = round_shift(n >> 1, 1);
    let mut x = 1 << 28;
    for _ in 0..5 {
        let cube = saturating_shl(high_mul(high_mul(x, x), x), 6);
        x = saturating_shl(high_mul(3 << 27, x) - high_mul(half, cube), 3);
    }
    Multiplier { mantissa: high_mul(x, SQRT_HALF) << exponent.max(0), exponent: exponent.min(0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: f64 = (1u64 << 31) as f64;

    #[test]
    fn functions_are_near_their_real_values() {
        for n in (0..31).map(|bits| (1 << bits) + (1 << bits) / 3) {
            let real = f64::from(n);
            assert!((f64::from(exp_of_negative(-n)) / ONE - (-real * 32.0 / ONE).exp()).abs() < 1e-6, "{n}");
            assert!((f64::from(reciprocal(n)) / ONE - f64::from(1 << n.ilog2()) / real).abs() < 1e-6, "{n}");
            let sum = n.max(1 << 19);
            let log = f64::from(log_of_sum(sum)) * 32.0 / ONE;
            assert!((log - (f64::from(sum) * 4096.0 / ONE).ln()).abs() < 1e-5, "{n}");
            let Multiplier { mantissa, exponent } = inverse_sqrt(n);
            assert!((libm::ldexp(mantissa.into(), exponent - 31) * real.sqrt() - 1.0).abs() < 1e-3, "{n}");
        }
    }
}
