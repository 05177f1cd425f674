//! Turns slices of nests into calls, and tiles each distinct one once.

use fusenest_kernel::Argument;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{map, product, rows};
use crate::cost::{CostModel, SHARED_BYTES};
use crate::legalize::{Direction, LegalNest, Product};
use crate::loops::{Access, BufferId, Buffers, Extents, Nest, Part};
use crate::schedule::group::{Slice, Summary};
use crate::schedule::{Call, Parameter, TiledNest};

/// An innermost loop of fewer iterations is flattened with the one around it.
const SHORT_LOOP: usize = 8;

/// All that a tiling depends on.
#[derive(PartialEq, Eq, Hash)]
struct Pattern {
    parts: Vec<Part>,
    parameters: Vec<Parameter>,
    lanes: Direction,
}

/// The distinct slices of a program.
pub(super) struct TiledNests<'a> {
    costs: CostModel<'a>,
    indices: FxHashMap<Pattern, usize>,
}

impl<'a> TiledNests<'a> {
    pub fn new(costs: CostModel<'a>) -> Self {
        Self { costs, indices: FxHashMap::default() }
    }

    /// The call that runs `nest`, which may copy the constants in `tables`.
    fn call(&mut self, mut nest: Nest, lanes: Direction, tables: &[BufferId]) -> Call {
        let lanes = simplify_loops(&mut nest, lanes);
        let arguments = parameterize(&mut nest);
        nest.parts.iter_mut().for_each(|part| part.body.forget_ranges());
        let kind = |argument: &Argument| {
            if tables.contains(&argument.buffer) { Parameter::Table } else { Parameter::Memory }
        };
        let pattern = Pattern { parts: nest.parts, parameters: arguments.iter().map(kind).collect(), lanes };
        let next = self.indices.len();
        Call { nest: *self.indices.entry(pattern).or_insert(next), arguments }
    }

    pub fn finish(self) -> Vec<TiledNest> {
        let mut patterns = Vec::from_iter(self.indices);
        patterns.sort_unstable_by_key(|&(_, index)| index);
        let tile = |(Pattern { parts, parameters, lanes }, _)| {
            let tiling = match lanes {
                Direction::Results => {
                    rows::tiling(&parts, self.costs).unwrap_or_else(|| map::tiling(&parts, self.costs.0))
                }
                Direction::Sum { vectors } => map::along_sum(&parts, vectors, self.costs.0),
                Direction::Product(product) => product::tiling(&parts[0], product, self.costs),
            };
            TiledNest { parts, parameters, tiling }
        };
        patterns.into_iter().map(tile).collect()
    }
}

/// Merges loops where it can. A contraction's columns go last, and stay a loop of their own.
fn simplify_loops(nest: &mut Nest, lanes: Direction) -> Direction {
    let count = nest.extents().len();
    let Direction::Product(product) = lanes else {
        nest.merge_loops(count);
        return lanes;
    };
    let order: Extents = (0..count).filter(|&dim| dim != product.columns).chain([product.columns]).collect();
    nest.parts[0].keep(&order);
    nest.merge_loops(count - 1);
    Direction::Product(Product { columns: nest.extents().len() - 1, ..product })
}

/// Numbers the buffers that `nest` accesses from 0, counts each from its lowest access, and gives what they were.
fn parameterize(nest: &mut Nest) -> SmallVec<[Argument; 4]> {
    let mut arguments: SmallVec<[Argument; 4]> = SmallVec::new();
    let mut accesses = Vec::from_iter(nest.parts.iter_mut().flat_map(|part| part.body.accesses_mut()));
    for (access, lane) in &mut accesses {
        let offset = access.offset * lane.size() as i64;
        let index =
            arguments.iter().position(|known| known.buffer == access.buffer).unwrap_or(arguments.len());
        if index == arguments.len() {
            arguments.push(Argument { buffer: access.buffer, offset });
        }
        arguments[index].offset = arguments[index].offset.min(offset);
        access.buffer = BufferId(index);
    }
    for (access, lane) in accesses {
        access.offset -= arguments[access.buffer.0].offset / lane.size() as i64;
    }
    arguments
}

