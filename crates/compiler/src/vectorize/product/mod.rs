//! Contractions: a tile of sums stays in registers while products are added to it, and the rest of the body, the
//! epilogue, is computed from there.

mod broadcast;
mod by_lane;
mod epilogue;
mod matrices;
mod negligible;
mod per_lane;
mod steps;
mod transposed;

use epilogue::Epilogue;
use fusenest_kernel::{Binary, Broadcast, Lane, Op, ProductForm, Vector};

use super::points::Points;
use super::{Vectorizer, Vectors};
use crate::legalize::{Pairing, Product};
use crate::loops::{Access, Id, Node, Part};
use crate::schedule::RegisterTile;

/// One side of a contraction.
#[derive(Clone, Copy)]
struct Operand<'a> {
    access: &'a Access,
    lane: Lane,
}

/// What stays the same throughout a contraction.
#[derive(Clone, Copy)]
struct Contraction<'a> {
    part: &'a Part,
    id: Id,
    initial: Id,
    left: Operand<'a>,
    right: Operand<'a>,
    product: Product,
}

impl<'a> Contraction<'a> {
    fn of(part: &'a Part, product: Product) -> Self {
        let found = part.body.contraction().and_then(|(id, accesses)| {
            let Node::Contract(reduction, left, right, _) = &part.body[id].node else { return None };
            let [left, right] = [(accesses[0], *left), (accesses[1], *right)]
                .map(|(access, load)| Operand { access, lane: part.body[load].lane });
            Some(Self { part, id, initial: reduction.initial, left, right, product })
        });
        found.expect("the schedule's verifier has checked that it is one")
    }
}

impl Vectorizer<'_> {
    pub(super) fn register_tiles(&mut self, tile: RegisterTile) {
        let contraction = Contraction::of(&self.nest.parts[0], tile.product);
        let (part, order) = (contraction.part, tile.order);
        let after_sum = part.body.terms()[contraction.id..].iter();
        let group = after_sum.map(|term| self.lanes(term.lane)).fold(order.unit(), usize::max);
        self.for_each_tile(|this| {
            let [rows, columns] =
                [tile.rows, Some(tile.product.columns)].map(|dim| dim.map(|dim| (dim, this.sizes[dim])));
            let loaded = Points::of_register_tile(rows, columns, order);
            let points = loaded.pick((0..loaded.len()).map(|lane| order.source(lane)));
            let mut epilogue = Epilogue::new(contraction, &points, group, tile.rows);
            let initial = this.initial_sums(&mut epilogue);
            let per_lane = (tile.product.pairing != Pairing::Broadcast)
                .then(|| per_lane::Offsets::new(&contraction, &tile, &loaded, &points));
            let (instruction, count) = (tile.product.instruction, initial.len());
            let vectors = this.sizes[tile.product.columns].div_ceil(instruction.n);
            let initial = if instruction.m == 2 { this.exchange_halves(&initial, vectors) } else { initial };
            let mut sums = this.over_products(&contraction, tile, initial, |this, sums| match &per_lane {
                Some(offsets) => this.per_lane_products(
                    &contraction,
                    offsets,
                    sums,
                    tile.finishes_early.then_some(&mut epilogue),
                ),
                None if instruction.broadcast == Broadcast::Lane => {
                    this.products_by_lane(&contraction, tile.rows, sums)
                }
                None => this.broadcast_products(&contraction, tile.rows, sums),
            });
            if instruction.m == 2 {
                sums = this.exchange_halves(&sums, vectors);
                sums.truncate(count);
            }
            if tile.compacts {
                this.finish_compacted(&mut epilogue, sums);
            } else if !tile.finishes_early {
                sums.into_iter()
                    .enumerate()
                    .for_each(|(index, sum)| this.finish_sum(&mut epilogue, index, sum));
            }
        });
    }

    /// Runs `body` on each tile of the reduction that `tile` does not skip, carrying the `sums`.
    fn over_products(
        &mut self,
        contraction: &Contraction,
        tile: RegisterTile,
        sums: Vectors,
        mut body: impl FnMut(&mut Self, Vectors) -> Vectors,
    ) -> Vectors {
        let cuts = &self.nest.tiling.sum_loops;
        let (blocks, steps) = cuts.split_at(if tile.skips { 1 } else { cuts.len() });
        self.tiles(blocks, sums, &mut |this, sums| {
            if let Some(lookahead) = tile.lookahead {
                this.prefetch_weights(contraction, lookahead);
            }
            let mut products = |this: &mut Self, sums| this.tiles(steps, sums, &mut body);
            if tile.skips && this.sizes[blocks[0].dim] == blocks[0].tile {
                this.unless_negligible(contraction, tile.rows, sums, products)
            } else {
                products(this, sums)
            }
        })
    }

    /// `sum + left · right`, by the contraction's instruction.
    fn multiply_add(&mut self, product: Product, sum: Vector, left: Vector, right: Vector) -> Vector {
        let instruction = product.instruction;
        match instruction.form {
            ProductForm::MulAdd => self.op(Op::MulAdd(left, right, sum)),
            ProductForm::MulThenAdd => {
                let product = self.op(Op::Binary(Binary::Mul, instruction.sum, left, right));
                self.op(Op::Binary(Binary::Add, instruction.sum, sum, product))
            }
            ProductForm::Dot | ProductForm::Matrix => {
                self.op(Op::Dot([instruction.left, instruction.right], sum, left, right))
            }
        }
    }
}
