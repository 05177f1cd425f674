//! Scalar expressions, as lists of nodes in which each follows its operands.

use std::mem::discriminant;

use fusenest_kernel::{Binary, Fault, Lane, Unary};
use smallvec::{SmallVec, smallvec};

use super::{Access, BufferId, Extents, Interval, Scaling};

/// A node's place in its body.
pub(crate) type Id = usize;

/// Loops that fold many values into one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduction {
    pub extents: Extents,
    /// What the fold starts from.
    pub initial: Id,
    /// Whether floats must be taken in order and each product rounded, as the interpreter does.
    pub in_order: bool,
    /// What makes floats of a contraction's integers.
    pub scaling: Option<Scaling>,
}

/// One step of an expression. The operations mean what they do in kernels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    /// An integer, or the bits of a float.
    Literal(i64),
    Load(Access),
    /// Only the root of a nest's body is one.
    Store(Access, Id),
    Unary(Unary, Id),
    Binary(Binary, Id, Id),
    Shift(Id, i8),
    /// The index of the highest bit of a positive `I32`.
    HighestBit(Id),
    MulAdd(Id, Id, Id),
    Select(Id, Id, Id),
    /// To the node's type. Integers wrap.
    Convert(Id),
    /// The same bits in the node's type.
    Bits(Id),
    /// An integer, limited to a range that fits the node's type.
    Clamp(Id, Interval),
    /// An entry of a constant table of 256 bytes, by an 8-bit index.
    Translate(BufferId, Id),
    /// The word at `stride · (index mod entries)` in a constant table.
    Lookup {
        table: BufferId,
        entries: u32,
        stride: u8,
        index: Id,
    },
    /// The last operand, unless the first is not zero: then the run fails.
    Check(Id, Fault, Id),
    /// An `I32` times a fixed-point multiplier, rounded twice. The multiplier is a literal or a load
    /// of a constant: an `I64` with the mantissa above the exponent.
    Rescale(Id, Id),
    /// The low word of `(x · factor + addend) >> shift` in 64 bits, where `shift` is 31 or 32. The
    /// factor and the addend are literals or loads.
    MulAddShift {
        x: Id,
        factor: Id,
        addend: Id,
        shift: u8,
    },
    /// Folds the values of a term, each as the first operand of the operation.
    Reduce(Reduction, Binary, Id),
    /// Adds up the products of two loads, each less its zero point. The zero points are `I32` values that
    /// the reduction's loops do not move. The second is a literal, and those of floats are 0.
    Contract(Reduction, Id, Id, [Id; 2]),
}

impl Node {
    /// Calls `visit` on each operand.
    pub fn for_each_operand(&mut self, mut visit: impl FnMut(&mut Id)) {
        if let Self::Load(access) | Self::Store(access, _) = self {
            access.indirections.iter_mut().for_each(|by| visit(&mut by.index));
        }
        match self {
            Self::Literal(_) | Self::Load(_) => {}
            Self::Unary(_, a) | Self::Shift(a, _) | Self::Convert(a) | Self::Bits(a) | Self::Clamp(a, _) => {
                visit(a)
            }
            Self::Store(_, a)
            | Self::HighestBit(a)
            | Self::Translate(_, a)
            | Self::Lookup { index: a, .. } => visit(a),
            Self::Binary(_, a, b) | Self::Check(a, _, b) | Self::Rescale(a, b) => {
                [a, b].into_iter().for_each(visit)
            }
            Self::MulAdd(a, b, c) | Self::Select(a, b, c) => [a, b, c].into_iter().for_each(visit),
            Self::MulAddShift { x, factor, addend, .. } => [x, factor, addend].into_iter().for_each(visit),
            Self::Reduce(reduction, _, term) => [&mut reduction.initial, term].into_iter().for_each(visit),
            Self::Contract(reduction, a, b, [a_zero, b_zero]) => {
                let scaling = reduction.scaling.iter_mut().flat_map(Scaling::operands_mut);
                [&mut reduction.initial, a, b, a_zero, b_zero].into_iter().chain(scaling).for_each(visit);
            }
        }
    }

    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) | Self::Store(access, _) => Some(access),
            _ => None,
        }
    }

    /// About how many simple operations it is worth, leaving out the loops of a reduction.
    fn cost(&self) -> usize {
        match self {
            Self::Literal(_) | Self::Load(_) | Self::Bits(_) | Self::Reduce(..) | Self::Contract(..) => 0,
            Self::Binary(Binary::Div, ..) | Self::Unary(Unary::Sqrt, _) => 16,
            Self::Binary(Binary::MulRoundHigh, ..) | Self::MulAddShift { .. } => 8,
            Self::HighestBit(_) => 6,
            Self::Rescale(..) => 9,
            Self::Translate(..) => 40,
            Self::Lookup { .. } => 32,
            _ => 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub range: Interval,
    pub lane: Lane,
    pub node: Node,
}

/// An expression. Equal nodes are shared, and the last one is the root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Body {
    terms: Vec<Term>,
}

