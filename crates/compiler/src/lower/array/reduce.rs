//! The primitives that need their operands in memory, or in one piece: reduce, contract and gather.

use fusenest_graph::geometry;
use fusenest_kernel::{Binary, Lane};

use super::Array;
use super::piece::Piece;
use crate::loops::{Access, Body, BufferId, Expr, Indirection, Node, Range, Role, Scope, Strides, element};
use crate::lower::Lowering;

/// An array in memory. Its axes may be regrouped at will, and may overlap as windows do.
#[derive(Clone, Debug)]
pub(in crate::lower) struct Strided {
    pub buffer: BufferId,
    pub lane: Lane,
    pub offset: i64,
    pub strides: Vec<i64>,
    /// The values that its integers can take.
    pub range: Range,
}

impl Strided {
    pub fn dense(buffer: BufferId, shape: &[usize], lane: Lane) -> Self {
        Self {
            buffer,
            lane,
            range: Range::of(lane),
            offset: 0,
            strides: geometry::strides(shape).into_iter().map(|stride| stride as i64).collect(),
        }
    }

    pub fn with_strides(&self, strides: impl Into<Vec<i64>>) -> Self {
        Self { strides: strides.into(), ..*self }
    }

    /// The first `rank` strides belong to the nest, and the others to its reduction.
    fn access(&self, rank: usize) -> Access {
        let inner = Strides::from_slice(&self.strides[rank..]);
        Access { inner, ..Access::new(self.buffer, self.offset, self.strides[..rank].iter().copied()) }
    }

    pub fn array(&self, shape: &[usize]) -> Array {
        Array::whole(
            shape,
            Scope::build(|scope| scope.load(self.lane, self.access(shape.len())).within(self.range)),
        )
    }

    /// The elements at positions that `indices` add to. One that is out of range fails the run.
    pub fn gather(&self, shape: &[usize], indices: &[Indexing]) -> Array {
        Array::whole(
            shape,
            Scope::build(|scope| scope.load(self.lane, self.indexed(scope, indices)).within(self.range)),
        )
    }

    pub(super) fn indexed(&self, scope: &Scope, indices: &[Indexing]) -> Access {
        let rank = self.strides.len();
        let indirection = |by: &Indexing| Indirection {
            index: scope.load(by.indices.lane, by.indices.access(rank)).id,
            limit: by.limit,
            step: by.step,
        };
        Access { indirections: indices.iter().map(indirection).collect(), ..self.access(rank) }
    }
}

/// `I32` or `I64` indices below `limit`, each of which moves an access by `step`.
#[derive(Clone, Debug)]
pub(in crate::lower) struct Indexing {
    pub indices: Strided,
    pub limit: usize,
    pub step: i64,
}

impl Array {
    /// Its only piece's body, with a stride for each axis, if that piece is a box.
    fn as_box(&self) -> Option<Body> {
        let [piece] = &self.pieces[..] else { return None };
        let mut part = piece.is_box().then(|| piece.part.clone())?;
        (0..self.shape.len()).filter(|&axis| self.shape[axis] == 1).for_each(|axis| part.insert(axis, 1));
        Some(part.body)
    }

    /// Where it is, if it is in memory already.
    pub fn in_memory(&self) -> Option<Strided> {
        match self.as_box()?.terms() {
            [term] => match &term.node {
                Node::Load(access) => Some(Strided {
                    buffer: access.buffer,
                    lane: self.lane,
                    range: term.range,
                    offset: access.offset,
                    strides: access.strides.to_vec(),
                }),
                _ => None,
            },
            _ => None,
        }
    }
}

