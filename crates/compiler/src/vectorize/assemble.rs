//! Makes a vector out of bytes that lie anywhere in memory and in other vectors.

use std::rc::Rc;

use fusenest_kernel::{Address, BLOCK, Bytes, Lane, Load, MAX_WIDTH, Op, Vector, pick};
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
    pub fn plus(self, bytes: usize) -> Self {
        match self {
            Self::Any | Self::Zero => self,
            Self::Memory(address) => Self::Memory(address.plus(bytes as i64)),
            Self::Register(vector, byte) => Self::Register(vector, byte + bytes as u8),
        }
    }

    /// How far `self` lies within the block that starts at `start`.
    fn within(self, start: Self) -> Option<u8> {
        let distance = match (self, start) {
            (Self::Memory(a), Self::Memory(b)) if a.pointer == b.pointer => a.offset - b.offset,
            (Self::Register(a, i), Self::Register(b, j)) if a == b => i64::from(i) - i64::from(j),
            _ => return None,
        };
        (0..BLOCK as i64).contains(&distance).then_some(distance as u8)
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

/// The values of an expression at a list of points.
#[derive(Clone)]
pub(super) enum Lanes {
    /// In order, filling one vector after another.
    Packed(Vectors),
    /// Wherever they happen to be. They are moved only when something computes with them.
    Scattered(Rc<[Slot]>),
}

/// The first of `slots`, if the others follow it at steps of `size`, starting over after `period`.
pub(super) fn run(slots: &[Slot], size: usize, period: usize) -> Option<Slot> {
    let first = *slots.first().filter(|first| matches!(first, Slot::Memory(_) | Slot::Register(..)))?;
    let follows = |(i, &slot): (usize, &Slot)| slot == Slot::Any || slot == first.plus(i * size % period);
    slots.iter().enumerate().all(follows).then_some(first)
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
                .map(|i| Slot::Register(vectors[i * size / width], (i * size % width) as u8))
                .collect(),
        }
    }

    pub(super) fn pack(&mut self, lanes: &Lanes, lane: Lane) -> Vectors {
        match lanes {
            Lanes::Packed(vectors) => vectors.clone(),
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
            Some(Slot::Memory(address)) if slots[1..].iter().any(|&slot| slot != Slot::Any) => {
                return self.op(Op::Load(Load::Whole, address));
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
        let bytes: [Slot; MAX_WIDTH] =
            std::array::from_fn(|i| slots.get(i / size).map_or(Slot::Any, |s| s.plus(i % size)));
        self.shuffle_together(&bytes[..width])
    }

    /// Brings together the blocks that hold `bytes`, so that no shuffle has to cross between blocks.
    fn shuffle_together(&mut self, bytes: &[Slot]) -> Vector {
        let mut mask: Bytes =
            std::array::from_fn(|i| if bytes.get(i) == Some(&Slot::Zero) { pick::ZERO } else { pick::ANY });
        let needed = || bytes.iter().enumerate().filter(|(_, slot)| !matches!(slot, Slot::Any | Slot::Zero));
        let mut merged: Option<Vector> = None;
        let sources = self.source_blocks(bytes);
        for (n, blocks) in sources.iter().enumerate() {
            let source = self.side_by_side(*blocks);
            for (i, slot) in needed() {
                if mask[i] == pick::ANY
                    && let Some(byte) = blocks[i / BLOCK].and_then(|start| slot.within(start))
                {
                    mask[i] = byte + (i / BLOCK * BLOCK) as u8 + if n > 0 { pick::SECOND } else { 0 };
                }
            }
            if n == 0 && sources.len() > 1 {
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
        if keeps_first { a } else { self.op(Op::Shuffle(a, b, mask)) }
    }

    /// The blocks that each block of the result draws on, paired up where they come from one place.
    fn source_blocks(&self, bytes: &[Slot]) -> SmallVec<[[Option<Slot>; 2]; 4]> {
        let whole = self.cover(bytes);
        let is_alone =
            |start: &Slot| whole.iter().filter(|other| other.is_in_same_place(*start)).count() == 1;
        let mut halves = bytes.chunks(BLOCK).map(|half| {
            let mut starts = self.cover(half);
            for start in &mut starts {
                *start = whole
                    .iter()
                    .copied()
                    .find(|shared| shared.is_in_same_place(*start) && is_alone(shared))
                    .unwrap_or(*start);
            }
            starts
        });
        let (low, mut high) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
        let mut pairs: SmallVec<[_; 4]> = SmallVec::new();
        for start in low {
            let partner = high.iter().position(|other| other.is_in_same_place(start));
            pairs.push([Some(start), partner.map(|index| high.remove(index))]);
        }
        let mut high = high.into_iter();
        pairs.iter_mut().filter(|pair| pair[1].is_none()).for_each(|pair| pair[1] = high.next());
        pairs.extend(high.map(|start| [None, Some(start)]));
        pairs
    }

    /// The starts of the fewest blocks that hold `bytes`. Aligned ones are more often loaded already.
    fn cover(&self, bytes: &[Slot]) -> SmallVec<[Slot; 8]> {
        let mut sorted: Slots =
            bytes.iter().copied().filter(|slot| !matches!(slot, Slot::Any | Slot::Zero)).collect();
        sorted.sort_unstable();
        let cover = |align: bool| {
            let mut starts: SmallVec<[Slot; 8]> = SmallVec::new();
            for &slot in &sorted {
                if starts.last().and_then(|&start| slot.within(start)).is_none() {
                    starts.push(match slot {
                        Slot::Register(vector, byte) => Slot::Register(vector, byte - byte % BLOCK as u8),
                        Slot::Memory(at) if align && at.offset > 0 => {
                            Slot::Memory(at.plus(-(at.offset % BLOCK as i64)))
                        }
                        _ => slot,
                    });
                }
            }
            starts
        };
        let (aligned, tight) = (cover(self.only_ascends), cover(false));
        if aligned.len() <= tight.len() { aligned } else { tight }
    }

    /// A vector with these blocks.
    pub(super) fn side_by_side(&mut self, blocks: [Option<Slot>; 2]) -> Vector {
        match blocks {
            [Some(Slot::Memory(low)), Some(Slot::Memory(high))] if high == low.plus(BLOCK as i64) => {
                self.op(Op::Load(Load::Whole, low))
            }
            [Some(Slot::Memory(low)), Some(Slot::Memory(high))] if high != low => {
                self.op(Op::LoadBlocks([low, high]))
            }
            _ => {
                let [low, high] = [0, 1].map(|half| match blocks[half]? {
                    Slot::Memory(at) => {
                        Some((self.op(Op::Load(Load::Splat(BLOCK as u8), at)), (half * BLOCK) as u8))
                    }
                    Slot::Register(vector, byte) => Some((vector, byte)),
                    Slot::Any | Slot::Zero => None,
                });
                let (Some((a, _)), Some((b, _))) = (low.or(high), high.or(low)) else {
                    return self.splat(Lane::I8, 0);
                };
                let entry = |i: usize| {
                    let (vector, start) = [low, high][i / BLOCK]?;
                    Some(start + (i % BLOCK) as u8 + if vector == a { 0 } else { pick::SECOND })
                };
                self.shuffle(a, b, std::array::from_fn(|i| entry(i).unwrap_or(pick::ANY)))
            }
        }
    }
}
