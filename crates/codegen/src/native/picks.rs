//! The mask of a shuffle, and the questions that instruction selection asks about it.

use fusenest_kernel::pick::{ANY, SECOND, ZERO};
use fusenest_kernel::{BLOCK, Bytes, MAX_WIDTH};
use smallvec::{SmallVec, smallvec};

/// For each byte of a result, where it comes from, as [`fusenest_kernel::pick`] describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Picks {
    /// `ANY` past the width.
    entries: Bytes,
    width: u8,
}

/// A unit of one of a shuffle's two vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub is_second: bool,
    pub index: u8,
}

/// Picks in units larger than a byte: for each unit of the result, the one that it copies, if it matters.
pub(crate) type Units = SmallVec<[Option<Source>; MAX_WIDTH]>;

impl Picks {
    /// Any entry that names no byte and is not `ZERO` gives whatever is cheapest.
    pub fn new(mask: &Bytes, width: usize) -> Self {
        let is_meant = |entry: u8| entry == ZERO || (entry < ZERO && usize::from(entry % SECOND) < width);
        let mut entries = [ANY; MAX_WIDTH];
        for (entry, &given) in entries.iter_mut().zip(&mask[..width]) {
            *entry = if is_meant(given) { given } else { ANY };
        }
        Self { entries, width: width as u8 }
    }

    pub fn entries(&self) -> &[u8] {
        &self.entries[..self.width.into()]
    }

    /// The picks that `change` gives for each position and its entry.
    pub fn map(&self, mut change: impl FnMut(usize, u8) -> u8) -> Self {
        let mut entries = self.entries;
        for (i, entry) in entries[..self.width.into()].iter_mut().enumerate() {
            *entry = change(i, *entry);
        }
        Self { entries, ..*self }
    }

    /// A byte for each entry.
    pub fn table(&self, byte: impl Fn(u8) -> u8) -> Bytes {
        self.entries.map(byte)
    }

    /// A bit for each entry that passes `test`.
    pub fn bits(&self, test: impl Fn(u8) -> bool) -> u64 {
        self.entries().iter().rev().fold(0, |bits, &entry| bits << 1 | u64::from(test(entry)))
    }

    pub fn is_second(entry: u8) -> bool {
        (SECOND..ZERO).contains(&entry)
    }

    /// Whether a byte comes from the first vector, and whether one comes from the second.
    pub fn reads(&self) -> [bool; 2] {
        self.entries().iter().fold([false; 2], |[first, second], &entry| {
            [first | (entry < SECOND), second | Self::is_second(entry)]
        })
    }

    pub fn has_zeros(&self) -> bool {
        self.entries().contains(&ZERO)
    }

    /// The same, where both vectors are one.
    pub fn of_one_vector(&self) -> Self {
        self.map(|_, entry| if entry < ZERO { entry % SECOND } else { entry })
    }

    /// The same, with the two vectors in each other's place.
    pub fn exchanged(&self) -> Self {
        self.map(|_, entry| if entry < ZERO { entry ^ SECOND } else { entry })
    }

    /// The same, where only the first `bytes` bytes matter.
    pub fn leading(&self, bytes: usize) -> Self {
        self.map(|i, entry| if i < bytes { entry } else { ANY })
    }

    /// The same, with `filler` for each byte of the second vector.
    pub fn of_first(&self, filler: u8) -> Self {
        self.map(|_, entry| if Self::is_second(entry) { filler } else { entry })
    }

    /// Whether each entry that matters is `pattern` of its position.
    pub fn fits(&self, pattern: impl Fn(usize) -> usize) -> bool {
        self.entries().iter().enumerate().all(|(i, &entry)| entry == ANY || usize::from(entry) == pattern(i))
    }

    /// Whether each block fits `pattern`, which gives a byte of the same block: of the first vector below
    /// [`BLOCK`], and of the second from there on.
    pub fn fits_each_block(&self, pattern: impl Fn(usize) -> usize) -> bool {
        self.fits(|i| {
            let byte = pattern(i % BLOCK);
            byte / BLOCK * usize::from(SECOND) + i / BLOCK * BLOCK + byte % BLOCK
        })
    }

    /// Whether they alternate units of `size` bytes from the low or `high` halves of both vectors' blocks.
    pub fn interleaves(&self, size: usize, high: bool) -> bool {
        let half = usize::from(high) * BLOCK / 2;
        let within = size - 1;
        self.fits_each_block(|i| {
            half + ((i / 2) & !within) + (i & within) + usize::from(i & size != 0) * BLOCK
        })
    }

    pub fn leaves_block(position: usize, entry: u8) -> bool {
        entry < ZERO && usize::from(entry % SECOND) / BLOCK != position / BLOCK
    }

    pub fn crosses_blocks(&self) -> bool {
        self.entries().iter().enumerate().any(|(i, &entry)| Self::leaves_block(i, entry))
    }

    /// The same in units of `size` bytes, if only whole ones move.
    pub fn units(&self, size: usize) -> Option<Units> {
        let mut units = Units::new();
        for bytes in self.entries().chunks(size) {
            let mut starts =
                (0..).zip(bytes).filter(|&(_, &entry)| entry != ANY).map(|(i, entry)| entry.wrapping_sub(i));
            let start = starts.next();
            let is_whole = |start: u8| {
                start < ZERO && start & (size as u8 - 1) == 0 && starts.all(|other| other == start)
            };
            if bytes.contains(&ZERO) || !start.is_none_or(is_whole) {
                return None;
            }
            let source = |at: u8| Source { is_second: at >= SECOND, index: (at % SECOND) >> size.ilog2() };
            units.push(start.map(source));
        }
        Some(units)
    }

    /// The one unit of `size` bytes that they repeat.
    pub fn repeated(&self, size: usize) -> Option<Source> {
        let units = self.units(size)?;
        let first = *units.iter().flatten().next()?;
        units.iter().flatten().all(|&unit| unit == first).then_some(first)
    }

    /// The units of one block, if all blocks move theirs alike and within themselves.
    pub fn units_of_each_block(&self, size: usize) -> Option<Units> {
        if self.crosses_blocks() {
            return None;
        }
        let (units, count) = (self.units(size)?, BLOCK / size);
        let mut merged: Units = smallvec![None; count];
        for (i, source) in units.iter().enumerate() {
            let Some(source) = source else { continue };
            let local = Source { index: source.index & (count as u8 - 1), ..*source };
            if *merged[i & (count - 1)].get_or_insert(local) != local {
                return None;
            }
        }
        Some(merged)
    }
}
