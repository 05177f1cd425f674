//! Builds bodies with Rust's operators, simplifying and tracking ranges on the way.

use std::cell::RefCell;
use std::ops;

use fusenest_graph::fixed::Multiplier;
use fusenest_kernel::{Binary, Fault, Lane, Unary};

use super::body::Term;
use super::interval::wrap;
use super::{Access, Body, BufferId, Extents, Id, Interval, Node, Reduction};

/// A body under construction.
#[derive(Default)]
pub(crate) struct Scope(RefCell<Body>);

impl Scope {
    /// The body of whatever `build` returns.
    pub fn build(build: impl for<'a> FnOnce(&'a Scope) -> Expr<'a>) -> Body {
        let scope = Self::default();
        let root = build(&scope).id;
        scope.0.into_inner().pruned(root)
    }

    pub fn node(&self, node: Node, lane: Lane, range: Interval) -> Expr<'_> {
        Expr { scope: self, id: self.0.borrow_mut().push(Term { node, lane, range }) }
    }

    /// A node that can take any value of its type.
    pub fn any(&self, node: Node, lane: Lane) -> Expr<'_> {
        self.node(node, lane, Interval::of(lane))
    }

    /// An integer, or the bits of a float.
    pub fn bits(&self, lane: Lane, bits: i64) -> Expr<'_> {
        let value = wrap(lane, bits);
        self.node(Node::Literal(value), lane, Interval::new(value, value))
    }

    pub fn int(&self, lane: Lane, value: i64) -> Expr<'_> {
        if lane.is_float() { self.float(lane, value as f64) } else { self.bits(lane, value) }
    }

    pub fn float(&self, lane: Lane, value: f64) -> Expr<'_> {
        self.bits(
            lane,
            if lane == Lane::F32 { (value as f32).to_bits().into() } else { value.to_bits() as i64 },
        )
    }

    pub fn load(&self, lane: Lane, access: Access) -> Expr<'_> {
        self.any(Node::Load(access), lane)
    }

    /// The root of another body.
    pub fn import(&self, body: &Body) -> Expr<'_> {
        let is_first = self.0.borrow_mut().start_from(body);
        if is_first { Expr { scope: self, id: body.root() } } else { self.rewrite(body, |copy| copy) }
    }

    /// The root of another body, with each node's copy replaced by what `replace` makes of it.
    pub fn rewrite<'a>(&'a self, body: &Body, mut replace: impl FnMut(Expr<'a>) -> Expr<'a>) -> Expr<'a> {
        let mut moved: Vec<Id> = Vec::with_capacity(body.terms().len());
        for Term { node, lane, range } in body.terms() {
            let mut node = node.clone();
            node.for_each_operand(|operand| *operand = moved[*operand]);
            moved.push(replace(self.node(node, *lane, *range)).id);
        }
        Expr { scope: self, id: moved[body.root()] }
    }
}

/// A node of a body under construction.
#[derive(Clone, Copy)]
pub(crate) struct Expr<'a> {
    pub scope: &'a Scope,
    pub id: Id,
}

/// An expression, or a number that takes the type of the expression that it meets.
pub(crate) trait Operand<'a>: Copy {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

macro_rules! numbers {
    ($($number:ty => $literal:ident),*) => {$(
        impl<'a> Operand<'a> for $number {
            fn beside(self, other: Expr<'a>) -> Expr<'a> {
                other.scope.$literal(other.lane(), self.into())
            }
        }
    )*};
}

numbers!(i32 => int, i64 => int, f32 => float, f64 => float);

macro_rules! operators {
    ($($trait:ident::$method:ident => $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add::add => Add, Sub::sub => Sub, Mul::mul => Mul, Div::div => Div);
operators!(BitAnd::bitand => And, BitOr::bitor => Or, BitXor::bitxor => Xor);

impl ops::Shl<u32> for Expr<'_> {
    type Output = Self;

    fn shl(self, by: u32) -> Self {
        self.shift(by as i8)
    }
}

impl ops::Shr<u32> for Expr<'_> {
    type Output = Self;

    fn shr(self, by: u32) -> Self {
        self.shift(-(by as i8))
    }
}

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.lane().is_float() { self ^ -0.0 } else { self.like(0) - self }
    }
}

/// Whether `x` is a power of two, and its inverse as normal as it is.
fn has_exact_inverse(x: f32) -> bool {
    x.is_normal() && x.recip().is_normal() && x.to_bits().trailing_zeros() >= f32::MANTISSA_DIGITS - 1
}

impl<'a> Expr<'a> {
    pub fn node(self) -> Node {
        self.scope.0.borrow()[self.id].node.clone()
    }

    pub fn lane(self) -> Lane {
        self.scope.0.borrow()[self.id].lane
    }

