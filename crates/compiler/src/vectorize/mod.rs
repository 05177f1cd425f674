//! Carries a tiled nest out as a kernel. It decides nothing that the schedule could.
//!
//! Each tile is unrolled into a list of points, one for each lane. Every access then has a constant offset for
//! each lane, and one mechanism finds the loads, shuffles and stores for any such list. To interleave two rows of
//! floats, a tile of `i < 4, j < 2` has the points
//!
//! ```text
//! (0,0) (0,1) (1,0) (1,1) (2,0) (2,1) (3,0) (3,1)
//! x[i + 100·j] at    0   100     1   101     2   102     3   103       two loads and a shuffle
//! y[2·i + j] at      0     1     2     3     4     5     6     7       one store
//! ```
//!
//! Tails, narrow axes and repeating operands are only other lists.

mod assemble;
mod convert;
mod evaluate;
mod map;
mod points;
mod product;
mod reduce;
mod store;
mod table;
mod transpose;

use std::rc::Rc;

use fusenest_kernel::{Address, Builder, Kernel, Lane, Op, Pointer, Target, Vector};
use smallvec::SmallVec;
use table::Tables;
pub(crate) use table::{Column, Table};

use crate::loops::{Access, Body, BufferId, Buffers, Node};
use crate::schedule::{Schedule, Scheme, Split, TiledNest};

/// The kernel of a tiled nest.
pub(crate) struct Vectorized {
    pub kernel: Kernel,
    /// One for each of the kernel's parameters.
    pub bindings: Vec<Binding>,
}

/// What a kernel's parameter stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Binding {
    /// The nest's parameter with this index.
    Parameter(usize),
    /// A constant that the body looks values up in.
    Lookup(BufferId),
    /// Parts of the nest's constants, in the order in which the kernel reads them.
    Table(Rc<Table>),
}

pub(crate) fn vectorize(schedule: &Schedule, target: &Target) -> Vec<Vectorized> {
    schedule.nests.iter().map(|nest| vectorize_nest(nest, &schedule.program.buffers, target)).collect()
}

fn vectorize_nest(nest: &TiledNest, buffers: &Buffers, target: &Target) -> Vectorized {
    let (parts, accesses) = (&nest.parts, || nest.parts.iter().flat_map(|part| part.body.accesses()));
    let extents = [&parts[0].extents[..], parts[0].body.inner_extents()].concat();
    let mut vectorizer = Vectorizer {
        target,
        buffers,
        nest,
        builder: Builder::new(target.width),
        bindings: Vec::new(),
        tables: Tables::default(),
        frames: Vec::new(),
        frames_opened: 0,
        origin: vec![0; extents.len()],
        sizes: extents,
        only_ascends: accesses()
            .flat_map(|access| access.strides.iter().chain(&access.inner))
            .all(|&by| by >= 0),
    };
    match nest.tiling.scheme {
        Scheme::Flat { group } | Scheme::AlongSum { group } => vectorizer.map(group, None),
        Scheme::Transposing { group, along, .. } => vectorizer.map(group, Some(along)),
        Scheme::Registers(tile) => vectorizer.register_tiles(tile),
        Scheme::Matrices(tile) => vectorizer.matrix_tiles(tile),
    }
    let Vectorizer { builder, tables, mut bindings, .. } = vectorizer;
    let kernel = builder.finish(|pointer| tables.step_unit(pointer));
    bindings.extend(tables.finish());
    bindings.sort_by_key(|&(pointer, _)| pointer);
    Vectorized { kernel, bindings: bindings.into_iter().map(|(_, binding)| binding).collect() }
}

type Vectors = SmallVec<[Vector; 8]>;

/// A loop of the kernel that is open.
#[derive(Clone, Copy)]
struct OpenLoop {
    /// Tells it from the loops that were open at the same depth before.
    id: usize,
    /// As the builder counts.
    depth: usize,
    cut: Split,
    count: usize,
}

struct Vectorizer<'a> {
    target: &'a Target,
    buffers: &'a Buffers,
    nest: &'a TiledNest,
    builder: Builder,
    bindings: Vec<(Pointer, Binding)>,
    tables: Tables,
    frames: Vec<OpenLoop>,
    frames_opened: usize,
    /// For each of the nest's loops, the constant part of the current tile's first index, and its size.
    origin: Vec<i64>,
    sizes: Vec<usize>,
    /// Without negative strides, all bytes between a pointer and an access lie in the buffer.
    only_ascends: bool,
}

