//! Makes a vector out of bytes that lie anywhere in memory and in other vectors.

use std::rc::Rc;

use fusenest_kernel::{Address, BLOCK, Bytes, Lane, Load, MAX_WIDTH, Op, Permutes, Vector, pick};
use smallvec::SmallVec;

use super::{Vectorizer, Vectors};

/// Where a byte is, or the first byte of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Slot {
    /// Its value does not matter.
    Any,
    Zero,
    Memory(Address),
    Register(Vector, u8),
}

impl Slot {
    /// The element at `offset` from `base`, if there is one.
    pub fn element(base: Address, lane: Lane, offset: Option<i64>) -> Self {
        offset.map_or(Self::Any, |offset| Self::Memory(base.plus(offset * lane.size() as i64)))
    }

    pub fn plus(self, bytes: usize) -> Self {
        match self {
            Self::Any | Self::Zero => self,
            Self::Memory(address) => Self::Memory(address.plus(bytes as i64)),
            Self::Register(vector, byte) => Self::Register(vector, byte + bytes as u8),
        }
    }

    /// How far `self` lies within the `length` bytes from `start` on.
    fn within(self, start: Self, length: usize) -> Option<u8> {
        let distance = match (self, start) {
            (Self::Memory(a), Self::Memory(b)) if a.pointer == b.pointer => a.offset - b.offset,
            (Self::Register(a, i), Self::Register(b, j)) if a == b => i64::from(i) - i64::from(j),
            _ => return None,
        };
        (0..length as i64).contains(&distance).then_some(distance as u8)
    }

    fn is_in_same_place(self, other: Self) -> bool {
        match (self, other) {
            (Self::Memory(a), Self::Memory(b)) => a.pointer == b.pointer,
            (Self::Register(a, _), Self::Register(b, _)) => a == b,
            _ => false,
        }
    }
}

pub(super) type Slots = Vec<Slot>;

/// What a vector is to start with. Each element lies at a multiple of its `size`.
#[derive(Clone, Copy)]
struct Elements<'a> {
    slots: &'a [Slot],
    size: usize,
}

/// Where each block of a vector starts, if it matters.
pub(super) type Blocks = [Option<Slot>; MAX_WIDTH / BLOCK];

/// The values of an expression at a list of points.
#[derive(Clone)]
pub(super) enum Lanes {
    /// In order, filling one vector after another.
    Packed(Vectors),
    /// Wherever they happen to be. They are moved only when something computes with them.
    Scattered(Rc<[Slot]>),
}

/// The first of `slots`, if the others follow it at steps of `size`, starting over after `period`,
/// which is a power of two.
pub(super) fn run(slots: &[Slot], size: usize, period: usize) -> Option<Slot> {
    let distances = slots.iter().enumerate().map(|(i, &slot)| (slot, (i * size) & (period - 1)));
    let mut distances = distances.filter(|(slot, _)| !matches!(slot, Slot::Any));
    let is_run = match *slots.first()? {
        Slot::Memory(first) => {
            distances.all(|(slot, by)| matches!(slot, Slot::Memory(at) if at == first.plus(by as i64)))
        }
        Slot::Register(vector, first) => distances.all(
            |(slot, by)| matches!(slot, Slot::Register(own, at) if (own, at) == (vector, first + by as u8)),
        ),
        Slot::Any | Slot::Zero => false,
    };
    is_run.then_some(slots[0])
}

/// The mask that makes the elements at `slots` of `vector`, if they all lie there.
fn permutation(vector: Vector, slots: &[Slot], size: usize) -> Option<Bytes> {
    let mut mask = [pick::ANY; MAX_WIDTH];
    for (entries, slot) in mask.chunks_mut(size).zip(slots) {
        match *slot {
            Slot::Any => {}
            Slot::Zero => entries.fill(pick::ZERO),
            Slot::Register(own, first) if own == vector => {
                entries.iter_mut().zip(first..).for_each(|(entry, byte)| *entry = byte)
            }
            _ => return None,
        }
    }
    Some(mask)
}