    pub fn range(self) -> Interval {
        self.scope.0.borrow()[self.id].range
    }

    /// Another node of the same body.
    pub fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    pub fn literal(self) -> Option<i64> {
        match self.scope.0.borrow()[self.id].node {
            Node::Literal(value) => Some(value),
            _ => None,
        }
    }

    /// A number of the same type.
    pub fn like(self, value: impl Operand<'a>) -> Self {
        value.beside(self)
    }

    /// The same, known to lie in `range`.
    pub fn within(self, range: Interval) -> Self {
        self.scope.node(self.node(), self.lane(), range)
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Self {
        let (other, lane) = (other.beside(self), self.lane());
        debug_assert_eq!(lane, other.lane(), "the operands of {op:?}");
        let is_comparison = matches!(op, Binary::Equal | Binary::Less | Binary::LessEqual);
        let (a, b) = (self.range(), other.range());
        let range = Interval::combine(op, lane, a, b);
        match (op, other.literal()) {
            (Binary::Div, Some(bits))
                if lane == Lane::F32 && has_exact_inverse(f32::from_bits(bits as u32)) =>
            {
                return self * f32::from_bits(bits as u32).recip();
            }
            _ if lane.is_float() => {}
            (Binary::Add | Binary::Sub | Binary::Or | Binary::Xor, Some(0)) | (Binary::Mul, Some(1)) => {
                return self;
            }
            (Binary::Min, _) if a.high <= b.low => return self,
            (Binary::Max, _) if a.low >= b.high => return self,
            _ if range.low == range.high => return self.scope.bits(lane, range.low),
            _ => {}
        }
        self.scope.node(
            Node::Binary(op, self.id, other.id),
            if is_comparison { lane.signed() } else { lane },
            range,
        )
    }

    pub fn unary(self, op: Unary) -> Self {
        self.scope.any(Node::Unary(op, self.id), self.lane())
    }

    fn shift(self, by: i8) -> Self {
        let shifted = self.range().ends().map(|end| if by < 0 { end >> -by } else { end << by });
        let range = if self.lane() == Lane::U64 {
            Interval::of(Lane::U64)
        } else {
            Interval::spanning(self.lane(), shifted)
        };
        if by == 0 { self } else { self.scope.node(Node::Shift(self.id, by), self.lane(), range) }
    }

    /// `self < other ? self : other`.
    pub fn min(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Min, other)
    }