/// Whether `buffer` is a constant whose elements fill vectors, and that the nest does not come back to so often
/// that a table in the order of use would be much larger.
fn is_worth_a_table(legal: &LegalNest, buffer: BufferId, buffers: &Buffers) -> bool {
    if !buffers.is_constant(buffer) || streams_in_place(legal, buffer, buffers) {
        return false;
    }
    let (mut fills_vectors, mut is_compact) = (false, true);
    for part in &legal.nest.parts {
        let innermost = part.extents.iter().rposition(|&extent| extent > 1);
        let moves_with_lanes = |access: &Access| {
            innermost.is_some_and(|dim| access.strides[dim] != 0 || part.extents[dim] < SHORT_LOOP)
        };
        for term in part.body.terms() {
            if let Some(access) = term.node.access().filter(|access| access.buffer == buffer) {
                fills_vectors |= !access.inner.is_empty() || moves_with_lanes(access);
                is_compact &= access.indirections.is_empty()
                    && part.visits(access) <= buffers[buffer].bytes / term.lane.size();
            }
        }
    }
    fills_vectors && is_compact
}

/// Whether `buffer` is large, and lies in the order of use already.
fn streams_in_place(legal: &LegalNest, buffer: BufferId, buffers: &Buffers) -> bool {
    let is_in_order = |access: &Access| match legal.lanes {
        Direction::Sum { .. } => access.inner.last() == Some(&1),
        Direction::Results => access.inner.is_empty() && access.strides.last() == Some(&1),
        Direction::Product(_) => false,
    };
    let accesses = legal.nest.parts.iter().flat_map(|part| part.body.accesses());
    buffers[buffer].bytes >= SHARED_BYTES
        && accesses.filter(|access| access.buffer == buffer).all(is_in_order)
}

/// Makes the calls for one nest's slices. Most are an earlier one with other arguments.
pub(super) struct Caller<'a> {
    nest: &'a Summary,
    tables: Vec<BufferId>,
    /// Whether a slice needs only other arguments when it moves along each loop.
    slides: Vec<bool>,
    /// The calls so far, by their slice as it would be at the start of each loop that it slides along.
    calls: FxHashMap<Slice, Call>,
}

impl<'a> Caller<'a> {
    pub fn new(nest: &'a Summary, buffers: &Buffers) -> Self {
        let tables =
            nest.buffers().filter(|&buffer| is_worth_a_table(&nest.legal, buffer, buffers)).collect();
        let slides = |dim: usize| nest.buffers().all(|buffer| nest.stride(dim, buffer).is_some());
        Self {
            nest,
            tables,
            slides: (0..nest.whole().len()).map(slides).collect(),
            calls: FxHashMap::default(),
        }
    }

    /// Adds the calls that run `slice`.
    pub fn call(&mut self, slice: &Slice, nests: &mut TiledNests, calls: &mut Vec<Call>) {
        let product = self.nest.legal.product();
        match product.and_then(|product| {
            Some((product.columns, product::folded_tail(product, slice[product.columns].len())?))
        }) {
            Some((dim, tail)) => {
                let (mut head, mut rest) = (slice.clone(), slice.clone());
                head[dim].end -= tail;
                rest[dim].start = head[dim].end;
                calls.extend([head, rest].map(|slice| self.single(&slice, nests)));
            }
            None => calls.push(self.single(slice, nests)),
        }
    }

    fn single(&mut self, slice: &Slice, nests: &mut TiledNests) -> Call {
        let slid = slice
            .iter()
            .zip(&self.slides)
            .map(|(range, &slides)| if slides { 0..range.len() } else { range.clone() });
        let first = |slid: &Slice| nests.call(self.nest.cut_to(slid), self.nest.legal.lanes, &self.tables);
        let mut call = self.calls.entry(slid.collect()).or_insert_with_key(first).clone();
        for dim in (0..slice.len()).filter(|&dim| self.slides[dim] && slice[dim].start > 0) {
            for argument in &mut call.arguments {
                argument.offset +=
                    slice[dim].start as i64 * self.nest.stride(dim, argument.buffer).unwrap_or(0);
            }
        }
        call
    }
}
