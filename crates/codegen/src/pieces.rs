//! Stores of any size, for machines that only store powers of two.

use std::ops::Range;

/// Cuts the bytes that a store takes from its vector into powers of two, each at a multiple of its size.
/// For example, `0..13` is `0..8`, `8..12` and `12..13`.
pub(crate) fn aligned_pieces(mut from: usize, bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let end = from + bytes;
    std::iter::from_fn(move || {
        let size = 1 << (end - from).checked_ilog2()?.min(from.trailing_zeros());
        from += size;
        Some(from - size..from)
    })
}