    /// `self > other ? self : other`.
    pub fn max(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Max, other)
    }

    pub fn lt(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Less, other)
    }

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        other.beside(self).lt(self)
    }

    pub fn le(self, other: impl Operand<'a>) -> Self {
        if self.lane().is_float() { self.binary(Binary::LessEqual, other) } else { self.gt(other) ^ -1 }
    }

    pub fn ge(self, other: impl Operand<'a>) -> Self {
        other.beside(self).le(self)
    }

    pub fn eq(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Equal, other)
    }

    /// `yes` where `self` is negative, as a true comparison is, and else `no`.
    pub fn select(self, yes: Self, no: impl Operand<'a>) -> Self {
        let (no, lane) = (no.beside(yes), yes.lane());
        let mask = if self.lane().size() == lane.size() { self } else { self.cast(lane.signed()) };
        let range = Interval::spanning(lane, [yes.range().ends(), no.range().ends()].concat());
        self.scope.node(Node::Select(mask.id, yes.id, no.id), lane, range)
    }

    pub fn abs(self) -> Self {
        let lane = self.lane();
        if lane.is_float() {
            self & self.scope.bits(lane, Interval::of(lane.signed()).high)
        } else {
            self.max(-self)
        }
    }

    /// `self · factor + addend` in floats, rounded once.
    pub fn mul_add(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        self.scope.any(Node::MulAdd(self.id, factor.beside(self).id, addend.beside(self).id), self.lane())
    }

    /// `(self · other + 2^30) >> 31`.
    pub fn mul_round_high(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::MulRoundHigh, other)
    }

    /// The same bits as another type of the same size.
    pub fn bits_as(self, lane: Lane) -> Self {
        match self.literal() {
            _ if lane == self.lane() => self,
            Some(bits) => self.scope.bits(lane, bits),
            None => self.scope.any(Node::Bits(self.id), lane),
        }
    }

    /// Integers wrap. A float is truncated, and gives anything if it does not fit.
    pub fn cast(self, to: Lane) -> Self {
        let (from, range) = (self.lane(), self.range());
        let is_word = |lane: Lane| matches!(lane, Lane::I32 | Lane::I64);
        let via = |lane: Lane| self.cast(lane).cast(to);
        match (from.is_float(), to.is_float(), self.node()) {
            _ if from == to => self,
            (false, _, Node::Literal(value)) if to != Lane::F32 || range.fits(Lane::I32) => {
                self.scope.int(to, value)
            }
            (false, true, _) if from != Lane::I32 && range.fits(Lane::I32) => via(Lane::I32),
            (false, true, _) if !is_word(from) => via(Lane::I64),
            (false, true, _) if (from, to) == (Lane::I64, Lane::F32) && range.magnitude() < 1 << 53 => {
                via(Lane::F64)
            }
            (true, false, _) if !is_word(to) => via(if to == Lane::U32 { Lane::I64 } else { Lane::I32 }),
            (false, false, Node::Clamp(x, bounds)) if bounds.fits(to) => self.at(x).saturate(to, bounds),
            (false, false, Node::Convert(x))
                if !self.at(x).lane().is_float() && self.at(x).range().fits(from) =>
            {
                self.at(x).cast(to)
            }
            (false, false, _) if range.fits(to) => self.scope.node(Node::Convert(self.id), to, range),
            _ => self.scope.any(Node::Convert(self.id), to),
        }
    }

    /// An integer, limited to `bounds`, as a type that holds them.
    pub fn saturate(self, to: Lane, bounds: Interval) -> Self {
        let range = self.range().clamped(bounds);
        match self.node() {
            _ if range.low == range.high => self.scope.bits(to, range.low),
            Node::Clamp(x, inner) => self.at(x).saturate(to, inner.clamped(bounds)),
            Node::Convert(x) if !self.at(x).lane().is_float() && self.at(x).range().fits(self.lane()) => {
                self.at(x).saturate(to, bounds)
            }
            _ if bounds.contains(self.range()) => self.cast(to),
            _ => self.scope.node(Node::Clamp(self.id, bounds), to, range),
        }
    }

    /// An `I32` times `multiplier`, rounded twice.
    pub fn rescale(self, multiplier: Multiplier) -> Self {
        self.rescale_by(self.scope.bits(Lane::I64, Self::packed(multiplier)))
            .within(self.range().rescaled(multiplier))
    }

    /// The same, by a load of [`packed`](Self::packed) multipliers.
    pub fn rescale_by(self, multipliers: Self) -> Self {
        self.scope.any(Node::Rescale(self.id, multipliers.id), Lane::I32)
    }

    pub fn packed(multiplier: Multiplier) -> i64 {
        i64::from(multiplier.mantissa) << 32 | i64::from(multiplier.exponent as u32)
    }

    pub fn unpacked(bits: i64) -> Multiplier {
        Multiplier { mantissa: (bits >> 32) as i32, exponent: bits as i32 }
    }

    /// The entry of a constant table of `entries` elements at `self` modulo their number.
    pub fn lookup(self, table: BufferId, entries: u32, lane: Lane) -> Self {
        if (self.lane().size(), lane.size(), entries) == (1, 1, 256) {
            return self.scope.any(Node::Translate(table, self.id), lane);
        }
        let lookup =
            Node::Lookup { table, entries, stride: lane.size() as u8, index: self.cast(Lane::I32).id };
        let (word, unused) = (self.scope.any(lookup, Lane::I32), 32 - lane.bits());
        match unused {
            0 => word.bits_as(lane),
            _ if lane.is_unsigned() => (word & Interval::of(lane).high).cast(lane),
            _ => (word << unused >> unused).cast(lane),
        }
    }

    /// The same, but the run fails wherever `mask` is set.
    pub fn unless(self, mask: Self, fault: Fault) -> Self {
        self.scope.node(Node::Check(mask.id, fault, self.id), self.lane(), self.range())
    }

    /// Folds `self` over loops whose strides its loads have as `inner` ones.
    pub fn reduce(self, op: Binary, extents: &[usize], initial: Self, in_order: bool) -> Self {
        let reduction =
            Reduction { extents: Extents::from_slice(extents), initial: initial.id, in_order, scaling: None };
        let count = extents.iter().fold(1, |count: i128, &extent| count.saturating_mul(extent as i128));
        let ends = [0, 1].map(|end| (self.range().ends()[end], initial.range().ends()[end]));
        let range = match op {
            Binary::Add => Interval::spanning(
                self.lane(),
                ends.map(|(term, first)| term.saturating_mul(count).saturating_add(first)),
            ),
            Binary::Min | Binary::Max => Interval::combine(op, self.lane(), self.range(), initial.range()),
            _ => Interval::of(self.lane()),
        };
        self.scope.node(Node::Reduce(reduction, op, self.id), self.lane(), range)
    }

    pub fn store(self, access: Access) -> Self {
        self.scope.any(Node::Store(access, self.id), self.lane())
    }
}
