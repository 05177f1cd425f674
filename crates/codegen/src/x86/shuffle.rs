//! Chooses the cheapest AVX2 instructions for a shuffle of bytes.

use super::{Bytes, MAX_WIDTH, SECOND};
use fusenest_kernel::BLOCK;
use fusenest_kernel::pick::{ANY, ZERO};
use iced_x86::Code::*;

use super::inst::{Form, Value};
use super::select::{Choice, Selector};

/// A mask in larger units: for each unit of the result, the one that it copies, if it matters.
type Units<const N: usize> = [Option<u8>; N];

/// The mask as `N` units, if it only moves whole ones.
fn units<const N: usize>(mask: &Bytes) -> Option<Units<N>> {
    let size = MAX_WIDTH / N;
    let mut units = [None; N];
    for (i, &entry) in mask.iter().enumerate().filter(|&(_, &entry)| entry != ANY) {
        let unit = entry / size as u8;
        if entry == ZERO
            || usize::from(entry) % size != i % size
            || *units[i / size].get_or_insert(unit) != unit
        {
            return None;
        }
    }
    Some(units)
}

/// Packs the low `bits` of each unit into an immediate.
fn immediate(units: &[Option<u8>], bits: usize) -> Option<u8> {
    let field = |(i, unit): (usize, &Option<u8>)| (unit.unwrap_or(0) & ((1 << bits) - 1)) << (i * bits);
    Some(units.iter().enumerate().map(field).sum())
}

fn fits(mask: &Bytes, pattern: impl Fn(usize) -> usize) -> bool {
    mask.iter().enumerate().all(|(i, &entry)| entry == ANY || usize::from(entry) == pattern(i))
}

fn crosses_blocks(i: usize, entry: u8) -> bool {
    entry < ZERO && usize::from(entry % SECOND) / BLOCK != i / BLOCK
}

/// The mask with the two vectors exchanged.
fn exchanged(mask: &Bytes) -> Bytes {
    mask.map(|entry| if entry < ZERO { entry ^ SECOND } else { entry })
}

/// The words of one block, if both blocks move theirs alike and within themselves.
fn words_of_each_block(mask: &Bytes) -> Option<Units<4>> {
    let words = units::<8>(mask).filter(|_| !(0..).zip(mask).any(|(i, &entry)| crosses_blocks(i, entry)))?;
    let (low, high) = (&words[..4], words[4..].iter().map(|word| word.map(|word| word - 4)));
    let mut merged = [None; 4];
    for (slot, (&low, high)) in merged.iter_mut().zip(low.iter().zip(high)) {
        if low.zip(high).is_some_and(|(low, high)| low != high) {
            return None;
        }
        *slot = low.or(high);
    }
    Some(merged)
}

/// A single instruction without a mask in memory, with `a` as its first operand.
fn two_sources(a: Value, b: Value, mask: &Bytes) -> Option<Choice> {
    let interleaves = [
        (1, [VEX_Vpunpcklbw_ymm_ymm_ymmm256, VEX_Vpunpckhbw_ymm_ymm_ymmm256]),
        (2, [VEX_Vpunpcklwd_ymm_ymm_ymmm256, VEX_Vpunpckhwd_ymm_ymm_ymmm256]),
        (4, [VEX_Vpunpckldq_ymm_ymm_ymmm256, VEX_Vpunpckhdq_ymm_ymm_ymmm256]),
        (8, [VEX_Vpunpcklqdq_ymm_ymm_ymmm256, VEX_Vpunpckhqdq_ymm_ymm_ymmm256]),
    ];
    let form = Form::Binary(a, b);
    if let Some(words) = units::<8>(mask)
        && (0..).zip(words).all(|(i, word)| word.is_none_or(|word| word % 8 == i))
    {
        let from_second = words.map(|word| word.map(|word| word / 8));
        return Some(Choice(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, form, immediate(&from_second, 1)));
    }
    for (size, codes) in interleaves {
        for (half, code) in [0, BLOCK / 2].into_iter().zip(codes) {
            let within = |i: usize| half + i / (2 * size) * size + i % size + i / size % 2 * MAX_WIDTH;
            if fits(mask, |i| i / BLOCK * BLOCK + within(i % BLOCK)) {
                return Some(Choice(code, form, None));
            }
        }
    }
    if let Some(words) = words_of_each_block(mask)
        && (0..).zip(words).all(|(i, word)| word.is_none_or(|word| word / 8 == i / 2))
    {
        return Some(Choice(VEX_Vshufps_ymm_ymm_ymmm256_imm8, form, immediate(&words, 2)));
    }
    units::<2>(mask).map(|blocks| Choice(VEX_Vperm2i128_ymm_ymm_ymmm256_imm8, form, immediate(&blocks, 4)))
}

