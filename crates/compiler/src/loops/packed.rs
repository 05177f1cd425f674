//! Unpacks integers of 4 or 2 bits within words, since few processors can shift bytes.
//!
//! ```text
//! 0x00e3  →  0x0e03  →  0xfe03        the nibbles 3 and −2: one to a byte, then with their signs
//! ```

use fusenest_kernel::Lane;

use super::Expr;

impl Expr<'_> {
    /// A `U8` of fields with this many `bits`, as a word with a byte for each. Stored, those lie in order.
    pub fn unpack(self, bits: u32, is_signed: bool) -> Self {
        let (lane, fields) = (if bits == 4 { Lane::I16 } else { Lane::I32 }, u8::BITS / bits);
        let in_each_byte = |byte: i64| self.scope.bits(lane, byte * 0x0101_0101);
        let word = self.cast(lane);
        let copies = (1..fields).fold(word, |copies, field| copies | word << (field * (u8::BITS - bits)));
        let unsigned = copies & in_each_byte((1 << bits) - 1);
        if !is_signed {
            return unsigned;
        }
        // `(field ^ sign) − sign`, around 0x80 so that no byte borrows from the next.
        let sign = 1 << (bits - 1);
        ((unsigned ^ in_each_byte(sign)) + in_each_byte(0x80 - sign)) ^ in_each_byte(0x80)
    }
}
