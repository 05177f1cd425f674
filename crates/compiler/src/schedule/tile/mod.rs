//! Arranges the loops of each slice that a band runs. Nothing here can change a result.
//!
//! Slices that differ only in where they work are tiled once: their buffers become parameters, and the calls of
//! successive bands roll into counted loops.

mod lane_order;
mod map;
mod product;
mod rows;
mod slices;

use fusenest_kernel::Target;
pub(crate) use lane_order::{LaneOrder, Position};
use slices::{Caller, TiledNests};

use super::group::Banded;
use super::{Counted, Group, Schedule, StepInfo};
use crate::cost::CostModel;
use crate::legalize::Product;
use crate::loops::{Buffers, Nest, Program};

/// A loop that advances by `tile` iterations of the nest's loop `dim`. Those of the reduction are numbered after
/// those of the results. A loop that is cut a second time is cut within each tile of the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Split {
    pub dim: usize,
    pub tile: usize,
}

/// The loops of a kernel, outermost first. What is left inside them is unrolled.
#[derive(Clone, Debug)]
pub(crate) struct Tiling {
    /// Over the results.
    pub loops: Vec<Split>,
    /// Over the reduction, for each tile of results.
    pub sum_loops: Vec<Split>,
    pub scheme: Scheme,
    /// Whether loads that transpose take a whole vector for each lane, and not a block.
    pub by_lines: bool,
}

/// How the points of a tile become lanes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scheme {
    /// In row-major order, `group` at a time.
    Flat { group: usize },
    /// Likewise, but each iteration of the loops before `along` starts a group, so that loads can transpose. What lies
    /// inside of that loop moves as one `unit` of elements.
    Transposing { group: usize, along: usize, unit: usize },
    /// Each of `group` results has lanes of its own, which run along the innermost loop of the sum.
    AlongSum { group: usize },
    /// A contraction on vectors.
    Registers(RegisterTile),
    /// A contraction on matrix registers.
    Matrices(MatrixTile),
}

/// Rows × columns of sums that stay in vector registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegisterTile {
    pub product: Product,
    /// A loop that the weights ignore, so that the tile reuses them.
    pub rows: Option<usize>,
    pub order: LaneOrder,
    /// Whether each result is finished as soon as its last product is made, which frees its register.
    pub finishes_early: bool,
    /// Whether the sums are shuffled to leave out idle lanes before the rest is computed from them.
    pub compacts: bool,
    /// If the weights stream from memory: how many bytes ahead of the tile's own they are prefetched.
    pub lookahead: Option<usize>,
}

/// Up to 2 × 2 matrix registers of sums.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MatrixTile {
    pub product: Product,
    /// The loop along a register's rows, and how many it has.
    pub rows: Option<usize>,
    pub height: usize,
    /// The loop that a second register lies along, if `rows` is too short for one.
    pub second: Option<usize>,
}

pub(crate) fn tile(program: Program<Banded>, target: &Target) -> Schedule {
    let mut nests = TiledNests::new(CostModel(target));
    let program = program.flat_map(|banded, buffers| vec![tile_group(&banded, buffers, &mut nests)]);
    Schedule { program, nests: nests.finish() }
}

fn tile_group(banded: &Banded, buffers: &Buffers, nests: &mut TiledNests) -> Group {
    let staged = Vec::from_iter(banded.staged());
    let mut callers = Vec::from_iter(banded.nests().iter().map(|nest| Caller::new(nest, buffers)));
    let chunks = banded.chunks.iter().map(|bands| {
        Counted::roll(bands.iter().map(|band| {
            let mut calls = Vec::new();
            band.shares.iter().for_each(|share| callers[share.nest].call(&share.slice, nests, &mut calls));
            // Scratch holds only the band's window of a staged buffer.
            for argument in calls.iter_mut().flat_map(|call| &mut call.arguments) {
                if let Some(index) = staged.iter().position(|staged| staged.buffer == argument.buffer) {
                    argument.offset -= band.windows[index].start;
                }
            }
            calls
        }))
    });
    let points = banded.nests()[0].legal.nest.parts.iter().map(|part| part.points()).sum();
    let (chunks, refused) = (Counted::roll(chunks), banded.refused.clone());
    Group { chunks, sharing: banded.sharing, points, info: describe(banded), staged, refused }
}

fn describe(banded: &Banded) -> StepInfo {
    let nests = || banded.nests().iter().map(|summary| &summary.legal.nest);
    let mut sources = Vec::from_iter(nests().flat_map(|nest| nest.sources.iter().copied()));
    sources.sort_unstable();
    sources.dedup();
    let products = banded.nests().iter().filter_map(|summary| summary.legal.product());
    let mut instructions = Vec::from_iter(products.map(|product| product.instruction.name));
    instructions.sort_unstable();
    instructions.dedup();
    let staged = || banded.nests()[1..].iter().map(|writer| writer.target);
    let traffic =
        nests().flat_map(Nest::traffic).filter(|&(buffer, _)| staged().all(|other| other != buffer));
    let (bytes, products) = (traffic.map(|(_, bytes)| bytes).sum(), nests().map(Nest::products).sum());
    StepInfo { sources, products, instructions, bytes, fallback: None }
}
