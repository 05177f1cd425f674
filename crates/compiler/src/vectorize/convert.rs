//! Changes the type of lanes, which also changes how many fit in a vector.

use fusenest_kernel::{BLOCK, Binary, Lane, Load, Op, Vector};

use super::assemble::{Lanes, Slot, Slots, run};
use super::evaluate::Site;
use super::points::Point;
use super::{Vectorizer, Vectors};
use crate::loops::{Id, Interval};

impl Vectorizer<'_> {
    pub(super) fn convert(&mut self, site: &mut Site, x: Id, to: Lane) -> Lanes {
        let (from, count) = (site.lane(x), site.points.len());
        if !from.is_float() && !to.is_float() {
            if can_saturate(from, to) && site.part.body[x].range.fits(to) {
                return self.clamp(site, x, Interval::of(to), to);
            }
            let lanes = self.evaluate(site, x);
            return self.resize(&lanes, from, to, count);
        }
        let lanes = self.evaluate(site, x);
        let slots = self.slots(&lanes, from, count);
        let at_once = self.lanes(from).min(self.lanes(to));
        let mut converted = Slots::new();
        for slots in slots.chunks(at_once) {
            let source = self.assemble(slots, from.size());
            let vector = self.op(Op::Convert(from, to, source));
            converted.extend((0..slots.len()).map(|i| Slot::Register(vector, (i * to.size()) as u8)));
        }
        Lanes::Scattered(converted.into())
    }

    /// The index of the highest bit of positive words, which is the exponent of their floats.
    pub(super) fn highest_bit(&mut self, x: Vector) -> Vector {
        const FRACTION_BITS: i8 = 23;
        const EXPONENT_BIAS: i64 = 127;
        // Without two adjacent ones at the top, the conversion cannot round up to the next power.
        let (half, ones) = (self.op(Op::Shift(Lane::I32, x, -1)), self.splat(Lane::I32, -1));
        let mask = self.op(Op::Binary(Binary::Xor, Lane::I32, half, ones));
        let sparse = self.op(Op::Binary(Binary::And, Lane::I32, x, mask));
        let float = self.op(Op::Convert(Lane::I32, Lane::F32, sparse));
        let exponent = self.op(Op::Shift(Lane::I32, float, -FRACTION_BITS));
        let bias = self.splat(Lane::I32, EXPONENT_BIAS);
        self.op(Op::Binary(Binary::Sub, Lane::I32, exponent, bias))
    }

    /// Extends integers, or keeps their low bytes.
    fn resize(&mut self, lanes: &Lanes, from: Lane, to: Lane, count: usize) -> Lanes {
        if to.size() == from.size() {
            return lanes.clone();
        }
        let slots = self.slots(lanes, from, count);
        if to.size() < from.size() {
            return Lanes::Scattered(slots);
        }
        Lanes::Packed(slots.chunks(self.lanes(to)).map(|slots| self.widen(slots, from, to)).collect())
    }

    /// One vector of the integers at `slots`, extended.
    pub(super) fn widen(&mut self, slots: &[Slot], from: Lane, to: Lane) -> Vector {
        if from.size() == to.size() {
            return self.assemble(slots, to.size());
        }
        if let Some(Slot::Memory(address)) = run(slots, from.size(), self.target.width) {
            return self.op(Op::Load(Load::Widen(from, to), address));
        }
        if matches!(slots[0], Slot::Register(..)) || to.size() == 8 {
            let narrow = self.assemble(slots, from.size());
            return self.op(Op::Convert(from, to, narrow));
        }
        // A shuffle is needed anyway, so it puts each element where a shift or nothing extends it.
        let gap = to.size() - from.size();
        let byte = |slot: Slot, i: usize| match from.is_unsigned() {
            true if i < from.size() => slot.plus(i),
            true => Slot::Zero,
            false => i.checked_sub(gap).map_or(Slot::Any, |i| slot.plus(i)),
        };
        let bytes: Slots =
            slots.iter().flat_map(|&slot| (0..to.size()).map(move |i| byte(slot, i))).collect();
        let spread = self.assemble(&bytes, 1);
        if from.is_unsigned() { spread } else { self.op(Op::Shift(to.signed(), spread, -8 * gap as i8)) }
    }

    pub(super) fn clamp(&mut self, site: &mut Site, x: Id, bounds: Interval, to: Lane) -> Lanes {
        let (mut lane, mut range, count) = (site.lane(x), site.part.body[x].range, site.points.len());
        let mut vectors = self.vectors(site, x);
        if !can_saturate(lane, to) {
            self.limit(&mut vectors, lane, range, bounds);
            return self.resize(&Lanes::Packed(vectors), lane, to, count);
        }
        let (width, size, mut rounds) = (self.target.width, lane.size(), 0);
        while lane.size() > to.size() {
            lane = if lane.size() == 2 * to.size() { to } else { Lane::I16 };
            range = range.clamped(Interval::of(lane));
            vectors = vectors
                .chunks(2)
                .map(|pair| self.op(Op::Narrow(lane, pair[0], pair[pair.len() - 1])))
                .collect();
            rounds += 1;
        }
        self.limit(&mut vectors, to, range, bounds);
        // Narrowing saturates for free, but works within blocks: each block has a part of those of several vectors.
        let slot = |(i, point): (usize, &Point)| {
            let (vector, byte) = ((i * size) >> width.ilog2(), (i * size) & (width - 1));
            let within = (byte % BLOCK + (vector & ((1 << rounds) - 1)) * BLOCK) >> rounds;
            let slot = Slot::Register(vectors[vector >> rounds], (byte / BLOCK * BLOCK + within) as u8);
            if point.is_idle() { Slot::Any } else { slot }
        };
        Lanes::Scattered(site.points.list.iter().enumerate().map(slot).collect())
    }

    /// Applies those of `bounds` that values in `range` can pass.
    fn limit(&mut self, vectors: &mut Vectors, lane: Lane, range: Interval, bounds: Interval) {
        let sides = [
            (Binary::Max, bounds.low, range.low < bounds.low),
            (Binary::Min, bounds.high, range.high > bounds.high),
        ];
        for (op, bound, _) in sides.into_iter().filter(|&(_, _, is_passed)| is_passed) {
            let bound = self.splat(lane, bound);
            vectors.iter_mut().for_each(|vector| *vector = self.op(Op::Binary(op, lane, *vector, bound)));
        }
    }
}

fn can_saturate(from: Lane, to: Lane) -> bool {
    matches!(from, Lane::I16 | Lane::I32) && to.size() < from.size()
}
