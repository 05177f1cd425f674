//! Scatters. The updates of one part must be applied in their order, so they cannot simply be one nest.

use fusenest_graph::DType;
use fusenest_graph::geometry::{self, Span};
use fusenest_graph::op::{Outside, ScatterOp};
use fusenest_kernel::{Binary, Lane};

use super::binary::{float_function, integer_function};
use super::positions::iota;
use super::{Lowered, Operation};
use crate::loops::Expr;
use crate::lower::array::{Array, ArrayBuilder, Indexing, Order, Scanned, Strided};
use crate::lower::reasons::Unlowered;

/// A gather takes a round for each update of one part.
const MAX_ROUNDS: usize = 8;

/// A loop calls two kernels for each update. The interpreter has no calls, and is faster if there are more updates
/// than `MANY_UPDATES` and they are shorter than `SHORT_UPDATE`.
const MANY_UPDATES: usize = 1024;
const SHORT_UPDATE: usize = 64;

/// A scatter, with the operand as rows of `len` elements.
#[derive(Clone, Copy)]
struct Scatter<'a> {
    op: ScatterOp,
    outside: Outside,
    dtype: DType,
    /// The sizes of the axes that are indexed.
    indexed: &'a [usize],
    len: usize,
    updates: usize,
}

pub(super) fn scatter(
    build: &mut ArrayBuilder,
    node: &Operation,
    op: ScatterOp,
    outside: Outside,
) -> Lowered {
    let (outer, depth) = node.types[1].shape.split_at(node.types[1].rank() - 1);
    let (indexed, inner) = node.result().shape.split_at(depth[0]);
    let (len, updates) = (geometry::elements(inner), geometry::elements(outer));
    let scatter = Scatter { op, outside, dtype: node.result().dtype, indexed, len, updates };
    let rounds = match &node.constants[1] {
        Some(indices) => scatter.rounds(build, &indices.integers())?,
        None => None,
    };
    if rounds.is_none() && updates > MANY_UPDATES && len < SHORT_UPDATE && !node.target.stands_alone {
        return Err(Unlowered::Scattered);
    }
    let x = build.reshape(node.operand(0), &[geometry::elements(indexed), len]);
    let new = build.reshape(node.operand(2), &[updates, len]);
    let new = build.strided(new);
    if let Some(rounds) = rounds {
        return Ok(scatter.as_gathers(build, x, &new, &rounds));
    }
    // Only for computed indices has the walk readied the operand to be overwritten.
    let target =
        if node.constants[1].is_some() { build.variable(x.clone()) } else { build.strided(x.clone()) };
    scatter.in_a_loop(build, &target, node.operand(1), &new);
    Ok(target.array(&x.shape))
}

/// For each row of the operand, the update that it takes in one round.
type Round = Vec<Option<u32>>;