impl Selector<'_> {
    pub fn shuffle(&mut self, a: Value, b: Value, mask: &Bytes) -> Choice {
        let reads = |second: bool| mask.iter().any(|&entry| entry < ZERO && (entry >= SECOND) == second);
        if !reads(true) || !reads(false) || a == b {
            let source = if reads(false) { a } else { b };
            return self
                .permute(source, &mask.map(|entry| if entry < ZERO { entry % SECOND } else { entry }));
        }
        if let Some(choice) = two_sources(a, b, mask).or_else(|| two_sources(b, a, &exchanged(mask))) {
            return choice;
        }
        // Move each vector's bytes to their places, then merge.
        let words = units::<8>(mask);
        let [a, b] = [(a, *mask), (b, exchanged(mask))].map(|(source, mask)| {
            let own = mask.map(|entry| if (SECOND..ZERO).contains(&entry) { ANY } else { entry });
            if words.is_some() {
                return if fits(&own, |i| i) { source } else { self.permuted(source, &own) };
            }
            let cleared = std::array::from_fn(|i| if own[i] == mask[i] { own[i] } else { ZERO });
            if !fits(&own, |i| i) {
                return self.permuted(source, &cleared);
            }
            let keep = self.literal(own.map(|entry| if entry == ANY { 0 } else { 0xff }));
            self.emit(Choice(VEX_Vpand_ymm_ymm_ymmm256, Form::Commutative(source, keep), None))
        });
        match words {
            Some(words) => {
                let from_second = words.map(|word| word.map(|word| word / 8));
                Choice(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, Form::Binary(a, b), immediate(&from_second, 1))
            }
            None => Choice(VEX_Vpor_ymm_ymm_ymmm256, Form::Commutative(a, b), None),
        }
    }

    fn permuted(&mut self, x: Value, mask: &Bytes) -> Value {
        let choice = self.permute(x, mask);
        self.emit(choice)
    }

    /// A shuffle of one vector.
    fn permute(&mut self, x: Value, mask: &Bytes) -> Choice {
        if let Some(words) = words_of_each_block(mask) {
            return Choice(VEX_Vpshufd_ymm_ymmm256_imm8, Form::Unary(x), immediate(&words, 2));
        }
        if !(0..).zip(mask).any(|(i, &entry)| crosses_blocks(i, entry)) {
            let indices =
                self.literal(mask.map(|entry| if entry < ZERO { entry % BLOCK as u8 } else { ZERO }));
            return Choice(VEX_Vpshufb_ymm_ymm_ymmm256, Form::Binary(x, indices), None);
        }
        if let Some(blocks) = units::<2>(mask) {
            return match blocks {
                [Some(1), None] => Choice(VEX_Vextracti128_xmmm128_ymm_imm8, Form::ToHalf(x), Some(1)),
                _ => Choice(VEX_Vperm2i128_ymm_ymm_ymmm256_imm8, Form::Binary(x, x), immediate(&blocks, 4)),
            };
        }
        if let Some(quads) = units::<4>(mask) {
            return Choice(VEX_Vpermq_ymm_ymmm256_imm8, Form::Unary(x), immediate(&quads, 2));
        }
        if let Some(words) = units::<8>(mask) {
            let indices =
                self.literal(std::array::from_fn(|i| if i % 4 == 0 { words[i / 4].unwrap_or(0) } else { 0 }));
            return Choice(VEX_Vpermd_ymm_ymm_ymmm256, Form::Binary(indices, x), None);
        }
        // With the blocks swapped in a second vector, no byte has to leave its block.
        let swapped = self.permuted(x, &std::array::from_fn(|i| (i ^ BLOCK) as u8));
        let local =
            |i: usize| if crosses_blocks(i, mask[i]) { (mask[i] ^ BLOCK as u8) + SECOND } else { mask[i] };
        self.shuffle(x, swapped, &std::array::from_fn(local))
    }
}