impl Vectorizer<'_> {
    fn op(&mut self, op: Op) -> Vector {
        self.builder.op(op)
    }

    /// The lanes of type `lane` in a vector.
    fn lanes(&self, lane: Lane) -> usize {
        self.target.width / lane.size()
    }

    fn splat(&mut self, lane: Lane, bits: i64) -> Vector {
        self.builder.literal(lane.repeated(bits as u64))
    }

    /// Runs `body` on each tile of some loops, with the vectors carried so far. The whole tiles of each loop become
    /// a loop of the kernel, and what is left over follows it.
    fn tiles(
        &mut self,
        cuts: &[Split],
        mut carried: Vectors,
        body: &mut dyn FnMut(&mut Self, Vectors) -> Vectors,
    ) -> Vectors {
        let Some((&cut @ Split { dim, tile }, inner)) = cuts.split_first() else {
            return body(self, carried);
        };
        let extent = std::mem::replace(&mut self.sizes[dim], tile);
        let (count, rest) = (extent / tile, extent % tile);
        if count > 1 {
            let current = self.builder.open_loop(&carried);
            self.frames.push(OpenLoop { id: self.frames_opened, depth: self.builder.depth(), cut, count });
            self.frames_opened += 1;
            let next = self.tiles(inner, current.into(), body);
            carried = self.builder.close_loop(count, &next).into();
            self.frames.pop();
        } else if count == 1 {
            carried = self.tiles(inner, carried, body);
        }
        if rest > 0 {
            self.sizes[dim] = rest;
            carried = self.shifted(dim, count * tile, |this| this.tiles(inner, carried, body));
        }
        self.sizes[dim] = extent;
        carried
    }

    /// Runs `body` on each tile of the results.
    fn for_each_tile(&mut self, mut body: impl FnMut(&mut Self)) {
        self.tiles(&self.nest.tiling.loops, Vectors::new(), &mut |this, nothing| {
            body(this);
            nothing
        });
    }

    /// Runs `body` on each tile of the reduction, carrying the `sums`.
    fn over_sum(&mut self, sums: Vectors, mut body: impl FnMut(&mut Self, Vectors) -> Vectors) -> Vectors {
        self.tiles(&self.nest.tiling.sum_loops, sums, &mut body)
    }

    /// Runs `body` at `by` iterations further along a loop.
    fn shifted<T>(&mut self, dim: usize, by: usize, body: impl FnOnce(&mut Self) -> T) -> T {
        self.origin[dim] += by as i64;
        let result = body(self);
        self.origin[dim] -= by as i64;
        result
    }

    /// The kernel's parameter for `binding`.
    fn bind(&mut self, binding: Binding) -> Pointer {
        if let Some(&(pointer, _)) = self.bindings.iter().find(|(_, known)| *known == binding) {
            return pointer;
        }
        let pointer = self.builder.parameter();
        self.bindings.push((pointer, binding));
        pointer
    }

    /// The element that `access` reaches at the tile's first point in the first iteration of each loop.
    fn first_element(&self, access: &Access) -> i64 {
        access.offset
            + self.origin.iter().enumerate().map(|(dim, index)| index * access.stride(dim)).sum::<i64>()
    }

    /// The address of `access` at the tile's first point.
    fn address(&mut self, body: &Body, access: &Access, lane: Lane) -> Address {
        let size = lane.size() as i64;
        let mut pointer = self.bind(Binding::Parameter(access.buffer.0));
        let mut pending: SmallVec<[_; 2]> = SmallVec::new();
        for by in &access.indirections {
            if let Node::Load(index) = &body[by.index].node {
                pending.push((by, self.address(body, index, body[by.index].lane)));
            }
        }
        for depth in 0..=self.builder.depth() {
            if let Some(&OpenLoop { cut: Split { dim, tile }, .. }) =
                self.frames.iter().find(|frame| frame.depth == depth)
                && access.stride(dim) != 0
            {
                pointer = self.builder.cursor(depth, pointer, access.stride(dim) * tile as i64 * size);
            }
            for &(by, index) in &pending {
                if self.builder.depth_of(index.pointer) == depth {
                    pointer =
                        self.builder.index(pointer, by.step * size, index, body[by.index].lane, by.limit);
                }
            }
        }
        Address { pointer, offset: self.first_element(access) * size }
    }
}
