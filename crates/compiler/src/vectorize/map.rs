//! Nests without a contraction: their innermost loops are flattened into the lanes.

use super::evaluate::Site;
use super::points::Points;
use super::store::Writes;
use super::{Vectorizer, Vectors, transpose};
use crate::loops::{Node, Part};

/// Rows of fewer bytes are interleaved with those of the other parts before they are stored.
const SHORT_ROW: usize = 16;

impl Vectorizer<'_> {
    pub(super) fn map(&mut self, parts: &[Part]) {
        let shared = parts[0].extents.len() - usize::from(parts.len() > 1);
        let group = parts.iter().map(|part| self.group(part)).max().unwrap_or(1);
        let across = transpose::across(&parts[0]).filter(|_| parts.len() == 1);
        let tile = match across {
            Some((dim, rows)) => (0..shared)
                .map(|own| {
                    if own == dim {
                        rows
                    } else if own + 1 == shared {
                        group
                    } else {
                        1
                    }
                })
                .collect(),
            None => self.map_tile(parts, shared, group),
        };
        let loops: Vec<_> = (0..shared).map(|dim| (dim, (parts[0].extents[dim], tile[dim]))).collect();
        self.nested_tiles(&loops, &mut tile.clone(), Vectors::new(), &mut |this, sizes, carried| {
            let mut writes = Writes::new();
            for part in parts {
                let tile = match across {
                    Some((dim, _)) => {
                        Points::tile([(dim, sizes[dim])]).times(shared - 1, sizes[shared - 1], group)
                    }
                    None => Points::tile(sizes.iter().chain(&part.extents[shared..]).copied().enumerate()),
                };
                let row = part.extents.last().unwrap_or(&1) * part.body[part.body.root()].lane.size();
                for points in tile.chunks(group) {
                    let lanes = this.evaluate(&mut Site::new(part, &points), part.body.root());
                    this.write(part, &lanes, &points, &mut writes);
                    if !part.body.is_copy() && (parts.len() == 1 || row >= SHORT_ROW) {
                        this.flush(&mut writes);
                    }
                }
            }
            this.flush(&mut writes);
            carried
        });
    }

    /// How many points are computed together: a vector of the narrowest type, and for a reduction
    /// enough accumulators to hide the latency of each.
    fn group(&self, part: &Part) -> usize {
        let terms = part.body.terms().iter();
        let lanes = terms.clone().map(|term| self.lanes(term.lane)).max().unwrap_or(1);
        match terms.clone().find(|term| matches!(term.node, Node::Reduce(..))) {
            Some(_) if part.body.reduction().is_some_and(|reduction| reduction.partials.is_some()) => {
                self.target.registers / 2
            }
            Some(sum) => lanes.max(4 * self.lanes(sum.lane)),
            None => lanes,
        }
    }
}
