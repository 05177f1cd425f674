//! Turns a nest into a kernel.
//!
//! Loops are cut into tiles, and a tile is unrolled into a list of points, one for each lane. Every
//! access then has a constant offset for each lane, and one mechanism finds the loads, shuffles and
//! stores for any such list. Tails, narrow axes, interleaves and repeating operands are only lists.

mod assemble;
mod contract;
mod convert;
mod evaluate;
mod map;
mod points;
mod reduce;
mod store;
mod table;
mod tile;
mod transpose;

use fusenest_kernel::{Address, Argument, Builder, Kernel, Lane, Op, Pointer, Target, Vector};
use points::Points;
use smallvec::SmallVec;
pub(crate) use table::Table;
use table::Tables;

use crate::loops::{Access, Body, BufferId, Buffers, Nest, Node, Part};

/// What a kernel's parameter stands for.
#[derive(Clone, Debug)]
pub(crate) enum Binding {
    /// The start of what the nest's accesses to this buffer count from.
    Buffer(BufferId),
    /// Constants, packed in the order in which the kernel reads them.
    Table(Table),
}

/// A nest whose variable buffers are renamed to `FIRST_VARIABLE` and up, and counted from the lowest
/// access to each. Nests that differ only in where they work have the same one, and share a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern(Vec<Part>);

const FIRST_VARIABLE: usize = usize::MAX / 2;

impl Pattern {
    /// The pattern of `nest`, and what its variable buffers stand for: all but the `packed` constants.
    pub fn of(mut nest: Nest, packed: &[BufferId]) -> (Self, Variables) {
        nest.merge_loops();
        let mut variables: Vec<Argument> = Vec::new();
        let mut accesses: Vec<_> = nest.parts.iter_mut().flat_map(|part| part.body.accesses_mut()).collect();
        accesses.retain(|(access, _)| !packed.contains(&access.buffer));
        for (access, lane) in &mut accesses {
            let offset = access.offset * lane.size() as i64;
            let index =
                variables.iter().position(|known| known.buffer == access.buffer).unwrap_or(variables.len());
            if index == variables.len() {
                variables.push(Argument { buffer: access.buffer, offset });
            }
            variables[index].offset = variables[index].offset.min(offset);
            access.buffer = BufferId(FIRST_VARIABLE + index);
        }
        for (access, lane) in accesses {
            access.offset -= variables[access.buffer.0 - FIRST_VARIABLE].offset / lane.size() as i64;
        }
        (Self(nest.parts), Variables(variables))
    }
}

/// What a pattern's variable buffers stand for in one nest.
pub(crate) struct Variables(Vec<Argument>);

impl Variables {
    pub fn argument(&self, buffer: BufferId) -> Argument {
        buffer.0.checked_sub(FIRST_VARIABLE).map_or(Argument { buffer, offset: 0 }, |index| self.0[index])
    }
}

pub(crate) fn vectorize(pattern: &Pattern, buffers: &Buffers, target: Target) -> (Kernel, Vec<Binding>) {
    let parts = &pattern.0;
    let strides =
        parts.iter().flat_map(|part| part.body.accesses()).flat_map(|a| a.strides.iter().chain(&a.inner));
    let mut vectorizer = Vectorizer {
        target,
        buffers,
        builder: Builder::new(target.width),
        bindings: Vec::new(),
        tables: Tables::default(),
        frames: Vec::new(),
        frames_opened: 0,
        origin: vec![0; parts[0].extents.len() + parts[0].body.inner_extents().len()],
        only_ascends: strides.into_iter().all(|&stride| stride >= 0),
    };
    match &parts[..] {
        [part] if part.body.contraction().is_some() => vectorizer.contraction(part),
        _ => vectorizer.map(parts),
    }
    let Vectorizer { builder, tables, mut bindings, .. } = vectorizer;
    let kernel = builder.finish(|pointer| tables.step_unit(pointer));
    bindings.extend(tables.finish());
    bindings.sort_by_key(|&(pointer, _)| pointer);
    (kernel, bindings.into_iter().map(|(_, binding)| binding).collect())
}

type Vectors = SmallVec<[Vector; 8]>;

/// A loop of the kernel that is open.
#[derive(Clone, Copy)]
struct Frame {
    /// Tells it from the loops that were open at the same depth before.
    id: usize,
    /// The nest's loop that it runs along.
    dim: usize,
    /// The nest's iterations in each of its own.
    tile: usize,
    count: usize,
}