impl Lowering<'_> {
    /// The integers of an array in row-major order, if it is a literal or a view of a constant.
    pub fn contents(&self, x: &Array) -> Option<Vec<i64>> {
        if let [term] = x.as_box()?.terms()
            && let Node::Literal(value) = term.node
        {
            return Some(vec![value; x.elements()]);
        }
        let at = x.in_memory()?;
        let bytes = self.buffers.contents(at.buffer)?;
        let offsets = x.shape.iter().zip(&at.strides).fold(vec![at.offset], |offsets, (&size, &stride)| {
            offsets
                .into_iter()
                .flat_map(|offset| (0..size as i64).map(move |i| offset + i * stride))
                .collect()
        });
        Some(offsets.into_iter().map(|offset| element(bytes, x.lane, offset as usize)).collect())
    }

    pub fn in_memory(&mut self, x: Array) -> Strided {
        x.in_memory().unwrap_or_else(|| {
            self.note_unfused(&x, "its consumer needs it in memory");
            self.store_dense(x, Role::Temporary)
        })
    }

    pub fn store_dense(&mut self, x: Array, role: Role) -> Strided {
        let (shape, lane, range) = (x.shape.clone(), x.lane, x.range());
        Strided { range, ..Strided::dense(self.store_as(x, role), &shape, lane) }
    }

    /// `x` as one expression without a reduction or indices of its own, and the operators in that.
    fn simple(&mut self, mut x: Array) -> (Body, Array) {
        let is_simple = |body: &Body| body.reduction().is_none() && !body.is_indexed();
        loop {
            match x.as_box().filter(is_simple) {
                Some(body) => return (body, x),
                None => {
                    self.note_unfused(&x, "it is reduced, and is not one simple expression");
                    x = self.store_dense(x.clone(), Role::Staging).array(&x.shape);
                }
            }
        }
    }

    fn credited(&self, mut result: Array, operands: &[&Array]) -> Array {
        let sources = operands.iter().flat_map(|x| &x.pieces).flat_map(|piece| piece.sources.iter().copied());
        result
            .pieces
            .iter_mut()
            .for_each(|piece: &mut Piece| piece.credit(sources.clone().chain(self.origin)));
        result
    }

    /// Folds the axes that are `reduced` into `initial`, in row-major order. They stay, with size 1.
    pub fn reduce(&mut self, x: Array, reduced: &[bool], op: Binary, initial: Array) -> Array {
        let axes = || (0..reduced.len()).filter(|&axis| reduced[axis]);
        let mut extents: Vec<_> = axes().map(|axis| x.shape[axis]).collect();
        extents.insert(0, 1);
        let shape: Vec<_> =
            x.shape.iter().zip(reduced).map(|(&size, &reduced)| if reduced { 1 } else { size }).collect();
        let initial = self.broadcast(initial, &shape);
        let ((mut term, x), (first, initial)) = (self.simple(x), self.simple(initial));
        for (access, _) in term.accesses_mut() {
            access.inner = std::iter::once(0)
                .chain(axes().map(|axis| std::mem::take(&mut access.strides[axis])))
                .collect();
        }
        let body = Scope::build(|scope| {
            scope.import(&term).reduce(op, &extents, scope.import(&first), self.is_exact)
        });
        self.credited(Array::whole(&shape, body), &[&x, &initial])
    }

    /// `initial` plus the sum of `a · b` over loops of these `extents`, whose strides follow those for
    /// the result's axes. The operands are both `F32`, or integers of up to 16 bits for an `I32` sum that
    /// wraps or lies in `range`. It is fastest if only `b` moves along the last axis.
    pub fn contract(
        &mut self,
        [a, b]: [&Strided; 2],
        extents: &[usize],
        initial: Array,
        range: Range,
    ) -> Array {
        if let Some(total) = self.by_winograd([a, b], extents, &initial, range) {
            return total;
        }
        let (first, initial) = self.simple(initial);
        let rank = initial.shape.len();
        // With hardly any columns to fill the lanes, they had better run along the sum.
        let columns: usize =
            (0..rank).filter(|&axis| b.strides[axis] != 0).map(|axis| initial.shape[axis]).product();
        let is_contiguous = [a, b].iter().all(|x| x.strides.last() == Some(&1)) && extents.last() >= Some(&8);
        let is_narrow =
            is_contiguous && if a.lane.is_float() { columns <= 2 && !self.is_exact } else { columns == 1 };
        let body = Scope::build(|scope| {
            let [a, b]: [Expr; 2] = [a, b].map(|x| scope.load(x.lane, x.access(rank)));
            let first = scope.import(&first);
            let total = match is_narrow {
                true => {
                    (a.cast(first.lane()) * b.cast(first.lane())).reduce(Binary::Add, extents, first, false)
                }
                false => a.contract(b, extents, first, self.is_exact),
            };
            total.within(range)
        });
        self.credited(Array::whole(&initial.shape, body), &[&initial])
    }
}
