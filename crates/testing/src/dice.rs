//! The source of every choice.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

/// Choices that follow a seed, or a fuzzer's bytes for as long as those last.
pub struct Dice {
    script: VecDeque<u8>,
    state: u64,
}

impl Dice {
    /// The same seed gives the same choices on every machine.
    pub fn from_seed(seed: u64) -> Self {
        Self { script: VecDeque::new(), state: seed }
    }

    /// A small choice takes one byte, so that a small change of the bytes changes the graph a little.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self { script: bytes.iter().copied().collect(), state: 0 }
    }

    /// Dice of their own for bulk data, which would otherwise use up the bytes.
    pub(crate) fn split(&mut self) -> Self {
        Self::from_seed(self.below(1 << 16) as u64)
    }

    /// SplitMix64, which ignores the bytes.
    pub(crate) fn bits(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A number from 0 up to `count`, exclusive; 0 if there is none.
    pub(crate) fn below(&mut self, count: usize) -> usize {
        let width = if count <= 256 { 1 } else { 2 };
        let number = if count <= 1 << 16 && self.script.len() >= width {
            self.script.drain(..width).fold(0, |number, byte| number << 8 | u64::from(byte))
        } else {
            self.bits()
        };
        (number % count.max(1) as u64) as usize
    }

    pub(crate) fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        *range.start() + self.below(range.count())
    }

    pub(crate) fn signed(&mut self, least: i64, most: i64) -> i64 {
        least + self.below((most - least + 1) as usize) as i64
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub(crate) fn flip(&mut self) -> bool {
        self.one_in(2)
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A number from `least` to `most`.
    pub(crate) fn real(&mut self, least: f32, most: f32) -> f32 {
        least + (most - least) * (self.below(1 << 16) as f32 / 65535.0)
    }

    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.below(last + 1)));
    }

    /// An axis of a tensor of this rank, and the same one as an operator may name it.
    pub(crate) fn axis(&mut self, rank: usize) -> (usize, i32) {
        let axis = if self.one_in(3) { rank.saturating_sub(1) } else { self.below(rank) };
        (axis, axis as i32 - if self.flip() { rank as i32 } else { 0 })
    }
}
