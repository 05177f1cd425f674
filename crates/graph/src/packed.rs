//! Integers of 4 or 2 bits, several to a byte, with the first in the lowest bits.

use std::sync::OnceLock;

use crate::Tensor;

/// The elements of an int8 or uint8 tensor, as its file has them.
pub struct Packed {
    /// A vector of uint8.
    pub bytes: Tensor,
    /// The bits of each element: 4 or 2.
    pub bits: u32,
    /// Whether the highest of them is a sign.
    pub is_signed: bool,
    /// A byte for each element, once someone has asked for that.
    unpacked: OnceLock<Vec<u8>>,
}

impl Packed {
    /// Elements of this many `bits` in a vector of uint8.
    pub fn new(bytes: Tensor, bits: u32, is_signed: bool) -> Self {
        Self { bytes, bits, is_signed, unpacked: OnceLock::new() }
    }

    /// How many elements share a byte.
    pub fn per_byte(&self) -> usize {
        (u8::BITS / self.bits) as usize
    }

    /// A byte for each element, and for any that fill up the last byte. They are kept from now on.
    pub fn unpacked(&self) -> &[u8] {
        self.unpacked.get_or_init(|| if self.bits == 4 { self.unpack::<2>() } else { self.unpack::<4>() })
    }

    fn unpack<const PER_BYTE: usize>(&self) -> Vec<u8> {
        let bits = 8 / PER_BYTE;
        let sign = u8::from(self.is_signed) << (bits - 1);
        let element = |byte: u8, index: usize| {
            (((byte >> (bits * index)) & (u8::MAX >> (8 - bits))) ^ sign).wrapping_sub(sign)
        };
        let groups = self.bytes.bytes().iter().map(|&byte| std::array::from_fn(|index| element(byte, index)));
        groups.collect::<Vec<[u8; PER_BYTE]>>().into_flattened()
    }
}
