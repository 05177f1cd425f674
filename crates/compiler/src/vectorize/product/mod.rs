//! Contractions: a tile of sums stays in registers while products are added to it, and the rest of the body, the
//! epilogue, is computed from there.

mod along_sum;
mod broadcast;
mod by_lane;
mod decode;
mod epilogue;
mod matrices;
mod per_lane;
mod prefetch;
mod steps;
mod transposed;

use epilogue::Epilogue;
use fusenest_kernel::{Binary, Broadcast, Lane, Op, ProductForm, Vector};

use super::evaluate::Site;
use super::points::Points;
use super::{Vectorizer, Vectors};
use crate::cost::CostModel;
use crate::legalize::{Pairing, Product};
use crate::loops::{Access, Id, Node, Part, Scaling};
use crate::schedule::{RegisterTile, Split};

/// One side of a contraction.
#[derive(Clone, Copy)]
struct Multiplicand<'a> {
    access: &'a Access,
    lane: Lane,
}

/// What stays the same throughout a contraction.
#[derive(Clone, Copy)]
struct Multiplication<'a> {
    part: &'a Part,
    id: Id,
    initial: Id,
    left: Multiplicand<'a>,
    right: Multiplicand<'a>,
    product: Product,
}

impl<'a> Multiplication<'a> {
    fn of(part: &'a Part, product: Product) -> Self {
        let found = part.body.contraction().and_then(|(id, accesses)| {
            let Node::Contract(reduction, left, right, _) = &part.body[id].node else { return None };
            let [left, right] = [(accesses[0], *left), (accesses[1], *right)]
                .map(|(access, load)| Multiplicand { access, lane: part.body[load].lane });
            Some(Self { part, id, initial: reduction.initial, left, right, product })
        });
        found.expect("the schedule's verifier has checked that it is one")
    }
}

impl Vectorizer<'_> {
    pub(super) fn register_tiles(&mut self, tile: RegisterTile) {
        let contraction = Multiplication::of(&self.nest.parts[0], tile.product);
        if let Pairing::AlongSum { vectors } = tile.product.pairing {
            return self.for_each_tile(|this| this.tile_along_sum(&contraction, vectors));
        }
        let (part, order) = (contraction.part, tile.order);
        let after_sum = part.body.terms()[contraction.id..].iter();
        let least = order.unit().max(CostModel(self.target).points_of_long_chain(part));
        let group = after_sum.map(|term| self.lanes(term.lane)).fold(least, usize::max);
        self.for_each_tile(|this| {
            let [rows, columns] =
                [tile.rows, Some(tile.product.columns)].map(|dim| dim.map(|dim| (dim, this.sizes[dim])));
            let loaded = Points::of_register_tile(rows, columns, order);
            let points = loaded.pick((0..loaded.len()).map(|lane| order.source(lane)));
            let mut epilogue = Epilogue::new(contraction, &points, group, tile.rows);
            let initial = this.initial_sums(&mut epilogue);
            let per_lane = (tile.product.pairing != Pairing::Broadcast)
                .then(|| per_lane::Placements::new(&contraction, &tile, &loaded, &points));
            let mut add_products = |this: &mut Self, cuts: &[Split], initial: Vectors| {
                this.over_products(&contraction, tile, cuts, initial, |this, sums| match &per_lane {
                    Some(offsets) => this.per_lane_products(
                        &contraction,
                        offsets,
                        sums,
                        tile.finishes_early.then_some(&mut epilogue),
                    ),
                    None if tile.product.instruction.broadcast == Broadcast::Lane => {
                        this.products_by_lane(&contraction, tile.rows, sums)
                    }
                    None => this.broadcast_products(&contraction, tile.rows, sums),
                })
            };
            let sums = match part.body.scaling() {
                Some(Scaling::Runs { scale, start }) => {
                    this.scaled_runs(&contraction, &points, (scale, start), initial, add_products)
                }
                _ => add_products(this, &this.nest.tiling.sum_loops, initial),
            };
            if tile.compacts {
                this.finish_compacted(&mut epilogue, sums);
            } else if !tile.finishes_early {
                sums.into_iter()
                    .enumerate()
                    .for_each(|(index, sum)| this.finish_sum(&mut epilogue, index, sum));
            }
        });
    }

    /// Adds each run's integer sums to the `totals`, as floats times their scales.
    fn scaled_runs(
        &mut self,
        contraction: &Multiplication,
        points: &Points,
        (scale, start): (Id, Option<Id>),
        totals: Vectors,
        mut add_products: impl FnMut(&mut Self, &[Split], Vectors) -> Vectors,
    ) -> Vectors {
        let (runs, terms) = self.nest.tiling.sum_loops.split_at(1);
        let (product, part) = (contraction.product, contraction.part);
        let rows = Vec::from_iter(
            points.chunks(self.sizes[product.columns].next_multiple_of(product.instruction.n)),
        );
        let everywhere = |this: &mut Self, id: Id| -> Vectors {
            rows.iter().flat_map(|points| this.vectors(&mut Site::new(part, points), id)).collect()
        };
        self.tiles(runs, totals, &mut |this, totals| {
            let zeros = smallvec::smallvec![this.splat(Lane::I32, 0); totals.len()];
            let starts = start.map_or(zeros, |start| everywhere(this, start));
            let (sums, scales) = (add_products(this, terms, starts), everywhere(this, scale));
            let add = |((sum, total), scale)| {
                let sum = this.op(Op::Convert(Lane::I32, Lane::F32, sum));
                let term = this.op(Op::Binary(Binary::Mul, Lane::F32, sum, scale));
                this.op(Op::Binary(Binary::Add, Lane::F32, total, term))
            };
            sums.into_iter().zip(totals).zip(scales).map(add).collect()
        })
    }

    /// Runs `body` on each tile of these `cuts` of the reduction, carrying the `sums`.
    fn over_products(
        &mut self,
        contraction: &Multiplication,
        tile: RegisterTile,
        cuts: &[Split],
        sums: Vectors,
        mut body: impl FnMut(&mut Self, Vectors) -> Vectors,
    ) -> Vectors {
        let (instruction, count) = (tile.product.instruction, sums.len());
        let vectors = self.sizes[tile.product.columns].div_ceil(instruction.n);
        let arranged = |this: &mut Self, sums: Vectors| {
            if instruction.m == 2 { this.exchange_halves(&sums, vectors) } else { sums }
        };
        let sums = arranged(self, sums);
        let sums = self.tiles(cuts, sums, &mut |this, sums| {
            if let Some(lookahead) = tile.lookahead {
                this.prefetch_weights(contraction, tile.rows, lookahead);
            }
            body(this, sums)
        });
        arranged(self, sums).into_iter().take(count).collect()
    }

    /// `sum + left · right`, by the contraction's instruction.
    fn multiply_add(&mut self, product: Product, sum: Vector, left: Vector, right: Vector) -> Vector {
        let instruction = product.instruction;
        match instruction.form {
            ProductForm::MulAdd => self.op(Op::MulAdd(instruction.sum, left, right, sum)),
            ProductForm::MulThenAdd => {
                let product = self.op(Op::Binary(Binary::Mul, instruction.sum, left, right));
                self.op(Op::Binary(Binary::Add, instruction.sum, sum, product))
            }
            ProductForm::Dot | ProductForm::Matrix => {
                let (left, right) = if product.is_swapped { (right, left) } else { (left, right) };
                self.op(Op::Dot([instruction.left, instruction.right], sum, left, right))
            }
        }
    }
}