impl Vectorizer<'_> {
    /// Where each of `count` lanes is.
    pub(super) fn slots(&self, lanes: &Lanes, lane: Lane, count: usize) -> Rc<[Slot]> {
        let (width, size) = (self.target.width, lane.size());
        match lanes {
            Lanes::Scattered(slots) => Rc::clone(slots),
            Lanes::Packed(vectors) => (0..count)
                .map(|i| {
                    Slot::Register(vectors[(i * size) >> width.ilog2()], ((i * size) & (width - 1)) as u8)
                })
                .collect(),
        }
    }

    pub(super) fn pack(&mut self, lanes: &Lanes, lane: Lane) -> Vectors {
        match lanes {
            Lanes::Packed(vectors) => Vectors::from_slice(vectors),
            Lanes::Scattered(slots) => {
                slots.chunks(self.lanes(lane)).map(|each| self.assemble(each, lane.size())).collect()
            }
        }
    }

    /// A vector that starts with the elements at `slots`, each of `size` bytes.
    pub(super) fn assemble(&mut self, slots: &[Slot], size: usize) -> Vector {
        let width = self.target.width;
        match run(slots, size, width) {
            Some(Slot::Register(vector, 0)) => return vector,
            Some(Slot::Memory(address)) => {
                // A whole vector from anywhere is likely to straddle two lines of the cache.
                let bytes = size * (1 + slots.iter().rposition(|&slot| slot != Slot::Any).unwrap_or(0));
                let is_short = bytes == size || (bytes <= BLOCK && BLOCK < width);
                let load = if is_short { Load::Splat(bytes.next_power_of_two() as u8) } else { Load::Whole };
                return self.op(Op::Load(load, address));
            }
            _ => {}
        }
        for period in [1, 2, 4, 8, 16].into_iter().filter(|&period| period >= size) {
            if let Some(Slot::Memory(address)) = run(slots, size, period) {
                return self.op(Op::Load(Load::Splat(period as u8), address));
            }
        }
        if let Some(Slot::Register(vector, _)) = slots.iter().copied().find(|&slot| slot != Slot::Any)
            && let Some(mask) = permutation(vector, slots, size)
        {
            return self.shuffle(vector, vector, mask);
        }
        let elements = Elements { slots, size };
        let windows = match self.target.permutes {
            Permutes::Anywhere { unit }
                if size >= unit
                    || (size == 1 && slots.chunks(unit).all(|bytes| is_one_piece(bytes, unit))) =>
            {
                Some(self.cover(elements, width))
            }
            _ => None,
        };
        match windows {
            Some(windows) if windows.len() <= 2 => self.of_windows(elements, &windows),
            windows => {
                let sources = self.source_blocks(elements);
                let inserts = sources.iter().flatten().flatten().count() - sources.len();
                // A window or a source takes a load and a shuffle, and an insert does both at once.
                match windows.filter(|windows| 2 * windows.len() <= inserts + 2 * sources.len()) {
                    Some(windows) => self.of_windows(elements, &windows),
                    None => self.of_blocks(elements, &sources),
                }
            }
        }
    }

    /// Picks `elements` out of whole vectors that start at `windows`.
    fn of_windows(&mut self, elements: Elements, windows: &[Slot]) -> Vector {
        let width = self.target.width;
        self.merge(
            elements,
            windows.len(),
            &|source, _, slot| slot.within(windows[source], width + 1 - elements.size),
            &|this, source| match windows[source] {
                Slot::Memory(address) => this.op(Op::Load(Load::Whole, address)),
                Slot::Register(vector, _) => vector,
                Slot::Any | Slot::Zero => unreachable!("no window starts there"),
            },
        )
    }

    /// Brings together the blocks that hold `elements`, so that no shuffle has to cross between blocks.
    fn of_blocks(&mut self, elements: Elements, sources: &[Blocks]) -> Vector {
        let position = |source: usize, byte: usize, slot: Slot| {
            let block = byte / BLOCK;
            Some(slot.within(sources[source][block]?, BLOCK + 1 - elements.size)? + (block * BLOCK) as u8)
        };
        self.merge(elements, sources.len(), &position, &|this, source| this.side_by_side(sources[source]))
    }

    /// Shuffles `count` vectors into one, taking in one more each time. `position` tells where in a
    /// source the element for some byte of the result is, if it is there.
    fn merge(
        &mut self,
        elements: Elements,
        count: usize,
        position: &dyn Fn(usize, usize, Slot) -> Option<u8>,
        make: &dyn Fn(&mut Self, usize) -> Vector,
    ) -> Vector {
        let mut mask = [pick::ANY; MAX_WIDTH];
        for (entries, _) in
            mask.chunks_mut(elements.size).zip(elements.slots).filter(|(_, slot)| **slot == Slot::Zero)
        {
            entries.fill(pick::ZERO);
        }
        let mut merged: Option<Vector> = None;
        for index in 0..count {
            let source = make(self, index);
            for (i, (entries, &slot)) in mask.chunks_mut(elements.size).zip(elements.slots).enumerate() {
                if entries[0] == pick::ANY
                    && let Some(byte) = position(index, i * elements.size, slot)
                {
                    let first = byte + if index > 0 { pick::SECOND } else { 0 };
                    entries.iter_mut().zip(first..).for_each(|(entry, byte)| *entry = byte);
                }
            }
            if index == 0 && count > 1 {
                merged = Some(source);
                continue;
            }
            merged = Some(self.shuffle(merged.unwrap_or(source), source, mask));
            mask = std::array::from_fn(|i| if mask[i] == pick::ANY { pick::ANY } else { i as u8 });
        }
        merged.unwrap_or_else(|| self.splat(Lane::I8, 0))
    }

    pub(super) fn shuffle(&mut self, a: Vector, b: Vector, mask: Bytes) -> Vector {
        let keeps_first =
            mask.iter().enumerate().all(|(i, &entry)| entry == pick::ANY || usize::from(entry) == i);
        if keeps_first { a } else { self.builder.shuffle(a, b, mask) }
    }

    /// The blocks that each block of the result draws on, side by side where they come from one place.
    fn source_blocks(&self, elements: Elements) -> SmallVec<[Blocks; 4]> {
        let whole = self.cover(elements, BLOCK);
        let is_alone =
            |start: &Slot| whole.iter().filter(|other| other.is_in_same_place(*start)).count() == 1;
        let mut sources: SmallVec<[Blocks; 4]> = SmallVec::new();
        for (block, own) in elements.slots.chunks(BLOCK / elements.size).enumerate() {
            let mut strangers: SmallVec<[Slot; 8]> = SmallVec::new();
            for start in self.cover(Elements { slots: own, ..elements }, BLOCK) {
                let shared = whole.iter().find(|shared| shared.is_in_same_place(start) && is_alone(shared));
                let start = shared.copied().unwrap_or(start);
                let is_partner = |blocks: &&mut Blocks| {
                    blocks[block].is_none()
                        && blocks.iter().flatten().any(|other| other.is_in_same_place(start))
                };
                match sources.iter_mut().find(is_partner) {
                    Some(blocks) => blocks[block] = Some(start),
                    None => strangers.push(start),
                }
            }
            for start in strangers {
                let free = sources.iter().position(|blocks| blocks[block].is_none()).unwrap_or(sources.len());
                if free == sources.len() {
                    sources.push([None; _]);
                }
                sources[free][block] = Some(start);
            }
        }
        sources
    }

    /// The starts of the fewest stretches of `length` that hold `elements`. Aligned ones are more often
    /// loaded already.
    fn cover(&self, elements: Elements, length: usize) -> SmallVec<[Slot; 8]> {
        let mut sorted = Slots::with_capacity(elements.slots.len());
        sorted.extend(elements.slots.iter().filter(|slot| !matches!(slot, Slot::Any | Slot::Zero)));
        sorted.sort_unstable();
        let cover = |align: bool| {
            let mut starts: SmallVec<[Slot; 8]> = SmallVec::new();
            for &slot in &sorted {
                if starts.last().and_then(|&start| slot.within(start, length + 1 - elements.size)).is_none() {
                    starts.push(match slot {
                        Slot::Register(vector, byte) => Slot::Register(vector, byte - byte % length as u8),
                        Slot::Memory(at) if align && at.offset > 0 => {
                            Slot::Memory(at.plus(-(at.offset % length as i64)))
                        }
                        _ => slot,
                    });
                }
            }
            starts
        };
        let tight = cover(false);
        let aligned = self.only_ascends.then(|| cover(true));
        aligned.filter(|aligned| aligned.len() <= tight.len()).unwrap_or(tight)
    }

    /// A vector with these blocks. Those in registers are shuffled together, and the rest inserted.
    pub(super) fn side_by_side(&mut self, blocks: Blocks) -> Vector {
        let wanted = || blocks.iter().enumerate().filter_map(|(block, start)| Some((block, (*start)?)));
        if let Some(first @ Slot::Memory(address)) = blocks[0]
            && wanted().count() > 1
            && wanted().all(|(block, start)| start == first.plus(block * BLOCK))
        {
            return self.op(Op::Load(Load::Whole, address));
        }
        let mut vector = wanted().any(|(_, start)| matches!(start, Slot::Register(..))).then(|| {
            let slots = blocks
                .map(|start| start.filter(|start| matches!(start, Slot::Register(..))).unwrap_or(Slot::Any));
            let elements = Elements { slots: &slots, size: BLOCK };
            self.of_windows(elements, &self.cover(elements, self.target.width))
        });
        let mut repeated = None;
        for (block, start) in wanted() {
            let Slot::Memory(address) = start else { continue };
            vector = Some(match vector {
                Some(vector) if repeated == Some(address) => vector,
                Some(vector) => self.op(Op::InsertBlock(vector, block as u8, address)),
                None => self.op(Op::Load(Load::Splat(BLOCK as u8), *repeated.insert(address))),
            });
        }
        vector.unwrap_or_else(|| self.splat(Lane::I8, 0))
    }
}

/// Whether these bytes can move as one: they lie in order, at a multiple of the `unit`.
fn is_one_piece(bytes: &[Slot], unit: usize) -> bool {
    let is_aligned = match bytes[0] {
        Slot::Memory(address) => address.offset % unit as i64 == 0,
        Slot::Register(_, byte) => usize::from(byte).is_multiple_of(unit),
        Slot::Any | Slot::Zero => true,
    };
    is_aligned && bytes.iter().enumerate().all(|(i, &slot)| slot == Slot::Any || slot == bytes[0].plus(i))
}
