//! Chooses the cheapest x86 instructions for a shuffle of bytes.
//!
//! Each function tries the forms in order of cost: those that stay within blocks before those that
//! cross them, and an immediate before a vector of indices. What no single instruction does is cut
//! into simpler shuffles, which come back here.

use fusenest_kernel::pick::{ANY, SECOND, ZERO};
use fusenest_kernel::{BLOCK, Bytes};

use super::opcode::{Mask, sized};
use super::select::Selector;
use super::table::*;
use crate::native::{Picks, Select, Units, Value};

/// The bytes in what x86 calls a doubleword, and the kernel IR a word.
const WORD: usize = 4;

/// Packs `bits` bits for each unit into an immediate: its index, plus `second` if it is of the second vector.
fn immediate(units: &Units, bits: usize, second: u8) -> u8 {
    let fields =
        units.iter().map(|unit| unit.map_or(0, |unit| unit.index + second * u8::from(unit.is_second)));
    fields.enumerate().map(|(i, field)| field << (i * bits)).sum()
}

/// A bit for each unit that comes from the second vector.
fn from_second(units: &Units) -> u64 {
    units.iter().rev().fold(0, |bits, unit| bits << 1 | u64::from(unit.is_some_and(|unit| unit.is_second)))
}

/// Whether the first half of the units comes from the first vector, and the other from the second.
fn is_half_and_half(units: &Units) -> bool {
    units.iter().enumerate().all(|(i, unit)| unit.is_none_or(|unit| unit.is_second == (i >= units.len() / 2)))
}

/// The vector that a permute of units of `size` bytes takes.
fn indices(units: &Units, size: usize) -> Bytes {
    let mut bytes = [0; _];
    for (i, unit) in units.iter().enumerate() {
        bytes[i * size] = unit.map_or(0, |unit| unit.index + units.len() as u8 * u8::from(unit.is_second));
    }
    bytes
}

/// Cuts picks in two: a move of whole units of `size` bytes, and then one of bytes within blocks. That
/// works if no block of the result needs more units than it can hold.
fn by_way_of_units(picks: &Picks, size: usize) -> Option<[Picks; 2]> {
    let capacity = BLOCK / size;
    let mut starts = [ANY; fusenest_kernel::MAX_WIDTH];
    let mut fits = true;
    let fine = picks.map(|i, entry| {
        if entry >= ZERO {
            return entry;
        }
        let (start, slots) = (entry - entry % size as u8, &mut starts[i / BLOCK * capacity..][..capacity]);
        let Some(slot) = slots.iter().position(|&known| known == start || known == ANY) else {
            fits = false;
            return ANY;
        };
        slots[slot] = start;
        (i / BLOCK * BLOCK + slot * size) as u8 + entry % size as u8
    });
    let coarse =
        picks.map(|i, _| if starts[i / size] == ANY { ANY } else { starts[i / size] + (i % size) as u8 });
    fits.then_some([coarse, fine])
}

