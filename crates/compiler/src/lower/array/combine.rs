//! Elementwise functions: the operands' pieces are intersected, so that no element needs a branch.

use fusenest_graph::geometry;

use super::piece::{NotAffine, Piece};
use super::storage::{MAX_PIECES, Use};
use super::{Array, ArrayBuilder};
use crate::loops::{Expr, Part, Scope};
use crate::lower::reasons::Unfused;

/// A region in which no operand changes from one piece to another.
struct Intersection<'a> {
    /// Its position and its loops.
    region: Piece,
    /// The piece of each operand that covers it.
    covers: Vec<&'a Piece>,
}

/// The intersections of the operands' pieces, over the loops of operand number `lead`.
fn intersections(operands: &[Array], lead: usize) -> Result<Vec<Intersection<'_>>, NotAffine> {
    let start = |piece: &Piece| Intersection { region: piece.clone(), covers: Vec::new() };
    let mut all: Vec<_> = operands[lead].pieces.iter().map(start).collect();
    for x in operands {
        let mut finer = Vec::new();
        for Intersection { region, covers } in all {
            let with = |piece| [&covers[..], &[piece]].concat();
            let cover = match &x.pieces[..] {
                [only] if only.is_box() => Some(only),
                pieces => pieces.iter().find(|piece| piece.has_same_loops(&region)),
            };
            if let Some(piece) = cover {
                finer.push(Intersection { region, covers: with(piece) });
                continue;
            }
            for piece in &x.pieces {
                // Only a box can follow loops that are not its own.
                if !piece.is_box() || !covers.iter().all(|cover| cover.is_box()) {
                    return Err(NotAffine);
                }
                if let Some(region) = region.clone().clipped(piece)? {
                    finer.push(Intersection { region, covers: with(piece) });
                }
            }
        }
        if finer.len() > MAX_PIECES {
            return Err(NotAffine);
        }
        all = finer;
    }
    Ok(all)
}

impl ArrayBuilder {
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
        let mut operands = self.ready_to_combine(operands).map(|x| self.broadcast(x, &shape));
        if shape.contains(&0) {
            let body = Scope::build(|scope| function(lanes.map(|lane| scope.bits(lane, 1))));
            return Array::whole(&shape, body);
        }
        loop {
            let lead = (0..N)
                .max_by_key(|&i| (operands[i].is_irregular(), operands[i].has_reduction()))
                .unwrap_or(0);
            if let Ok(all) = intersections(&operands, lead) {
                let pieces: Vec<_> = all.into_iter().map(|each| self.fuse(each, &function)).collect();
                let body = &pieces[0].part.body;
                return Array { shape, lane: body[body.root()].lane, pieces };
            }
            let worst =
                (0..N).max_by_key(|&i| (operands[i].is_irregular(), operands[i].pieces.len())).unwrap_or(0);
            operands[worst] = self.ready(operands[worst].clone(), Use::Impossible(Unfused::Misaligned));
        }
    }

    fn fuse<const N: usize>(
        &self,
        Intersection { mut region, covers }: Intersection,
        function: &impl for<'a> Fn([Expr<'a>; N]) -> Expr<'a>,
    ) -> Piece {
        let body = Scope::build(|scope| {
            function(std::array::from_fn(|i| scope.import(&covers[i].following(&region))))
        });
        region.attribute_to(
            covers.iter().flat_map(|cover| cover.provenance.iter().copied()).chain(self.origin),
        );
        Piece { part: Part { body, ..region.part }, ..region }
    }
}
