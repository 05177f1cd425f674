//! Computes a body's nodes at a list of points.

use fusenest_kernel::{Address, Binary, Bytes, Lane, Op, Vector, pick};

use super::assemble::{Lanes, Slot, Slots};
use super::points::Points;
use super::{Binding, Vectorizer, Vectors};
use crate::loops::{Access, BufferId, Id, Node, Part, element};

/// A part at some points, with the nodes that have been computed there.
pub(super) struct Site<'a> {
    pub part: &'a Part,
    pub points: &'a Points,
    pub known: Vec<Option<Lanes>>,
    /// The operands of 64-bit products, each for the even lanes and for the odd ones.
    pub halves: Vec<(Id, [Vectors; 2])>,
}

impl<'a> Site<'a> {
    pub fn new(part: &'a Part, points: &'a Points) -> Self {
        Self { part, points, known: vec![None; part.body.terms().len()], halves: Vec::new() }
    }

    pub fn lane(&self, id: Id) -> Lane {
        self.part.body[id].lane
    }
}

impl Vectorizer<'_> {
    pub(super) fn evaluate(&mut self, site: &mut Site, id: Id) -> Lanes {
        self.known(site, id).clone()
    }

    pub(super) fn vectors(&mut self, site: &mut Site, id: Id) -> Vectors {
        let lane = site.lane(id);
        let lanes = self.known(site, id);
        self.pack(lanes, lane)
    }

    fn known<'s>(&mut self, site: &'s mut Site, id: Id) -> &'s Lanes {
        let lanes = site.known[id].take().unwrap_or_else(|| self.compute(site, id));
        site.known[id].insert(lanes)
    }

    fn each<const N: usize>(
        &mut self,
        site: &mut Site,
        operands: [Id; N],
        mut compute: impl FnMut(&mut Self, [Vector; N]) -> Vector,
    ) -> Lanes {
        let operands = operands.map(|id| self.vectors(site, id));
        Lanes::Packed(
            (0..operands[0].len()).map(|i| compute(self, std::array::from_fn(|n| operands[n][i]))).collect(),
        )
    }

    fn compute(&mut self, site: &mut Site, id: Id) -> Lanes {
        let (body, lane) = (&site.part.body, site.lane(id));
        match body[id].node {
            Node::Literal(bits) => Lanes::Packed(
                smallvec::smallvec![self.splat(lane, bits); site.points.len().div_ceil(self.lanes(lane))],
            ),
            Node::Load(ref access) => self.load(site.part, access, lane, site.points),
            Node::Store(_, x) | Node::Bits(x) => self.evaluate(site, x),
            Node::Unary(op, x) => self.each(site, [x], |this, [x]| this.op(Op::Unary(op, lane, x))),
            Node::Binary(op, a, b) => {
                let lane = site.lane(a);
                self.each(site, [a, b], |this, [a, b]| this.op(Op::Binary(op, lane, a, b)))
            }
            Node::Shift(x, by) => self.each(site, [x], |this, [x]| this.op(Op::Shift(lane, x, by))),
            Node::HighestBit(x) => self.each(site, [x], |this, [x]| this.highest_bit(x)),
            Node::MulAdd(a, b, c) => {
                self.each(site, [a, b, c], |this, [a, b, c]| this.op(Op::MulAdd(lane, a, b, c)))
            }
            Node::Select(mask, a, b) => {
                self.each(site, [mask, a, b], |this, [mask, a, b]| this.op(Op::Select(lane, mask, a, b)))
            }
            Node::Convert(x) => self.convert(site, x, lane),
            Node::Clamp(x, bounds) => self.clamp(site, x, bounds, lane),
            Node::Translate(table, x) => self.translate(site, table, x),
            Node::Lookup { table, entries, stride, index } => {
                let table = Address { pointer: self.bind(Binding::Lookup(table)), offset: 0 };
                self.each(site, [index], |this, [index]| {
                    this.op(Op::Gather { table, entries, stride, index })
                })
            }
            Node::Check(mask, fault, x) => {
                let lanes = self.evaluate(site, mask);
                let slots = self.slots(&lanes, site.lane(mask), site.points.len());
                let live = slots
                    .iter()
                    .zip(&site.points.list)
                    .map(|(&slot, point)| if point.is_idle() { Slot::Zero } else { slot });
                let mut live: Slots = live.collect();
                live.resize(live.len().next_multiple_of(self.lanes(site.lane(mask))), Slot::Zero);
                for mask in self.pack(&Lanes::Scattered(live.into()), site.lane(mask)) {
                    self.builder.check(mask, fault);
                }
                self.evaluate(site, x)
            }
            Node::MulAddShift { x, factor, addend, shift } => {
                self.mul_add_shift(site, [x, factor, addend], shift)
            }
            Node::Reduce(ref reduction, op, term) => self.reduce(site, reduction, op, term),
            Node::Rescale(..) | Node::Contract(..) => {
                unreachable!(
                    "formulas replace every rescale, and a contraction is computed before its consumers"
                )
            }
        }
    }

    pub(super) fn load(&mut self, part: &Part, access: &Access, lane: Lane, points: &Points) -> Lanes {
        if let Some(vectors) = self.tabulated(access, lane, points) {
            return Lanes::Packed(vectors);
        }
        let base = self.address(&part.body, access, lane);
        if let Some(vectors) = self.transposed(base, access, lane, points) {
            return Lanes::Packed(vectors);
        }
        Lanes::Scattered(points.offsets(access).map(|offset| Slot::element(base, lane, offset)).collect())
    }

    /// Looks up the low seven bits in both halves of the table at once, a row of 16 at a time. An index
    /// turns negative, and so gives zeros, once the rows have passed it.
    fn translate(&mut self, site: &mut Site, table: BufferId, x: Id) -> Lanes {
        if self.target.byte_tables {
            let table = Address { pointer: self.bind(Binding::Lookup(table)), offset: 0 };
            return self.each(site, [x], |this, [x]| this.op(Op::Translate(table, x)));
        }
        let rows = self.swizzle_tables(table);
        let [low_bits, row] = [0x7f, 16].map(|bits| self.splat(Lane::I8, bits));
        self.each(site, [x], |this, [x]| {
            let mut index = this.op(Op::Binary(Binary::And, Lane::I8, x, low_bits));
            let mut halves = [0, 8].map(|first| this.op(Op::Swizzle(rows[first], index)));
            for i in 1..8 {
                index = this.op(Op::Binary(Binary::Sub, Lane::I8, index, row));
                halves = [0, 1].map(|half| {
                    let change = this.op(Op::Swizzle(rows[8 * half + i], index));
                    this.op(Op::Binary(Binary::Xor, Lane::I8, halves[half], change))
                });
            }
            this.op(Op::Select(Lane::I8, x, halves[1], halves[0]))
        })
    }

    /// The 16 tables whose entries, taken in turn, flip a byte to its translation.
    fn swizzle_tables(&mut self, table: BufferId) -> [Vector; 16] {
        let bytes = self.buffers.contents(table).unwrap_or_default();
        let entry = |row: usize, i: usize| element(bytes, Lane::U8, 16 * row + i % 16) as u8;
        std::array::from_fn(|row| {
            self.builder.literal(std::array::from_fn(|i| {
                entry(row, i) ^ if row % 8 == 0 { 0 } else { entry(row - 1, i) }
            }))
        })
    }

    /// A node at the even points and at the odd ones, each in a 64-bit lane or at its start.
    fn halves(&mut self, site: &mut Site, id: Id) -> [Vectors; 2] {
        if let Some((_, known)) = site.halves.iter().find(|(known, _)| *known == id) {
            return known.clone();
        }
        let (count, step) =
            (site.points.len().next_multiple_of(self.lanes(Lane::I32)), site.lane(id).size() / 4);
        let halves = [0, 1].map(|parity| {
            let points = site.points.pick((0..count).step_by(step).map(|i| i | parity));
            self.vectors(&mut Site::new(site.part, &points), id)
        });
        site.halves.push((id, halves.clone()));
        halves
    }

    /// Multiplies the even lanes and the odd ones apart, since the products take twice the room.
    fn mul_add_shift(&mut self, site: &mut Site, [x, factor, addend]: [Id; 3], shift: u8) -> Lanes {
        let (width, xs) = (self.target.width, self.vectors(site, x));
        let [factors, addends] = [factor, addend].map(|id| self.halves(site, id));
        // A shift by 32 leaves the results in the high words, where the last shuffle finds them. Any other moves
        // each to its own word first.
        let (high, shifts) = if shift == 32 { (1, [0, 0]) } else { (0, [-(shift as i8), 32 - shift as i8]) };
        let spread = self.builder.pattern(word_mask(width, |word| word | 1));
        let join = word_mask(width, |word| (word | high) + word % 2 * (pick::SECOND / 4));
        let join = self.builder.pattern(join);
        let result = |(i, x): (usize, Vector)| {
            let x_odd = self.op(Op::Shuffle(x, x, spread));
            let [even, odd] = [(0, x), (1, x_odd)].map(|(parity, x)| {
                let product = self.op(Op::Binary(Binary::MulEven, Lane::I32, x, factors[parity][i]));
                let sum = self.op(Op::Binary(Binary::Add, Lane::I64, product, addends[parity][i]));
                if shifts[parity] == 0 { sum } else { self.op(Op::Shift(Lane::U64, sum, shifts[parity])) }
            });
            self.op(Op::Shuffle(even, odd, join))
        };
        Lanes::Packed(xs.into_iter().enumerate().map(result).collect())
    }
}

/// The mask that takes each word of a vector of `width` bytes from the word that `source` gives for it.
fn word_mask(width: usize, source: impl Fn(u8) -> u8) -> Bytes {
    let mut mask = [pick::ANY; _];
    for (word, entries) in (0..).zip(mask[..width].as_chunks_mut().0) {
        *entries = [0, 1, 2, 3].map(|byte| 4 * source(word) + byte);
    }
    mask
}