struct Vectorizer<'a> {
    target: Target,
    buffers: &'a Buffers,
    builder: Builder,
    bindings: Vec<(Pointer, Binding)>,
    tables: Tables,
    frames: Vec<Frame>,
    frames_opened: usize,
    /// For each of the nest's loops, the constant part of the current tile's first index.
    origin: Vec<i64>,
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
        self.op(Op::Literal(std::array::from_fn(|i| bits.to_le_bytes()[i % lane.size()])))
    }

    /// Runs `body` on each tile of a loop, with the tile's size and the vectors carried so far.
    fn tiles(
        &mut self,
        dim: usize,
        (extent, tile): (usize, usize),
        mut carried: Vectors,
        body: &mut dyn FnMut(&mut Self, usize, Vectors) -> Vectors,
    ) -> Vectors {
        let (count, rest) = (extent / tile, extent % tile);
        if count > 1 {
            self.frames.push(Frame { id: self.frames_opened, dim, tile, count });
            self.frames_opened += 1;
            let current = self.builder.open_loop(&carried);
            let next = body(self, tile, current.into());
            carried = self.builder.close_loop(count, &next).into();
            self.frames.pop();
        } else if count == 1 {
            carried = body(self, tile, carried);
        }
        if rest > 0 {
            carried = self.shifted(dim, count * tile, |this| body(this, rest, carried));
        }
        carried
    }

    /// Runs `body` on each tile of several loops, with the tile's size along each.
    fn nested_tiles(
        &mut self,
        loops: &[(usize, (usize, usize))],
        sizes: &mut [usize],
        carried: Vectors,
        body: &mut dyn FnMut(&mut Self, &[usize], Vectors) -> Vectors,
    ) -> Vectors {
        let Some((&(dim, cut), inner)) = loops.split_first() else { return body(self, sizes, carried) };
        self.tiles(dim, cut, carried, &mut |this, size, carried| {
            sizes[dim] = size;
            this.nested_tiles(inner, sizes, carried, body)
        })
    }

    /// Runs `body` at `by` iterations further along a loop.
    fn shifted<T>(&mut self, dim: usize, by: usize, body: impl FnOnce(&mut Self) -> T) -> T {
        self.origin[dim] += by as i64;
        let result = body(self);
        self.origin[dim] -= by as i64;
        result
    }

    fn parameter(&mut self, buffer: BufferId) -> Pointer {
        let known =
            self.bindings.iter().find(|(_, binding)| matches!(binding, Binding::Buffer(id) if *id == buffer));
        known.map(|&(pointer, _)| pointer).unwrap_or_else(|| {
            let pointer = self.builder.parameter();
            self.bindings.push((pointer, Binding::Buffer(buffer)));
            pointer
        })
    }

    /// The element that `access` reaches at the tile's first point in the first iteration of each loop.
    fn first_element(&self, access: &Access) -> i64 {
        access.offset
            + self.origin.iter().enumerate().map(|(dim, index)| index * access.stride(dim)).sum::<i64>()
    }

    /// The address of `access` at the tile's first point.
    fn address(&mut self, body: &Body, access: &Access, lane: Lane) -> Address {
        let size = lane.size() as i64;
        let mut pointer = self.parameter(access.buffer);
        let mut pending: SmallVec<[_; 2]> = SmallVec::new();
        for by in &access.indirections {
            if let Node::Load(index) = &body[by.index].node {
                pending.push((by, self.address(body, index, body[by.index].lane)));
            }
        }
        for depth in 0..=self.frames.len() {
            if let Some(frame) = depth.checked_sub(1).map(|outer| self.frames[outer])
                && access.stride(frame.dim) != 0
            {
                pointer =
                    self.builder.cursor(depth, pointer, access.stride(frame.dim) * frame.tile as i64 * size);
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

    /// The elements that a constant access has at `points`, from a table if packing them is harmless.
    fn packed(&mut self, part: &Part, access: &Access, lane: Lane, points: &Points) -> Option<Vectors> {
        let offsets = points.offsets(access);
        let varies = offsets.iter().flatten().any(|&offset| Some(offset) != offsets[0]);
        (varies && self.is_packable(part, access, lane)).then(|| {
            offsets
                .chunks(self.lanes(lane))
                .map(|each| self.table_vector(access, [lane; 2], each, None))
                .collect()
        })
    }

    /// Whether `access` is to a constant, and does not come back to its elements so often that a table
    /// in the order of use would be much larger.
    fn is_packable(&self, part: &Part, access: &Access, lane: Lane) -> bool {
        access.buffer.0 < FIRST_VARIABLE
            && access.indirections.is_empty()
            && part.visits(access) <= self.buffers[access.buffer].bytes / lane.size()
    }
}
