//! Removes copies into a larger buffer: the producer writes there, and all readers follow.
//!
//! Lowering stores a result with several consumers densely, and then copies it into a window's padding
//! or a concatenation. With `y[34·h + w + 35] = x[32·h + w]` as that copy, an access `x[64·i + 2·j]` becomes
//! `y[68·i + 2·j + 35]`. That works wherever no loop runs from the end of one row into the next.

use rustc_hash::FxHashMap;

use crate::loops::{Access, BufferId, Buffers, Nest, Node, Part, Program, Role, Stmt};

/// A smaller copy is not worth a search of the whole program.
const MIN_BYTES: usize = 64;

/// Nor are more copies than this.
const MAX_COPIES: usize = 256;

/// Where a copy puts each element of a dense buffer.
struct Embedding {
    source: BufferId,
    /// The bytes in an element. Unpacked weights are written as words, and read as bytes.
    size: usize,
    /// The copy's loops, which are the source's axes.
    extents: Vec<usize>,
    store: Access,
}

/// Removes the copies into buffers that are at most `growth` times as large as their sources, and counts them.
pub(super) fn forward_copies(program: &mut Program, growth: f64) -> usize {
    let mut writers: FxHashMap<BufferId, Vec<&Part>> = FxHashMap::default();
    for nest in program.nests() {
        writers.entry(nest.target()).or_default().extend(&nest.parts);
    }
    // A buffer that is updated must keep its own place.
    let is_written_once = |buffer: BufferId| {
        let parts = writers.get(&buffer).map_or(&[][..], Vec::as_slice);
        let bytes = parts.iter().map(|part| part.points() * part.body[part.body.root()].lane.size());
        matches!(program.buffers[buffer].role, Role::Temporary | Role::Staging)
            && parts.iter().all(|part| part.store().indirections.is_empty())
            && bytes.sum::<usize>() == program.buffers[buffer].bytes
    };
    let mut copies = Vec::new();
    // In a loop, a copy may be what keeps a value from one iteration to the next.
    let straight: Vec<&Nest> = program
        .body
        .iter()
        .filter_map(|stmt| if let Stmt::Nest(nest) = stmt { Some(nest) } else { None })
        .collect();
    let is_straight = |buffer: BufferId| {
        let own = straight.iter().filter(|nest| nest.target() == buffer).map(|nest| nest.parts.len());
        own.sum::<usize>() == writers.get(&buffer).map_or(0, Vec::len)
    };
    for part in straight.iter().flat_map(|nest| &nest.parts) {
        let Some(Embedding { source, store, .. }) = Embedding::of(part, &program.buffers) else { continue };
        let [small, large] = [source, store.buffer].map(|buffer| program.buffers[buffer].bytes);
        let is_free =
            [source, store.buffer].into_iter().all(|each| is_written_once(each) && is_straight(each));
        if is_free && small >= MIN_BYTES && large as f64 <= growth * small as f64 {
            copies.push((source, store.buffer));
        }
    }
    copies.into_iter().take(MAX_COPIES).filter(|&(source, target)| forward(program, source, target)).count()
}

/// Removes a copy from `source` to `target`, if there still is one and all accesses can follow it.
fn forward(program: &mut Program, source: BufferId, target: BufferId) -> bool {
    let embedding_of = |part| {
        Embedding::of(part, &program.buffers)
            .filter(|each| (each.source, each.store.buffer) == (source, target))
    };
    let parts = Vec::from_iter(program.nests().into_iter().flat_map(|nest| &nest.parts));
    let Some(embedding) = parts.iter().find_map(|part| embedding_of(part)) else { return false };
    let follows = |part: &Part| {
        part.body.terms().iter().all(|term| match term.node.access() {
            Some(access) if access.buffer == source => {
                term.lane.size() == embedding.size
                    && embedding.moved(access, &part.extents, part.body.inner_extents()).is_some()
            }
            _ => true,
        })
    };
    if !parts.iter().all(|part| follows(part)) {
        return false;
    }
    program.for_each_nest(|nest| {
        for part in &mut nest.parts {
            let inner = part.body.inner_extents().to_vec();
            for (access, _) in part.body.accesses_mut().filter(|(access, _)| access.buffer == source) {
                *access = embedding.moved(access, &part.extents, &inner).expect("all accesses follow");
            }
        }
    });
    let is_idle =
        |part: &Part| matches!(part.body.terms(), [load, _] if load.node.access() == Some(part.store()));
    program.body.retain_mut(|stmt| {
        let Stmt::Nest(nest) = stmt else { return true };
        nest.parts.retain(|part| !is_idle(part));
        !nest.parts.is_empty()
    });
    true
}

impl Embedding {
    /// What `part` does, if it copies all of a dense buffer.
    fn of(part: &Part, buffers: &Buffers) -> Option<Self> {
        let [load, _] = part.body.terms() else { return None };
        let mut part = part.clone();
        part.keep(&Vec::from_iter((0..part.extents.len()).filter(|&dim| part.extents[dim] > 1)));
        for dim in (0..part.extents.len().saturating_sub(1)).rev() {
            if part.can_merge(dim) {
                part.merge(dim);
            }
        }
        let Node::Load(from) = &part.body[0].node else { return None };
        let is_whole = *from == Access::dense(from.buffer, &part.extents)
            && part.points() * load.lane.size() == buffers[from.buffer].bytes;
        is_whole.then(|| Self {
            source: from.buffer,
            size: load.lane.size(),
            extents: part.extents.to_vec(),
            store: part.store().clone(),
        })
    }

    /// The coordinates of an index in the source, innermost first.
    fn coordinates(&self, mut index: i64) -> Vec<i64> {
        let digit = |&extent: &usize| {
            let digit = index % extent as i64;
            index /= extent as i64;
            digit
        };
        self.extents.iter().rev().map(digit).collect()
    }

    /// An access to the source, as one to the copy, unless one of its coordinates would carry.
    fn moved(&self, access: &Access, outer: &[usize], inner: &[usize]) -> Option<Access> {
        let (mut low, mut high) = (self.coordinates(access.offset), self.coordinates(access.offset));
        for (&extent, &stride) in outer.iter().zip(&access.strides).chain(inner.iter().zip(&access.inner)) {
            for (axis, step) in self.coordinates(stride).into_iter().enumerate() {
                let end = if step < 0 { &mut low[axis] } else { &mut high[axis] };
                *end += (extent as i64 - 1) * step;
            }
        }
        let stays_inside = self
            .extents
            .iter()
            .rev()
            .enumerate()
            .all(|(axis, &extent)| low[axis] >= 0 && high[axis] < extent as i64);
        let place = |index: i64| {
            self.coordinates(index)
                .into_iter()
                .zip(self.store.strides.iter().rev())
                .map(|(a, b)| a * b)
                .sum::<i64>()
        };
        (stays_inside && access.indirections.is_empty()).then(|| Access {
            inner: access.inner.iter().map(|&stride| place(stride)).collect(),
            ..Access::new(
                self.store.buffer,
                self.store.offset + place(access.offset),
                access.strides.iter().map(|&stride| place(stride)),
            )
        })
    }
}
