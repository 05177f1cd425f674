//! Elementwise functions: the operands' pieces are intersected, so that no element needs a branch.

use fusenest_graph::geometry;

use super::Array;
use super::piece::{NotAffine, Piece};
use super::view::MAX_PIECES;
use crate::loops::{Body, Expr, Part, Scope};
use crate::lower::Lowering;

/// An operand with a longer expression is stored, which bounds code size and compile time.
const MAX_TERMS: usize = 64;

/// Likewise for the buffers that it reads, each of which takes a register.
const MAX_LOADS: usize = 6;

/// A piece of the result, and the piece of each operand that covers it.
type Cell<'a> = (Piece, Vec<&'a Piece>);

/// The intersections of the operands' pieces, over the loops of operand number `lead`.
fn cells(operands: &[Array], lead: usize) -> Result<Vec<Cell<'_>>, NotAffine> {
    let mut cells: Vec<Cell> =
        operands[lead].pieces.iter().map(|piece| (piece.clone(), Vec::new())).collect();
    for x in operands {
        let mut finer = Vec::new();
        for (cell, covers) in cells {
            let twin = x.pieces.iter().find(|piece| piece.has_same_loops(&cell));
            if let Some(piece) = twin.or(x.pieces.first().filter(|only| x.pieces.len() == 1 && only.is_box()))
            {
                finer.push((cell, [covers, vec![piece]].concat()));
                continue;
            }
            for piece in &x.pieces {
                // Only a box can follow loops that are not its own.
                let is_safe = piece.is_box() && covers.iter().all(|cover| cover.is_box());
                let inside = if is_safe { cell.clone().clipped(piece)? } else { return Err(NotAffine) };
                finer.extend(inside.map(|inside| (inside, [&covers[..], &[piece]].concat())));
            }
        }
        cells = if finer.len() <= MAX_PIECES { finer } else { return Err(NotAffine) };
    }
    Ok(cells)
}

impl Lowering<'_> {
    /// A function of each element of the operands, which are broadcast against each other.
    pub fn map<const N: usize>(
        &mut self,
        operands: [Array; N],
        function: impl for<'a> Fn([Expr<'a>; N]) -> Expr<'a>,
    ) -> Array {
        let shape = operands
            .iter()
            .fold(Vec::new(), |shape, x| geometry::broadcast(&shape, &x.shape).unwrap_or(shape));
        let lanes = operands.each_ref().map(|x| x.lane);
        // One operand may bring a reduction along. An irregular one keeps its loops only if it is the one.
        let costly =
            (0..N).filter(|&i| self.is_costly(&operands[i])).max_by_key(|&i| operands[i].is_irregular());
        let is_only_staged = |x: &Array| {
            !x.has_reduction() && costly.is_some_and(|i| !operands[i].has_reduction() && !x.is_irregular())
        };
        let is_second: [bool; N] = std::array::from_fn(|i| {
            Some(i) != costly && self.is_costly(&operands[i]) && !is_only_staged(&operands[i])
        });
        let mut index = 0;
        let mut operands = operands.map(|mut x| {
            if is_second[index] {
                x = self.stored(x, "another operand of its consumer is a reduction too");
            } else if x
                .bodies()
                .any(|body| body.terms().len() > MAX_TERMS || self.variables_in(body) > MAX_LOADS)
            {
                x = self.stored(x, "its expression has grown too long");
            }
            index += 1;
            self.broadcast(x, &shape)
        });
        if shape.contains(&0) {
            let body = Scope::build(|scope| function(lanes.map(|lane| scope.bits(lane, 1))));
            return Array::whole(&shape, body);
        }
        loop {
            let lead = (0..N)
                .max_by_key(|&i| (operands[i].is_irregular(), operands[i].has_reduction()))
                .unwrap_or(0);
            if let Ok(cells) = cells(&operands, lead) {
                let pieces: Vec<_> = cells.into_iter().map(|cell| self.fuse(cell, &function)).collect();
                let body = &pieces[0].part.body;
                return Array { shape, lane: body[body.root()].lane, pieces };
            }
            let worst =
                (0..N).max_by_key(|&i| (operands[i].is_irregular(), operands[i].pieces.len())).unwrap_or(0);
            operands[worst] = self
                .stored(operands[worst].clone(), "its pieces do not line up with those of another operand");
        }
    }

    /// The buffers that a body reads, other than constants.
    fn variables_in(&self, body: &Body) -> usize {
        let mut buffers: Vec<_> = body
            .accesses()
            .map(|access| access.buffer)
            .filter(|&id| self.buffers.contents(id).is_none())
            .collect();
        buffers.sort_unstable();
        buffers.dedup();
        buffers.len()
    }

    fn fuse<const N: usize>(
        &self,
        (mut cell, covers): Cell,
        function: &impl for<'a> Fn([Expr<'a>; N]) -> Expr<'a>,
    ) -> Piece {
        let body = Scope::build(|scope| {
            function(std::array::from_fn(|i| scope.import(&covers[i].following(&cell))))
        });
        cell.credit(covers.iter().flat_map(|cover| cover.sources.iter().copied()).chain(self.origin));
        Piece { part: Part { body, ..cell.part }, ..cell }
    }
}