impl Selector<'_> {
    /// Lanes of `size` bytes from `b` where the mask is set, and from `a` elsewhere.
    pub fn blend(&mut self, size: usize, a: Value, b: Value, mask: Mask) -> Value {
        self.emit(self.instruction(sized(&BLEND_BY_MASK, size), [a, b]).masked(mask))
    }

    pub fn blend_words(&mut self, a: Value, b: Value, from_b: u64) -> Value {
        if self.is_wide() {
            return self.blend(WORD, a, b, Mask::Constant(from_b));
        }
        self.emit(self.instruction(VPBLENDD, [a, b]).immediate(from_b as u8))
    }

    /// The sizes of the units that one instruction can move anywhere, the cheapest first.
    fn permute_sizes(&self) -> &'static [usize] {
        match (self.is_wide(), self.has_byte_permutes()) {
            (_, true) => &[WORD, 1],
            (true, false) => &[WORD, 2],
            (false, false) => &[WORD],
        }
    }

    /// The indices with which `vpshufb` does picks that stay within blocks.
    fn block_indices(&mut self, picks: &Picks) -> Value {
        self.builder.literal(picks.table(|entry| if entry < ZERO { entry % BLOCK as u8 } else { ZERO }))
    }

    fn clear_zeros(&mut self, x: Value, picks: &Picks) -> Value {
        let keep = self.builder.literal(picks.table(|entry| if entry == ZERO { 0 } else { u8::MAX }));
        self.either_way(VPAND, x, keep)
    }

    pub fn shuffle_one(&mut self, x: Value, picks: &Picks) -> Value {
        let without_zeros = picks.map(|_, entry| if entry == ZERO { ANY } else { entry });
        if without_zeros.fits(|i| i) {
            return self.clear_zeros(x, picks);
        }
        if let Some(words) = picks.units_of_each_block(WORD) {
            return self.emit(self.instruction(VPSHUFD, [x]).immediate(immediate(&words, 2, 0)));
        }
        if !picks.crosses_blocks() {
            let indices = self.block_indices(picks);
            return self.plain(VPSHUFB, [x, indices]);
        }
        if let Some(blocks) = picks.units(BLOCK) {
            if let [Some(block), rest @ ..] = &blocks[..]
                && rest.iter().all(Option::is_none)
            {
                return self.extract_block(x, block.index.into());
            }
            return self.shuffle_blocks(x, x, &blocks);
        }
        if let Some(quads) = picks.units(2 * WORD).filter(|_| self.has(VPERMQ)) {
            return self.emit(self.instruction(VPERMQ, [x]).immediate(immediate(&quads, 2, 0)));
        }
        for &size in self.permute_sizes() {
            if let Some(units) = without_zeros.units(size) {
                let indices = self.builder.literal(indices(&units, size));
                let moved = self.plain(sized(&PERMUTE, size), [indices, x]);
                return if picks.has_zeros() { self.clear_zeros(moved, picks) } else { moved };
            }
        }
        if let Some(result) = self.in_two_steps(x, x, picks) {
            return result;
        }
        if self.is_wide() {
            return self.even_and_odd_bytes(x, x, picks);
        }
        // With the blocks swapped in a second vector, no byte has to leave its block.
        let swapped = self.shuffle(x, x, &picks.map(|i, _| (i ^ BLOCK) as u8));
        let local =
            |i, entry: u8| if Picks::leaves_block(i, entry) { (entry ^ BLOCK as u8) + SECOND } else { entry };
        self.shuffle(x, swapped, &picks.map(local))
    }

    pub fn shuffle_two(&mut self, a: Value, b: Value, picks: &Picks) -> Value {
        let exchanged = picks.exchanged();
        if let Some(result) = self.in_one_step(a, b, picks).or_else(|| self.in_one_step(b, a, &exchanged)) {
            return result;
        }
        if !self.is_wide() {
            return self.separately(a, b, picks);
        }
        if picks.has_zeros() {
            let moved = self.shuffle(a, b, &picks.map(|_, entry| if entry == ZERO { ANY } else { entry }));
            return self.clear_zeros(moved, picks);
        }
        if let Some(result) = self.merge_into(a, b, picks).or_else(|| self.merge_into(b, a, &exchanged)) {
            return result;
        }
        for &size in self.permute_sizes() {
            if let Some(units) = picks.units(size) {
                let indices = self.builder.literal(indices(&units, size));
                return self.emit(self.instruction(sized(&PERMUTE_TWO, size), [a, indices, b]).tied());
            }
        }
        if !picks.crosses_blocks() {
            let placed = self.shuffle(a, a, &picks.of_first(ANY));
            let rest = picks.map(|i, entry| if entry < SECOND { i as u8 } else { entry });
            return self.shuffle(placed, b, &rest);
        }
        self.in_two_steps(a, b, picks).unwrap_or_else(|| self.even_and_odd_bytes(a, b, picks))
    }

    fn shuffle_blocks(&mut self, a: Value, b: Value, blocks: &Units) -> Value {
        let immediate = if self.is_wide() { immediate(blocks, 2, 0) } else { immediate(blocks, 4, 2) };
        self.emit(self.instruction(SHUFFLE_BLOCKS, [a, b]).immediate(immediate))
    }

    /// A single instruction without a vector of indices, with `a` as its first operand.
    fn in_one_step(&mut self, a: Value, b: Value, picks: &Picks) -> Option<Value> {
        if picks.of_one_vector().fits(|i| i) {
            if let Some(words) = picks.units(WORD) {
                return Some(self.blend_words(a, b, from_second(&words)));
            }
            if self.is_wide() {
                return Some(self.blend(1, a, b, Mask::Constant(picks.bits(Picks::is_second))));
            }
        }
        for size in [1, 2, 4, 8] {
            for (high, list) in [(false, &INTERLEAVE_LOW), (true, &INTERLEAVE_HIGH)] {
                if picks.interleaves(size, high) {
                    return Some(self.plain(sized(list, size), [a, b]));
                }
            }
        }
        if let Some(words) = picks.units_of_each_block(WORD).filter(is_half_and_half) {
            return Some(self.emit(self.instruction(VSHUFPS, [a, b]).immediate(immediate(&words, 2, 0))));
        }
        if let Some(skip) = (1..BLOCK).find(|skip| picks.fits_each_block(|i| i + skip)) {
            return Some(self.emit(self.instruction(VPALIGNR, [b, a]).immediate(skip as u8)));
        }
        if let Some(blocks) = picks.units(BLOCK).filter(|blocks| !self.is_wide() || is_half_and_half(blocks))
        {
            return Some(self.shuffle_blocks(a, b, &blocks));
        }
        let skip =
            (1..self.width / WORD).find(|skip| self.has(VALIGND) && picks.fits(|i| i + skip * WORD))?;
        Some(self.emit(self.instruction(VALIGND, [b, a]).immediate(skip as u8)))
    }

    /// A masked shuffle of `b` within its blocks, if the bytes of `a` stay where they are.
    fn merge_into(&mut self, a: Value, b: Value, picks: &Picks) -> Option<Value> {
        if !picks.of_first(ANY).fits(|i| i) || picks.crosses_blocks() {
            return None;
        }
        let of_b = picks.exchanged().of_first(ANY);
        let (instruction, mask) = match picks.units(WORD).zip(of_b.units_of_each_block(WORD)) {
            Some((all, moved)) => {
                (self.instruction(VPSHUFD, [a, b]).immediate(immediate(&moved, 2, 0)), from_second(&all))
            }
            None => {
                let indices = self.block_indices(&of_b);
                (self.instruction(VPSHUFB, [a, b, indices]), picks.bits(Picks::is_second))
            }
        };
        Some(self.emit(instruction.tied().masked(Mask::Constant(mask))))
    }

    /// Moves each vector's bytes to their places, then merges the two.
    fn separately(&mut self, a: Value, b: Value, picks: &Picks) -> Value {
        let words = picks.units(WORD);
        let filler = if words.is_some() { ANY } else { ZERO };
        let [a, b] = [(a, *picks), (b, picks.exchanged())]
            .map(|(x, picks)| self.shuffle(x, x, &picks.of_first(filler)));
        match words {
            Some(words) => self.blend_words(a, b, from_second(&words)),
            None => self.either_way(VPOR, a, b),
        }
    }

    /// A permute of units that brings each byte into its block, and `vpshufb`.
    fn in_two_steps(&mut self, a: Value, b: Value, picks: &Picks) -> Option<Value> {
        let [coarse, fine] = self.permute_sizes().iter().find_map(|&size| by_way_of_units(picks, size))?;
        let near = self.shuffle(a, b, &coarse);
        Some(self.shuffle(near, near, &fine))
    }

    /// Any shuffle, by permutes of pairs of bytes: half of a block's bytes never need too many pairs.
    fn even_and_odd_bytes(&mut self, a: Value, b: Value, picks: &Picks) -> Value {
        let [even, odd] = [0, 1].map(|parity| {
            self.shuffle(a, b, &picks.map(|i, entry| if i % 2 == parity { entry } else { ANY }))
        });
        self.blend(1, even, odd, Mask::Constant(0xaaaa_aaaa_aaaa_aaaa))
    }
}
