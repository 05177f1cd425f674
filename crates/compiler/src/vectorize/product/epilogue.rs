//! What surrounds the products of a register tile: the sums' initial values, and all that is computed from the
//! finished sums. Both go through the tile in groups of points.
//!
//! Most of what they read is one constant for each column. The builder would share those between the rows, but only
//! after each had been sought lane by lane. So a group starts from what an earlier one with the same columns found.

use fusenest_kernel::{Lane, Vector};

use super::Multiplication;
use crate::loops::{Id, Node};
use crate::vectorize::assemble::{Lanes, Slots};
use crate::vectorize::evaluate::Site;
use crate::vectorize::points::Points;
use crate::vectorize::store::Writes;
use crate::vectorize::{Vectorizer, Vectors};

pub(super) struct Epilogue<'a> {
    contraction: Multiplication<'a>,
    points: &'a Points,
    group: usize,
    rows: Option<usize>,
    /// Each vector of sums, once it is complete.
    sums: Vec<Option<Vector>>,
    /// The loads that the rows share, as each distinct group of columns has them.
    shared: Vec<Shared>,
}

struct Shared {
    points: Points,
    known: Vec<Option<Lanes>>,
    halves: Vec<(Id, [Vectors; 2])>,
}

impl<'a> Epilogue<'a> {
    pub fn new(
        contraction: Multiplication<'a>,
        points: &'a Points,
        group: usize,
        rows: Option<usize>,
    ) -> Self {
        let sums = vec![None; points.len() / contraction.product.instruction.n];
        Self { contraction, points, group, rows, sums, shared: Vec::new() }
    }

    /// Runs `body` on a site for `points` that knows what other rows have loaded for the same columns.
    fn at<T>(&mut self, points: &Points, body: impl FnOnce(&mut Site) -> T) -> T {
        let (part, rows) = (self.contraction.part, self.rows);
        let found = self.shared.iter().position(|shared| shared.points.agrees_besides(points, rows));
        let (columns, mut site) = match found.map(|index| self.shared.swap_remove(index)) {
            Some(Shared { points: columns, known, halves }) => {
                (columns, Site { part, points, known, halves })
            }
            None => (points.clone(), Site::new(part, points)),
        };
        let result = body(&mut site);
        let is_shared = |id: Id| match &part.body[id].node {
            Node::Load(access) => {
                access.indirections.is_empty() && rows.is_none_or(|dim| access.strides[dim] == 0)
            }
            node => matches!(node, Node::Literal(_)),
        };
        let Site { mut known, mut halves, .. } = site;
        (0..known.len()).filter(|&id| !is_shared(id)).for_each(|id| known[id] = None);
        halves.retain(|&(id, _)| is_shared(id));
        self.shared.push(Shared { points: columns, known, halves });
        result
    }
}

impl Vectorizer<'_> {
    pub(super) fn initial_sums(&mut self, epilogue: &mut Epilogue) -> Vectors {
        let (initial, groups) = (epilogue.contraction.initial, epilogue.points.chunks(epilogue.group));
        groups.flat_map(|points| epilogue.at(&points, |site| self.vectors(site, initial))).collect()
    }

    /// Notes that a vector of sums is complete, and finishes its group if that was the last.
    pub(super) fn finish_sum(&mut self, epilogue: &mut Epilogue, index: usize, sum: Vector) {
        epilogue.sums[index] = Some(sum);
        let (lanes, group) = (epilogue.contraction.product.instruction.n, epilogue.group);
        let first = index * lanes / group * group;
        let own = first..epilogue.points.len().min(first + group);
        if let Some(sums) = epilogue.sums[own.start / lanes..own.end / lanes].iter().copied().collect() {
            self.finish_points(epilogue, &epilogue.points.pick(own), sums);
        }
    }

    /// Finishes just the lanes that hold a result.
    pub(super) fn finish_compacted(&mut self, epilogue: &mut Epilogue, sums: Vectors) {
        let slots = self.slots(&Lanes::Packed(sums), Lane::I32, epilogue.points.len());
        let live = Vec::from_iter((0..slots.len()).filter(|&lane| !epilogue.points.list[lane].is_idle()));
        for lanes in live.chunks(epilogue.group) {
            let sums: Slots = lanes.iter().map(|&lane| slots[lane]).collect();
            let sums = self.pack(&Lanes::Scattered(sums.into()), Lane::I32);
            self.finish_points(epilogue, &epilogue.points.pick(lanes.iter().copied()), sums);
        }
    }

    fn finish_points(&mut self, epilogue: &mut Epilogue, points: &Points, sums: Vectors) {
        let (Multiplication { part, id, .. }, mut writes) = (epilogue.contraction, Writes::new());
        let results = epilogue.at(points, |site| {
            site.known[id] = Some(Lanes::Packed(sums));
            self.evaluate(site, part.body.root())
        });
        self.write(part, &results, points, &mut writes);
        self.flush(&mut writes);
    }
}