impl Scatter<'_> {
    fn combine<'a>(self, old: Expr<'a>, new: Expr<'a>, is_updated: Expr<'a>) -> Expr<'a> {
        let combined = match self.op.binary(self.dtype) {
            None => new,
            Some(op) if self.dtype.is_float() => {
                float_function(op, new.widened(), old.widened()).narrowed(self.dtype)
            }
            Some(op) => integer_function(op, old, new),
        };
        is_updated.eq(0).select(old, combined)
    }

    /// The rounds for constant `indices`, unless they are too many or an index fails the run.
    fn rounds(self, build: &mut ArrayBuilder, indices: &[i64]) -> Lowered<Option<Vec<Round>>> {
        let (mut rounds, rows) = (Vec::<Round>::new(), geometry::elements(self.indexed));
        for (update, index) in (0..).zip(indices.chunks(self.indexed.len())) {
            let Ok(row) = geometry::scattered_part(index, self.indexed, self.outside) else {
                return Ok(None);
            };
            let Some(row) = row else { continue };
            let round = rounds.iter().position(|round| round[row].is_none()).unwrap_or(rounds.len());
            if round == MAX_ROUNDS {
                return Ok(None);
            } else if round == rounds.len() {
                build.may_list(rows)?;
                rounds.push(vec![None; rows]);
            }
            rounds[round][row] = Some(update);
        }
        Ok(Some(rounds))
    }

    /// Each row looks up its first update, then its second, and so on. That fuses with what follows.
    fn as_gathers(self, build: &mut ArrayBuilder, mut x: Array, new: &Strided, rounds: &[Round]) -> Array {
        for round in rounds {
            let rows = round.len();
            let is_updated =
                build.values(&[rows, 1], Lane::U8, round.iter().map(|update| update.is_some().into()));
            let sources =
                build.values(&[rows], Lane::I32, round.iter().map(|update| update.unwrap_or(0).into()));
            let sources = build.strided(sources);
            let indices = sources.with_strides([sources.strides[0], 0]);
            let along = Indexing { indices, limit: self.updates, step: new.strides[0] };
            let found = new.with_strides([0, new.strides[1]]).gather(&[rows, self.len], &[along]);
            x = build
                .map([x, found, is_updated], |[old, new, is_updated]| self.combine(old, new, is_updated));
        }
        x
    }

    /// One row for each update: its index, whether it counts, and its number. One that is skipped has index 0.
    fn schedule(self, build: &mut ArrayBuilder, indices: Array) -> Array {
        let (depth, outside) = (self.indexed.len(), self.outside);
        let indices = build.reshape(indices, &[self.updates, depth]);
        let indices = build.map([indices], |[index]| index.cast(Lane::I64));
        let indices = build.share(indices);
        let sizes = build.values(&[depth], Lane::I64, self.indexed.iter().map(|&size| size as i64));
        let is_skipped = build.map([indices.clone(), sizes], |[index, size]| match outside {
            Outside::Fails => index.like(0),
            Outside::Skipped => index.lt(0) | index.ge(size),
            Outside::SkippedIfNegative => index.lt(0),
        });
        let none = Array::fill(&[], Lane::I64, 0);
        let is_skipped = build.reduce(is_skipped, &[false, true], Binary::Min, none, Order::Any);
        let is_skipped = build.share(is_skipped);
        let numbers = iota(build, &[self.updates, 1], 0);
        let numbers = build.map([numbers], |[number]| number.cast(Lane::I64));
        let columns = vec![
            build.map([indices, is_skipped.clone()], |[index, is_skipped]| {
                is_skipped.select(index.like(0), index)
            }),
            build.map([is_skipped], |[is_skipped]| is_skipped + 1),
            build.broadcast(numbers, &[self.updates, 1]),
        ];
        build.concat(columns, 1)
    }

    /// Reads, combines and writes one row of `target` after the other.
    fn in_a_loop(self, build: &mut ArrayBuilder, target: &Strided, indices: Array, new: &Strided) {
        let (schedule, depth) = (self.schedule(build, indices), self.indexed.len());
        let schedule = build.copy(schedule).array(&[self.updates, depth + 2]);
        let steps = geometry::strides(self.indexed);
        build.may_fail(self.indexed[0]);
        build.scan(schedule, 0, 1, [], |build, rows, []| {
            for row in 0..rows.shape[0] {
                let row = build.slice(rows.clone(), 0, Span { start: row, step: 1, len: 1 });
                let row = build.strided(row);
                let column = |at: usize| Strided {
                    offset: row.offset + at as i64 * row.strides[1],
                    ..row.with_strides([0])
                };
                let along = |axis: usize| Indexing {
                    indices: column(axis),
                    limit: self.indexed[axis],
                    step: steps[axis] as i64 * target.strides[0],
                };
                let (place, index) =
                    (target.with_strides([target.strides[1]]), Vec::from_iter((0..depth).map(along)));
                let number =
                    Indexing { indices: column(depth + 1), limit: self.updates, step: new.strides[0] };
                let operands = [
                    place.gather(&[self.len], &index),
                    new.with_strides([new.strides[1]]).gather(&[self.len], &[number]),
                    column(depth).array(&[self.len]),
                ];
                let combined =
                    build.map(operands, |[old, new, is_updated]| self.combine(old, new, is_updated));
                build.scatter(combined, &place, &index);
            }
            Scanned { outputs: Array::empty(&[rows.shape[0], 0], Lane::U8), state: [] }
        });
    }
}
