//! Writes scattered values to scattered places in few stores, and never a byte besides.

use fusenest_kernel::{Address, BLOCK, Lane, Load, Op};

use super::Vectorizer;
use super::assemble::{Lanes, Slot, Slots, run};
use super::points::Points;
use crate::loops::Part;

/// Bytes that are yet to be written: where each goes, and where it is.
pub(super) type Writes = Vec<(Address, Slot)>;

impl Vectorizer<'_> {
    /// Notes what `part` stores at `points`. Whole vectors that are ready are stored at once.
    pub(super) fn write(&mut self, part: &Part, lanes: &Lanes, points: &Points, writes: &mut Writes) {
        let (lane, width): (Lane, _) = (part.body[part.body.root()].lane, self.target.width);
        let base = self.address(&part.body, part.store(), lane);
        let places: Slots =
            points.offsets(part.store()).map(|offset| Slot::element(base, lane, offset)).collect();
        let slots = self.slots(lanes, lane, points.len());
        for (places, slots) in places.chunks(self.lanes(lane)).zip(slots.chunks(self.lanes(lane))) {
            if let (Some(Slot::Memory(to)), Slot::Register(..)) = (run(places, lane.size(), width), slots[0])
                && places.len() * lane.size() == width
                && !places.iter().any(|place| matches!(place, Slot::Any))
            {
                // Conversions to a narrower type leave half vectors, and a second store costs less than joining them.
                let (low, high) = slots.split_at(slots.len() / 2);
                if width > BLOCK
                    && let [Some(Slot::Register(low, 0)), Some(Slot::Register(high, 0))] =
                        [low, high].map(|half| run(half, lane.size(), width))
                {
                    self.builder.store(to, low, 0, width / 2);
                    self.builder.store(to.plus(width as i64 / 2), high, 0, width / 2);
                } else {
                    let value = self.assemble(slots, lane.size());
                    self.builder.store(to, value, 0, width);
                }
                continue;
            }
            for (place, slot) in places.iter().zip(slots) {
                if let Slot::Memory(to) = place {
                    writes.extend((0..lane.size()).map(|byte| (to.plus(byte as i64), slot.plus(byte))));
                }
            }
        }
    }

    pub(super) fn flush(&mut self, writes: &mut Writes) {
        let width = self.target.width;
        writes.sort_by_key(|&(to, _)| to);
        // Short stores share a vector, so that one shuffle serves several.
        let (mut shared, mut waiting) = (Slots::new(), Vec::new());
        for adjacent in writes.chunk_by(|a, b| a.0.plus(1) == b.0) {
            for chunk in chunks(adjacent.len(), width, self.target.masked_stores) {
                let (to, bytes) = (adjacent[chunk.start].0, chunk.len());
                let slots: Slots = adjacent[chunk].iter().map(|&(_, slot)| slot).collect();
                let (whole, room) = (run(&slots, 1, width), bytes.next_power_of_two());
                let (value, from) = match whole {
                    _ if room == width || (room > bytes && (whole.is_some() || room > BLOCK)) => {
                        (self.assemble(&slots, 1), 0)
                    }
                    Some(Slot::Register(vector, from)) if usize::from(from) % bytes == 0 => {
                        (vector, from.into())
                    }
                    Some(Slot::Memory(from)) if bytes > BLOCK => (self.op(Op::Load(Load::Whole, from)), 0),
                    Some(Slot::Memory(from)) => {
                        (self.op(Op::Load(Load::Splat(bytes.clamp(4, BLOCK) as u8), from)), 0)
                    }
                    _ => {
                        if shared.len().next_multiple_of(room) + room > width {
                            self.store_shared(&mut shared, &mut waiting);
                        }
                        shared.resize(shared.len().next_multiple_of(room), Slot::Any);
                        waiting.push((to, shared.len(), bytes));
                        shared.extend(slots);
                        continue;
                    }
                };
                self.builder.store(to, value, from, bytes);
            }
        }
        self.store_shared(&mut shared, &mut waiting);
        writes.clear();
    }

    fn store_shared(&mut self, shared: &mut Slots, waiting: &mut Vec<(Address, usize, usize)>) {
        if shared.is_empty() {
            return;
        }
        let value = self.assemble(&std::mem::take(shared), 1);
        for (to, from, bytes) in waiting.drain(..) {
            if bytes.is_power_of_two() {
                self.builder.store(to, value, from, bytes);
            } else {
                // A masked store takes the first bytes.
                let own =
                    Slots::from_iter((from..from + bytes).map(|byte| Slot::Register(value, byte as u8)));
                let first = self.assemble(&own, 1);
                self.builder.store(to, first, 0, bytes);
            }
        }
    }
}

/// The stores that cover `0..length`. Without masks their lengths are powers of two, and the last may
/// overlap the one before.
fn chunks(length: usize, width: usize, is_masked: bool) -> impl Iterator<Item = std::ops::Range<usize>> {
    let size = if is_masked { width } else { width.min(1 << length.ilog2()) };
    let rest = length % size;
    let last = (rest > 0).then(|| length - if is_masked { rest } else { rest.next_power_of_two() }..length);
    (0..length / size).map(move |i| i * size..(i + 1) * size).chain(last)
}