impl std::ops::Index<Id> for Body {
    type Output = Term;

    fn index(&self, id: Id) -> &Term {
        &self.terms[id]
    }
}

impl Body {
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn root(&self) -> Id {
        self.terms.len() - 1
    }

    /// Takes the nodes of `other` as they are, if it has none of its own yet.
    pub(super) fn start_from(&mut self, other: &Self) -> bool {
        let is_empty = self.terms.is_empty();
        if is_empty {
            self.terms.reserve(other.terms.len() + 4);
            self.terms.extend_from_slice(&other.terms);
        }
        is_empty
    }

    pub(super) fn push(&mut self, term: Term) -> Id {
        let is_same = |known: &Term| discriminant(&known.node) == discriminant(&term.node) && *known == term;
        self.terms.iter().rposition(is_same).unwrap_or_else(|| {
            self.terms.push(term);
            self.root()
        })
    }

    /// Only what `root` needs.
    pub(super) fn pruned(mut self, root: Id) -> Self {
        self.terms.truncate(root + 1);
        // For each term that is needed: at first any place, and then its new one.
        let mut places: SmallVec<[Option<Id>; 32]> = smallvec![None; root + 1];
        places[root] = Some(root);
        for id in (0..=root).rev() {
            if places[id].is_some() {
                self.terms[id].node.for_each_operand(|operand| places[*operand] = Some(*operand));
            }
        }
        if places.contains(&None) {
            places.iter_mut().flatten().enumerate().for_each(|(new, place)| *place = new);
            let mut kept = places.iter().map(Option::is_some);
            self.terms.retain_mut(|term| {
                term.node.for_each_operand(|operand| *operand = places[*operand].unwrap_or(*operand));
                kept.next() == Some(true)
            });
        }
        self
    }

    /// Forgets all about the ranges but which bounds of a clamp or a conversion they keep to, which is all that a kernel
    /// depends on. Layers that differ only in their weights then have equal bodies.
    pub fn forget_ranges(&mut self) {
        let forget = |term: &mut Term| std::mem::replace(&mut term.range, Interval::of(term.lane));
        let known: SmallVec<[Interval; 32]> = self.terms.iter_mut().map(forget).collect();
        for id in 0..self.terms.len() {
            let (x, bounds) = match self[id].node {
                Node::Clamp(x, bounds) => (x, bounds),
                Node::Convert(x) => (x, Interval::of(self[id].lane)),
                _ => continue,
            };
            let range = &mut self.terms[x].range;
            if known[x].low >= bounds.low {
                range.low = range.low.max(bounds.low);
            }
            if known[x].high <= bounds.high {
                range.high = range.high.min(bounds.high);
            }
        }
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.terms.iter().filter_map(|term| term.node.access())
    }

