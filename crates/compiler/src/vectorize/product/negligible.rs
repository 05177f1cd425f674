//! Skips the blocks of a float sum that cannot change a bit of it, as attention's masked keys cannot.
//!
//! Adding less than 2⁻²⁵ of a float to it rounds back to that float. So a block is negligible if its data is tiny,
//! none of its weights is huge, and none of the tile's sums is small:
//!
//! ```text
//! |data| < 2⁻¹⁰⁰  and  |weights| < 2³²  and  |sums| ≥ 2⁻⁴⁰,      so that      |product| ≤ 2⁻⁶⁸ ≤ 2⁻²⁸ · |sum|
//! ```
//!
//! Magnitudes are compared as integers, which makes NaN huge. The data is tested first and alone, so a block that
//! counts pays little. Besides the work, this saves multiplying by the subnormal probabilities that a mask of −100
//! leaves, which takes some processors a hundred cycles each.

use fusenest_kernel::{Address, Binary, Bits, Guard, Lane, Load, Op, Vector};

use super::Contraction;
use crate::loops::Axis;
use crate::vectorize::{Vectorizer, Vectors};

/// The exponents of those bounds.
const TINY_DATA: i64 = -100;
const HUGE_WEIGHTS: i64 = 32;
const SMALL_SUMS: i64 = -40;

const _: () = assert!(TINY_DATA + HUGE_WEIGHTS < SMALL_SUMS - (f32::MANTISSA_DIGITS as i64 + 1));

/// The bits of the float `2^exponent`.
fn power_of_two(exponent: i64) -> i64 {
    (exponent + i64::from(f32::MAX_EXP - 1)) << (f32::MANTISSA_DIGITS - 1)
}

impl Vectorizer<'_> {
    /// Has `products` add the current block to `sums`, unless it is negligible. The block is whole vectors long.
    pub(super) fn unless_negligible(
        &mut self,
        contraction: &Contraction,
        rows: Option<usize>,
        sums: Vectors,
        products: impl FnOnce(&mut Self, Vectors) -> Vectors,
    ) -> Vectors {
        let data = self.block_of_data(contraction, rows);
        let data_counts = self.any_reaches(&data, TINY_DATA);
        let counts =
            self.guarded(Guard { wants: Bits::None, mask: data_counts }, &[data_counts], |this, _| {
                let weights = this.block_of_weights(contraction);
                let (is_huge, is_small) =
                    (this.any_reaches(&weights, HUGE_WEIGHTS), this.any_below(&sums, SMALL_SUMS));
                Vectors::from_iter([this.op(Op::Binary(Binary::Or, Lane::I32, is_huge, is_small))])
            });
        self.guarded(Guard { wants: Bits::Any, mask: counts[0] }, &sums, products)
    }

    fn guarded(
        &mut self,
        guard: Guard,
        carried: &[Vector],
        body: impl FnOnce(&mut Self, Vectors) -> Vectors,
    ) -> Vectors {
        let current = self.builder.open_guarded(guard, carried);
        let next = body(self, current.into());
        self.builder.close_loop(1, &next).into()
    }

    fn block_of_data(&mut self, contraction: &Contraction, rows: Option<usize>) -> Vectors {
        let &Contraction { part, left, .. } = contraction;
        let start = self.address(&part.body, left.access, left.lane);
        let (extent, stride) = rows.map_or((1, 0), |dim| (self.sizes[dim], left.access.strides[dim]));
        self.load_grid(start, [Axis { extent, stride }, self.along_block(contraction)])
    }

    /// Lanes past the last column may hold anything, which at worst keeps a block from being skipped.
    fn block_of_weights(&mut self, contraction: &Contraction) -> Vectors {
        let &Contraction { part, right, product, .. } = contraction;
        let start = self.address(&part.body, right.access, right.lane);
        let (columns, stride) = (self.sizes[product.columns], right.access.strides[product.columns]);
        if product.transposes_weights {
            return self.load_grid(start, [Axis { extent: columns, stride }, self.along_block(contraction)]);
        }
        let lanes = product.instruction.n;
        let panels = Axis { extent: columns.div_ceil(lanes), stride: stride * lanes as i64 };
        let terms = Axis { extent: self.sizes[part.extents.len()], stride: right.access.inner[0] };
        self.load_grid(start, [panels, terms])
    }

    /// The vectors of a block whose terms lie side by side.
    fn along_block(&self, contraction: &Contraction) -> Axis {
        let lanes = self.lanes(Lane::F32);
        Axis { extent: self.sizes[contraction.part.extents.len()] / lanes, stride: lanes as i64 }
    }

    fn load_grid(&mut self, start: Address, axes: [Axis; 2]) -> Vectors {
        let load = |offset| self.op(Op::Load(Load::Whole, start.plus(offset * Lane::F32.size() as i64)));
        Axis::offsets(0, &axes).into_iter().map(load).collect()
    }

    /// A mask of the lanes in which some magnitude is `2^exponent` or more.
    fn any_reaches(&mut self, vectors: &[Vector], exponent: i64) -> Vector {
        let (greatest, below) =
            (self.extreme(Binary::Max, vectors), self.splat(Lane::I32, power_of_two(exponent) - 1));
        self.op(Op::Binary(Binary::Less, Lane::I32, below, greatest))
    }

    /// A mask of the lanes in which some magnitude is less than `2^exponent`.
    fn any_below(&mut self, vectors: &[Vector], exponent: i64) -> Vector {
        let (least, bound) =
            (self.extreme(Binary::Min, vectors), self.splat(Lane::I32, power_of_two(exponent)));
        self.op(Op::Binary(Binary::Less, Lane::I32, least, bound))
    }

    /// In each lane, the bits of the least or the greatest magnitude.
    fn extreme(&mut self, which: Binary, vectors: &[Vector]) -> Vector {
        let all_but_sign = self.splat(Lane::I32, i32::MAX.into());
        let magnitude = |this: &mut Self, x| this.op(Op::Binary(Binary::And, Lane::I32, all_but_sign, x));
        vectors[1..].iter().fold(magnitude(self, vectors[0]), |so_far, &x| {
            let next = magnitude(self, x);
            self.op(Op::Binary(which, Lane::I32, so_far, next))
        })
    }
}