    /// Each access, with the type of its elements.
    pub fn accesses_mut(&mut self) -> impl Iterator<Item = (&mut Access, Lane)> {
        self.terms.iter_mut().filter_map(|term| match &mut term.node {
            Node::Load(access) | Node::Store(access, _) => Some((access, term.lane)),
            _ => None,
        })
    }

    /// Whether a loop moves an index that comes from data, so that each of its iterations has an address of its own.
    pub fn moves_an_index(&self, dim: usize) -> bool {
        let indirections = self.accesses().flat_map(|access| &access.indirections);
        indirections.filter_map(|by| self[by.index].node.access()).any(|index| index.stride(dim) != 0)
    }

    /// Whether it checks a value or an index.
    pub fn can_fail(&self) -> bool {
        self.is_indexed() || self.terms.iter().any(|term| matches!(term.node, Node::Check(..)))
    }

    pub fn reduction(&self) -> Option<&Reduction> {
        self.terms.iter().find_map(|term| match &term.node {
            Node::Reduce(reduction, ..) | Node::Contract(reduction, ..) => Some(reduction),
            _ => None,
        })
    }

    pub(super) fn reduction_mut(&mut self) -> Option<&mut Reduction> {
        self.terms.iter_mut().find_map(|term| match &mut term.node {
            Node::Reduce(reduction, ..) | Node::Contract(reduction, ..) => Some(reduction),
            _ => None,
        })
    }

    pub fn scaling(&self) -> Option<Scaling> {
        self.reduction()?.scaling
    }

    /// Whether its contraction has a scale for each run, so that the loops of its sum must stay as they are.
    pub fn scales_runs(&self) -> bool {
        matches!(self.scaling(), Some(Scaling::Runs { .. }))
    }

    /// The loops of its reduction, if it has one.
    pub fn inner_extents(&self) -> &[usize] {
        self.reduction().map_or(&[], |reduction| &reduction.extents)
    }

    /// The contraction's node, and the loads that it multiplies.
    pub fn contraction(&self) -> Option<(Id, [&Access; 2])> {
        self.terms.iter().enumerate().find_map(|(id, term)| match term.node {
            Node::Contract(_, a, b, _) => Some((id, [self[a].node.access()?, self[b].node.access()?])),
            _ => None,
        })
    }

    /// The types of the loads that its contraction multiplies.
    pub fn factor_lanes(&self) -> Option<[Lane; 2]> {
        self.terms.iter().find_map(|term| match term.node {
            Node::Contract(_, a, b, _) => Some([self[a].lane, self[b].lane]),
            _ => None,
        })
    }

    /// Its contraction's zero points, each if it is a literal.
    pub fn zero_points(&self) -> [Option<i64>; 2] {
        let literal = |id: Id| match self[id].node {
            Node::Literal(value) => Some(value),
            _ => None,
        };
        let zeros = self.terms.iter().find_map(|term| match term.node {
            Node::Contract(.., zeros) => Some(zeros.map(literal)),
            _ => None,
        });
        zeros.unwrap_or([Some(0); 2])
    }

    /// Whether any address comes from data.
    pub fn is_indexed(&self) -> bool {
        self.accesses().any(|access| !access.indirections.is_empty())
    }

    /// Whether it only moves data.
    pub fn is_copy(&self) -> bool {
        self.terms.iter().all(|term| {
            matches!(term.node, Node::Literal(_) | Node::Load(_) | Node::Store(..) | Node::Bits(_))
        })
    }

    /// The work of one point, without a contraction's products: its operations, each weighted by the
    /// bytes of its result.
    pub fn cost(&self) -> usize {
        let repeats =
            self.inner_extents().iter().fold(1, |count: usize, &extent| count.saturating_mul(extent));
        let cost = |term: &Term| match term.node {
            Node::Reduce(..) => repeats.saturating_mul(3 * term.lane.size()),
            Node::Store(..) => 4 * term.lane.size(),
            _ => term.node.cost() * term.lane.size(),
        };
        self.terms.iter().map(cost).fold(0, usize::saturating_add)
    }
}
